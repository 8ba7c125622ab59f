"""What goes into the engine, what comes out, and what its threads share."""

import dataclasses
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from jaxchaos.engine.loop import Plan, Tally
from jaxchaos.engine.programs import Family, Leaves
from jaxchaos.settings import MAX_INTEGER
from jaxchaos.types import setting

SAVE_SHARE = 0.04  # Unfinished lanes are saved no more often than keeps saving within this share of the time.


@dataclasses.dataclass(frozen=True)
class Options:
    """How to run a sweep. On the CPU's own layout, none of these changes a result.

    Attributes:
        layout: `"alone"` runs one lane at a time on each CPU core. `"lockstep"` runs a block of lanes under
            `vmap` on each device. `"auto"` takes the first on a CPU and the second on a GPU or TPU.
        workers: The number of cores or devices to use. 0 uses all.
        block: The most lanes in lockstep on a device. 0 takes as many as fit its memory.
        chunk: The steps that a lane alone takes in one call. 0 aims at a fifth of a second.
        save_every: Seconds between saves.
        distributed: Whether to share the lanes among the processes of `jax.distributed`.
    """

    layout: str = setting("auto", choices=("auto", "alone", "lockstep"))
    workers: int = setting(0, low=0, high=4096)
    block: int = setting(0, low=0)
    chunk: int = setting(0, low=0)
    save_every: float = setting(30.0, above=0)
    progress: bool = setting(True)
    distributed: bool = setting(False)


class Job(NamedTuple):
    """A lane to run, from its seed or from the carry that was `saved`."""

    lane: int
    family: Family
    plan: Plan
    seed: int
    saved: Leaves | None = None


class Record(NamedTuple):
    """A lane's training carry, to be saved.

    Attributes:
        share: How much of its training is done, from 0 to 1.
        row, curve: Its results, once it has been evaluated.
    """

    job: Job
    leaves: Leaves
    steps: int
    share: float
    row: dict[str, Any] | None = None
    curve: dict[str, Any] | None = None


class Crew:
    """The state that the workers share with the thread that saves.

    Attributes:
        shares: How much of each lane's training is done.
        done_before: Their sum when this launch began.
        steps, family_steps: The training steps in this launch, of each lane and on the CPU of each family.
        seconds: Time by activity, summed over threads.
        idle: A CPU core that runs out of lanes releases it, and a lane that moves there acquires it.
    """

    def __init__(self, options: Options, shares: np.ndarray) -> None:
        self.options, self.shares = options, shares
        self.done_before = shares.sum()
        self.steps = np.zeros(len(shares), np.int64)
        self.family_steps: dict[Family, int] = defaultdict(int)
        self.seconds: dict[str, float] = defaultdict(float)
        self.records: queue.Queue[Record] = queue.Queue(maxsize=64)
        self.stop = threading.Event()
        self.idle = threading.Semaphore(0)
        self._lock = threading.Lock()

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        with self._lock:
            self.seconds[activity] += time.perf_counter() - start


def share_done(plan: Plan, status: np.ndarray) -> np.ndarray:
    """From the status that a training program returns, for one lane or a block."""
    live, steps, episodes = status.T
    training = plan.training
    share = np.maximum(steps / np.maximum(training.steps, 1), episodes / np.maximum(training.episodes, 1))
    return np.where(live, share, 1.0)


def finished(job: Job, leaves: Leaves, report: tuple[Any, Tally, Tally, dict]) -> Record:
    """The record of an evaluated lane. A diverged one counts as failing every evaluation episode."""
    steps, trained, tested, measures = report
    budget, task = job.plan.training.episodes, job.plan.evaluation.task
    capped = budget < MAX_INTEGER and trained.episodes < budget
    episodes, length, goals = tested.counts[0].tolist()
    if job.plan.evaluation.episodes == 0:
        scores = [np.nan, np.nan, np.nan]
    elif tested.diverged:
        scores = [float(task.time_limit), np.nan, 0.0]
    else:
        scores = [length / episodes, float(tested.returns[0]) / episodes, goals / episodes]
    row = {
        "status": "diverged" if tested.diverged else "capped" if capped else "done",
        "episodes": int(trained.episodes),
        "steps": int(steps),
        **dict(zip(("eval_length", "eval_return", "eval_goal_rate"), scores, strict=True)),
    }
    if task.success_length is not None and job.plan.evaluation.episodes > 0:
        judged = scores[0] + (1 - scores[2]) * task.miss_penalty()
        row["success"] = bool(not tested.diverged and judged <= task.success_length)
    row |= {name: np.nan if tested.diverged else float(value) for name, value in measures.items()}
    if job.plan.training.task.success_length is not None:
        row["steps_to_learn"] = float(trained.steps_to_learn) or np.nan
    return Record(job, leaves, int(steps), 1.0, row, {"counts": trained.counts, "returns": trained.returns})
