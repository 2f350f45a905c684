"""`mantlet audit` and `mantlet policy replay`."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from mantlet.cli.audit import command as audit
from mantlet.cli.policy import replay
from mantlet.policy.policy import Policy
from mantlet.sandbox.audit import AuditLog, log_paths
from tests.helpers import MANTLET, ROOT, cli, git, write

CALLS = [
    *[("Bash", "npm test")] * 3,
    ("Bash", "git diff"),
    ("Bash", "sudo \x1b[2Jls"),
    ("Read", "README.md"),
    ("Network", "a.test:443"),
]


def run(module, *args, status=0):
    done = CliRunner().invoke(module.command, list(map(str, args)), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.stderr if status else done.stdout


@pytest.fixture
def log(workspace, home, monkeypatch):
    git(home, "init", "-q", "other")
    for folder, calls in (workspace, CALLS), (home / "other", [("Bash", "make elsewhere")]):
        policy = Policy.load(folder)
        writer = AuditLog(policy)
        for tool, subject in calls:
            call = writer.decision(policy.decide(tool, subject))
            if subject == "npm test":
                writer.approval(call, True)
                writer.result(call, exit_code=1)
        writer.close()
    monkeypatch.chdir(workspace)
    return Path(log_paths()[1])


def test_the_list_joins_a_calls_records_and_shows_only_text(log):
    lines = run(audit).splitlines()
    assert len(lines) == len(CALLS)
    assert lines[0].endswith("ask   Bash     npm test  [approved; exit 1]")
    assert r"sudo \x1b[2Jls  [Bash(sudo:*) from " in lines[4]


@pytest.mark.parametrize(
    ("args", "calls"),
    [
        ("", 7),
        ("--all", 8),
        ("--workspace ../other", 1),
        ("--verdict DENY --verdict allow", 3),
        ("--tool network", 1),
        ("--grep npm", 3),
        ("--since 1h --last 2", 2),
        ("--since 2999-01-01", 0),
        ("--session z", 0),
    ],
)
def test_filters(log, args, calls):
    found = [json.loads(line) for line in run(audit, "--json", *args.split()).splitlines()]
    assert sum(record["event"] == "decision" for record in found) == calls
    assert json.loads(run(audit, "--summary", "--json", *args.split()))["calls"] == calls


def test_a_filter_that_could_never_match_is_refused(log, home, monkeypatch):
    assert "Did you mean Network?" in run(audit, "--tool", "Netwrok", status=2)
    monkeypatch.chdir(home)
    assert "--all" in run(audit, status=2)


def test_the_summary_counts(log):
    counts = json.loads(run(audit, "--summary", "--json"))
    assert counts["verdicts"] == {"ask": 4, "allow": 2, "deny": 1}
    assert counts["outcomes"] == {"approved": 3, "exit 1": 3}
    assert (counts["denied"], counts["hosts"]) == ({"Bash(sudo:*)": 1}, {"a.test:443": 1})
    assert "       3  Bash npm test" in run(audit, "--summary")


def test_a_log_saved_on_windows_reads_the_same(log, tmp_path):
    copy = tmp_path / "copy.jsonl"
    copy.write_bytes(b"\xef\xbb\xbf" + log.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert run(audit, copy) == run(audit, "--all")


@pytest.mark.parametrize("module", [audit, replay])
@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"v":2}\n', ":1: this record has version 2"), ("a,b\n[]\n", "not an audit log")],
)
def test_other_files_are_refused_by_name(log, module, text, cause):
    log.write_text(text)
    assert cause in run(module, log, status=2)


def test_replay_finds_no_change_under_the_same_policy_and_suggests_rules(log):
    report = json.loads(run(replay, log, "--json"))
    assert (report["calls"], report["changes"]) == (7, [])
    assert [entry["count"] for entry in report["suggestions"]] == [3, 1]
    rules = [f"--allow={rule}" for entry in report["suggestions"] for rule in entry["allow"]]
    after = json.loads(run(replay, log, "--json", *rules))
    assert [(c["subject"], c["was"], c["verdict"], c["count"]) for c in after["changes"]] == [
        ("npm test", "ask", "allow", 3),
        ("a.test:443", "ask", "allow", 1),
    ]
    assert after["suggestions"] == []


def test_replay_names_the_rule_of_a_change(log):
    text = run(replay, "--deny", "Bash(git diff:*)")
    assert text.startswith("1 of 7 call(s)")
    assert "allow -> deny  Bash git diff  [Bash(git diff:*) from command line" in text


def test_replay_keeps_each_calls_mode_and_kind(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    policy = Policy.load(workspace, default_mode="sandboxed", deny="Bash(git push:*)")
    writer = AuditLog(policy)
    writer.decision(policy.decide("Bash", "make"))
    writer.decision(policy.decide_exec(["git", "push", "a b"], policy.workspace), origin="exec")
    assert "git push 'a b'" in run(audit)
    assert json.loads(run(replay, "--json", "--deny", "Bash(git push:*)"))["changes"] == []
    (change,) = json.loads(
        run(replay, "--json", "--mode", "default", "--deny", "Bash(git push:*)")
    )["changes"]
    assert change["subject"] == "make"
    assert '"Bash(make)",  # asked 1' in run(replay, "--mode", "default")


def test_replay_moves_a_log_from_ci_to_this_workspace(workspace, home, monkeypatch):
    policy = Policy.load(workspace)
    AuditLog(policy).decision(policy.decide("Read", workspace / "README.md"), cwd=policy.workspace)
    git(home, "clone", "-q", "project", "clone")
    monkeypatch.chdir(home / "clone")
    assert run(replay, log_paths()[1]).startswith("0 of 1 call(s)")
    assert run(replay, log_paths()[1], "--deny", "Read(README.md)").startswith("1 of 1")


def test_a_reader_that_leaves_early_is_no_error(log):
    log.write_bytes(log.read_bytes() * 200)
    script = f"{shlex.join(MANTLET)} audit --json | head -1"
    done = subprocess.run(script, shell=True, capture_output=True, text=True)
    assert (done.stdout.count("\n"), done.stderr) == (1, "")


def test_a_foreign_log_with_odd_records(workspace, tmp_path):
    call = {"v": 1, "time": "2027-01-01T00:00:00.000Z", "event": "decision", "session": "s"}
    call |= {"tool": "Bash", "subject": "ls", "verdict": "allow", "source": "mode default"}
    call |= {"workspace": "/w", "mode": "default", "origin": "executor"}
    odd = [{"subject": "cd /w && ls '/w' a/w/b"}, {"origin": "exec", "subject": ""}]
    odd += [{"cwd": "a\0"}, {"cwd": "\ud800"}]
    log = tmp_path / "log"
    log.write_text("".join(json.dumps(call | o | {"call": n}) + "\n" for n, o in enumerate(odd)))
    done = cli(workspace, "policy", "replay", log)
    assert done.stdout.startswith("0 of 2 call(s)")
    assert "skipped 2 damaged" in done.stderr
    assert "cd /w" in cli(workspace, "audit", log, "--tool", "shell").stdout


def test_the_manuals_examples(log, workspace):
    page = (ROOT / "docs/audit.md").read_text()
    write(workspace, {"artifacts/audit.jsonl": log.read_text()})
    for line in re.search(r"(?s)```sh\n(.*?)```", page)[1].splitlines():
        assert run(audit, *shlex.split(line, comments=True)[2:])
    line, _, shown = re.search(r"(?s)```console\n\$ (.*?)```", page)[1].partition("\n")
    assert run(replay, *shlex.split(line)[3:]).startswith(shown)
