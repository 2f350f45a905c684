import fcntl
import json
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from mantlet.cli.audit.reader import records
from mantlet.policy.policy import Policy
from mantlet.sandbox.audit import AuditLog, log_paths
from mantlet.sandbox.errors import Denied, SandboxError
from mantlet.sandbox.gate import Gate
from tests.helpers import write


def lines():
    texts = [Path(path).read_text() for path in log_paths() if os.path.exists(path)]
    return [json.loads(line) for line in "".join(texts).splitlines()]


def writer(policy, count):
    """A process that logs `count` calls from each of two threads."""
    if pid := os.fork():
        return pid
    try:
        log, decision = AuditLog(policy), policy.decide("Read", "README.md")
        with ThreadPoolExecutor() as pool:
            for _ in range(2):
                pool.submit(lambda: [log.decision(decision) for _ in range(count)])
    finally:
        os._exit(0)


def test_a_call_leaves_linked_records_in_a_private_file(workspace):
    policy = Policy.load(workspace, ask="Bash(make:*)")
    log = AuditLog(policy)
    call = log.decision(policy.decide("Bash", "make 'é\n\x1b'"), cwd=policy.workspace)
    log.approval(call, True)
    log.result(call, exit_code=3)
    log.close()
    decision, approval, result = lines()
    assert {(r["v"], r["session"], r["call"]) for r in lines()} == {(1, decision["session"], call)}
    assert [decision[key] for key in ("subject", "verdict", "rule", "source")] == [
        "make 'é\n\x1b'",
        "ask",
        "Bash(make:*)",
        "command line",
    ]
    assert (approval["approved"], result["exit_code"]) == (True, 3)
    assert os.stat(log_paths()[1]).st_mode & 0o777 == 0o600


def test_no_field_holds_a_secret(workspace, monkeypatch):
    monkeypatch.setenv("DEPLOY_KEY", "host-value")
    policy = Policy.load(workspace, ask="Bash(tool host-value:*)")
    log = AuditLog(policy)
    scripts = [
        "tool host-value --token typed-value",
        f"make {'a' * 50} --password typed-value-" + "x" * 200,
    ]
    scripts += [f"make {'a' * n} --password 'typed-value' host-value" for n in range(0, 200, 3)]
    for script in [*scripts, "tool --password 'typed-value'; " + "x" * 16_350 + " host-value"]:
        call = log.decision(policy.decide("Bash", script))
        log.result(call, notes=["https://me:typed-value@a.test failed"], error="host-value")
    text = Path(log_paths()[1]).read_text()
    assert "typed-" not in text
    assert "host-" not in text


def test_padding_does_not_hide_a_program(workspace):
    policy = Policy.load(workspace)
    AuditLog(policy).decision(policy.decide("Bash", f"echo {'a' * 50_000}; hidden"))
    (record,) = lines()
    assert (record["cut"], record["programs"]) == (True, ["echo", "hidden"])


def test_several_writers_lose_nothing(workspace):
    policy = Policy.load(workspace)
    for pid in [writer(policy, 300) for _ in range(4)]:
        os.waitpid(pid, 0)
    assert len({(record["session"], record["call"]) for record in lines()}) == 2400


def test_the_log_stays_bounded_and_keeps_the_newest(workspace, monkeypatch):
    monkeypatch.setenv("MANTLET_AUDIT_MAX_BYTES", "65536")
    policy = Policy.load(workspace)
    for pid in [writer(policy, 300) for _ in range(4)]:
        os.waitpid(pid, 0)
    older, current = map(os.path.getsize, log_paths())
    assert older > 30_000
    assert older + current < 65536 + 4096  # writers can pass the mark together, by a line each
    assert lines()[-1]["call"] > 590


def test_killed_writers_leave_a_readable_log(workspace):
    policy, chance = Policy.load(workspace), random.Random(1)
    for _ in range(8):
        pid = writer(policy, 10**6)
        time.sleep(chance.uniform(0.02, 0.05))
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    running, decision = AuditLog(policy), policy.decide("Read", "last")
    running.decision(decision)
    for log in running, AuditLog(policy):
        with open(log_paths()[1], "a") as file:
            file.write('{"v":1,"subject":"cut sho')
        log.decision(decision)
    assert [record["subject"] for record in records(None)][-3:] == ["last"] * 3


def test_one_command_cannot_flood_the_log(workspace):
    policy = Policy.load(workspace, allow="Network(good.test)")
    log = AuditLog(policy)
    for _ in range(5000):
        log.approval(log.decision(policy.decide("Network", "made-up.test:1"), parent=1), False)
    log.decision(policy.decide("Network", "good.test:1"), parent=1)
    log.decision(policy.decide("Network", "next.test:1"), parent=2)
    *flood, allowed, other = (record for record in lines() if record["event"] == "decision")
    assert 1000 < len(flood) < 4000
    assert flood[-1]["last"]
    assert (allowed["subject"], other["subject"]) == ("good.test:1", "next.test:1")


def test_what_a_flood_keeps_out_of_the_log_does_not_happen(workspace, monkeypatch):
    monkeypatch.setenv("MANTLET_AUDIT_MAX_BYTES", "65536")
    policy = Policy.load(workspace, allow="Network(good.test)")
    gate = Gate(policy, AuditLog(policy), None, None)
    gate.admit(policy.decide("Read", "earlier"))
    admitted = []
    for subject in (f"good.test:{port}" for port in range(1, 500)):
        with suppress(Denied):
            gate.admit(policy.decide("Network", subject), parent=1)
            admitted.append(subject)
    assert 10 < len(admitted) < 100
    assert [record["subject"] for record in lines()] == ["earlier", *admitted]


def test_a_key_goes_in_each_form_that_the_log_could_give_it(workspace, home, monkeypatch):
    backend = "[backends.own]\napi = 'ollama'\nbase_url = 'http://a.test'\napi_key_env = 'LLM'\n"
    write(home, {".config/mantlet/config.toml": backend})
    for name, value in {"LLM": "Leak-one\n", "GH_PAT": "Leak-two", "A_PASS": "Leak'three"}.items():
        monkeypatch.setenv(name, value)
    policy = Policy.load(workspace, deny="Bash(tool:*)")
    log = AuditLog(policy)
    log.decision(policy.decide("Bash", "echo Leak-one"), cwd="/Leak-two")
    log.decision(policy.decide("Network", "leak-two.a.test:80"))
    log.decision(policy.decide("mcp__a__Leak-two"))
    log.decision(policy.decide_exec(["tool", "Leak'three"], policy.workspace), origin="exec")
    assert "leak" not in json.dumps(lines()).lower()


def test_a_removed_log_starts_again(workspace):
    policy = Policy.load(workspace)
    log = AuditLog(policy)
    log.result(1)
    os.unlink(log_paths()[1])
    log.result(2)
    assert [record["call"] for record in lines()] == [2]


def test_only_the_user_can_switch_it_off(workspace, home):
    write(workspace, {".mantlet/config.toml": "[audit]\nenabled = false\n"})
    AuditLog(Policy.load(workspace)).result(1)
    write(home, {".config/mantlet/config.toml": "[audit]\nenabled = false\n"})
    AuditLog(Policy.load(workspace)).result(2)
    assert [record["call"] for record in lines()] == [1]


def test_a_log_that_cannot_be_written_stops_the_call(workspace):
    os.makedirs(log_paths()[1])
    with pytest.raises(SandboxError, match="Cannot write the audit log"):
        AuditLog(Policy.load(workspace)).result(1)


def test_opening_the_log_beside_other_writers_adds_no_blank_line(workspace):
    policy = Policy.load(workspace)
    decision, pids = policy.decide("Read", "README.md"), [writer(policy, 3000) for _ in range(2)]
    for _ in range(3000):
        (log := AuditLog(policy)).decision(decision)
        log.close()
    for pid in pids:
        os.waitpid(pid, 0)
    assert len(lines()) == 15_000


def test_a_stopped_writer_stalls_no_other(workspace, monkeypatch):
    monkeypatch.setenv("MANTLET_AUDIT_MAX_BYTES", "65536")
    policy = Policy.load(workspace)
    decision, log = policy.decide("Read", "README.md"), AuditLog(policy)
    log.decision(decision)
    with open(log_paths()[1]) as stopped:
        fcntl.flock(stopped, fcntl.LOCK_EX)  # as if in the middle of rotating the log
        for _ in range(200):
            log.decision(decision)
        AuditLog(policy).decision(decision)
        assert len(lines()) == 202
    log.decision(decision)
    assert len(Path(log_paths()[1]).read_text().splitlines()) == 1
