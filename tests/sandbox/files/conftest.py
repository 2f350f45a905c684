from contextlib import ExitStack

import pytest

from mantlet import Executor


@pytest.fixture
def tools(workspace):
    """Makes executors that close with the test."""
    with ExitStack() as stack:
        yield lambda mode="acceptEdits", **options: stack.enter_context(
            Executor(workspace, mode=mode, **options)
        )


@pytest.fixture
def ex(tools):
    return tools()
