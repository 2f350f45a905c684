"""A short, seeded run of each fuzz target."""

import importlib

import pytest

from fuzz.harness import TARGETS, explore, make_workspace


@pytest.mark.parametrize("name", TARGETS)
def test_invariant(home, name):
    with importlib.import_module(f"fuzz.{name}").target(make_workspace(home)) as check:
        explore(check, 40, seeded=True)
