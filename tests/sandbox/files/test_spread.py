"""Large searches, which helper processes share."""

import fcntl
import os
import sys
import termios
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from mantlet import Executor
from mantlet.sandbox.files import spread
from tests.helpers import write
from tests.sandbox.confined import eventually

PATHS = sorted([f"d{n % 60}/e/{n}" for n in range(300)] + [f"flat/{n}" for n in range(300)])
MATCHES = [f"{path}:1:word" for path in PATHS]


@pytest.fixture(autouse=True)
def large_tree_on_three_cores(workspace, monkeypatch):
    write(workspace, dict.fromkeys([*PATHS, "d7/e/a.o"], "word\n"))
    write(workspace, {"README.md": "", "pickle.py": "exit()", "d7/.gitignore": "*.[o]\n"})
    monkeypatch.chdir(workspace)
    monkeypatch.setattr(spread, "ALONE_SECONDS", 0)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2})


def leave_all_to_the_helpers(monkeypatch):
    claimed = spread._claimed

    def after_the_helpers(claims):
        deadline = time.monotonic() + 30
        while any(fcntl.ioctl(claims, termios.FIONREAD, bytes(4))) and time.monotonic() < deadline:
            time.sleep(0.01)
        yield from claimed(claims)

    monkeypatch.setattr(spread, "_claimed", after_the_helpers)


def searchers():
    children = psutil.Process().children()
    return {child for child in children if spread.__name__ in " ".join(command_of(child))}


def command_of(process):
    try:
        return process.cmdline()
    except psutil.NoSuchProcess:
        return []


@pytest.mark.needs("namespaces")
@pytest.mark.parametrize("helpers", ["work", "are late", "die", "cannot start"])
def test_a_shared_out_search_finds_the_same_and_leaves_nothing(
    tools, workspace, monkeypatch, helpers
):
    write(workspace, dict.fromkeys(["d1/e/.env", "d59/e/.env"], "word\n"))
    before, children = psutil.Process().num_fds(), set(psutil.Process().children())
    ex, helped, collect = tools(), [], spread._collect

    def counted(*arguments):
        helped.extend(done := collect(*arguments))
        return {} if helpers == "die" else done

    monkeypatch.setattr(spread, "_collect", counted)
    if helpers in ("work", "die"):
        leave_all_to_the_helpers(monkeypatch)
    elif helpers == "cannot start":
        monkeypatch.setattr(sys, "executable", "/missing")
    assert ex.grep("word") == MATCHES
    assert ex.glob("*/**/[0-9a]*") == PATHS
    assert len(helped) == 2 * spread.SHARES or helpers not in ("work", "die")
    ex.close()
    assert eventually(lambda: psutil.Process().num_fds() <= before)
    assert eventually(lambda: set(psutil.Process().children()) <= children)


def test_helpers_serve_later_searches_under_the_rules_of_each(ex, workspace, monkeypatch):
    leave_all_to_the_helpers(monkeypatch)
    assert ex.grep("word") == MATCHES
    assert len(first := searchers()) == 2
    (workspace / PATHS[0]).write_text("changed\n")
    narrower = ex.view(type(ex.policy).load(workspace, deny=["Read(flat/**)"]))
    assert narrower.grep("word") == [match for match in MATCHES[1:] if "flat" not in match]
    assert searchers() == first
    assert eventually(lambda: all(helper.num_fds() == 3 for helper in first))


def test_a_helper_that_has_ended_is_replaced(ex, monkeypatch):
    leave_all_to_the_helpers(monkeypatch)
    assert ex.grep("word") == MATCHES
    for helper in (first := searchers()):
        helper.kill()
    assert eventually(lambda: all(helper.status() == "zombie" for helper in first))
    assert ex.grep("word") == MATCHES
    assert len(searchers()) == 2
    assert not any(helper.is_running() for helper in first)


def test_an_interrupted_search_ends_its_helpers(ex, monkeypatch):
    def interrupt(*_):
        assert eventually(lambda: len(searchers()) == 2)
        raise KeyboardInterrupt

    monkeypatch.setattr(spread, "_collect", interrupt)
    with pytest.raises(KeyboardInterrupt):
        ex.grep("word")
    assert not searchers()


def test_searches_at_once_leave_one_set_of_helpers(ex):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ex.grep, ["word"] * 8)) == [MATCHES] * 8
    assert len(searchers()) <= 2


def test_no_helper_stays_that_imports_from_a_later_workspace(ex, home, monkeypatch):
    leave_all_to_the_helpers(monkeypatch)
    (other := home / "other").mkdir()
    monkeypatch.syspath_prepend(other)
    assert ex.grep("word") == MATCHES
    assert all(str(other) in helper.cmdline() for helper in searchers())
    with Executor(other):
        assert ex.grep("word") == MATCHES
    assert [str(other) in helper.cmdline() for helper in searchers()] == [False, False]
