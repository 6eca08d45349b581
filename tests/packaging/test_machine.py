"""The throwaway machine leaves no trace."""

import os
from pathlib import Path

import pytest
from harness.machine import Machine

pytestmark = pytest.mark.unsanitized


def test_the_machine_leaves_no_trace(package):
    name = f"/etc/keyward-test-{os.getpid()}"
    with Machine(package) as booted:
        assert booted.sh(f"echo inside >{name}; cat {name}") == "inside\n"
        assert not Path(name).exists()
    assert not Path(booted.cgroup).exists()
