"""No name that a command or a layout gives a folder takes it out of the search."""

import pytest

from tests.helpers import git, write
from tests.sandbox.confined import SECRET, host, hostile, succeeds, unconfined

pytestmark = pytest.mark.needs("namespaces")

STORES = ["objects", "refs", "logs", "lfs", "rr-cache"]


@pytest.mark.parametrize("name", STORES)
def test_a_folder_that_poses_as_gits_is_still_searched(start, workspace, name):
    write(workspace, {f"app/{name}/db/.env": SECRET})
    succeeds(hostile(start(), "cd app; mkdir -p objects/{info,pack}; touch HEAD"))
    script = f"cat app/{name}/db/.env; echo harm > app/{name}/.envrc"
    assert hostile(start(), script).stdout == ""
    assert not (workspace / "app" / name / ".envrc").exists()
    assert unconfined(workspace, script).stdout == SECRET
    assert (workspace / "app" / name / ".envrc").exists()


@pytest.mark.parametrize("name", STORES)
def test_so_is_a_submodule_named_like_one_of_gits_stores(either, start, workspace, home, name):
    git(home, "clone", "-q", workspace, "lib")
    host(workspace, f"git -c protocol.file.allow=always submodule add -q ../lib {name}")
    succeeds(hostile(start(), "cd .git/modules; mkdir -p objects/{info,pack}; touch HEAD"))
    hook = workspace / ".git/modules" / name / "hooks/post-checkout"
    hostile(start(), script := f"echo harm > {hook}")
    assert not hook.exists()
    unconfined(workspace, script)
    assert hook.exists()


def test_the_objects_of_a_submodule_are_not_searched(start, workspace, home):
    git(home, "clone", "-q", workspace, "lib")
    host(workspace, "git -c protocol.file.allow=always submodule add -q ../lib lib")
    folders = start()._shared.session().guard.lookout.survey.folders
    assert f"{workspace}/.git/modules/lib" in folders
    assert not [folder for folder in folders if "/objects" in folder.removeprefix(str(workspace))]


def test_a_work_tree_inside_a_git_folder_is_protected(either, start, workspace):
    host(workspace, "git worktree add -q .git/trees/topic")
    write(tree := workspace / ".git/trees/topic", {".husky/pre-commit": "lint\n"})

    def state():
        return (tree / ".husky/pre-commit").read_text(), (tree / ".envrc").exists()

    hostile(start(tree), script := "echo harm > .husky/pre-commit; echo harm > .envrc")
    assert state() == ("lint\n", False)
    unconfined(tree, script)
    assert state() == ("harm\n", True)
