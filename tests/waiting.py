import asyncio
import inspect


async def until(condition):
    """Waits for what happens off the hot path, and gives the condition's value."""
    async with asyncio.timeout(60):
        while True:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.02)
