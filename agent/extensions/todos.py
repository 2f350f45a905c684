"""The model's list of steps, kept with the conversation."""

from typing import TYPE_CHECKING, Literal

from pydantic import ConfigDict, Field, with_config
from typing_extensions import TypedDict

from mantlet.agent.extensions.base import Extension
from mantlet.agent.tools.base import Context, Tool
from mantlet.agent.tools.typed import TypedTool

if TYPE_CHECKING:
    from mantlet.agent.session import Session

_MARKS = {"pending": " ", "in_progress": ">", "completed": "x"}


@with_config(ConfigDict(extra="ignore"))  # Models add what other agents ask for, such as an id.
class Todo(TypedDict):
    content: str
    status: Literal["pending", "in_progress", "completed"]


class Todos(Extension):
    def __init__(self, session: "Session") -> None:
        self.session = session
        listing = self.listing

        class TodoWrite(TypedTool):
            """Replace your list of steps. Use it for work that has several."""

            todos: list[Todo] = Field(max_length=200)

            def run(self, context: Context) -> str:
                context.executor.authorize("TodoWrite", "")
                session.conversation.remember(todos=self.todos)
                return listing()

        self.tool = TodoWrite.tool()

    def tools(self) -> list[Tool]:
        return [self.tool]

    def listing(self) -> str:
        todos = self.session.conversation.state.get("todos", ())
        return "\n".join(f"[{_MARKS[t['status']]}] {t['content']}" for t in todos) or "No todos."
