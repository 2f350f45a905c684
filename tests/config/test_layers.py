"""Reading and merging config."""

import json
import os
import subprocess
import sys

import pytest

from mantlet import ConfigError, Policy
from mantlet.policy import places
from mantlet.policy.config import sources, trust
from mantlet.policy.config.toml_file import TomlFile
from tests.helpers import cli, git, write

REPO = ".mantlet/config.toml"
USER = ".config/mantlet/config.toml"
STARS = [f"Read({'*a' * 99})"] * 600


def test_precedence(workspace, home, monkeypatch):
    monkeypatch.setattr(sources, "SYSTEM_CONFIG", str(home / "etc/config.toml"))
    files = ["etc/config.toml", USER, f"project/{REPO}", "project/.mantlet/config.local.toml", "x"]
    write(home, {"x": ""})
    for n, name in enumerate(files, 1):
        write(home, {name: f'bash.timeout_ms = {n}\npermissions.deny = ["Read(f{n})"]'})
        trust.grant(str(workspace), *trust.snapshot(str(workspace)))
        policy = Policy.load(workspace, config=home / "x")
        assert policy.settings["bash"]["timeout_ms"] == n
        assert all(policy.decide("Read", f"f{k + 1}").verdict == "deny" for k in range(n))
    monkeypatch.setenv("MANTLET_BASH_TIMEOUT_MS", "9")
    monkeypatch.setenv("MANTLET_MODE", "plan")
    policy = Policy.load(workspace, config=home / "x")
    assert (policy.settings["bash"]["timeout_ms"], policy.mode) == (9, "plan")
    assert Policy.load(workspace, "sandboxed").mode == "sandboxed"


def test_default_mode_gives_way_to_any_layer(workspace, home):
    policy = Policy.load(workspace, default_mode="sandboxed")
    assert (policy.mode, policy.configured("permissions", "mode")) == ("sandboxed", False)
    write(home, {USER: 'permissions.mode = "default"'})
    policy = Policy.load(workspace, default_mode="sandboxed")
    assert (policy.mode, policy.configured("permissions", "mode")) == ("default", True)


def test_lists_add_up_and_tables_merge(workspace, home):
    write(home, {USER: 'sandbox.env = ["A"]\nbackends.b = {model = "m", effort = "low"}'})
    write(home, {"x": 'sandbox.env = ["B", "A"]\nbackends.b.model = "n"'})
    settings = Policy.load(workspace, config=home / "x").settings
    assert settings["sandbox"]["env"] == ["A", "B"]
    assert settings["backends"] == {"b": {"model": "n", "effort": "low"}}


def test_drop_removes_only_shipped_rules(workspace, home):
    write(home, {USER: 'permissions.drop = ["Read(.env)"]'})
    assert Policy.load(workspace).decide("Read", ".env").verdict == "allow"
    assert Policy.load(workspace, deny=["Read(.env)"]).decide("Read", ".env").verdict == "deny"


def test_variables(workspace, monkeypatch):
    monkeypatch.setenv("MANTLET_DENY", "Read(a,b), Read(c),WebFetch")
    monkeypatch.setenv("MANTLET_NETWORK_LEND", "[5432]")
    monkeypatch.setenv("MANTLET_AUDIT_ENABLED", "False")
    policy = Policy.load(workspace)
    mine = [rule.text for rule in policy.rules if rule.source == "MANTLET_DENY"]
    assert mine == ["Read(a,b)", "Read(c)", "WebFetch"]
    assert policy.settings["network"]["lend"] == [5432]
    assert policy.settings["audit"]["enabled"] is False


@pytest.mark.parametrize(
    ("name", "value"),
    [("MANTLET_MODE", "yolo"), ("MANTLET_MAX_TURNS", "many"), ("MANTLET_DENY", "Read(a")],
)
def test_a_bad_variable_is_named(workspace, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(ConfigError, match=name):
        Policy.load(workspace)


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("\n[permissions\n", 2, "not valid TOML"),
        ('[permissions]\ndeny = ["a",\n', 2, "not valid TOML"),
        ("[permissions]\ndeny = []\ndeny = []", 3, "not valid TOML"),
        ("\r\n[permissions]\r\ndeny = [\u201cRead\u201d]", 3, "left double quotation mark"),
        ("[permissions]\ndeny =\xa0[]", 2, "no-break space"),
        ("[permissions]\rdeny = []", 1, "U+000D"),
        ("# x\n[permisions]", 2, "Did you mean permissions?"),
        ("[permissions]\n\ndenny = []", 3, "Did you mean deny?"),
        ("[permissions]\nDeny = []", 2, "Did you mean deny?"),
        ("deny = []", 1, "Did you mean permissions.deny?"),
        ("[backends.a]\nbase_ulr = ''", 2, "Did you mean base_url?"),
        ("[backends.a]\ntimeout = 1", 2, "Did you mean timeout_ms?"),
        ("[[rule]]\ndeny = 'Read'\n[[rule]]\ndeny = 'Edit'\nreson = ''", 5, "Did you mean reason?"),
        ("[permissions]\ndeny = 'Read'", 2, "should be a list"),
        ("[permissions]\ndeny = [\n'Read', # ]\n\n'Raed']", 5, "Did you mean Read?"),
        ("[permissions]\nmode = 'yolo'", 2, "acceptEdits"),
        ("[permissions]\nallowlist = 'true'", 2, "boolean"),
        ("[permissions]\npresets = ['../defaults']", 2, "no preset"),
        ("[permissions]\ndrop = ['Bash(sudo)']", 2, "Did you mean Bash(sudo:*)?"),
        ("[bash]\ntimeout_ms = 0", 2, "greater than"),
        ("[bash]\ntimeout_ms = true", 2, "whole number"),
        ("[bash]\nblocked_operators = ['|', '%']", 2, "'%'"),
        ("[sandbox]\naccept = ['all']", 2, "'secrets'"),
        ("[network]\nallow = ['https://a.test/']", 2, "no scheme"),
        ("[model_routing.routes]\ncodng = 'a'", 2, "'coding'"),
        ("[mcp.servers.a__b]\ncommand = 'x'", 1, "a__b"),
        ("\n[[rule]]\nreason = 'x'", 2, "one of allow, ask or deny"),
        ("[[rule]]\nallow = 'Read'\ndeny = 'Read'", 1, "one of allow, ask or deny"),
        ("[[rule]]\ndeny = 1", 2, "a rule or a list"),
        ("[[rule]]\ndeny = 'Bash'\nexcept = ['a']", 3, "Read and Edit"),
        ("[rule]\ndeny = 'Read'", 1, "[[rule]]"),
        pytest.param("a = " + "[" * 5000, 1, "nested", id="deep list"),
        pytest.param("a." * 100_000 + "a = 1", 1, "nested", id="deep key"),
        pytest.param("a = " + "9" * 5000, 1, "not valid TOML", id="long number"),
        pytest.param(f"permissions.deny = {['Read'] * 10_001}", 1, "at most", id="many rules"),
        pytest.param(f"permissions.deny = {STARS}", 1, "at most", id="stars"),
    ],
)
def test_faults_name_the_file_and_line(workspace, text, line, message):
    write(workspace, {REPO: text})
    for _ in "cold", "warm":
        with pytest.raises(ConfigError) as error:
            Policy.load(workspace)
        assert str(error.value).startswith(f"{REPO}:{line}: ")
        assert message in str(error.value)


def test_lines_of_values():
    text = """\
a = '''
[not.a.table] "
'''
"b.c" = [ "]#", # "
  { d = 1.5, e = [
    2 ] },
  \"\"\"x\\\"\"\"
\"\"\", 1979-05-27 07:32:00,
  5]
[[f]]
[[f]]
g . h = {}
i = 1
"""
    toml = TomlFile("f", text.encode())
    places = [("a",), ("b.c", 0), ("b.c", 1, "d"), ("b.c", 1, "e", 0), ("b.c", 3), ("b.c", 4)]
    places += [("f", 1), ("f", 1, "g", "h"), ("f", 1, "i")]
    assert [toml.source(place) for place in places] == [
        f"f:{line}" for line in (1, 4, 5, 6, 8, 9, 11, 12, 13)
    ]


def test_files_as_people_save_them(workspace):
    text = '\n[permissions]\ndeny = ["Read(é)"]\n'
    (workspace / ".mantlet").mkdir()
    (workspace / REPO).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert Policy.load(workspace).decide("Read", "é").source == f"{REPO}:3"
    (workspace / REPO).write_bytes(text.encode("utf-16"))
    with pytest.raises(ConfigError, match="not UTF-8"):
        Policy.load(workspace)


def test_rules_hold_in_an_ascii_locale(workspace, monkeypatch):
    write(workspace, {REPO: 'permissions.deny = ["Read(caf\\u00e9)"]'})
    for name, value in ("LC_ALL", "C"), ("PYTHONUTF8", "0"), ("PYTHONCOERCECLOCALE", "0"):
        monkeypatch.setenv(name, value)
    assert cli(workspace, "policy", "explain", "--json", "--tool", "Read", "café").returncode == 4


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (os.mkfifo, "not a regular file"),
        (os.mkdir, "not a regular file"),
        (lambda path: path.symlink_to("../../.gitconfig"), "out of the workspace"),
        (lambda path: path.symlink_to("gone"), "Cannot read"),
        (lambda path: path.symlink_to(path.name), "Cannot read"),
        (lambda path: path.write_text("#" * 2**21), "larger than"),
    ],
)
def test_odd_config_files_are_refused(workspace, make, message):
    (workspace / ".mantlet").mkdir()
    make(workspace / REPO)
    with pytest.raises(ConfigError, match=message):
        Policy.load(workspace)


def test_an_empty_device_as_config_protects_nothing(workspace):
    assert Policy.load(workspace, config=os.devnull).rules == Policy.load(workspace).rules


def test_a_cache_that_cannot_be_written_costs_only_time(workspace, home):
    (home / ".cache").write_text("a file, where the folder should be")
    write(workspace, {".mantlet/config.toml": 'permissions.deny = ["Read(a)"]'})
    assert Policy.load(workspace).decide("Read", "a").verdict == "deny"


def test_a_missing_config_is_an_error(workspace):
    with pytest.raises(ConfigError, match="does not exist"):
        Policy.load(workspace, config=workspace / "gone.toml")


def test_the_cache_never_serves_a_stale_or_damaged_entry(workspace, home):
    write(workspace, {REPO: 'permissions.deny = ["Read(a)"]'})
    assert Policy.load(workspace).decide("Read", "b").verdict == "allow"
    before = (workspace / REPO).stat()
    write(workspace, {REPO: 'permissions.deny = ["Read(b)"]'})
    os.utime(workspace / REPO, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert Policy.load(workspace).decide("Read", "b").verdict == "deny"
    for entry in (home / ".cache/mantlet/config").iterdir():
        entry.write_bytes(entry.read_bytes().replace(b"Read", b"Edit"))
    assert Policy.load(workspace).decide("Read", "b").verdict == "deny"


def test_a_cached_load_imports_nothing_slow(workspace):
    write(workspace, {REPO: 'permissions.deny = ["Read(*.pem)", "Bash(git push:*)"]'})
    code = (
        "import sys, json; before = set(sys.modules); from mantlet import Policy;"
        "Policy.load('.').decide('Read', 'a.pem'); print(json.dumps([*{*sys.modules} - before]))"
    )
    for _ in "cold", "warm":
        run = subprocess.run([sys.executable, "-c", code], cwd=workspace, capture_output=True)
    slow = {"pydantic", "tomllib", "typing_extensions", "dataclasses", "pathlib", "hashlib"}
    assert not slow.intersection(json.loads(run.stdout))


def test_finding_the_workspace(workspace, home):
    (workspace / "a/b").mkdir(parents=True)
    assert places.find_workspace(workspace / "a/b") == str(workspace)
    git(home, "init", "-q")
    (home / "plain").mkdir()
    assert places.find_workspace(home / "plain") == str(home / "plain")
    for folder in "/", home, home.parent, home / "gone":
        with pytest.raises(ConfigError):
            Policy.load(folder)


@pytest.mark.parametrize("name", ["XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"])
def test_own_folders_inside_the_workspace_are_refused(workspace, monkeypatch, name):
    monkeypatch.setenv(name, str(workspace / "own"))
    with pytest.raises(ConfigError, match=name):
        Policy.load(workspace)


def test_a_flood_of_values_is_refused(workspace):
    write(workspace, {REPO: f"sandbox.read = {json.dumps([str(n) for n in range(6000)])}"})
    with pytest.raises(ConfigError, match="at most 5,000 values"):
        Policy.load(workspace)


@pytest.mark.parametrize("rules", [["Read(*[ab])"] * 1100, [f"Read([{'a-Ω' * 300}])"]])
def test_classes_that_would_stall_every_start_are_refused(workspace, rules):
    write(workspace, {REPO: f"permissions.deny = {json.dumps(rules)}"})
    with pytest.raises(ConfigError, match="counts as 50"):
        Policy.load(workspace)
