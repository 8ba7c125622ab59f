"""The CPU's layout: each core runs one lane, or a pair, which stays in its cache and stops when done."""

import functools
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

import jax
import numpy as np

from jaxchaos.engine import pairs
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

    def __call__(self, plan: Any, seed: Any, leaves: Any, done: int, chunk: int) -> tuple[Any, np.ndarray]:
        steps, start = chunk or min(self.steps, self.most), time.perf_counter()
        leaves, status = self.program(plan, seed, leaves, np.int32(steps))
        status = np.asarray(status)
        if status.flat[1] - done == steps:  # A pair is judged by its first lane.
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
    _work(_started(jobs, crew), crew)


def _started(jobs: Iterable[Job], crew: Crew) -> Iterator["Underway"]:
    latest: tuple[Any, Any] = None, None
    for job in jobs:
        if job.plan is not latest[0]:
            latest = job.plan, jax.device_put(job.plan, cpu())
        yield Underway(job, latest[1], crew)


def _work(waiting: Iterator["Underway"], crew: Crew) -> None:
    """Holds one lane, or two where that pays. The second moves to any core that runs out of lanes."""
    held: list[Underway] = []
    moved = None
    with ThreadPoolExecutor(1) as other_core:
        try:
            while not crew.stop.is_set() and (held := held or list(islice(waiting, 1))):
                if len(held) == 1 and pairs.worth_trying(held[0].job, crew):
                    held += islice(waiting, 1)
                if len(held) == 2 and crew.idle.acquire(blocking=False):
                    moved = other_core.submit(_work, iter([held.pop()]), crew)
                _train(held, crew)
                for lane in [each for each in held if not each.live]:
                    if record := lane.evaluate():
                        crew.records.put(record)
                        held.remove(lane)
        except BaseException:
            crew.stop.set()  # At once, as the error itself must wait for a lane that has moved.
            raise
        finally:
            for lane in held:
                lane.save()
        crew.idle.release()
    if moved:
        moved.result()


def _train(held: list["Underway"], crew: Crew) -> None:
    """One chunk of both lanes if they can pair, and otherwise of the first."""
    first, chunk = held[0], crew.options.chunk
    if len(held) == 2 and (program := pairs.program(first.job, held[1].job)):
        plans, seeds, carries = zip(*((lane.plan, lane.seed, lane.leaves) for lane in held), strict=True)
        with crew.timing("training"):
            carries, statuses = paced(program)(plans, seeds, carries, first.steps, chunk)
        for lane, leaves, status in zip(held, carries, statuses, strict=True):
            lane.note(leaves, status)
    else:
        with crew.timing("training"):
            leaves, status = first.train(first.plan, first.seed, first.leaves, first.steps, chunk)
        first.note(leaves, status)


class Underway:
    """A lane from its start to its record."""

    def __init__(self, job: Job, plan: Plan, crew: Crew) -> None:
        self.job, self.plan, self.seed, self.crew = job, plan, np.int32(job.seed), crew
        self.programs = {stage: job.family.alone(stage) for stage in STAGES}
        with crew.timing("compiling"):
            start, self.train = self.programs["start"].result(), paced(self.programs["train"].result())
        self.leaves = job.saved or start(plan, self.seed)
        self.steps = int(job.family.carry(job.saved).steps) if job.saved else 0
        self.live, self.saved_at = True, time.monotonic()

    def note(self, leaves: Leaves, status: np.ndarray) -> None:
        """Takes in a chunk of training."""
        taken = int(status[1]) - self.steps
        self.crew.steps[self.job.lane] += taken
        self.crew.family_steps[self.job.family] += taken
        self.crew.shares[self.job.lane] = share_done(self.job.plan, status)
        self.leaves, (self.live, self.steps, _) = leaves, status.tolist()
        if time.monotonic() - self.saved_at > self.crew.options.save_every / 2:
            self.save()

    def evaluate(self) -> Record | None:
        """The lane's results, unless the sweep stops first."""
        crew, given = self.crew, (self.plan, self.seed)
        if crew.stop.is_set():
            return None
        with crew.timing("compiling"):
            examine, test, report = (self.programs[each].result() for each in ("examine", "test", "report"))
        with crew.timing("evaluating"):
            tested, live, steps = examine(*given, self.leaves), self.job.plan.evaluation.episodes > 0, 0
            while live:
                tested, (live, steps, _) = paced(test)(*given, tested, steps, crew.options.chunk)
                if live and crew.stop.is_set():
                    return None
            return finished(self.job, on_host(self.leaves), on_host(report(*given, self.leaves, tested)))

    def save(self) -> None:
        share = self.crew.shares[self.job.lane]
        self.crew.records.put(Record(self.job, on_host(self.leaves), self.steps, share))
        self.saved_at = time.monotonic()
