"""The layout for GPUs and TPUs: a block of lanes steps together under `vmap`.

Between chunks, lanes that have finished retire and the rest move to a narrower program.
"""

import functools
import logging
import time
import traceback
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np
import psutil

from jaxchaos.engine.jobs import SAVE_SHARE, Crew, Job, Record, finished, share_done
from jaxchaos.engine.programs import STAGES, Leaves, is_shared, stacked

MAX_WIDTH = 65_536
NARROWING = 4  # Each width is compiled, so they are this factor apart.
MIN_WIDTH = 16
COPIES = 6  # Of a lane's state, to allow for on a device: two carries, and the temporaries of a step.
HOST_PROCESSES = 8  # Up to this many of a job's processes are taken to share one host's memory.

log = logging.getLogger("jaxchaos")


def width_that_fits(lane_bytes: int, devices: list) -> int:
    on_device = (devices[0].memory_stats() or {}).get("bytes_limit", 2**31)
    on_host = psutil.virtual_memory().total // (len(devices) * min(jax.process_count(), HOST_PROCESSES))
    return int(np.clip(min(on_device, on_host) // (COPIES * lane_bytes), 1, MAX_WIDTH))


def blocks(jobs: Iterable[Job], devices: list, limit: int) -> Iterator[list[Job]]:
    """Splits lanes into blocks that can share a program, evenly over the devices."""
    groups = defaultdict(list)
    for job in jobs:
        nodes = jax.tree.leaves(job.plan.training.task, is_leaf=is_shared)
        shared = tuple(id(jax.tree.leaves(node)[0]) for node in nodes if is_shared(node))
        groups[job.family, shared, job.saved is None].append(job)
    for (family, *_), group in groups.items():
        count = -(-len(group) // (limit or width_that_fits(family.bytes, devices)))
        width = -(-len(group) // (-(-count // len(devices)) * len(devices)))
        yield from (group[start : start + width] for start in range(0, len(group), width))


def work(queue: Iterable[list[Job]], crew: Crew, device: Any) -> None:
    for jobs in queue:
        if crew.stop.is_set():
            return
        block = Block(jobs, crew, device)
        try:
            block.run()
        except jax.errors.JaxRuntimeError as error:
            # A step can need far more memory than the state does, as with large batches.
            if "RESOURCE_EXHAUSTED" not in str(error) or len(jobs) == 1:
                raise
            log.warning("%d lanes do not fit on the device at once, so they run in smaller blocks", len(jobs))
            traceback.clear_frames(error.__traceback__)  # They hold arrays on the device.
            work(blocks(block.withdrawn(), [device], -(-len(jobs) // NARROWING)), crew, device)


class Block:
    """Lanes that stay on one device from their start to their results. Only what is saved comes to the host."""

    def __init__(self, jobs: list[Job], crew: Crew, device: Any) -> None:
        self.jobs, self.crew, self.device, self.family = jobs, crew, device, jobs[0].family
        distinct = {id(job.plan): job.plan for job in jobs}
        position = {key: index for index, key in enumerate(distinct)}
        choice = [position[id(job.plan)] for job in jobs]
        self.plan = stacked(lambda *leaves: np.stack(leaves)[choice], *distinct.values())
        needed = {"start": jobs[0].saved is None, "test": self.plan.evaluation.episodes.any()}
        self.stages = [each for each in STAGES if needed.get(each, True)]
        self.lanes = np.array([job.lane for job in jobs])
        self.steps = np.array([self.family.carry(job.saved).steps if job.saved else 0 for job in jobs])
        self.unsaved = np.zeros(len(jobs), bool)
        self.trained: dict[int, tuple[np.ndarray, Leaves]] = {}  # Rows and their carries, by width.
        self.due = time.monotonic() + crew.options.save_every / 2

    def run(self) -> None:
        crew, rows = self.crew, np.arange(len(self.jobs))
        for stage in self.stages:  # They compile side by side.
            self.family.in_lockstep(stage, self.device, len(rows))
        given = jax.device_put((self.plan, np.array([job.seed for job in self.jobs], np.int32)), self.device)
        carry = self._advance("train", rows, given, self._start(given))
        if crew.stop.is_set():
            return self._save()
        tested = self._program("examine", len(rows))(*given, carry)
        if "test" in self.stages:
            tested = self._advance("test", rows, given, tested)
        if crew.stop.is_set():
            return self._save()
        report = self._program("report", len(rows))(*given, carry, tested)
        with crew.timing("evaluating"):
            parts, tree = jax.tree.flatten(jax.device_get(report))
        for job, leaves, results in zip(self.jobs, _by_lane(carry), _by_lane(parts), strict=True):
            crew.records.put(finished(job, leaves, jax.tree.unflatten(tree, results)))

    def withdrawn(self) -> list[Job]:
        """The jobs, with the training that they have had. The device is left empty."""
        jobs = list(self.jobs)
        for width in sorted(self.trained, reverse=True):
            rows, carry = self.trained.pop(width)
            if not any(leaf.is_deleted() for leaf in carry):  # By the call that failed.
                for row, leaves in zip(rows, _by_lane(carry), strict=False):
                    jobs[row] = jobs[row]._replace(saved=leaves)
        return jobs

    def _program(self, stage: str, width: int) -> Any:
        with self.crew.timing("compiling"):
            return self.family.in_lockstep(stage, self.device, width).result()

    def _start(self, given: tuple) -> Leaves:
        if "start" in self.stages:
            return self._program("start", len(self.jobs))(*given)
        saved = (job.saved for job in self.jobs)
        return [jax.device_put(np.stack(each), self.device) for each in zip(*saved, strict=True)]

    def _width(self, lanes: int) -> int:
        width = MIN_WIDTH
        while width < lanes:
            width *= NARROWING
        return width if 2 * width <= len(self.jobs) else len(self.jobs)

    def _advance(self, stage: str, rows: np.ndarray, given: tuple, carry: Leaves) -> Leaves:
        """Runs the lanes of `rows` to the end of a phase, or until told to stop. Any more in `carry` are padding."""
        crew, width = self.crew, len(given[1])
        program, budgets = self._program(stage, width), stacked(lambda leaf: leaf[rows], self.plan)
        while not crew.stop.is_set():
            with crew.timing("training" if stage == "train" else "evaluating"):
                carry, status = program(*given, carry)
                status = np.asarray(status)[: len(rows)]
            if stage == "train":
                crew.steps[self.lanes[rows]] += status[:, 1] - self.steps[rows]
                crew.shares[self.lanes[rows]] = share_done(budgets, status)
                self.steps[rows], self.unsaved[rows], self.trained[width] = status[:, 1], True, (rows, carry)
            if time.monotonic() > self.due:
                self._save()
            live = np.flatnonzero(status[:, 0])
            if not live.size:
                break
            if (narrower := self._width(live.size)) < width:
                *fewer, part = _taken((*given, carry), np.resize(live, narrower))
                part = self._advance(stage, rows[live], tuple(fewer), part)
                carry = _put(carry, np.pad(live, (0, narrower - live.size), constant_values=width), part)
                if stage == "train":
                    self.trained.pop(narrower, None)
                    self.trained[width] = rows, carry
                break
        return carry

    def _save(self) -> None:
        start, shares = time.monotonic(), self.crew.shares[self.lanes]
        for _, (rows, carry) in sorted(self.trained.items()):  # The narrowest is the latest.
            if self.unsaved[rows].any():
                for row, leaves in zip(rows, _by_lane(carry), strict=False):
                    if self.unsaved[row]:
                        copies = [leaf.copy() for leaf in leaves]  # A view would keep the whole block alive.
                        self.crew.records.put(
                            Record(self.jobs[row], copies, int(self.steps[row]), shares[row])
                        )
                self.unsaved[rows] = False
        now = time.monotonic()
        self.due = now + max(self.crew.options.save_every / 2, (now - start) / SAVE_SHARE)


def _by_lane(leaves: Leaves) -> Iterator[Leaves]:
    return map(list, zip(*jax.device_get(leaves), strict=True))


@jax.jit
def _taken(tree: Any, rows: jax.Array) -> Any:
    return stacked(lambda leaf: leaf[rows], tree)


@functools.partial(jax.jit, donate_argnums=0)
def _put(leaves: Leaves, rows: jax.Array, parts: Leaves) -> Leaves:
    return [leaf.at[rows].set(part, mode="drop") for leaf, part in zip(leaves, parts, strict=True)]
