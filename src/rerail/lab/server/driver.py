"""Steps the engine in a thread of its own, and hands each token to the request that waits for it."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NoReturn

from rerail.lab.engine.engine import Engine, Token
from rerail.lab.engine.sequence import Sequence


class Driver:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._queues: dict[Sequence, asyncio.Queue[Token]] = {}
        self._work = asyncio.Event()

    async def run(self) -> NoReturn:
        with ThreadPoolExecutor(1) as thread:
            while True:
                await self._work.wait()
                self._work.clear()
                while self._engine.busy:
                    for token in await asyncio.get_running_loop().run_in_executor(thread, self._engine.step):
                        if queue := self._queues.get(token.sequence):
                            queue.put_nowait(token)

    @contextmanager
    def running(self, sequences: list[Sequence]) -> Iterator[asyncio.Queue[Token]]:
        """Runs the sequences and gives the queue of their tokens. What still runs when the block ends is aborted."""
        queue: asyncio.Queue[Token] = asyncio.Queue()
        try:
            for sequence in sequences:
                self._engine.add(sequence)
                self._queues[sequence] = queue
                self._work.set()
            yield queue
        finally:
            for sequence in sequences:
                sequence.aborted = True
                self._queues.pop(sequence, None)
