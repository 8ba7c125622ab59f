"""One launch of a sweep: checks it, computes the lanes that its directory lacks, and stores them."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import itertools
import logging
import platform
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil

from jaxchaos import experts, registry, testing
from jaxchaos import grid as grids
from jaxchaos.config import Config
from jaxchaos.engine import execution, lockstep
from jaxchaos.engine.jobs import Crew, Job, Options, Record
from jaxchaos.engine.loop import MAX_SEED
from jaxchaos.engine.programs import family_of
from jaxchaos.envs.demonstrations import Recording
from jaxchaos.errors import ConfigError, DamageError
from jaxchaos.progress import Progress
from jaxchaos.runs import directory, files, pieces, recordings
from jaxchaos.runs.lane import restored
from jaxchaos.runs.pieces import Index
from jaxchaos.runs.run import Run
from jaxchaos.runs.writer import Writer, piece_bytes

LIBRARIES = ("jaxchaos", "jax", "jaxlib", "flax", "optax", "gymnax", "orbax-checkpoint", "numpy")
BASE_MEMORY = 700 * 2**20  # The libraries and the compiler.
ROW_BYTES, BIN_BYTES = 600, 32  # What a lane's results and each bin of its curve take, in memory or on disk.
BARRIER_SECONDS, GRACE_SECONDS = 20 * 86_400, 20
SUSPECTS = f"suspects{files.PARTIAL}"
BARRIERS = itertools.count()

log = logging.getLogger("jaxchaos")


@dataclasses.dataclass(frozen=True)
class Estimate:
    """What a sweep needs, in lanes and bytes. `memory` is the host's."""

    lanes: int
    memory: int
    disk: int

    def __str__(self) -> str:
        return f"{self.lanes:,} lanes, about {_size(self.memory)} of memory and {_size(self.disk)} of disk"


def _size(count: float) -> str:
    power = min(int(np.log10(max(float(count), 1e3))) // 3, 6)
    return f"{count / 1000**power:.3g} {' kMGTPE'[power]}B"


class Launch:
    """Creating one checks everything that can be checked, and writes nothing."""

    def __init__(self, config: Config, root: Path, options: Options) -> None:
        self.config, self.root, self.options = config, root, options
        self.tables, self.points = config.tables(), grids.points(config.grid)
        self.layout, self.devices = execution.layout(options)
        if options.distributed and not jax.distributed.is_initialized():
            raise ConfigError("distributed needs jax.distributed.initialize() to be called first")
        self.process = jax.process_index() if options.distributed else 0
        self.processes = jax.process_count() if options.distributed else 1
        # Without demonstrations, which may not exist yet and barely change a lane's size.
        self.plans = [config.plan(point) for point in self.points]
        if any(self.tables[kind]["name"].startswith(registry.CUSTOM) for kind in ("agent", "env")):
            testing.check_shapes(self.plans[0])
        self.families = [family_of(plan) for plan in self.plans]
        self.stored = directory.inspect(root, self.tables)

    @property
    def adds_lanes(self) -> bool:
        return not self.stored or any(
            self.stored["config"][key] != self.tables[key] for key in ("seeds", "grid")
        )

    @functools.cached_property
    def estimate(self) -> Estimate:
        config, sizes = self.config, [family.bytes for family in self.families]
        results = config.lanes * (ROW_BYTES + BIN_BYTES * self.plans[0].training.bins)
        largest, weights = max(sizes), sum(sizes) * config.seeds
        width = (
            1
            if self.layout == "alone"
            else self.options.block or lockstep.width_that_fits(largest, self.devices)
        )
        running = min(width * len(self.devices), config.lanes) * largest
        memory = BASE_MEMORY + results + 3 * min(piece_bytes(), weights) + 4 * running
        return Estimate(config.lanes, memory, weights + results + running)

    def check_room(self, also_needed: int = 0) -> int:
        """Refuses a sweep that cannot fit. Returns the disk that it still needs, plus `also_needed`."""
        nearest = files.nearest_existing(self.root)
        used = (
            sum(file.stat().st_size for file in self.root.rglob("*") if file.is_file()) if self.stored else 0
        )
        needed = max(self.estimate.disk - used, 0) + also_needed
        memory, disk = psutil.virtual_memory().total, shutil.disk_usage(nearest).free
        if self.estimate.memory > memory or needed > disk:
            raise ConfigError(
                f"the sweep does not fit: it has {self.estimate}, and this machine has {_size(memory)} of memory "
                f"and {_size(disk)} free under {nearest}"
            )
        if self.config.first_seed + self.config.seeds > MAX_SEED:
            raise ConfigError(f"first_seed plus seeds must be at most {MAX_SEED:,}")
        return needed

    def check_expert(self, siblings: dict[str, Config | None]) -> None:
        """`siblings` are the sweeps of the study, with None for this one and those after it."""
        if self._unrecorded:
            experts.check(self.config, siblings)

    @contextlib.contextmanager
    def completed(self, siblings: dict[str, Run]) -> Iterator[None]:
        """Computes what is lacking, and holds the directory's lock until the block ends."""
        leads = self.process == 0
        with contextlib.ExitStack() as stack:
            record = stack.enter_context(self._claimed(siblings)) if leads else {}
            index = self._index()
            jobs, crew = self._jobs(index), Crew(self.options, index.shares.copy())
            self._barrier("read")
            if leads and self.processes > 1:
                (self.root / SUSPECTS).unlink()
            with execution.deferring_signals(crew.stop):
                began, pending = time.perf_counter(), not index.finished.all()
                self._compute(jobs, crew, index)
                if leads and pending:
                    record["launches"].append(self._account(crew, time.perf_counter() - began))
                    directory.write_record(self.root, record)
                if crew.stop.is_set():  # The first process to exit ends the job, so let the others save.
                    with contextlib.suppress(jax.errors.JaxRuntimeError):
                        self._barrier("computed", GRACE_SECONDS)
                else:
                    self._barrier("computed")
            if leads and self.processes > 1:
                Index(self.root, self.tables, verify=index.spoilt.__contains__).prune()
            self._barrier("pruned")
            yield

    @contextlib.contextmanager
    def _claimed(self, siblings: dict[str, Run]) -> Iterator[dict[str, Any]]:
        """Locks the directory, stores any new demonstrations in it, and yields its record."""
        fresh = [(point, experts.record(self.config, point, siblings)) for point in self._unrecorded]
        for point, recording in fresh:
            self._check_recording(point, recording)
        with directory.claimed(self.root, self.tables) as record:
            for point, recording in fresh:
                recordings.save(self.root, point, recording)
                name = recordings.path(self.root, point).name
                record.setdefault("demonstrations", {})[name] = recording.digest()
                directory.write_record(self.root, record)
            yield record

    def _index(self) -> Index:
        """What is stored and sound. Only the first process reads every checkpoint, and it tells the others."""
        if self.process > 0:
            self._barrier("verified")
            suspects = set((self.root / SUSPECTS).read_text().split())
            return Index(self.root, self.tables, verify=suspects.__contains__)
        index = Index(self.root, self.tables, verify=lambda _: True)
        if problems := list((index.damaged | index.spoilt).values()):
            first = str(problems[0]).split(". ")[0]
            log.warning("Recomputing the lanes of %d damaged piece(s): %s", len(problems), first)
        for name in index.damaged:
            pieces.remove(self.root, name)
        if self.processes > 1:
            files.write_text(self.root / SUSPECTS, "\n".join(index.spoilt))
        self._barrier("verified")
        return index

    @functools.cached_property
    def _worlds(self) -> dict[Path, grids.Point]:
        """A grid point for each file of demonstrations."""
        return {recordings.path(self.root, each): each for each in self.points if self.config.demonstrations}

    @functools.cached_property
    def _unrecorded(self) -> list[grids.Point]:
        lacking = []
        for point in self._worlds.values():
            try:
                recordings.load(self.root, point)
            except DamageError:
                lacking.append(point)
        return lacking

    def _check_recording(self, point: grids.Point, recording: Recording) -> None:
        self.config.plan(point, recording)
        path = recordings.path(self.root, point)
        if (self.stored or {}).get("demonstrations", {}).get(path.name) not in (None, recording.digest()):
            raise ConfigError(
                f"{path} is lost, and the expert now gives other demonstrations than the stored lanes saw: "
                "restore the file, or choose another directory"
            )

    def _jobs(self, index: Index) -> Iterator[Job]:
        """This process's unfinished lanes: those under way, then the rest, seed by seed."""
        config, plans, families = self.config, self.plans, self.families
        if config.demonstrations:
            loaded = {path: recordings.load(self.root, point) for path, point in self._worlds.items()}
            plans = [config.plan(point, loaded[recordings.path(self.root, point)]) for point in self.points]
            families = [family_of(plan) for plan in plans]

        def job(lane: int, arrays: dict[str, np.ndarray] | None = None) -> Job:
            point, offset = divmod(lane, config.seeds)
            family, plan = families[point], plans[point]
            return Job(
                lane, family, plan, config.first_seed + offset, restored(family, arrays) if arrays else None
            )

        wanted = ~index.finished & (np.arange(config.lanes) % self.processes == self.process)
        resumed = []
        for piece, lanes, rows in index.held(wanted):
            arrays = piece.arrays()
            for lane, row in zip(lanes.tolist(), rows, strict=True):
                resumed.append(job(lane, {name: array[row] for name, array in arrays.items()}))
        new = np.flatnonzero(wanted & (index.holder < 0))
        # In rounds of a few seeds, so that an unfinished run has results at every point.
        new = new[np.argsort(new % config.seeds // 8, kind="stable")]
        return itertools.chain(resumed, map(job, map(int, new)))

    def _compute(self, jobs: Iterator[Job], crew: Crew, index: Index) -> None:
        writer = Writer(index, crew)
        mine = slice(self.process, None, self.processes)
        shown = self.options.progress and self.process == 0 and not index.finished.all()
        with contextlib.closing(Progress(self.root.name, crew.shares[mine], crew.steps, shown)) as progress:

            def receive(record: Record | None) -> None:
                writer.receive(record)
                progress.refresh()

            try:
                execution.execute(jobs, crew, receive)
            finally:
                writer.flush()

    def _barrier(self, name: str, seconds: int = BARRIER_SECONDS) -> None:
        if self.processes > 1:
            from orbax.checkpoint import multihost

            # Through the coordinator, which needs no collectives and notices a process that dies.
            multihost.get_barrier_sync_fn()(
                key=f"jaxchaos-{next(BARRIERS)}-{name}", timeout_ms=1000 * seconds
            )

    def _account(self, crew: Crew, seconds: float) -> dict[str, Any]:
        return {
            "ended": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            "versions": {"python": platform.python_version()} | {name: _version(name) for name in LIBRARIES},
            "device": f"{self.devices[0].device_kind} ({platform.machine()})",
            "layout": self.layout,
            "workers": len(self.devices),
            "processes": self.processes,
            "training_steps": int(crew.steps.sum()),
            "seconds": round(seconds, 4),
            "thread_seconds": {activity: round(spent, 4) for activity, spent in crew.seconds.items()},
        }


@functools.cache
def _version(name: str) -> str:
    return next((found.version for found in importlib.metadata.distributions(name=name)), "unknown")
