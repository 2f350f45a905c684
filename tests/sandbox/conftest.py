import pytest

import mantlet
from tests.sandbox.confined import MACHINES, pretend


@pytest.fixture(params=MACHINES)
def machine(request, monkeypatch):
    """Each kind of machine in turn, on the real kernel."""
    return pretend(request.param, monkeypatch)


@pytest.fixture(params=["full", "no namespaces"])
def either(request, monkeypatch):
    """With mounts, and without."""
    return pretend(request.param, monkeypatch)


@pytest.fixture
def start(workspace):
    """Makes executors, and closes them afterwards."""
    made = []

    def start(folder=workspace, **options):
        made.append(mantlet.Executor(folder, **{"mode": "sandboxed", **options}))
        return made[-1]

    yield start
    for executor in made:
        executor.close()


@pytest.fixture
def ex(start):
    return start()
