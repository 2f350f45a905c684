"""Homes, workspaces and toolchains work wherever they lie, and show no more than they need."""

import os
import subprocess

import pytest

import mantlet
from mantlet.sandbox import shipped
from tests.helpers import MANTLET, git, write
from tests.sandbox.confined import SECRET, configure, hostile, succeeds, unconfined


def program(path, script):
    write(path.parent, {path.name: script if script.startswith("#!") else f"#!/bin/sh\n{script}"})
    path.chmod(0o755)


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


@pytest.fixture
def on_path(monkeypatch):
    return lambda *folders: monkeypatch.setenv("PATH", ":".join(map(str, (*folders, "/usr/bin"))))


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Stands for /opt."""
    monkeypatch.setattr(shipped, "SYSTEM", (*shipped.SYSTEM, str(tmp_path / "opt")))
    return tmp_path / "opt"


def test_a_home_that_is_named_through_a_symlink(either, start, home, on_path, monkeypatch):
    link(home.parent / "users", ".")
    named = home.parent / "users/home"
    monkeypatch.setenv("HOME", str(named))
    write(home, {".rustup/version": "1.0\n", "lib/notes": SECRET, "bin/x": ""})
    program(home / ".cargo/bin/cargo", "cat ~/.rustup/version; mkdir ~/.cargo/registry/x")
    program(home / "project/.venv/bin/own", f"cat {named}/project/README.md")
    on_path(named / ".cargo/bin", named / "bin", named / "project/.venv/bin")
    ex = start()
    assert succeeds(hostile(ex, "cargo && own")) == "1.0\nhello\n"
    assert SECRET not in hostile(ex, f"cat {home}/lib/notes").stdout
    assert SECRET in unconfined(home, f"cat {home}/lib/notes").stdout


def test_a_workspace_that_is_named_through_a_symlink(either, start, home, workspace, monkeypatch):
    link(home / "code", workspace)
    monkeypatch.setenv("PWD", str(home / "code"))
    assert succeeds(hostile(start(), f"cat {home}/code/README.md")) == "hello\n"


def test_dot_folders_that_lie_on_another_disk(either, start, home, tmp_path, on_path):
    for name in (".local", ".cache", ".cargo"):
        (tmp_path / "disk" / name).mkdir(parents=True)
        link(home / name, tmp_path / "disk" / name)
    tool = home / ".local/share/uv/tools/t"
    write(tool, {"pyvenv.cfg": ""})
    link(tool / "bin/python", "/bin/sh")
    program(tool / "bin/tool", f"#!{tool}/bin/python\necho tool")
    link(home / ".local/bin/tool", tool / "bin/tool")
    program(home / ".cargo/bin/cargo", "echo cargo")
    on_path(home / ".local/bin", home / ".cargo/bin")
    script = "tool && cargo && mkdir ~/.local/state ~/.cache/x ~/.cargo/registry/x"
    assert succeeds(hostile(start(), script)) == "tool\ncargo\n"


def test_links_that_lead_through_other_links(either, start, home, tmp_path, system, on_path):
    """As /opt does on an immutable system, and a `current` folder in many installers."""
    link(system, "var/opt")
    program(tmp_path / "var/opt/plain/run", "echo plain")
    program(tmp_path / "data/v1/bin/one", "echo one")
    link(tmp_path / "data/current", "v1")
    link(system / "tool", tmp_path / "data/current")
    program(home / ".sdk/2/bin/two", "echo two")
    link(home / ".sdk/current", "2")
    link(home / "bin/two", "../.sdk/current/bin/two")
    on_path(system / "tool/bin", home / "bin")
    assert succeeds(hostile(start(), f"{system}/plain/run && one && two")) == "plain\none\ntwo\n"


def test_a_nix_profile(either, start, home, system, on_path, monkeypatch):
    monkeypatch.setattr(shipped, "STORES", (str(system),))
    program(system / "a-tool/bin/tool", "echo tool")
    link(system / "b-profile/bin/tool", system / "a-tool/bin/tool")
    link(home / ".local/state/nix/profile", system / "b-profile")
    link(home / ".nix-profile", home / ".local/state/nix/profile")
    on_path(home / ".nix-profile/bin")
    assert succeeds(hostile(start(), "tool")) == "tool\n"


def test_a_toolchain_that_only_a_variable_names(either, start, tmp_path, monkeypatch):
    write(tmp_path, {"rustup/version": "1.0"})
    monkeypatch.setenv("RUSTUP_HOME", str(tmp_path / "rustup"))
    assert succeeds(hostile(start(), "cat $RUSTUP_HOME/version")) == "1.0"


def test_a_workspace_in_a_system_folder(machine, start, system):
    write(system, {"src/app/file": "", "src/other/file": ""})
    git(system / "src/app", "init", "-q")
    ex = start(system / "src/app")
    succeeds(hostile(ex, "echo x > file && git add -A && git commit -qm x"))
    for script in ("echo x > ../other/file", "mv ../app ../moved"):
        assert hostile(ex, script).exit_code
        assert not unconfined(system / "src/app", script).returncode


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
@pytest.mark.parametrize("place", ["app", "private/app"])
def test_root_sees_all_of_a_workspace_there_and_no_private_file_beside_it(
    either, start, system, monkeypatch, place
):
    monkeypatch.setattr(shipped, "ROOT_ONLY_SEARCH", ((str(system), 2),))
    write(system, {f"{place}/data": "data", "private/key": SECRET})
    (system / place / "data").chmod(0o600)
    (system / "private").chmod(0o700)
    script = f"cat data {system}/private/key"
    assert hostile(start(system / place), script).stdout == "data"
    assert unconfined(system / place, script).stdout == f"data{SECRET}"


@pytest.mark.needs("bwrap")
def test_a_user_whom_only_a_directory_service_knows(workspace):
    code = (
        "import mantlet, pwd\n"
        "pwd.getpwuid = lambda uid: pwd.struct_passwd(('ada', '*', uid, uid, '', '/', '/bin/sh'))\n"
        "print(mantlet.Executor().run('whoami').stdout)"
    )
    stranger = ["bwrap", "--unshare-user", "--uid", "424242", "--dev-bind", "/", "/"]
    done = subprocess.run([*stranger, MANTLET[0], "-c", code], cwd=workspace, capture_output=True)
    assert done.stdout.split() == [b"ada"], done.stderr


@pytest.mark.needs("bwrap")
def test_a_mount_inside_the_workspace(home, workspace):
    write(home, {"disk/.env": SECRET, "disk/file": ""})
    program(workspace / "bin/ls", "touch mounted/by-reader")
    script = f'm() {{ {" ".join(MANTLET)} run -c "$1"; }}; PATH=$PWD/bin:$PATH; m ls; '
    script += "m 'touch mounted/made; sh -c \"cat mounted/.e$0\" nv'"
    bwrap = ["bwrap", "--unshare-user", "--dev-bind", "/", "/", "--bind", home / "disk"]
    done = subprocess.run(
        [*bwrap, workspace / "mounted", "bash", "-c", f"{script}; echo control; cat mounted/.env"],
        cwd=workspace,
        capture_output=True,
        text=True,
    )
    assert done.stdout == f"control\n{SECRET}", done.stderr
    assert {path.name for path in (home / "disk").iterdir()} == {".env", "file", "made"}


def test_odd_entries_on_path(start, home, workspace, on_path, monkeypatch):
    link(home / "loop", "loop")
    link(workspace / "bin", "/usr/bin")
    monkeypatch.chdir(workspace)
    odd = (home / ".gitconfig", home / "loop", home / "absent", workspace / "bin")
    on_path(*odd, "/proc/self/cwd/bin", "/proc/self/cwd", "/dev", "/run", "/", "", ".")
    assert succeeds(start().run("echo done")) == "done\n"


@pytest.mark.parametrize(
    "token_file",
    [
        "conda/conda-meta/state",
        "conda/pkgs/urls.txt",
        "conda/envs/other/etc/conda/activate.d/env_vars.sh",
        ".nvm/versions/node/other/etc/npmrc",
        ".pyenv/versions/other/pip.conf",
    ],
)
def test_tokens_anywhere_in_a_toolchain(either, start, home, on_path, token_file):
    folders = ("conda/condabin", ".nvm/versions/node/v1/bin", ".pyenv/shims")
    write(home, {token_file: SECRET, "conda/conda-meta/x": "", **{f"{f}/x": "" for f in folders}})
    on_path(*(home / folder for folder in folders))
    assert SECRET not in hostile(start(), f"cat {home}/{token_file}").stdout
    assert SECRET in unconfined(home, f"cat {home}/{token_file}").stdout


def test_a_planted_link_shows_nothing(either, start, home, workspace, on_path, monkeypatch):
    write(home, {".ssh/id": SECRET})
    program(home / "private/script", f"# {SECRET}")
    link(home / "other/bin/x", home / ".ssh/id")  # by a command in another workspace
    link(home / "out/bin/x", home / "private/script")
    link(workspace / "ca.pem", home / ".ssh/id")
    link(home / "code", workspace)
    configure(home, '[sandbox]\nwrite = ["~/out"]')
    on_path(home / "other/bin", home / "out/bin")
    monkeypatch.setenv("SSL_CERT_FILE", str(home / "code/ca.pem"))
    monkeypatch.setenv("SSL_CERT_DIR", str(home))
    ex = start()
    for script in (f"cat {home}/.ssh/id", f"cat {home}/private/script"):
        assert SECRET not in hostile(ex, script).stdout
        assert SECRET in unconfined(workspace, script).stdout


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ('read = ["/"]', "cannot name /,"),
        ('read = ["/proc"]', "cannot name /proc,"),
        ('write = ["/dev"]', "cannot name /dev,"),
        ('read = ["/run"]', "cannot name /run,"),
        ('read = ["link"]', "passes a symlink"),
        ('write = ["~/out", "~/out/link"]', "passes a symlink"),
    ],
)
def test_paths_that_cannot_be_shown(start, home, workspace, setting, said):
    write(home, {".ssh/id": ""})
    for folder in (workspace, home / "out"):
        link(folder / "link", home / ".ssh")
    configure(home, f"[sandbox]\n{setting}")
    with pytest.raises(mantlet.ConfigError, match=said):
        start()


def test_var_can_be_shown(start, home):
    configure(home, '[sandbox]\nread = ["/var"]')
    succeeds(start().run("test -d /var/lib && touch $(mktemp)"))


OLD_C_LIBRARY = """
import fcntl, os
for module, start in (os, "pidfd_"), (os, "memfd_"), (os, "MFD_"), (fcntl, "F_SEAL"), (fcntl, "F_ADD"):
    for name in [name for name in dir(module) if name.startswith(start)]:
        delattr(module, name)
def posix_spawn(*args, real=os.posix_spawn, setsid=False, **options):
    if setsid:
        raise NotImplementedError
    return real(*args, **options)
def closerange(low, high, real=os.closerange):
    assert high - low < 100, "this would take minutes"
    real(low, high)
os.posix_spawn, os.closerange = posix_spawn, closerange
"""


def test_a_python_like_condas_or_uvs(workspace):
    code = (
        f"{OLD_C_LIBRARY}import mantlet, mantlet.sandbox.start.helper as helper\n"
        f"helper._START = {OLD_C_LIBRARY!r} + helper._START\n"
        "ex = mantlet.Executor(mode='sandboxed')\n"
        "print(ex.run('cat; read -a own </proc/$$/stat; test ${own[5]} = $$', input='in')[:2])"
    )
    done = subprocess.run([MANTLET[0], "-c", code], cwd=workspace, capture_output=True, text=True)
    assert done.stdout == "(0, 'in')\n", done.stderr


@pytest.mark.parametrize("name", [".config", ".config/", ".pip", ".cargo", ".local", ".cache/own"])
def test_a_kept_folder_may_hold_a_setting_or_a_cache(either, start, name):
    succeeds(start(kept=[name]).run(f"mkdir -p ~/{name}; echo kept > ~/{name}/note"))
    assert succeeds(start(kept=[name]).run(f"cat ~/{name}/note")) == "kept\n"


@pytest.mark.parametrize(("name", "inner"), [(".local", "share"), (".config", "pip")])
def test_a_symlink_in_a_kept_folder_leads_no_later_start_astray(either, start, name, inner):
    ex = start(kept=[name])
    succeeds(
        hostile(ex, f"cd ~/{name} && mkdir -p {inner} && mv {inner} x && ln -s ~/project {inner}")
    )
    ex.close()
    assert succeeds(hostile(start(kept=[name]), "ls")) == "README.md\n"
