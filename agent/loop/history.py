"""The messages that a model is shown, with the older ones folded into a summary."""

from collections.abc import Callable

from mantlet.agent.models.types import Message

UNANSWERED = "The call was interrupted. It may have run in full, in part or not at all."


def chars(message: Message) -> int:
    return len(message.text) + sum(len(call.name) + len(call.arguments) for call in message.calls)


class History:
    def __init__(self, record: Callable[[Message], None] = lambda message: None) -> None:
        self.record = record
        self.messages: list[Message] = []
        self.chars = 0

    def add(self, message: Message) -> None:
        self.record(message)
        self.restore(message)

    def restore(self, message: Message) -> None:
        """Add a message that is on record already."""
        self.messages.append(message)
        self.chars += chars(message)

    def fold(self, summary: str, kept: int) -> None:
        """Replace all but the last `kept` messages with `summary`."""
        self.messages = [Message("user", summary), *self.messages[len(self.messages) - kept :]]
        self.chars = sum(map(chars, self.messages))

    def settle(self) -> None:
        """Answer the calls that a crash or an interrupt left open. No vendor accepts those."""
        for answered, message in enumerate(reversed(self.messages)):
            if message.role != "tool":
                for call in message.calls[answered:]:
                    self.add(Message("tool", UNANSWERED, call_id=call.id, is_error=True))
                return
