"""Runs the unit and end-to-end tests of a build, and ends with one line that counts them."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
CORES = len(os.sched_getaffinity(0))

# A sanitizer's report must not pass for one of fluidctl's own exit statuses.
ENVIRONMENT = {
    "ASAN_OPTIONS": "exitcode=99:allocator_may_return_null=1",
    "UBSAN_OPTIONS": "exitcode=99:halt_on_error=1:print_stacktrace=1",
    "TSAN_OPTIONS": "exitcode=99:halt_on_error=1",
    "FLUIDCTL_PYTHON": sys.executable,
    "G_SLICE": "always-malloc",
} | dict(os.environ)
SKIPPED = 77  # the status of a program that lacks its data, as Meson has it


def with_crash(tally: Counter[str], status: int) -> Counter[str]:
    """A program that failed without naming a failed test counts as one."""
    return tally + Counter(failed=int(status != 0 and not tally["failed"]))


def run_program(test: dict) -> Counter[str]:
    """Runs one of Meson's tests. A Check program tells how many tests it holds."""
    try:
        result = subprocess.run(
            test["cmd"],
            cwd=test["workdir"],
            env=ENVIRONMENT | test["env"],
            timeout=test["timeout"],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        output, status = result.stdout, result.returncode
    except subprocess.TimeoutExpired as expired:
        output, status = f"{expired}\n", 1
    if status == SKIPPED:
        print(f"{test['name']:<24}{output}", end="")
        return Counter(skipped=1)
    tally = Counter(passed=int(status == 0))
    if counts := re.search(r"Checks: (\d+), Failures: (\d+), Errors: (\d+)", output):
        checks, failures, errors = map(int, counts.groups())
        tally = Counter(passed=checks - failures - errors, failed=failures + errors)
    tally = with_crash(tally, status)
    details = output if tally["failed"] else ""
    print(f"{details}{test['name']:<24}{tally['passed']:>5} passed, {tally['failed']} failed")
    return tally


def run_unit_tests(build: Path, names: list[str]) -> Counter[str]:
    tests = json.loads(subprocess.check_output(["meson", "introspect", "--tests", build]))
    tests = [test for test in tests if test["name"] in names or not names]
    if not tests:
        print(f"{build} has no such unit tests; was it set up without the Check library?")
        return Counter(failed=1)
    with ThreadPoolExecutor(CORES) as pool:
        return sum(pool.map(run_program, tests), Counter())


def run_end_to_end_tests(build: Path) -> Counter[str]:
    tally: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.xml"
        status = subprocess.call(
            [sys.executable, "-m", "pytest", "-q", "-rfEs", f"-n{CORES}", f"--junitxml={report}"],
            cwd=ROOT,
            env=ENVIRONMENT | {"FLUIDCTL": str(build / "fluidctl")},
        )
        for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
            tags = {child.tag for child in case}
            failed = tags & {"failure", "error"}
            tally["failed" if failed else "skipped" if "skipped" in tags else "passed"] += 1
    return with_crash(tally, status)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("--unit", nargs="*", metavar="NAME", help="run only (these) unit tests")
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    tally = run_unit_tests(build, arguments.unit or [])
    sys.stdout.flush()
    if arguments.unit is None:
        tally += run_end_to_end_tests(build)
    print(f"{tally['passed']} passed, {tally['failed']} failed, {tally['skipped']} skipped")
    return int(tally["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
