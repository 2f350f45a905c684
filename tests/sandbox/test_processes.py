"""Time-outs, output, input, background processes, threads and clean-up."""

import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import mantlet
from tests.sandbox.confined import (
    configure,
    eventually,
    nap,
    running,
    succeeds,
)


@pytest.mark.parametrize(
    "script",
    ["exit 3", "echo a; echo b >&2", "nosuchprogram", "cat", "yes | head -n 1; echo ${PIPESTATUS[0]}", "umask", "cat README.md missing 2>&1 >/dev/null", "cat > missing/file", "wc -c 'README.md' \"$NOTHING\"R*", "echo $0 $# $SECONDS", "echo a\\\n", "trap 'echo bye' EXIT", "grep SigBlk /proc/self/status; trap -p"],
)  # fmt: skip
def test_results_match_a_plain_shell_both_cold_and_warm(ex, workspace, script):
    bare = subprocess.run(
        ["env", "--default-signal", "bash", "-c", script],
        cwd=workspace,
        capture_output=True,
        text=True,
        input="",
    )
    for _ in range(4):
        result = ex.run(script)
        assert (result.exit_code, result.stdout, result.stderr) == (
            bare.returncode,
            bare.stdout,
            bare.stderr,
        )


@pytest.mark.parametrize(
    ("script", "options", "said"),
    [
        ("true", {"timeout": float("nan")}, "time-out"),
        ("true", {"timeout": -1}, "time-out"),
        ("echo \ud800", {}, "not valid text"),
        ("true", {"cwd": "missing"}, "No such file"),
        ("true", {"cwd": ".."}, "outside"),
    ],
    ids=range(5),
)
def test_bad_arguments_are_named(ex, script, options, said):
    with pytest.raises(mantlet.SandboxError, match=said):
        ex.run(script, **options)
    assert ex.run("echo next").stdout == "next\n"


def test_a_signal_gives_128_plus_its_number(ex):
    assert ex.run("kill -TERM $$").exit_code == 143


def test_a_time_out_ends_the_whole_tree_and_no_other(machine, ex):
    server, stubborn, detached, stopped = nap(), nap(), nap(), nap()
    ex.run(f"{server} &")
    script = (
        f"echo so far; (setsid {detached} &); {stopped} & kill -STOP $!; trap '' TERM; {stubborn}"
    )
    result = ex.run(script, timeout=0.5)
    assert (result.timed_out, result.exit_code, result.stdout) == (True, 124, "so far\n")
    assert [running(name) for name in (server, stubborn, detached, stopped)] == [
        True,
        False,
        False,
        False,
    ]
    assert ex.run("echo next").stdout == "next\n"
    ex.close()
    assert not running(server)


def test_a_time_out_lets_a_command_clean_up_first(ex):
    assert (
        ex.run("trap 'echo cleaned; exit' TERM; sleep 30 & wait", timeout=0.3).stdout == "cleaned\n"
    )


@pytest.mark.parametrize(
    "attack",
    [
        "kill -9 $PPID",
        "kill -STOP $PPID",
        "kill -STOP $(ps -o ppid= -p $PPID)",
        "cat /proc/$$/fd/1 > /dev/null & while :; do echo; done",
    ],
)
def test_attacking_the_worker_does_not_escape_the_time_out(either, ex, attack):
    child = nap()
    ex.run(f"setsid {child} & sleep 0.1; {attack}; sleep 30", timeout=0.6)
    assert not running(child)
    assert ex.run("echo next").stdout == "next\n"


@pytest.mark.parametrize("attack", ["pkill -STOP -x bash", "kill -STOP -1"])
@pytest.mark.needs("a PID namespace")
def test_stopping_the_waiting_shells_does_not_stall_later_calls(ex, attack):
    scripts = ["echo next", "echo next | tee file"] * 3
    for script in scripts:
        ex.run(script)
    assert ex.run("ps -o comm= -p 1").stdout == "mantlet-sandbox\n"  # Only its own can be hit.
    ex.run(f"sleep 0.1; {attack}", timeout=0.5)
    assert [ex.run(script, timeout=10).stdout for script in scripts] == ["next\n"] * 6


def test_a_workspace_that_has_been_replaced_is_refused(ex, workspace):
    moved = workspace.rename(workspace.with_name("moved"))
    workspace.mkdir()
    for call in (lambda: ex.run("touch new"), lambda: ex.write("new", "")):
        with pytest.raises(mantlet.SandboxError, match="moved"):
            call()
    assert not (moved / "new").exists()


def test_mistaken_arguments_are_named(ex):
    with pytest.raises(TypeError, match=r"shlex\.join"):
        ex.run(["ls", "-l"])
    assert ex.run("cat", input=bytearray(b"text")).stdout == "text"


def test_a_stopped_runner_does_not_fail_the_next_call(either, ex):
    os.kill(ex._shared.session()._helper.runner_pid, signal.SIGSTOP)
    assert ex.run("echo next").stdout == "next\n"


def test_nothing_survives_the_keeper(either, ex):
    ex.run(f"setsid {(child := nap())} &")
    assert eventually(lambda: running(child))
    os.kill(ex._shared.session()._helper.pid, signal.SIGKILL)
    assert eventually(lambda: not running(child))


@pytest.mark.needs("a PID namespace")
def test_killing_everything_inside_costs_only_that_call(ex):
    for _ in range(3):
        ex.run("touch /tmp/kept")
    assert ex._shared.session().machine.own_pids
    ex.run("kill -9 -1")
    assert succeeds(ex.run("ls /tmp/kept")) == "/tmp/kept\n"


def test_a_lost_sandbox_is_replaced(machine, ex):
    ex.run("true")  # Its idle worker outlives the runner where there is no PID namespace.
    os.kill(ex._shared.session()._helper.runner_pid, signal.SIGKILL)
    assert eventually(lambda: not ex._shared._session.alive)
    result = ex.run("echo again")
    assert result.stdout == "again\n"
    assert "fresh" in result.stderr


def test_a_background_child_that_holds_the_pipe_neither_stalls_nor_dies(ex, workspace):
    result = ex.run(
        "(sleep 0.3; head -c 1000000 /dev/zero && touch survived; sleep 60) & echo started",
        timeout=20,
    )
    assert (result.stdout, result.timed_out) == ("started\n", False)
    assert eventually((workspace / "survived").exists)


def test_output_is_capped_to_its_head_and_tail(start, home):
    configure(home, "[bash]\nmax_output_bytes = 2000")
    ex = start()
    result = ex.run("echo first; yes é | head -c 30000000; echo last; echo problem >&2")
    assert result.truncated
    assert result.stdout.startswith("first\n")
    assert result.stdout.endswith("last\n")
    assert "truncated" in result.stdout
    assert "\ufffd" not in result.stdout
    assert result.stderr == "problem\n"
    assert len((result.stdout + result.stderr).encode()) <= 2000
    assert not ex.run("head -c 2000 /dev/zero").truncated
    assert ex.run("yes", timeout=0.2).timed_out


def test_large_scripts_and_input(ex):
    text = "x" * 99 + "\n"
    assert succeeds(ex.run(f"wc -c <<'E'\n{text * 10_000}E\n")) == "1000000\n"
    assert succeeds(ex.run("wc -c", input=text * 100_000)) == "10000000\n"


def test_cancel_and_interrupt_end_the_tree(ex):
    child, cancel = nap(), threading.Event()
    threading.Timer(0.2, cancel.set).start()
    assert ex.run(child, cancel=cancel).exit_code == 130
    assert not running(child)
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    threading.Timer(0.3, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1)).start()
    with pytest.raises(KeyboardInterrupt):
        ex.run(child)
    signal.signal(signal.SIGUSR1, previous)
    assert not running(child)
    assert ex.run("echo next").stdout == "next\n"


def test_threads_share_one_executor(either, ex):
    def call(n):
        if n % 16 == 0:
            return ex.run(f"echo {n}; sleep 30", timeout=1).stdout
        return ex.run(f"echo {n} > f{n}; cat f{n}" if n % 2 else f"echo {n}").stdout

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(call, range(64))) == [f"{n}\n" for n in range(64)]


def test_closing_ends_another_threads_call(ex):
    child = nap()
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(ex.run, child)
        assert eventually(lambda: running(child))
        ex.close()
        assert result.result().exit_code == 137
    with pytest.raises(mantlet.SandboxError, match="closed"):
        ex.run("true")


def test_a_spawned_process_talks_through_pipes(ex):
    process = ex.spawn("echo $GREETING; cat", env={"GREETING": "hello"})
    with process.stdin, process.stdout, process.stderr:
        process.stdin.write(b"again\n")
        assert [process.stdout.readline(), process.stdout.readline()] == [b"hello\n", b"again\n"]
        assert process.wait(0.01) is None
        process.kill()
        assert process.stdout.read() == b""


def footprint(home):
    me = psutil.Process()
    with open("/proc/self/mountinfo") as mounts:
        left = list(home.glob(".local/state/mantlet/workspaces/*/running/*"))
        return me.num_fds(), len(me.children(recursive=True)), len(mounts.readlines()), left


def assert_no_leak(start, home, calls, executors):
    start().close()
    before = footprint(home)
    with start() as ex:
        for n in range(calls):
            assert (
                ex.run(("true", "echo x > f", "true &")[n % 3 if n % 30 < 3 else n % 2]).exit_code
                == 0
            )
        # The keeper, the runner, four spare shells with their workers, and four idle workers.
        assert eventually(lambda: footprint(home)[1] <= before[1] + 14)
        # Up to 20 for the spare shells, 8 for idle workers and 12 for the sandbox itself.
        assert eventually(lambda: footprint(home)[0] <= before[0] + 50)
    with ThreadPoolExecutor(executors) as pool:
        many = list(pool.map(lambda _: start(), range(executors)))
        assert set(pool.map(lambda ex: ex.run("sleep 60 & echo ok").stdout, many)) == {"ok\n"}
        list(pool.map(mantlet.Executor.close, many))
    assert eventually(lambda: footprint(home) == before), (footprint(home), before)


def test_nothing_leaks(either, start, home):
    assert_no_leak(start, home, calls=200, executors=4)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_nothing_leaks_in_10000_calls_or_32_executors(start, home):
    assert_no_leak(start, home, calls=10_000, executors=32)


@pytest.mark.parametrize(
    "namespaces", [True, pytest.param(False, marks=pytest.mark.needs("bwrap"))]
)
def test_killing_mantlet_at_any_moment_leaves_no_process(home, workspace, namespaces):
    from tests.sandbox.confined import NO_USER_NAMESPACES

    child, chance = nap(), random.Random(7)
    code = (
        "import mantlet, os; print(os.getpid(), flush=True); ex = mantlet.Executor('.', mode='sandboxed')\n"
        f"ex.run('setsid {child} &')\nwhile True: ex.run('echo x > f')"
    )
    for turn in range(6):
        prefix = [] if namespaces else NO_USER_NAMESPACES[:-1]
        with subprocess.Popen(
            [*prefix, sys.executable, "-c", code], cwd=workspace, stdout=subprocess.PIPE
        ) as outer:
            victim = psutil.Process(int(outer.stdout.readline()))
            assert turn % 2 or eventually(lambda: running(child), 30)
            time.sleep(chance.random() * 0.2)
            family = victim.children(recursive=True)
            victim.kill()
        assert eventually(lambda: not running(child))
        assert eventually(lambda family=family: not any(map(is_alive, family)))
    lines = (home / ".local/state/mantlet/audit.jsonl").read_text().splitlines()
    assert all(json.loads(line) for line in lines)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.needs("namespaces")
def test_private_temp_space_is_limited(start, home):
    configure(home, "[limits]\ntemp_mb = 2")
    result = start().run("head -c 5000000 /dev/zero > /tmp/x")
    assert result.exit_code
    assert "temp_mb" in result.stderr
