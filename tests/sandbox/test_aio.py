import asyncio
import threading

import pytest

from mantlet import AsyncExecutor, Denied, SandboxError


def with_executor(workspace, test, **options):
    async def main():
        async with AsyncExecutor(workspace, **{"mode": "sandboxed"} | options) as ex:
            return await test(ex)

    return asyncio.run(main())


async def appears(path):
    while not path.exists():
        await asyncio.sleep(0.01)


def test_every_call_has_an_async_form(workspace):
    async def test(ex):
        await ex.write("a/b.txt", "one\n")
        assert await ex.edit("a/b.txt", "one", "two") == 1
        assert await ex.read("a/b.txt") == "two\n"
        assert await ex.glob("**/*.txt") == await ex.list("a") == ["a/b.txt"]
        assert await ex.grep("tw") == ["a/b.txt:1:two"]
        assert (await ex.run("cat - b.txt", input="in ", cwd="a")).stdout == "in two\n"
        assert (await ex.run("sleep 60", 0.1)).timed_out
        with pytest.raises(Denied, match="sudo"):
            await ex.run("sudo ls")
        return ex

    closed = with_executor(workspace, test)
    with pytest.raises(SandboxError, match="async with"):
        asyncio.run(closed.run("true"))


@pytest.mark.needs("namespaces")
def test_more_calls_run_at_once_than_asyncio_has_threads(workspace):
    script = "touch /tmp/in-{}; until set -- /tmp/in-*; [ $# = 40 ]; do sleep 0.1; done"

    async def test(ex):
        return await asyncio.gather(*(ex.run(script.format(n), 60) for n in range(40)))

    assert {result.exit_code for result in with_executor(workspace, test)} == {0}


@pytest.mark.needs("namespaces")
def test_cancelling_ends_the_whole_tree_first(workspace):
    async def test(ex):
        script = "setsid sleep 300 & echo $! > /tmp/pid; touch started; wait"
        task = asyncio.create_task(ex.run(script))
        await appears(workspace / "started")
        assert (await ex.run("kill -0 $(cat /tmp/pid)")).exit_code == 0
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert (await ex.run("kill -0 $(cat /tmp/pid)")).exit_code == 1

    with_executor(workspace, test)


def test_approve_may_be_a_coroutine_or_a_function(workspace):
    async def on_the_loop(decision):
        assert threading.current_thread() is threading.main_thread()
        return "yes" in decision.subject

    async def test(ex):
        await ex.run("touch yes")
        with pytest.raises(Denied):
            await ex.run("touch no")

    for approve in on_the_loop, lambda decision: "yes" in decision.subject:
        with_executor(workspace, test, approve=approve, mode="default")
    assert not (workspace / "no").exists()


def test_cancelling_withdraws_the_question(workspace):
    withdrawn = []

    async def never(decision):
        try:
            await asyncio.Event().wait()
        finally:
            withdrawn.append(decision.subject)

    async def test(ex):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ex.run("touch late"), 1)

    with_executor(workspace, test, approve=never, mode="default")
    assert withdrawn == ["touch late"]
    assert not (workspace / "late").exists()
