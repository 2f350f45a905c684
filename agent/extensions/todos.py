"""The model's list of steps, kept with the conversation."""

from typing import Annotated

from mantlet.agent.extensions.base import Extension
from mantlet.agent.session import Session
from mantlet.agent.tools.base import Context
from mantlet.agent.tools.typed import typed_tool

_MARKS = {"pending": " ", "in_progress": ">", "completed": "x"}
# Other properties are passed over: models add what other agents ask for, such as an id.
_TODO = {
    "type": "object",
    "properties": {"content": {"type": "string"}, "status": {"type": "string", "enum": [*_MARKS]}},
    "required": ["content", "status"],
}
Steps = Annotated[list[dict[str, str]], {"items": _TODO, "maxItems": 200}]


class Todos(Extension):
    def __init__(self, session: Session) -> None:
        self.session = session
        self.offered = [typed_tool("TodoWrite", self._write)]

    def listing(self) -> str:
        todos = self.session.conversation.state.get("todos", ())
        return "\n".join(f"[{_MARKS[t['status']]}] {t['content']}" for t in todos) or "No todos."

    def _write(self, context: Context, todos: Steps) -> str:
        """Replace your list of steps. Use it for work that has several."""
        context.executor.authorize("TodoWrite", "")
        self.session.conversation.remember(todos=todos)
        return self.listing()
