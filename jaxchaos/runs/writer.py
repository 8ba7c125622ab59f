"""Gathers the engine's records, and stores them as pieces on a timer."""

import time
from collections import defaultdict

import jax

from jaxchaos.engine.jobs import Crew, Record
from jaxchaos.runs.pieces import Index, Piece


def piece_bytes() -> int:
    """Opening a lane reads its whole piece, and up to 32 MB the allocator reuses memory, which makes saving cheaper.

    Processes other than the first start a child for each piece, so they take larger ones.
    """
    return 2**25 if jax.process_index() == 0 else 2**27


class Writer:
    def __init__(self, index: Index, crew: Crew) -> None:
        self.index, self.crew, self._limit = index, crew, piece_bytes()
        self._waiting: dict[int, Record] = {}
        self._bytes, self._saved_at = 0, time.monotonic()

    def receive(self, record: Record | None) -> None:
        if record is not None:
            self._bytes += 0 if record.job.lane in self._waiting else record.job.family.bytes
            self._waiting[record.job.lane] = record
        if self._bytes > self._limit or time.monotonic() - self._saved_at > self.crew.options.save_every:
            self.flush()

    def flush(self) -> None:
        groups = defaultdict(list)
        for lane, record in self._waiting.items():
            identity = self.index.identities[lane // self.index.seeds]
            kind = record.job.family, record.row is None, record.share == 1
            groups[kind].append((identity, record.job.seed, record))
        self._waiting, self._bytes = {}, 0
        with self.crew.timing("saving"):
            for (family, *_), lanes in groups.items():
                self.index.add(Piece.write(self.index.root, lanes, family.names))
            self.index.prune()
        self._saved_at = time.monotonic()
