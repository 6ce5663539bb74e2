"""The Linear Road example gives what plain SQL gives over the same input."""

import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parent.parent / "docs/examples/linear_road"
COMMIT_ROWS = 997  # so that commits end in the middle of a second


def run_files(db, *names):
    for name in names:
        db.run((EXAMPLE / name).read_text())


def generate(what):
    return subprocess.check_output([sys.executable, EXAMPLE / "generate.py", what], text=True)


def test_linear_road(db, frozen):
    """The clock is frozen so that no second closes as idle between two commits."""
    run_files(db, "schema.sql", "simple_tolls.sql", "queries.sql")
    db.copy("COPY toll_history FROM STDIN CSV", generate("history"))
    lines = generate("input").splitlines(keepends=True)
    for number, start in enumerate(range(0, len(lines), COMMIT_ROWS)):
        db.copy("COPY input FROM STDIN CSV", "".join(lines[start : start + COMMIT_ROWS]))
        if number == 3:
            db.checkpoint()
        if number == 4:
            db.restart_worker()
    db.sync()
    assert db.value("SELECT count(*) FROM input") == len(lines)

    run_files(db, "expected.sql", "check.sql")
    assert db.rows("SELECT name::text, error FROM stream.queries WHERE state <> 'running'") == []
    assert db.rows("SELECT * FROM verdicts WHERE missing + unexpected > 0 OR expected = 0") == []

    # The input exercises each rule.
    assert db.value("SELECT count(DISTINCT dir) FROM crashes") == 2
    assert db.value("SELECT count(*) FROM tolls WHERE toll > 0") > 50
    assert db.value("SELECT count(*) FROM balances WHERE balance > 0") > 5
    assert db.value("SELECT count(*) FROM expenditures WHERE tolls > 0") > 5
