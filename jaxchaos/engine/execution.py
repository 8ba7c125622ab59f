"""Runs jobs on a thread for each core or device, while the calling thread saves what they produce."""

import contextlib
import queue
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import jax

from jaxchaos.engine import alone, lockstep
from jaxchaos.engine.jobs import Crew, Job, Options, Record
from jaxchaos.engine.programs import cpu
from jaxchaos.whole import cores


def layout(options: Options) -> tuple[str, list]:
    """The layout to use, and a device for each worker."""
    if options.layout == "lockstep" or (options.layout == "auto" and jax.default_backend() != "cpu"):
        return "lockstep", jax.local_devices()[: options.workers or None]
    return "alone", [cpu()] * (options.workers or cores())


def execute(jobs: Iterable[Job], crew: Crew, receive: Callable[[Record | None], None]) -> None:
    """Runs the jobs, and hands each record to `receive`, or None when none has come for a moment.

    After `crew.stop` is set, or a worker fails, the workers hand over their unfinished lanes and end.
    """
    name, devices = layout(crew.options)
    with ThreadPoolExecutor(len(devices)) as pool:
        if name == "alone":
            lanes = _Turnstile(jobs)
            workers = [pool.submit(alone.work, lanes, crew) for _ in devices]
        else:
            blocks = _Turnstile(lockstep.blocks(jobs, devices, crew.options.block))
            workers = [pool.submit(lockstep.work, blocks, crew, device) for device in devices]

        def records() -> Iterator[Record | None]:
            while not all(worker.done() for worker in workers) or not crew.records.empty():
                if any(worker.done() and worker.exception() for worker in workers):
                    crew.stop.set()
                try:
                    yield crew.records.get(timeout=0.05)
                except queue.Empty:
                    yield None

        try:
            for record in records():
                receive(record)
        except BaseException:
            crew.stop.set()
            for _ in records():  # Or a worker could wait for ever on a full queue.
                pass
            raise
    for worker in workers:
        worker.result()


@contextlib.contextmanager
def deferring_signals(stop: threading.Event) -> Iterator[None]:
    """Ctrl-C and SIGTERM set `stop`, and take their usual effect only after the block has saved its work."""
    caught: list[int] = []

    def catch(number: int, _: Any) -> None:
        caught.append(number)
        stop.set()

    in_main = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGINT, signal.SIGTERM] if in_main else []
    usual = {each: signal.signal(each, catch) for each in numbers if signal.getsignal(each) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
    if caught:
        signal.raise_signal(caught[0])
        raise KeyboardInterrupt  # The usual handler returned, but the sweep is not finished.


class _Turnstile[T]:
    """An iterator that several threads can draw from."""

    def __init__(self, items: Iterable[T]) -> None:
        self._items, self._lock = iter(items), threading.Lock()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        with self._lock:
            return next(self._items)
