import os

import pytest

from mantlet import Denied, Policy
from mantlet.sandbox.files.tools import FileTools


class Stand(FileTools):
    policy = None

    def __init__(self, workspace, approve=None, **kw):
        self.policy, self.approve = Policy.load(workspace, **kw), approve
        self.fd = os.open(workspace, os.O_RDONLY)

    def _root(self):
        return self.fd

    def _permit(self, d):
        if d.verdict == "deny" or (d.verdict == "ask" and not (self.approve and self.approve(d))):
            raise Denied(d)


@pytest.fixture
def tools(workspace):
    return lambda **options: Stand(workspace, **{"mode": "acceptEdits", **options})


@pytest.fixture
def ex(tools):
    return tools()
