"""Fails if a test was skipped that tests/allowed-skips.toml does not excuse; .ci/run calls it.

usage: check_skips.py REPORT...    (JUnit files, as `./dev test` leaves in build/test-results)
"""

import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from xml.etree import ElementTree

import tomllib

ALLOWED = Path(__file__).resolve().parent.parent / "tests/allowed-skips.toml"


def skips_in(report: Path) -> Iterator[tuple[str, str]]:
    """The name of each test that did not run, and what it said."""
    for case in ElementTree.parse(report).iter("testcase"):
        # pytest gives a module that it skipped whole no class, and ctest repeats the name there.
        name = ".".join(dict.fromkeys(filter(None, [case.get("classname"), case.get("name")])))
        skipped = case.find("skipped")
        if skipped is not None and skipped.get("type") != "pytest.xfail":
            said = [skipped.get("message"), skipped.text, case.findtext("system-out")]
            yield name, " ".join(" ".join(filter(None, said)).split())
        elif case.get("status") == "disabled":
            yield name, "disabled"


def main(reports: list[str]) -> int:
    if not reports:
        sys.exit(__doc__)
    allowed = tomllib.loads(ALLOWED.read_text())["skip"]
    unexcused = [
        f"  {name}: {said}"
        for report in reports
        for name, said in skips_in(Path(report))
        if not any(fnmatchcase(name, skip["tests"]) and skip["says"] in said for skip in allowed)
    ]
    if unexcused:
        print(
            f"These were skipped; make them run, or say why not in {ALLOWED}:", *unexcused, sep="\n"
        )
    return int(bool(unexcused))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
