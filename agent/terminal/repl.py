"""The prompt. Whatever only a turn needs is loaded while the user types."""

import glob
import os
import re
import signal
import threading
from collections.abc import Iterator
from importlib import import_module

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from mantlet import __version__
from mantlet.agent.session import Session
from mantlet.policy.places import home, is_within, workspace_state
from mantlet.policy.text import shorten, visible

_FOR_TURNS = ("mantlet.agent.terminal.screen", "mantlet.agent.assembly", "httpx2", "pydantic_core")


class _Loader(threading.Thread):
    def run(self) -> None:
        for name in _FOR_TURNS:
            import_module(name)

    def begin(self) -> None:
        if self.ident is None:
            self.start()

    def finish(self) -> None:
        """Two threads importing the same package can each see half of it, so others wait."""
        self.begin()
        self.join()


class _History(FileHistory):
    def __init__(self, session: Session) -> None:
        super().__init__(os.path.join(workspace_state(session.workspace), "history"))
        self.redact = session.secrets.redact

    def store_string(self, string: str) -> None:
        super().store_string(self.redact(string))


class _Completer(Completer):
    """Commands and their arguments, $skills, and at Tab the workspace's paths."""

    def __init__(self, session: Session, loader: _Loader) -> None:
        self.session, self.loader = session, loader

    def get_completions(
        self, document: Document, complete_event: CompleteEvent
    ) -> Iterator[Completion]:
        *before, word = re.split(r"\s+", document.text_before_cursor)
        if not (
            document.text.startswith("/") or word[:1] == "$" or complete_event.completion_requested
        ):
            return
        self.loader.finish()
        from mantlet.agent.commands.slash import choices_at

        choices = choices_at(self.session, before, word)
        if not choices and complete_event.completion_requested:
            choices = dict.fromkeys(self._paths(word), "")
        for choice, about in choices.items():
            # What is inserted must be what is shown.
            if choice.startswith(word) and choice.isprintable():
                yield Completion(choice, -len(word), display_meta=shorten(about, 70))

    def _paths(self, word: str) -> list[str]:
        root = self.session.workspace
        names = sorted(glob.glob(glob.escape(word) + "*", root_dir=root))
        return [name + "/" * os.path.isdir(os.path.join(root, name)) for name in names]


def _keys() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter")
    def _submit(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.document.text_before_cursor.endswith("\\"):
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        else:
            buffer.validate_and_handle()

    @keys.add("escape", "enter")
    def _new_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    return keys


def _banner(session: Session) -> str:
    place = session.workspace
    if is_within(place, home()):
        place = "~" + place.removeprefix(home())
    lines = [f"mantlet {__version__} · {session.model.target} · {place} · /help lists the commands"]
    if count := len(session.conversation.messages):
        lines.append(f"Resumed conversation {session.conversation.id}, with {count} messages.")
    return visible("\n".join([*lines, *session.warnings]))


def repl(session: Session) -> None:
    loader = _Loader()

    def label() -> StyleAndTextTuples:
        mode = session.executor.policy.mode
        marks = [*(["draft"] if session.executor.draft else []), *([mode] * (mode != "default"))]
        return [("ansiyellow", "".join(f"{mark} " for mark in marks)), ("bold ansicyan", "> ")]

    prompt: PromptSession[str] = PromptSession(
        label,
        history=_History(session),
        completer=_Completer(session, loader),
        key_bindings=_keys(),
        multiline=True,
        prompt_continuation="  ",
        reserve_space_for_menu=4,
    )
    prompt.app.after_render += lambda app: loader.begin()
    print(_banner(session))
    # A repeated Ctrl-C lands between the turn and the prompt, where there is nothing left to stop.
    before = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        while not session.finished and (line := _read(prompt)) is not None:
            if line:
                loader.finish()
                _turn(session, line)
    finally:
        signal.signal(signal.SIGINT, before)


def _read(prompt: PromptSession[str]) -> str | None:
    try:
        return prompt.prompt(handle_sigint=False).strip()
    except KeyboardInterrupt:
        return ""
    except EOFError:
        return None


def _turn(session: Session, line: str) -> None:
    from mantlet.agent.terminal.screen import Screen

    screen = Screen(session)
    with screen.working():
        session.submit(line, screen)
