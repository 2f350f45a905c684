"""What the agent asks of each part that adds to it."""

from collections.abc import Sequence

from mantlet.agent.tools.base import Tool


class Extension:
    offered: Sequence[Tool] = ()

    def tools(self) -> Sequence[Tool]:
        """Asked before each request to the model, so the answer may change."""
        return self.offered

    def instructions(self) -> str:
        """Text for the system prompt. Keep it steady: a change empties the vendor's cache."""
        return ""

    def sandbox_restarted(self) -> None:
        """Every process has been ended, this part's too."""

    def conversation_ended(self) -> None:
        """Called at /clear and at exit, while the conversation is still the session's."""

    def close(self) -> None:
        """Release processes, threads and files."""
