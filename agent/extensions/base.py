"""What the agent asks of an optional part, such as memory or MCP."""

from mantlet.agent.tools.base import Tool


class Extension:
    def tools(self) -> list[Tool]:
        """Asked before each request to the model, so the answer may change."""
        return []

    def instructions(self) -> str:
        """Text for the system prompt. Keep it steady: a change empties the vendor's cache."""
        return ""

    def command(self, text: str) -> str:
        """Answer the slash command of this part, if it has one."""
        raise NotImplementedError

    def redact(self, text: str) -> str:
        """Take out the secrets that this part has handed to a process or a server."""
        return text

    def sandbox_restarted(self) -> None:
        """Every process has been ended, this part's too."""

    def conversation_ended(self) -> None:
        """Called at /clear and at exit, while the conversation is still the session's."""

    def close(self) -> None:
        """Release processes, threads and files."""
