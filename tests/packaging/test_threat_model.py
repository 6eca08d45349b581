"""Each rule of the threat model names tests, and they exist."""

import re

import pytest
from harness.product import REPOSITORY

pytestmark = pytest.mark.quick


def rules():
    """Each row of the table of rules, as the rule and the tests that it names."""
    page = (REPOSITORY / "docs/internals/threat-model.md").read_text()
    section = page.partition("## What the protection rests on\n")[2].partition("\n## ")[0]
    rows = re.findall(r"(?m)^\| (.*) \|(.*)\|$", section)[1:]
    assert len(rows) == section.count("\n|") - 2 > 0
    return {rule: re.findall(r"`([^`]*)`", tests) for rule, tests in rows}


def defined_tests():
    patterns = {"*.py": r"(?m)^def (test_\w+)\(", "*.c": r"(?m)^START_TEST\((\w+)\)"}
    return {
        name
        for files, pattern in patterns.items()
        for path in (REPOSITORY / "tests").rglob(files)
        for name in re.findall(pattern, path.read_text())
    }


def test_every_rule_names_a_test():
    assert [rule for rule, tests in rules().items() if not tests] == []


def test_every_test_that_a_rule_names_exists():
    assert {test for tests in rules().values() for test in tests} - defined_tests() == set()
