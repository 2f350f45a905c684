"""One run of the agent: an executor, a model and a conversation, behind `submit`."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, NamedTuple, Self

from mantlet import advice
from mantlet.agent.events import Compacted, Decided, Ended, Event, Notice, Replied, Started
from mantlet.agent.extensions import plan
from mantlet.agent.extensions.base import Extension
from mantlet.agent.loop.approvals import Approvals
from mantlet.agent.loop.conversation import Conversation, Progress
from mantlet.agent.loop.driver import Driver, Frontend
from mantlet.agent.models.targets import Targets
from mantlet.agent.models.types import Model, Usage
from mantlet.policy.config.files import read_config
from mantlet.policy.config.trust import HOOKS_FILE
from mantlet.policy.decision import Decision
from mantlet.policy.modes import Mode
from mantlet.policy.places import config_home
from mantlet.policy.policy import Policy
from mantlet.sandbox.executor import Executor

if TYPE_CHECKING:
    from mantlet.agent.assembly import Assembly
    from mantlet.agent.definitions.library import Library
    from mantlet.agent.extensions.hooks import Hooks


class Options(NamedTuple):
    target: str | None = None
    system: str = ""
    max_turns: int | None = None
    yes: bool = False
    draft: bool = False
    trace: bool = False
    resume: str | None = None  # the start of an id, or empty for the latest


class Session:
    def __init__(
        self,
        policy: Policy,
        options: Options,
        model: Model | None = None,
        progress: Progress | None = None,
    ) -> None:
        settings = policy.settings
        self.workspace = policy.workspace
        self.system, self.trace = options.system, options.trace
        self.max_turns = options.max_turns or settings["agent"]["max_turns"]
        self.warnings = advice.ignored(policy)
        self.finished = False
        self.mode_after_plan = Mode.DEFAULT
        self.driver = Driver()
        self.approvals = Approvals(self, options.yes)
        self.targets = Targets.of(policy)
        self.secrets = self.targets.secrets
        self._assembly: Assembly | None = None
        self._library: Library | None = None
        with ExitStack() as stack:
            if options.resume is None:
                self.conversation = Conversation(self.workspace)
            else:
                self.conversation = Conversation.resume(self.workspace, options.resume, progress)
            stack.callback(lambda: self.conversation.close())
            state = self.conversation.state
            # Whichever key happens to be set does not decide where a resumed conversation goes.
            target = options.target or settings["default_target"] or state.get("target")
            self.model = model or self.targets.resolve(target)
            chosen = "command line" in policy.merged.origins.get("permissions.mode", ())
            if state.get("planning") and not chosen and policy.mode != Mode.PLAN:
                self.mode_after_plan, policy = policy.mode, policy.with_mode(Mode.PLAN)
            earlier = self._earlier_draft()
            self.executor = Executor(
                self.workspace,
                self.approvals.approve,
                draft=options.draft or bool(earlier),
                policy=policy,
                observe=self._observe,
            )
            stack.callback(self.executor.close)
            if earlier and self.executor.draft:
                self.executor.draft.give_way_to(earlier)
                self.warnings.append(f"This conversation goes on in its draft, {earlier}.")
            self.hooks = self._load_hooks()
            self._note_draft()
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        with self._cleanup as stack:
            extensions = self._extensions()
            for extension in extensions:
                stack.callback(extension.close)
            for extension in extensions:
                extension.conversation_ended()

    @property
    def cancel(self) -> threading.Event:
        """Set when the turn that is running must stop."""
        return self.driver.cancel

    @property
    def assembly(self) -> "Assembly":
        """Made at its first use, so that the prompt does not wait for it."""
        if self._assembly is None:
            from mantlet.agent.assembly import Assembly

            self._assembly = Assembly(self)
        return self._assembly

    @property
    def library(self) -> "Library":
        if self._library is None:
            from mantlet.agent.definitions.library import Library

            self._library = Library(self.executor)
            for problem in self._library.problems:
                self.notify(problem)
        return self._library

    def reload(self) -> None:
        """Read the definitions and instructions again, when they are next needed."""
        self._library = None

    def submit(self, line: str, frontend: Frontend) -> Ended:
        """Carry out a prompt or a slash command, showing its events from Started to Ended."""
        from mantlet.agent.commands.slash import dispatch

        conversation, policy = self.conversation, self.executor.policy
        before = conversation.usage
        frontend.show(Started(conversation.id, self.model.target, self.workspace, policy.mode), "")
        seconds = policy.settings["agent"]["turn_timeout_ms"] / 1000
        ended = self.driver.run(lambda: dispatch(self, line), frontend, seconds)
        spent = (now - then for now, then in zip(conversation.usage, before, strict=True))
        ended = ended._replace(error=self.secrets.redact(ended.error), usage=Usage(*spent))
        if ended.error:
            conversation.log(ended)
        frontend.show(ended, "")
        return ended

    def prompt(self, text: str) -> Ended:
        """One turn of the main agent."""
        from mantlet.agent.loop.turn import run_turn

        self.assembly.begin()
        if self.conversation.state.get("target") != self.model.target:
            self.conversation.remember(target=self.model.target)
        ended = run_turn(self.assembly.main(), text, self.cancel)
        if plan.is_on(self) and ended.reason == "done" and ended.text:
            plan.save(self, ended.text)
        return ended

    def emit(self, event: Event, agent: str = "") -> None:
        if isinstance(event, Replied):
            self.conversation.count(event.usage)
            self.conversation.log(event._replace(text=""), agent)  # Its message has the text.
        elif isinstance(event, Decided | Compacted):
            self.conversation.log(event, agent)
        self.driver.show(event, agent)

    def notify(self, text: str) -> None:
        self.emit(Notice(self.secrets.redact(text)))

    @contextmanager
    def sandbox_stopped(self) -> Iterator[None]:
        """End every process, and afterwards bring back the servers."""
        self.executor.restart()
        try:
            yield
        finally:
            for note in self.executor.take_notes():
                self.notify(note)
            for extension in self._extensions():
                extension.sandbox_restarted()

    def clear(self) -> None:
        for extension in self._extensions():
            extension.conversation_ended()
        self.conversation.close()
        self.conversation = Conversation(self.workspace)
        self.conversation.remember(planning=plan.is_on(self))
        self._note_draft()
        if self._assembly:
            self._assembly.hook_context = None
        self.reload()

    def _observe(self, decision: Decision, permitted: bool) -> None:
        # A script that was given a key can put it among the arguments of a program.
        if (subject := self.secrets.redact(decision.subject)) != decision.subject:
            decision = decision._replace(subject=subject, reason="", commands=[])
        self.emit(Decided(decision, permitted))

    def _extensions(self) -> list[Extension]:
        return self._assembly.optional if self._assembly else []

    def _earlier_draft(self) -> str:
        """The id of the resumed conversation's draft, unless it was applied or discarded."""
        if not (earlier := str(self.conversation.state.get("draft", ""))):
            return ""
        from mantlet.sandbox.drafts.store import Draft

        return earlier if any(draft.id == earlier for draft in Draft.all(self.workspace)) else ""

    def _note_draft(self) -> None:
        if self.executor.draft:
            self.conversation.remember(draft=self.executor.draft.id)

    def _load_hooks(self) -> "Hooks | None":
        own = os.path.join(config_home(), "hooks.yaml")
        found = {
            own: read_config(own, own),
            HOOKS_FILE: self.executor.policy.trust.read(HOOKS_FILE),
        }
        if found[HOOKS_FILE] is None and os.path.lexists(os.path.join(self.workspace, HOOKS_FILE)):
            self.warnings.append(f"The hooks in {HOOKS_FILE} wait for `mantlet trust`.")
        for path in found:
            if os.path.lexists(
                os.path.join(self.workspace, other := path.removesuffix("yaml") + "yml")
            ):
                self.warnings.append(f"The hooks in {other} do not run. Name it hooks.yaml.")
        if not any(found.values()):
            return None
        from mantlet.agent.extensions.hooks import Hooks

        return Hooks(self, {path: content for path, content in found.items() if content})
