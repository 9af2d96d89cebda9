"""Where batches are judged: on this machine's cores or on a Ray cluster. Verdicts come back in order."""

import logging
import multiprocessing
import os
import signal
import socket
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from itertools import chain, islice
from typing import Any, TypeVar
from urllib.parse import urlsplit

from rerail.tools.errors import ToolError

Batch = TypeVar("Batch")
Result = TypeVar("Result")
BATCH = 500_000  # characters: some tenths of a second of work at most
REPLY_OVERHEAD = 500  # the work that even an empty reply takes, in characters
_WORTH_A_POOL = 4  # batches; fewer are done before a process could start


def judged(
    work: Callable[[Batch], Result], batches: Iterator[Batch], workers: int | None, ray: str | None
) -> Iterator[Result]:
    """`ray` is the address of a cluster, if the work is to be done there."""
    return _on_ray(work, batches, workers, ray) if ray else _on_cores(work, batches, workers)


def _on_cores(work: Callable[[Batch], Result], batches: Iterator[Batch], workers: int | None) -> Iterator[Result]:
    workers = workers or _cores()
    first = list(islice(batches, _WORTH_A_POOL))
    is_small, batches = len(first) < _WORTH_A_POOL, chain(first, batches)
    if is_small or workers == 1:
        yield from map(work, batches)
        return
    spawn = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(workers, spawn, signal.signal, (signal.SIGINT, signal.SIG_IGN))
    try:
        yield from _in_order(lambda batch: pool.submit(work, batch), batches, workers)
    except BrokenExecutor:
        raise ToolError("A worker was killed, perhaps for lack of memory. Try fewer with --workers.") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _on_ray(
    work: Callable[[Batch], Result], batches: Iterator[Batch], workers: int | None, address: str
) -> Iterator[Result]:
    """Runs each batch as a task. Its text travels with it, so the nodes need no access to the files."""
    try:
        import ray
    except ImportError:
        raise ToolError("--ray needs Ray. In a clone of rerail, run: pip install '.[ray]'") from None
    try:
        _check_reachable(address)
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise ToolError(f"Cannot join the Ray cluster at {address}: {error}. Check it with `ray status`.") from None
    try:
        task: Any = ray.remote(lambda batch: work(batch))  # Ray takes only plain functions
        workers = workers or int(ray.cluster_resources().get("CPU", 1))
        yield from _in_order(lambda batch: task.remote(batch).future(), batches, workers)
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[-1]
        raise ToolError(f"A Ray task failed ({cause}). Every node needs this version of rerail.") from None
    finally:
        ray.shutdown()


def _in_order(submit: Callable[[Batch], Future[Result]], batches: Iterable[Batch], workers: int) -> Iterator[Result]:
    """Gives the results in order. It reads ahead only as far as keeps the workers busy, which bounds the memory."""
    waiting: deque[Future[Result]] = deque()
    for batch in batches:
        waiting.append(submit(batch))
        if len(waiting) > 2 * workers:
            yield waiting.popleft().result()
    yield from (future.result() for future in waiting)


def _cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, 61)  # the most that a pool takes on Windows


def _check_reachable(address: str) -> None:
    """Raises `OSError` at a wrong address, which Ray would go on trying for minutes."""
    place = urlsplit(address if "://" in address else f"//{address}")
    if place.port:
        socket.create_connection((place.hostname, place.port), timeout=10).close()
