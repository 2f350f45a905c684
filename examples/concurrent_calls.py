"""Run several commands at once in one sandbox, and give up on a slow one."""

import asyncio

import mantlet


async def approve(decision: mantlet.Decision) -> bool:
    return decision.subject.startswith("sleep")  # here you would ask your user


async def main() -> None:
    async with mantlet.AsyncExecutor(".", approve) as executor:
        results = await asyncio.gather(*(executor.run(f"echo {n}") for n in range(3)))
        print(*(result.stdout.strip() for result in results))
        try:
            await asyncio.wait_for(executor.run("sleep 600"), 0.2)
        except TimeoutError:
            print("cancelled, and its processes have ended")


asyncio.run(main())
