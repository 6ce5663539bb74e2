"""Run the named stages of the tests, or all of them, and end with one count."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

NEWEST_MAJOR = "18"

# How scripts/lint and pg_regress 15 report one check, and how later versions of pg_regress do.
VERDICT = re.compile(
    r"^(?:lint|test) \S+ +\.\.\. (ok|FAILED|skipped)\b|^(ok|not ok) \d+ ", re.MULTILINE
)
OUTCOMES = {"ok": "passed", "FAILED": "failed", "not ok": "failed", "skipped": "skipped"}


class Result(NamedTuple):
    outcomes: Counter[str]
    output: str


def run(command: list[str], shown: bool = False) -> Result:
    """Count the verdicts in a command's output. If it is shown as it comes, there are none."""
    pipe = None if shown else subprocess.PIPE
    done = subprocess.run(
        command, stdout=pipe, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    output = done.stdout or ""
    outcomes = Counter(OUTCOMES[old or new] for old, new in VERDICT.findall(output))
    # A stage that failed without blaming any one test is still a failure.
    return Result(outcomes | Counter(failed=int(done.returncode != 0)), output)


def run_lint() -> Result:
    return run(["nice", "scripts/lint"])


def run_pg_regress(*prefix: str) -> Result:
    diffs = Path("regression.diffs")
    diffs.unlink(missing_ok=True)
    outcomes, output = run([*prefix, "scripts/with-cluster", "make", "--silent", "installcheck"])
    return Result(outcomes, output + (diffs.read_text(errors="replace") if diffs.exists() else ""))


def run_pytest(*prefix: str, path: str = "test") -> Result:
    with tempfile.TemporaryDirectory() as directory:
        report = Path(directory, "report.xml")
        command = [*prefix, "pytest", "--quiet", f"--junitxml={report}", path]
        # Much of a test's time is spent waiting for a server to start or to flush.
        command += [] if prefix else ["--numprocesses=3"]
        outcomes, output = run(command, shown=not prefix)
        cases = ElementTree.parse(report).iter("testcase") if report.exists() else []
    return Result(outcomes | Counter(map(pytest_outcome, cases)), output)


def pytest_outcome(case: ElementTree.Element) -> str:
    tags = {child.tag for child in case}
    if tags & {"failure", "error"}:
        return "failed"
    return "skipped" if "skipped" in tags else "passed"


def run_on_newest() -> Result:
    """A build with no warnings, pg_regress, and the tests of what later versions add."""
    if not shutil.which("micromamba") and os.environ.get("CI") != "true":
        return Result(Counter(skipped=1), "Skipped: micromamba is not on PATH\n")
    prefix = ["nice", "env", f"PG_MAJOR={NEWEST_MAJOR}", "COPT=-Werror", "scripts/with-server"]
    regress = run_pg_regress(*prefix)
    versions = run_pytest(*prefix, path="test/test_versions.py")
    return Result(regress.outcomes + versions.outcomes, regress.output + versions.output)


STAGES: dict[str, Callable[[], Result]] = {
    "pytest": run_pytest,
    "lint": run_lint,
    "pg_regress": run_pg_regress,
    f"postgresql-{NEWEST_MAJOR}": run_on_newest,
}


def main() -> int:
    names = [name for name in STAGES if name in sys.argv[1:] or len(sys.argv) == 1]
    if unknown := set(sys.argv[1:]) - set(STAGES):
        sys.exit(f"no stage named {unknown.pop()}: choose from {' '.join(STAGES)}")
    total: Counter[str] = Counter()
    # The first stage is much the longest, so the others take turns beside it.
    with ThreadPoolExecutor(1) as beside:
        later = {name: beside.submit(STAGES[name]).result for name in names[1:]}
        for name in names:
            print(f"\n== {name} ==", flush=True)
            outcomes, output = later[name]() if name in later else STAGES[name]()
            print(output, end="", flush=True)
            total += outcomes
    print()
    if total["skipped"]:
        print(f"{total['skipped']} skipped")
    print(f"{total['passed']} passed, {total['failed']} failed")
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
