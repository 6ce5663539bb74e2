"""Run lint, pg_regress and pytest, and end with one count over all three."""

import os
import re
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

from cluster import Cluster

# How both scripts/lint and pg_regress report one check.
VERDICT = re.compile(r"^(?:lint|test) \S+ +\.\.\. (ok|FAILED|skipped)\b")
OUTCOMES = {"ok": "passed", "FAILED": "failed", "skipped": "skipped"}


def run_and_count(command: list[str], env: Mapping[str, str] = os.environ) -> Counter[str]:
    """Show a command's output as it comes, and count the verdicts in it."""
    outcomes: Counter[str] = Counter()
    with subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, text=True, errors="replace"
    ) as process:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            if verdict := VERDICT.match(line):
                outcomes[OUTCOMES[verdict[1]]] += 1
    return with_exit_status(outcomes, process.returncode)


def with_exit_status(outcomes: Counter[str], status: int) -> Counter[str]:
    """A stage that failed without blaming any one test is still a failure."""
    return outcomes | Counter(failed=1) if status != 0 else outcomes


def run_lint() -> Counter[str]:
    return run_and_count(["scripts/lint"])


def run_pg_regress() -> Counter[str]:
    diffs = Path("regression.diffs")
    diffs.unlink(missing_ok=True)
    with Cluster() as cluster:
        outcomes = run_and_count(["make", "--silent", "installcheck"], cluster.env)
    if diffs.exists():
        print(diffs.read_text(errors="replace"))
    return outcomes


def run_pytest() -> Counter[str]:
    with tempfile.TemporaryDirectory() as directory:
        report = Path(directory, "report.xml")
        status = subprocess.run(["pytest", "--quiet", f"--junitxml={report}", "test"]).returncode
        cases = ElementTree.parse(report).iter("testcase") if report.exists() else []
    return with_exit_status(Counter(map(pytest_outcome, cases)), status)


def pytest_outcome(case: ElementTree.Element) -> str:
    tags = {child.tag for child in case}
    if tags & {"failure", "error"}:
        return "failed"
    return "skipped" if "skipped" in tags else "passed"


def main() -> int:
    total: Counter[str] = Counter()
    for name, stage in (("lint", run_lint), ("pg_regress", run_pg_regress), ("pytest", run_pytest)):
        print(f"\n== {name} ==", flush=True)
        try:
            total += stage()
        except RuntimeError:  # the server did not start
            traceback.print_exc()
            total["failed"] += 1
    print()
    if total["skipped"]:
        print(f"{total['skipped']} skipped")
    print(f"{total['passed']} passed, {total['failed']} failed")
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
