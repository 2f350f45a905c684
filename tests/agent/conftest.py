import pytest

from tests.agent.harness import configure
from tests.agent.model_server import ModelServer


@pytest.fixture
def server(home):
    """A scripted model that is the user's default target."""
    with ModelServer() as server:
        configure(home, server.config())
        yield server
