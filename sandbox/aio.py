"""The Executor for asyncio programs."""

import asyncio
import builtins
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, Self, TypeVar

from mantlet.policy.decision import Decision
from mantlet.policy.policy import Policy, StrPath
from mantlet.sandbox.errors import SandboxError
from mantlet.sandbox.executor import Executor
from mantlet.sandbox.result import Result

T = TypeVar("T")
Approve = Callable[[Decision], bool | Awaitable[bool]]

MOST_AT_ONCE = 256  # further calls wait their turn


class AsyncExecutor:
    """Takes the arguments of `Executor`, and starts its sandbox in `async with`.

    `approve` may be a coroutine function. Cancelling a call ends its question and its processes
    before the cancellation goes on.
    """

    def __init__(
        self, workspace: StrPath | None = None, approve: Approve | None = None, **options: Any
    ) -> None:
        self._start = partial(Executor, workspace, **options)
        self._approve = approve
        self._executor: Executor | None = None
        # asyncio's own pool has a few threads, which long commands would all take.
        self._pool = ThreadPoolExecutor(MOST_AT_ONCE, "mantlet")
        self._calls: set[_Call] = set()

    async def __aenter__(self) -> Self:
        def start() -> None:
            self._executor = self._start()

        try:
            await _finish(asyncio.wrap_future(self._pool.submit(start)))
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def close(self) -> None:
        executor, self._executor = self._executor, None
        for call in self._calls:
            call.stop()
        try:
            if executor is not None:
                await _finish(asyncio.ensure_future(asyncio.to_thread(executor.close)))
        finally:
            self._pool.shutdown(wait=False)

    @property
    def executor(self) -> Executor:
        """The blocking Executor underneath, with nobody to ask."""
        if self._executor is None:
            raise SandboxError("Use an AsyncExecutor inside `async with`.")
        return self._executor

    @property
    def policy(self) -> Policy:
        return self.executor.policy

    async def call(
        self, work: Callable[[Executor, threading.Event], T], approve: Approve | None = None
    ) -> T:
        """Run `work(executor, cancel)` in a thread. `approve` answers for this call alone."""
        call = _Call(approve or self._approve)
        executor = self.executor.view(self.policy, approve=call.approve and call.ask)
        self._calls.add(call)
        running = self._pool.submit(work, executor, call.cancel)

        def stop() -> None:
            running.cancel()  # if it has not begun
            call.stop()

        try:
            return await _finish(asyncio.wrap_future(running), stop)
        finally:
            self._calls.discard(call)

    async def run(
        self,
        script: str,
        timeout: float | None = None,
        *,
        input: str | bytes | None = None,
        cwd: StrPath | None = None,
    ) -> Result:
        return await self.call(
            lambda ex, cancel: ex.run(script, timeout, input=input, cwd=cwd, cancel=cancel)
        )

    async def read(self, path: StrPath, offset: int | None = None, limit: int | None = None) -> str:
        return await self.call(lambda ex, _: ex.read(path, offset, limit))

    async def write(self, path: StrPath, text: str, append: bool = False) -> None:
        await self.call(lambda ex, _: ex.write(path, text, append))

    async def edit(self, path: StrPath, old: str, new: str, replace_all: bool = False) -> int:
        return await self.call(lambda ex, _: ex.edit(path, old, new, replace_all))

    async def list(self, path: StrPath = ".", recursive: bool = False) -> builtins.list[str]:
        return await self.call(lambda ex, _: ex.list(path, recursive))

    async def glob(self, pattern: str, path: StrPath = ".") -> builtins.list[str]:
        return await self.call(lambda ex, _: ex.glob(pattern, path))

    async def grep(
        self, regex: str, path: StrPath = ".", glob: str | None = None
    ) -> builtins.list[str]:
        return await self.call(lambda ex, _: ex.grep(regex, path, glob))


class _Call:
    """What a working thread shares with the event loop."""

    def __init__(self, approve: Approve | None) -> None:
        self.approve = approve
        self.cancel = threading.Event()
        self._loop = asyncio.get_running_loop()
        self._questions: list[Future[bool]] = []

    def ask(self, decision: Decision) -> bool:
        assert self.approve is not None
        answer = self.approve(decision)
        if not inspect.isawaitable(answer):
            return answer and not self.cancel.is_set()

        async def wait() -> bool:
            return await answer

        question = asyncio.run_coroutine_threadsafe(wait(), self._loop)
        self._questions.append(question)
        if self.cancel.is_set():
            question.cancel()
        try:
            return question.result()
        except CancelledError:
            return False

    def stop(self) -> None:
        self.cancel.set()
        for question in self._questions:
            question.cancel()


async def _finish(work: "asyncio.Future[T]", stop: Callable[[], object] = lambda: None) -> T:
    """Await a thread's work. If cancelled, `stop` it and wait: a thread cannot be abandoned."""
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        stop()
        while not work.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([work])
        raise
