"""Prints how many tests passed and how many failed in a TAP or JUnit results file."""

import os
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree


def tap_outcomes(path: Path) -> Iterator[str]:
    for line in path.read_text(errors="replace").splitlines():
        if line.startswith("not ok "):
            yield "failed"
        elif line.startswith("ok "):
            yield "skipped" if "# skip" in line.lower() else "passed"


def junit_outcomes(path: Path) -> Iterator[str]:
    for case in ElementTree.parse(path).iter("testcase"):
        tags = {child.tag for child in case}
        if tags & {"failure", "error"}:
            yield "failed"
        else:
            yield "skipped" if "skipped" in tags else "passed"


def main(path: Path) -> None:
    try:
        counts = Counter(tap_outcomes(path) if path.suffix == ".tap" else junit_outcomes(path))
    except (OSError, ElementTree.ParseError) as error:
        sys.exit(f"no test results: {error}")
    skips_that_fail = counts["skipped"] if os.environ.get("CI") else 0
    print(counts["passed"], counts["failed"] + skips_that_fail)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
