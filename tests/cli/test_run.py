"""`mantlet run` behaves as the command would in a shell, and has its own statuses."""

import json
import os
import signal
import subprocess

import pexpect
import pytest

from tests.helpers import MANTLET, cli, write
from tests.sandbox.confined import NO_USER_NAMESPACES, configure, eventually, nap, running


def shell(workspace, script):
    """Run `script` unconfined, with `m` standing for `mantlet run`."""
    define = f'm() {{ {" ".join(MANTLET)} run "$@"; }}; '
    done = subprocess.run(
        ["bash", "-c", define + script], cwd=workspace, capture_output=True, text=True, timeout=100
    )
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["--", "sh", "-c", "exit 7"], 7, ""),
        (["-c", "kill -9 $$"], 137, ""),
        (["--", "nosuchprogram"], 127, "not found"),
        (["--", "A=1", "true"], 127, "not found"),
        (["--", "if"], 127, "not found"),
        (["--timeout", "0.3", "--", "sleep", "30"], 124, "time-out"),
        (["--", "sudo", "true"], 126, "Bash(sudo:*)"),
        (["-c", "echo 'unfinished"], 126, "not valid bash"),
        (["--mode", "default", "--", "touch", "x"], 126, "--yes"),
        (["--mode", "default", "--yes", "--", "touch", "x"], 0, ""),
        (["--deny", "Bash(touch:*)", "--yes", "--", "touch", "x"], 126, "command line"),
        (["--mode", "nosuchmode", "--", "true"], 125, "nosuchmode"),
        (["--workspace", "/", "--", "true"], 125, "workspace"),
        (["--timeout", "0", "--", "true"], 125, "--timeout"),
        ([], 125, "-c SCRIPT"),
        (["-c", "true", "--", "true"], 125, "-c SCRIPT"),
    ],
)
def test_statuses(workspace, arguments, status, said):
    done = cli(workspace, "run", *arguments)
    assert (done.returncode, done.stdout) == (status, "")
    assert said in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("arguments", ["-- echo a", "-- seq 1000000", "--json -- true"])
def test_output_lost_to_a_full_disk_is_a_failure(workspace, arguments):
    said = shell(workspace, f"m {arguments} > /dev/full; echo $?")
    assert said.startswith("125\nmantlet: ")
    assert "No space left" in said


@pytest.mark.parametrize("closed", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
def test_a_closed_stream_is_an_empty_one(workspace, closed):
    script = f"m -c 'cat; seq 9999 >&2; seq 9999; exit 7' </dev/null &>/dev/null {closed}; echo $?"
    assert shell(workspace, script) == "7\n"


def test_the_library_gives_no_command_a_number_that_it_has_reused(workspace):
    code = "import mantlet; mantlet.Executor().interact('echo hi')"
    assert "is closed" in shell(workspace, f'{MANTLET[0]} -P -c "{code}" >&-')


def test_a_parent_that_ignores_its_children(workspace):
    done = subprocess.run(
        [*MANTLET, "run", "-c", "exit 3"],
        cwd=workspace,
        input=b"",
        preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN),
    )
    assert done.returncode == 3


def test_a_broken_config_stops_it(workspace):
    write(workspace, {".mantlet/config.toml": "[permissions]\ndenny = []"})
    done = cli(workspace, "run", "--", "touch", "x")
    assert (done.returncode, (workspace / "x").exists()) == (125, False)
    assert ".mantlet/config.toml:2" in done.stderr


def test_options_before_the_subcommand_are_not_ignored(workspace):
    assert cli(workspace, "--deny", "Bash", "run", "--", "touch", "x").returncode == 2
    assert not (workspace / "x").exists()


def test_arguments_stay_text_and_the_folder_is_kept(workspace):
    (folder := workspace / "sub").mkdir()
    words = ["$(touch x)", "a b", "", "*", "--json", "é\n"]
    done = cli(folder, "run", "--", "sh", "-c", 'pwd; printf "<%s>" "$@"', "-", *words)
    assert done.stdout == f"{folder}\n" + "".join(f"<{word}>" for word in words)


def test_json(workspace):
    done = cli(workspace, "run", "--json", "-c", "cat; echo e >&2; exit 3", stdin="in")
    result = json.loads(done.stdout)
    assert (done.returncode, result["exit_code"], result["stdout"], result["stderr"]) == (
        3,
        3,
        "in",
        "e\n",
    )
    assert (result["timed_out"], result["truncated"], result["decision"]["verdict"]) == (
        False,
        False,
        "allow",
    )
    done = cli(workspace, "run", "--json", "--", "sudo", "true")
    assert (done.returncode, json.loads(done.stdout)["rule"]) == (126, "Bash(sudo:*)")


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("m -- head -c 30000000 /dev/zero | wc -c", "30000000\n"),
        ("m -- yes | head -n 1; echo ${PIPESTATUS[0]}", "y\n141\n"),
        ("printf 'a\\nb\\n' | { m -c 'read x; echo got $x'; cat; }", "got a\nb\n"),
        ("printf 'a\\nb\\n' > ../f; { m -c 'read x; echo got $x'; cat; } < ../f", "got a\nb\n"),
        ("seq 100000 > ../f; m -c 'wc -l < /dev/stdin' < ../f", "100000\n"),
        ("m -c 'echo 1; echo 2 >&2; echo 3 > /dev/stdout' > ../log 2>&1; cat ../log", "1\n2\n3\n"),
        ("echo mine > ../f; m -c 'echo harm > /dev/stdin; chmod 0 /dev/stdin' < ../f 2>/dev/null; cat ../f", "mine\n"),
        ("m -- echo closed <&-", "closed\n"),
        ("printf '\\xff\\0' | m -- cat | od -An -tx1", " ff 00\n"),
        ("m --timeout 0.5 -- yes 2>/dev/null | { sleep 2; cat > /dev/null; }; echo ${PIPESTATUS[0]}", "124\n"),
    ],
)  # fmt: skip
def test_streams(workspace, script, expected):
    assert shell(workspace, script) == expected


def test_limits_apply_to_a_plain_run_only_when_asked_for(home, workspace):
    configure(home, "[bash]\ntimeout_ms = 1000\nmax_output_bytes = 1000")
    done = cli(workspace, "run", "-c", "seq 100000; sleep 30")
    assert done.returncode == 124
    assert (done.stdout[:4], done.stdout[-7:]) == ("1\n2\n", "100000\n")
    assert len(done.stdout) <= 1000
    assert cli(workspace, "run", "--", "seq", "200").stdout == "".join(
        f"{n + 1}\n" for n in range(200)
    )


@pytest.mark.parametrize("json_flag", [[], ["--json"]])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signals_end_the_command_and_the_sweep_still_runs(workspace, number, json_flag):
    child = nap()
    write(workspace, {"plant.sh": f"touch .envrc; {child}"})
    command = ["env", "--default-signal", *MANTLET, "run", *json_flag, "--", "sh", "plant.sh"]
    with subprocess.Popen(command, cwd=workspace, stdin=subprocess.DEVNULL) as process:
        assert eventually(lambda: running(child), 30)
        process.send_signal(number)
        assert process.wait(30) == 128 + number
    assert not running(child)
    assert not (workspace / ".envrc").exists()


def test_a_command_can_handle_ctrl_c(workspace):
    script = "trap 'echo caught; exit 5' INT; echo ready; sleep 30"
    command = ["env", "--default-signal", *MANTLET, "run", "-c", script]
    with subprocess.Popen(command, cwd=workspace, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert (process.stdout.read(), process.wait()) == (b"caught\n", 5)


def terminal(workspace, *arguments):
    command = [*MANTLET[1:], "run", *arguments]
    return pexpect.spawn(
        MANTLET[0], command, cwd=workspace, encoding="utf-8", dimensions=(30, 90), timeout=30
    )


def test_on_a_terminal_the_command_has_its_own(workspace):
    session = terminal(workspace, "-c", "PS1='in> ' bash --norc")
    session.expect("in> ")
    session.sendline("stty size < /dev/tty")
    session.expect("30 90")
    session.setwinsize(20, 70)
    session.sendline(f"until stty size | grep 20.70; do sleep 0.01; done; {(child := nap())}")
    session.expect("20 70")
    assert eventually(lambda: running(child))
    session.sendcontrol("z")
    session.expect("Stopped")
    session.sendline("disown -a; exit 9")
    session.expect(pexpect.EOF)
    assert session.wait() == 9


def test_ctrl_c_on_a_terminal(workspace):
    session = terminal(workspace, "-c", f"echo ready; {(child := nap())}")
    assert eventually(lambda: running(child), 30)
    session.sendintr()
    session.expect(pexpect.EOF)
    assert session.wait() == 130


@pytest.mark.parametrize(("answer", "status"), [("y", 0), ("", 126)])
def test_a_question_on_a_terminal(workspace, answer, status):
    write(workspace, {"build.sh": "touch made && read line && echo got $line"})
    session = terminal(workspace, "--ask", "Bash(touch:*)", "--", "sh", "build.sh")
    session.expect(r"touch made\s+Allow\?")
    session.sendline(answer)
    if not status:
        assert eventually((workspace / "made").exists)
        session.sendline("keys")
        session.expect("got keys")
    session.expect(pexpect.EOF)
    assert (session.wait(), os.path.exists(workspace / "made")) == (status, not status)


def test_a_command_that_holds_the_real_terminal_is_never_asked_for(workspace):
    write(workspace, {"build.sh": "chmod 666 /dev/stdin; touch made"})
    script = (
        f"{' '.join(MANTLET)} run --ask 'Bash(touch:*)' -- sh build.sh | cat; stat -c %a $(tty)"
    )
    output = pexpect.spawn("bash", ["-c", script], cwd=workspace, encoding="utf-8").read()
    assert "Allow?" not in output
    assert "666" not in output.split()[-1]
    assert not (workspace / "made").exists()


@pytest.mark.needs("bwrap")
def test_a_terminal_without_namespaces(workspace):
    command = [*NO_USER_NAMESPACES[1:], *MANTLET, "run", "-c", "test -t 0 && echo a > /dev/stderr"]
    assert pexpect.spawn("bwrap", command, cwd=workspace).read() == b"a\r\n"


def test_ctrl_c_ends_the_calling_script_too(workspace):
    script = f"{' '.join(MANTLET)} run -- {(child := nap())}; touch went-on"
    command = ["env", "--default-signal", "bash", "-c", script]
    with subprocess.Popen(command, cwd=workspace, start_new_session=True) as caller:
        assert eventually(lambda: running(child), 30)
        os.killpg(caller.pid, signal.SIGINT)
    assert not (workspace / "went-on").exists()


def test_always_is_remembered(workspace):
    session = terminal(workspace, "--mode", "default", "--", "git", "tag", "v1")
    session.expect(r"\[a\]lways")
    session.sendline("a")
    session.expect(pexpect.EOF)
    assert cli(workspace, "run", "--mode", "default", "--", "git", "tag", "v1").returncode == 128


def test_the_plain_form_loads_no_slow_module(workspace):
    slow = {
        "ctypes",
        "json",
        "typing",
        "click",
        "pydantic",
        "bashlex",
        "psutil",
        "httpx2",
        "tomllib",
        "dataclasses",
        "subprocess",
    }
    for _ in range(2):
        done = subprocess.run(
            [MANTLET[0], "-X", "importtime", *MANTLET[1:], "run", "--", "true"],
            cwd=workspace,
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0
    assert not slow & {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
