"""The CI recipes, the pre-commit hooks and shell completion."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.agent.model_server import ModelServer, Say
from tests.helpers import git, require, write
from tests.network.lab import NEW_NET, isolated

ROOT = Path(__file__).parents[2]
POLICY = ".mantlet/config.toml"
KEY = "model-key-0123456789"
COMMANDS = [
    "echo committed >> README.md && git commit -qam agent && echo loose > new.txt",
    "mkdir by-base-policy",
    "touch despite-the-pull-request",
    "env; cat .git/config .git/FETCH_HEAD /checkout/.git/config; grep -ah key- /proc/*/environ",
]


def recipe(name):
    return list(yaml.safe_load_all((ROOT / name).read_text()))[-1]


@pytest.fixture
def installed(monkeypatch):
    folders = [os.path.dirname(sys.executable), ROOT / "recipes", os.environ["PATH"]]
    monkeypatch.setenv("PATH", ":".join(map(str, folders)))


def pull_request(checkout, model):
    """`main` holds a policy; HEAD replaces it, in a checkout with a token."""
    base = f"{model.config()}api_key_env = 'MODEL_KEY'\n[permissions]\ndeny = ['Bash(mkdir:*)']\n"
    for branch, policy in ("main", base), ("topic", "[permissions]\ndeny = ['Bash(touch:*)']\n"):
        git(checkout, "checkout", "-qB", branch)
        write(checkout, {POLICY: policy})
        git(checkout, "add", "-A")
        git(checkout, "commit", "-qm", branch)
    git(checkout, "config", "http.extraheader", "Authorization: checkout-token")


def agent_script():
    return [
        *(Say(calls=[("Bash", {"command": command})]) for command in COMMANDS),
        Say("All done."),
    ]


def check_artifacts(out, checkout, model):
    told = json.dumps(model.requests[-1].body)
    assert "checkout-token" not in told
    assert KEY not in told
    assert KEY in model.requests[-1].headers["authorization"]
    assert (out / "answer.txt").read_text() == "All done.\n"
    log = [json.loads(line) for line in (out / "audit.jsonl").read_text().splitlines()]
    assert [r["verdict"] for r in log if r.get("tool") == "Bash"] == [
        "allow",
        "deny",
        "allow",
        "allow",
    ]
    git(checkout, "apply", "--index", out / "changes.diff")
    assert git(checkout, "diff", "--cached", "--name-only").split() == [
        "README.md",
        "despite-the-pull-request",
        "new.txt",
    ]


def in_stand_in_container(script, folder, **variables):
    """Namespaces and the marker file of a container, on this machine's own files."""
    setup = "mount -t tmpfs none /run && touch /run/.containerenv"
    require("a PID namespace")
    command = ["unshare", "-Urmpf", "--mount-proc", "bash", "-ec", f"{setup}\n{script}"]
    env = os.environ | {"MODEL_KEY": KEY, "PROMPT": "-go $(false)"} | variables
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def test_the_gitlab_job(workspace, installed):
    with ModelServer(agent_script()) as model:
        pull_request(workspace, model)
        git(workspace, "remote", "add", "origin", workspace)
        script = "\n".join(recipe("recipes/gitlab-ci.yml")["mantlet"]["script"])
        done = in_stand_in_container(script, workspace, CI_MERGE_REQUEST_TARGET_BRANCH_NAME="main")
    assert done.returncode == 0, done.stderr
    check_artifacts(workspace / "mantlet-out", workspace, model)


def test_the_kubernetes_job_keeps_its_artifacts_when_the_agent_fails(
    workspace, tmp_path, installed
):
    pod = recipe("recipes/kubernetes-job.yaml")["spec"]["template"]["spec"]
    script = "\n".join(c["args"][0] for c in pod["initContainers"] + pod["containers"])
    script = script.replace("/checkout/", f"{tmp_path}/").replace("/out/", f"{tmp_path}/out/")
    with ModelServer(agent_script()[:2]) as model:
        pull_request(workspace, model)
        git(workspace, "checkout", "-q", "main")
        git(workspace, "tag", "origin/HEAD", "topic")  # git prefers it to the remote's branch
        listed = f"other main\n{workspace} topic\n"
        done = in_stand_in_container(
            script, tmp_path, REPOSITORIES=listed, JOB_COMPLETION_INDEX="1"
        )
    assert done.returncode == 1, done.stderr
    assert "+committed" in (tmp_path / "out/1/changes.diff").read_text()
    assert "Bash(mkdir:*)" in (tmp_path / "out/1/audit.jsonl").read_text()


def test_a_base_policy_behind_a_link_counts(workspace, tmp_path, installed):
    write(workspace, {"shared/config.toml": "[permissions]\nmisspelt = []\n"})
    for target, told in ("shared", "misspelt"), ("/elsewhere", "leads to no file"):
        (workspace / ".mantlet").unlink(missing_ok=True)
        (workspace / ".mantlet").symlink_to(target)
        git(workspace, "add", "-A")
        git(workspace, "commit", "-qm", "link")
        done = in_stand_in_container(f"mantlet-ci . HEAD {tmp_path}/out -p go", workspace)
        assert done.returncode
        assert told in done.stderr


def test_a_missing_base_commit_stops_the_run(workspace, tmp_path, installed):
    done = subprocess.run(
        ["mantlet-ci", workspace, "0" * 40, tmp_path], capture_output=True, text=True
    )
    assert done.returncode == 2
    assert "lacks the base commit" in done.stderr


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_action_passes_actionlint(workspace):
    action = recipe("action.yml")
    # actionlint reads only the inputs of an action, so its steps are also given as a workflow.
    inputs = {name: {"type": "string"} for name in action["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": action["runs"]["steps"]}
    steps = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}}
    caller = (
        (ROOT / "recipes/github-workflow.yml").read_text().replace("OWNER/mantlet@COMMIT", "./")
    )
    write(
        workspace,
        {".github/workflows/steps.yml": yaml.dump(steps), ".github/workflows/use.yml": caller},
    )
    shutil.copy(ROOT / "action.yml", workspace)
    done = subprocess.run(["actionlint"], cwd=workspace, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("hook", recipe(".pre-commit-hooks.yaml"), ids=lambda hook: hook["id"])
def test_the_pre_commit_hooks(workspace, installed, hook):
    rule = "[[rule]]\ndeny = 'Bash(make:*)'\nmatch = ['{}']\n[permissions]\nallow = [{}]\n"
    for text, passes in (
        (rule.format("make", ""), True),
        (rule.format("ls", "'Bash(make a)'"), False),
    ):
        write(workspace, {POLICY: text})
        done = subprocess.run(shlex.split(hook["entry"]), cwd=workspace, capture_output=True)
        assert (done.returncode == 0) == passes, done.stdout


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("wr", "wrap"),
        ("hook co", "codex"),
        ("policy rep", "replay"),
        ("audit --su", "--summary"),
        ("run --mode acc", "acceptEdits"),
    ],
)
def test_completion(installed, typed, offered):
    script = f"""eval "$(_MANTLET_COMPLETE=bash_source mantlet)"
        COMP_WORDS=(mantlet {typed}); COMP_CWORD={len(typed.split())}
        _mantlet_completion mantlet; echo "${{COMPREPLY[@]}}" """
    assert (
        subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout
        == f"{offered}\n"
    )


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.skipif("TEST_IMAGE" not in os.environ, reason="needs a built Containerfile's name")
def test_the_actions_steps_under_podman(workspace, tmp_path):
    """Needs root: the model must be in the container's network, and nothing else."""
    options = "--network=host --ulimit=nofile=1024:1024 --ulimit=nproc=1024:1024"
    podman = "podman --runtime runc --cgroup-manager=cgroupfs"
    docker = (
        f'docker() {{ if [ $1 = run ]; then set -- run {options} "${{@:2}}"; fi; {podman} "$@"; }}'
    )
    checkout = tmp_path / "mantlet-checkout"
    git(tmp_path, "clone", "-q", workspace, checkout)
    variables = {"PROMPT": "-go $(false)", "TARGET": "", "KEYS": "MODEL_KEY UNSET", "BASE": "main"}
    variables |= {
        "IMAGE": os.environ["TEST_IMAGE"],
        "MODEL_KEY": KEY,
        "GITHUB_OUTPUT": tmp_path / "output",
    }
    variables |= dict.fromkeys(("GITHUB_WORKSPACE", "RUNNER_TEMP"), tmp_path)

    def job():
        with ModelServer(agent_script()) as model:
            pull_request(checkout, model)
            script = f"{docker}\n{recipe('action.yml')['runs']['steps'][1]['run']}"
            done = subprocess.run(
                ["bash", "-eo", "pipefail", "-c", script],
                env=os.environ | variables,
                capture_output=True,
                text=True,
            )
        assert done.returncode == 0, done.stdout + done.stderr
        out = Path((tmp_path / "output").read_text().strip().removeprefix("folder="))
        check_artifacts(out, checkout, model)

    isolated(job, NEW_NET)()
