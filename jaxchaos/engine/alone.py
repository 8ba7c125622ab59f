"""The CPU's layout: each core runs one lane at a time, which stays in its cache and stops when done."""

import functools
import time
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jaxchaos.engine.jobs import Crew, Job, Record, finished, share_done
from jaxchaos.engine.loop import Plan
from jaxchaos.engine.programs import STAGES, Family, Leaves, cpu, on_host

CHUNK_SECONDS = 0.2
CHUNK_FLOPS = 5e10


class Paced:
    """A program that runs in chunks, of a length that leaves the host a word every `CHUNK_SECONDS`."""

    def __init__(self, program: Any) -> None:
        self.program, self.steps = program, 64
        # Timing alone misleads when steps become dearer, as they do after a warm-up.
        flops = (program.cost_analysis() or {}).get("flops", 0)
        self.most = max(int(CHUNK_FLOPS / max(flops, 1e4)), 1)

    def __call__(
        self, plan: Any, seed: Any, leaves: Leaves, done: int, chunk: int
    ) -> tuple[Leaves, np.ndarray]:
        steps, start = chunk or min(self.steps, self.most), time.perf_counter()
        leaves, status = self.program(plan, seed, leaves, np.int32(steps))
        status = np.asarray(status)
        if status[1] - done == steps:
            self.steps = int(steps * min(CHUNK_SECONDS / (time.perf_counter() - start), 8)) + 1
        return leaves, status


paced = functools.lru_cache(maxsize=128)(Paced)


def trained(family: Family, plan: Plan, seed: np.int32) -> Leaves:
    """One lane's carry after training, outside any sweep."""
    start, train = (family.alone(stage) for stage in ("start", "train"))
    leaves, live, steps = start.result()(plan, seed), True, 0
    while live:
        leaves, (live, steps, _) = paced(train.result())(plan, seed, leaves, steps, 0)
    return leaves


def work(jobs: Iterable[Job], crew: Crew) -> None:
    latest: tuple[Any, Any] = None, None
    for job in jobs:
        if job.plan is not latest[0]:
            latest = job.plan, jax.device_put(job.plan, cpu())
        _run(job, latest[1], {stage: job.family.alone(stage) for stage in STAGES}, crew)
        if crew.stop.is_set():
            return


def _run(job: Job, plan: Any, programs: dict, crew: Crew) -> None:
    with crew.timing("compiling"):
        start, train = programs["start"].result(), paced(programs["train"].result())
    seed, chunk = np.int32(job.seed), crew.options.chunk
    leaves = job.saved or start(plan, seed)
    first = steps = int(job.family.carry(job.saved).steps) if job.saved else 0
    live, saved_at = True, time.monotonic()

    def save_if_due() -> None:
        nonlocal saved_at
        if crew.stop.is_set() or time.monotonic() - saved_at > crew.options.save_every / 2:
            crew.records.put(Record(job, on_host(leaves), steps, crew.shares[job.lane]))
            saved_at = time.monotonic()

    while live:
        with crew.timing("training"):
            leaves, status = train(plan, seed, leaves, steps, chunk)
        live, steps, _ = status.tolist()
        crew.shares[job.lane], crew.steps[job.lane] = share_done(job.plan, status), steps - first
        stopping = crew.stop.is_set()
        save_if_due()
        if stopping:
            return

    with crew.timing("compiling"):
        examine, test, report = (programs[stage].result() for stage in ("examine", "test", "report"))
    with crew.timing("evaluating"):
        tested, live, test_steps = examine(plan, seed, leaves), job.plan.evaluation.episodes > 0, 0
        while live:
            tested, (live, test_steps, _) = paced(test)(plan, seed, tested, test_steps, chunk)
            if live and crew.stop.is_set():
                save_if_due()
                return
        record = finished(job, on_host(leaves), on_host(report(plan, seed, leaves, tested)))
    crew.records.put(record)
