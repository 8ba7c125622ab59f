"""The layout for GPUs and TPUs: a block of lanes steps together under `vmap`.

Between chunks, lanes that have finished retire and the rest move to a narrower program.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np
import psutil

from jaxchaos.engine.jobs import SAVE_SHARE, Crew, Job, Record, finished, share_done
from jaxchaos.engine.loop import is_live
from jaxchaos.engine.programs import Leaves, is_shared, stacked

MAX_WIDTH = 65_536
NARROWING = 4  # Each width is compiled, so they are this factor apart.
MIN_WIDTH = 16
COPIES = 6  # Of a lane's state, to allow for on a device: two carries, and the temporaries of a step.
CHUNK_SECONDS = 0.5
HOST_PROCESSES = 8  # Up to this many of a job's processes are taken to share one host's memory.


def width_that_fits(lane_bytes: int, devices: list) -> int:
    on_device = (devices[0].memory_stats() or {}).get("bytes_limit", 2**31)
    on_host = psutil.virtual_memory().total // (len(devices) * min(jax.process_count(), HOST_PROCESSES))
    return int(np.clip(min(on_device, on_host) // (COPIES * lane_bytes), 1, MAX_WIDTH))


def blocks(jobs: Iterable[Job], devices: list, limit: int) -> Iterator[list[Job]]:
    """Splits lanes into blocks that can share a program and a clock, evenly over the devices."""
    groups = defaultdict(list)
    for job in jobs:
        nodes = jax.tree.leaves(job.plan.training.task, is_leaf=is_shared)
        shared = tuple(id(jax.tree.leaves(node)[0]) for node in nodes if is_shared(node))
        groups[job.family, shared, _clock(job)].append(job)
    for (family, *_), group in groups.items():
        count = -(-len(group) // (limit or width_that_fits(family.bytes, devices)))
        width = -(-len(group) // (-(-count // len(devices)) * len(devices)))
        yield from (group[start : start + width] for start in range(0, len(group), width))


def _clock(job: Job) -> int | None:
    """The steps that a saved lane has taken, -1 if it has finished training, and None for a new lane."""
    if job.saved is None:
        return None
    carry = job.family.carry(job.saved)
    return int(carry.steps) if is_live(job.plan.training, carry) else -1


def work(queue: Iterable[list[Job]], crew: Crew, device: Any) -> None:
    for jobs in queue:
        Block(jobs, crew, device).run()
        if crew.stop.is_set():
            return


class Block:
    """Lanes on one device. The host holds all of their carries, and the device those that still run."""

    def __init__(self, jobs: list[Job], crew: Crew, device: Any) -> None:
        self.jobs, self.crew, self.device, self.family = jobs, crew, device, jobs[0].family
        distinct = {id(job.plan): job.plan for job in jobs}
        position = {key: index for index, key in enumerate(distinct)}
        choice = [position[id(job.plan)] for job in jobs]
        self.plan = stacked(lambda *leaves: np.stack(leaves)[choice], *distinct.values())
        self.seeds = np.array([job.seed for job in jobs], np.int32)
        self.lanes = np.array([job.lane for job in jobs])
        self.due = time.monotonic() + crew.options.save_every / 2
        self.moving = 0.0  # Seconds that the latest trip to the device and back took, which a save needs too.

    def run(self) -> None:
        crew, saved = self.crew, [job.saved for job in self.jobs if job.saved]
        leaves = [np.stack(each) for each in zip(*saved, strict=True)] if saved else self._once("start")
        self.first = self.family.carry(leaves).steps.copy()
        self.steps, unsaved = self.first.copy(), np.zeros(len(self.jobs), bool)
        for rows in self._advance("train", leaves):
            unsaved[rows] = True
            if crew.stop.is_set() or time.monotonic() > self.due:
                self._save(leaves, unsaved)
        if crew.stop.is_set():
            self._save(leaves, unsaved)
            return
        tested = self._once("examine", leaves)
        for _ in self._advance("test", tested):
            if crew.stop.is_set() or time.monotonic() > self.due:
                self._save(leaves, unsaved)
        if crew.stop.is_set():
            self._save(leaves, unsaved)
            return
        parts, tree = jax.tree.flatten(self._once("report", leaves, tested))
        for row, job in enumerate(self.jobs):
            report = jax.tree.unflatten(tree, [part[row] for part in parts])
            crew.records.put(finished(job, [leaf[row] for leaf in leaves], report))

    def _program(self, stage: str, width: int) -> Any:
        with self.crew.timing("compiling"):
            return self.family.in_lockstep(stage, self.device, width)

    def _once(self, stage: str, *carries: Leaves) -> Any:
        return jax.tree.map(np.array, self._program(stage, len(self.jobs))(self.plan, self.seeds, *carries))

    def _width(self, lanes: int) -> int:
        width = MIN_WIDTH
        while width < lanes:
            width *= NARROWING
        return width if 2 * width <= len(self.jobs) else len(self.jobs)

    def _advance(self, stage: str, leaves: Leaves) -> Iterator[np.ndarray]:
        """Runs `leaves` to the end of a phase, in place. Pauses to narrow or save, and yields the rows run."""
        crew, rows = self.crew, np.arange(len(self.jobs))
        while rows.size and not crew.stop.is_set():
            width = self._width(rows.size)
            program, padded = self._program(stage, width), np.resize(rows, width)
            began = time.monotonic()
            host = stacked(lambda leaf, padded=padded: leaf[padded], (self.plan, self.seeds, leaves))
            plan, seeds, carry = jax.block_until_ready(jax.device_put(host, self.device))
            host_plan, calls, self.moving = host[0], 1, time.monotonic() - began
            del host
            while True:
                start = time.perf_counter()
                with crew.timing("training" if stage == "train" else "evaluating"):
                    for _ in range(calls):
                        carry, status = program(plan, seeds, carry)
                    status = np.asarray(status)
                calls = min(2 * calls, int(calls * CHUNK_SECONDS / (time.perf_counter() - start)) + 1)
                live = status[: rows.size, 0] > 0
                if stage == "train":
                    self.steps[rows] = status[: rows.size, 1]
                    crew.steps[self.lanes[rows]] = self.steps[rows] - self.first[rows]
                    crew.shares[self.lanes[rows]] = share_done(host_plan, status)[: rows.size]
                narrower = not live.any() or self._width(live.sum()) < width
                if narrower or crew.stop.is_set() or time.monotonic() > self.due:
                    break
            began = time.monotonic()
            for leaf, new in zip(leaves, carry, strict=True):
                leaf[rows] = np.asarray(new)[: rows.size]
            del carry
            self.moving += time.monotonic() - began
            yield rows
            rows = rows[live]

    def _save(self, leaves: Leaves, unsaved: np.ndarray) -> None:
        start, shares = time.monotonic(), self.crew.shares[self.lanes]
        for row in np.flatnonzero(unsaved):
            copies = [leaf[row].copy() for leaf in leaves]
            self.crew.records.put(Record(self.jobs[row], copies, int(self.steps[row]), shares[row]))
        unsaved[:] = False
        now = time.monotonic()
        self.due = now + max(self.crew.options.save_every / 2, (now - start + self.moving) / SAVE_SHARE)
