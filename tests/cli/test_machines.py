"""What mantlet gives, says and refuses on other kinds of machine, and when installed elsewhere."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from mantlet.sandbox.start.machine import Machine, gaps, in_container
from tests.helpers import MANTLET, ROOT, cli, git, write
from tests.sandbox.confined import NO_USER_NAMESPACES, SECRET, configure

# Namespaces and a runtime's trace, as Podman leaves them.
CONTAINER = ["bwrap", "--unshare-user", "--unshare-pid", "--dev-bind", "/", "/", "--proc", "/proc", "--tmpfs", "/run", "--ro-bind", "/dev/null", "/run/.containerenv"]  # fmt: skip


def under(prefix, folder, *arguments):
    return subprocess.run(
        [*prefix, *MANTLET, *arguments], cwd=folder, capture_output=True, text=True, input=""
    )


@pytest.mark.needs("namespaces")
def test_doctor_here(workspace, home):
    done = cli(workspace, "doctor", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, {row["status"] for row in report["guarantees"].values()}) == (
        0,
        {"ok"},
    )
    assert ["guarded", str(workspace), str(workspace)] in report["plan"]["mounts"]
    lines = cli(home, "doctor").stdout.splitlines()
    assert [line.split()[:2] for line in lines[:6]] == [
        [name, "ok"] for name in report["guarantees"]
    ]


@pytest.mark.needs("bwrap")
def test_without_user_namespaces_an_ordinary_clone_runs_and_a_secret_is_refused(workspace):
    done = under(
        NO_USER_NAMESPACES, workspace, "run", "-c", "touch x && git add x && git commit -qm x"
    )
    assert (done.returncode, done.stderr) == (0, "")
    done = under(NO_USER_NAMESPACES, workspace, "doctor")
    assert done.returncode == 0
    assert "restored after each command" in done.stdout
    assert "user namespaces" in done.stdout
    write(workspace, {".env": SECRET})
    done = under(NO_USER_NAMESPACES, workspace, "run", "--", "true")
    assert (done.returncode, "`secrets`" in done.stderr) == (125, True)
    done = under(NO_USER_NAMESPACES, workspace, "doctor")
    assert (done.returncode, done.stdout.splitlines()[1].split()[:2]) == (1, ["secrets", "missing"])
    assert (
        "namespaces" in under(NO_USER_NAMESPACES, workspace, "run", "--draft", "--", "true").stderr
    )


@pytest.mark.parametrize(
    "prefix",
    [[], pytest.param(NO_USER_NAMESPACES, marks=pytest.mark.needs("bwrap"))],
    ids=["here", "no namespaces"],
)
def test_the_demonstration(prefix):
    done = subprocess.run(
        [*prefix, sys.executable, ROOT / "scripts/demo.py"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Bash(git push:*)" in done.stdout


@pytest.mark.parametrize(
    ("machine", "missing"),
    [
        (Machine(True, True, 0, True), []),
        (Machine(True, True, 6, False), ["exec-rules"]),
        (Machine(False, False, 2, True), []),
        (Machine(False, False, 1, True), ["files", "protected", "processes"]),
        (Machine(False, False, 6, False), ["files", "network", "processes", "exec-rules"]),
    ],
)
def test_gaps_are_named(machine, missing):
    assert list(gaps(machine, [], [])) == missing


@pytest.mark.needs("namespaces")
def test_a_nested_mantlet_says_what_it_lacks(home, workspace):
    configure(home, f"[sandbox]\nread = {[str(ROOT), sys.prefix, sys.base_prefix]}")
    done = cli(workspace, "run", "--", *MANTLET, "run", "--", "true")
    assert (done.returncode, "`exec-rules`" in done.stderr) == (125, True)


@pytest.mark.skipif(in_container(), reason="this is a container")
def test_no_variable_or_file_of_the_repository_makes_a_container(workspace, monkeypatch):
    for name in ("container", "KUBERNETES_SERVICE_HOST", "CI"):
        monkeypatch.setenv(name, "docker")
    write(workspace, {".dockerenv": "", "run/.containerenv": ""})
    done = cli(workspace, "run", "--mode", "bypassPermissions", "--", "touch", "x")
    assert (done.returncode, "container" in done.stderr, (workspace / "x").exists()) == (
        125,
        True,
        False,
    )


def check_bypass(run, workspace):
    write(workspace, {"build.sh": "touch made; echo $TOKEN; git tag x; cat .env"})
    done = run(
        "run", "--mode", "bypassPermissions", "--deny", "Bash(git tag:*)", "--", "sh", "build.sh"
    )
    assert (workspace / "made").exists(), done.stderr
    assert "Bash(git tag:*)" in done.stderr
    assert (git(workspace, "tag"), done.stdout.strip()) == ("", "")
    write(workspace, {".env": SECRET})
    done = run("run", "--mode", "bypassPermissions", "--", "sh", "build.sh")
    assert SECRET not in done.stdout
    assert done.returncode == 0 or "`secrets`" in done.stderr
    return done.returncode


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize(("more", "status"), [([], 0), (["--disable-userns"], 125)])
def test_bypass_in_a_container_keeps_denials_and_secrets(workspace, monkeypatch, more, status):
    monkeypatch.setenv("TOKEN", SECRET)
    assert (
        check_bypass(lambda *words: under(CONTAINER + more, workspace, *words), workspace) == status
    )


@pytest.mark.slow
@pytest.mark.needs("podman")
@pytest.mark.skipif(
    "ROOTFS" not in os.environ, reason="ROOTFS names a Debian root with python3 and git"
)
@pytest.mark.parametrize("user", ["0", "65534"])
def test_bypass_in_podman(workspace, user):
    packages = sysconfig.get_path("purelib")
    subprocess.run(["chmod", "-R", "a+rwX", workspace], check=True)
    podman = [
        *[
            "podman",
            "--runtime",
            "runc",
            "--cgroup-manager=cgroupfs",
            "run",
            "--rm",
            "--network",
            "none",
        ],
        *[
            "--ulimit",
            "nofile=1024:1024",
            "--ulimit",
            "nproc=1024:1024",
            "-w",
            "/project",
            "-e",
            "HOME=/tmp/home",
        ],
        *("-u", user, "-e", f"TOKEN={SECRET}", "-e", "PYTHONPATH=/opt/src:/opt/packages"),
        *(
            "-v",
            f"{workspace}:/project",
            "-v",
            f"{ROOT}:/opt/src:ro",
            "-v",
            f"{packages}:/opt/packages:ro",
        ),
        *("--tmpfs", "/tmp", "--rootfs", os.environ["ROOTFS"], "python3", "-P", "-m", "mantlet"),
    ]
    assert (
        check_bypass(
            lambda *words: subprocess.run([*podman, *words], capture_output=True, text=True),
            workspace,
        )
        == 0
    )


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_runs_installed_outside_the_checkout(tmp_path, workspace, source):
    copy, environment = tmp_path / "source", tmp_path / "environment"
    for name in ("mantlet", "rules", "policy", "sandbox", "agent"):
        shutil.copytree(
            ROOT / name, copy / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    pip = [sys.executable, "-m", "pip", "-q", "--disable-pip-version-check"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    if source == "wheel":
        subprocess.run([*pip, "wheel", *offline, "-w", tmp_path, copy], check=True)
        wanted = next(tmp_path.glob("*.whl"))
    else:
        for command in ("init -q", "add -A", "commit -qm source"):
            git(copy, *command.split())
        wanted = f"git+file://{copy}"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    packages = next(environment.glob("lib/*/site-packages"))
    subprocess.run([*pip, "install", *offline, "--target", packages, wanted], check=True)
    # The dependencies, but not the checkout, which reaches this interpreter through a .pth file.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(copy)
    script = "touch x && git add x && git commit -qm inside"
    subprocess.run(
        [environment / "bin/python", "-P", "-m", "mantlet", "run", "-c", script],
        cwd=workspace,
        check=True,
    )
    assert git(workspace, "log", "-1", "--format=%s") == "inside\n"
