"""Real projects' suites give the same results inside the sandbox as outside. These download them."""

import re
import subprocess
import sys
import tarfile
from xml.etree import ElementTree

import pytest

from tests.helpers import MANTLET, git

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

# Tests that must or may differ, each with the reason.
_NO_DISK = "the sandbox's root is not a disk"
_RACE = "it races its own pager, and fails outside too on a busy machine"
DIFFERENT = {
    "click": {
        f"test_utils.test_echo_via_pager[test{case}-{pager}]": _RACE
        for case in (5, 6)
        for name in ("cat", "less")
        for pager in (name, f"{name} ", f" {name}", f" {name} ")
    },
    "psutil": {
        "TestRootFsDeviceFinder.test_against_findmnt": _NO_DISK,
        "TestRootFsDeviceFinder.test_comparisons": _NO_DISK,
        "TestRootFsDeviceFinder.test_disk_partitions_mocked": _NO_DISK,
        "TestProcess.test_children_duplicates": "it skips itself among so few processes",
    },
}


def call(folder, *words):
    return subprocess.run(words, cwd=folder, capture_output=True, text=True, input="")


def unpack(archive, home):
    with tarfile.open(archive) as tar:
        project = home / tar.getnames()[0].partition("/")[0]
    subprocess.run(["tar", "xf", archive, "--no-same-owner", "-C", home], check=True)
    git(project, "init", "-q")
    return project


def outcomes(report):
    cases = ElementTree.parse(report).iter("testcase")
    return {
        f"{case.get('classname').rpartition('.')[2]}.{case.get('name')}": next(
            (child.tag for child in case if child.tag in ("failure", "error", "skipped")), "passed"
        )
        for case in cases
    }


@pytest.mark.parametrize(("name", "version"), [("click", "8.3.0"), ("psutil", "7.2.1")])
def test_python_suite(home, name, version):
    subprocess.run([sys.executable, "-m", "venv", home / "tools"], check=True)
    pip = [home / "tools/bin/pip", "-q"]
    subprocess.run(
        [*pip, "download", "--no-deps", "--no-binary", name, f"{name}=={version}"],
        cwd=home,
        check=True,
    )
    project = unpack(next(home.glob("*.tar.gz")), home)
    subprocess.run([sys.executable, "-m", "venv", project / ".venv"], check=True)
    extras = ["pytest<9", "pytest-instafail", "pytest-xdist", "psleak", "setuptools"]
    subprocess.run([project / ".venv/bin/pip", "-q", "install", "-e", project, *extras], check=True)
    results = []
    for prefix in ([], [*MANTLET, "run", "--"]):
        call(
            project,
            *prefix,
            ".venv/bin/python",
            "-m",
            "pytest",
            "--junitxml=report.xml",
            "tests",
            "--ignore=tests/test_memleaks.py",
            "--ignore=tests/test_sudo.py",
        )
        results.append(outcomes(project / "report.xml"))
        (project / "report.xml").rename(home / f"report-{len(results)}.xml")
    outside, inside = results
    assert sum(outcome == "passed" for outcome in inside.values()) > 300
    worse = {
        test: inside.get(test) for test in outside if outside[test] == "passed" != inside.get(test)
    }
    assert worse.keys() <= DIFFERENT[name].keys(), worse


@pytest.mark.needs("npm")
def test_npm_suite(home):
    subprocess.run(["npm", "pack", "--silent", "minimist@1.2.8"], cwd=home, check=True)
    project = unpack(next(home.glob("*.tgz")), home)
    subprocess.run(["npm", "install", "--silent", "--ignore-scripts"], cwd=project, check=True)
    outside, inside = (
        call(project, *prefix, "npm", "run", "tests-only")
        for prefix in ([], [*MANTLET, "run", "--"])
    )
    assert re.search(r"# pass +\d{3}", outside.stdout)
    assert (inside.returncode, inside.stdout, inside.stderr) == (0, outside.stdout, "")
