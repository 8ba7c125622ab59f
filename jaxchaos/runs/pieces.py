"""A run's lanes are stored in pieces, which are added and removed but never changed.

A piece is `checkpoints/NAME/`, and `results/NAME.npz`. The second is written last, and makes it count.
"""

import dataclasses
import json
import shutil
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from jaxchaos import grid as grids
from jaxchaos.errors import DamageError
from jaxchaos.runs import checkpoints, files

CURVES = ("counts", "returns")
COLUMN = "column."


@dataclasses.dataclass(frozen=True)
class Piece:
    """Some lanes of one shape: all finished, or all unfinished.

    Attributes:
        points: The identities of its grid points, into which `point` indexes.
        columns: The results of finished lanes. Empty for unfinished ones.
    """

    root: Path
    name: str
    points: list[str]
    checksums: dict[str, int]
    point: np.ndarray
    seed: np.ndarray
    steps: np.ndarray
    share: np.ndarray
    columns: dict[str, np.ndarray]

    @classmethod
    def write(cls, root: Path, lanes: list[tuple[str, int, Any]], names: list[str]) -> "Piece":
        """Stores lanes, each given as its point's identity, its seed and the engine's record."""
        identities, seeds, records = zip(*lanes, strict=True)
        name = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:8]}"
        leaves = zip(*(record.leaves for record in records), strict=True)
        checksums = checkpoints.save(
            root / "checkpoints" / name, dict(zip(names, map(np.stack, leaves), strict=True))
        )
        points, point = np.unique(identities, return_inverse=True)
        arrays = {"point": point, "seed": np.array(seeds)}
        arrays |= {key: np.array([getattr(record, key) for record in records]) for key in ("steps", "share")}
        for key in records[0].row or ():
            arrays[COLUMN + key] = np.array([record.row[key] for record in records])
        for key in records[0].curve or ():
            arrays[key] = np.stack([record.curve[key] for record in records])
        about = {"points": points.tolist(), "checksums": checksums, "arrays": list(arrays)}
        files.write_arrays(results_path(root, name), arrays | {"about": np.array(json.dumps(about).encode())})
        return cls._of(root, name, about, arrays)

    @classmethod
    def read(cls, root: Path, name: str) -> "Piece":
        arrays = files.read_arrays(results_path(root, name), skip=CURVES)
        if "about" not in arrays:
            raise files.damaged(results_path(root, name), "it lacks its list of contents")
        about = json.loads(arrays["about"].item())
        if absent := set(about["arrays"]) - {*arrays, *CURVES}:
            raise files.damaged(results_path(root, name), f"it lacks {', '.join(absent)}")
        return cls._of(root, name, about, arrays)

    @classmethod
    def _of(cls, root: Path, name: str, about: dict, arrays: dict) -> "Piece":
        columns = {key.removeprefix(COLUMN): arrays[key] for key in about["arrays"] if key.startswith(COLUMN)}
        index = (arrays[key] for key in ("point", "seed", "steps", "share"))
        return cls(root, name, about["points"], about["checksums"], *index, columns=columns)  # type: ignore[misc]

    def curves(self) -> list[np.ndarray]:
        arrays = files.read_arrays(results_path(self.root, self.name))
        if not set(CURVES) <= set(arrays):
            raise files.damaged(results_path(self.root, self.name), "it lacks the curves")
        return [arrays[key] for key in CURVES]

    def arrays(self) -> dict[str, np.ndarray]:
        return checkpoints.load(self.root / "checkpoints" / self.name, self.checksums)

    def verify(self) -> None:
        checkpoints.verify(self.root / "checkpoints" / self.name, self.checksums)


def results_path(root: Path, name: str) -> Path:
    return root / "results" / f"{name}.npz"


def remove(root: Path, name: str) -> None:
    results_path(root, name).unlink(missing_ok=True)
    shutil.rmtree(root / "checkpoints" / name, ignore_errors=True)


class Index:
    """Which piece holds each lane's latest state.

    Attributes:
        holder, row: By lane, the position of its piece in `pieces` or -1, and its row there.
        damaged: The error of each piece whose results are damaged, by name.
        spoilt: The same for pieces with sound results and a bad checkpoint, among those whose names pass `verify`.
            Their lanes count as not done, and `prune` removes them only when others have taken their place.
    """

    def __init__(
        self, root: Path, config: dict[str, Any], verify: Callable[[str], bool] = lambda _: False
    ) -> None:
        self.root, self.seeds, self.first_seed = root, config["seeds"], config["first_seed"]
        self.identities = [grids.identity(point) for point in grids.points(config["grid"])]
        self._numbers = {identity: number for number, identity in enumerate(self.identities)}
        lanes = len(self.identities) * self.seeds
        self.holder, self.row, self.steps = (np.full(lanes, -1, np.int32) for _ in range(3))
        self.finished, self.shares = np.zeros(lanes, bool), np.zeros(lanes)
        self.pieces: list[Piece] = []
        self.damaged: dict[str, DamageError] = {}
        self.spoilt: dict[str, DamageError] = {}
        self._opened: dict[int, dict[str, np.ndarray]] = {}
        self._unfinished: dict[int, np.ndarray] = {}
        self._replacing: dict[str, np.ndarray] = {}
        for path in sorted((root / "results").glob("[0-9]*.npz")):
            try:
                piece = Piece.read(root, path.stem)
                if verify(piece.name) and piece.columns:
                    piece.curves()
            except FileNotFoundError:
                continue  # A running sweep has just replaced it.
            except DamageError as error:
                self.damaged[path.stem] = error
                continue
            try:
                if verify(piece.name):
                    piece.verify()
                self.add(piece)
            except DamageError as error:
                self.spoilt[piece.name], self._replacing[piece.name] = error, self._lanes(piece)[1]

    def _lanes(self, piece: Piece) -> tuple[np.ndarray, np.ndarray]:
        """A piece's rows, and their lanes. A run that is being extended can have others, which are left out."""
        numbers = np.array([self._numbers.get(identity, -1) for identity in piece.points])[piece.point]
        offsets = piece.seed - self.first_seed
        rows = np.flatnonzero((numbers >= 0) & (offsets >= 0) & (offsets < self.seeds))
        return rows, numbers[rows] * self.seeds + offsets[rows]

    def add(self, piece: Piece) -> None:
        rows, lanes = self._lanes(piece)
        newer = bool(piece.columns) | (~self.finished[lanes] & (piece.steps[rows] >= self.steps[lanes]))
        rows, lanes = rows[newer], lanes[newer]
        self.holder[lanes], self.row[lanes], self.finished[lanes] = (
            len(self.pieces),
            rows,
            bool(piece.columns),
        )
        self.steps[lanes], self.shares[lanes] = piece.steps[rows], piece.share[rows]
        if not piece.columns:
            self._unfinished[len(self.pieces)] = lanes
        self.pieces.append(piece)

    def prune(self) -> None:
        """Removes the unfinished and the spoilt pieces of which every lane is held by a later one."""
        for number, lanes in list(self._unfinished.items()):
            if not (self.holder[lanes] == number).any():
                remove(self.root, self.pieces[number].name)
                del self._unfinished[number]
        for name, lanes in list(self._replacing.items()):
            if self.finished[lanes].all():
                remove(self.root, name)
                del self._replacing[name]

    def checkpoint(self, number: int) -> dict[str, np.ndarray]:
        """A piece's arrays. The latest are kept, as a loop over lanes asks for them again and again."""
        if number not in self._opened:
            self._opened = {number: self.pieces[number].arrays()}
        return self._opened[number]

    def held(self, wanted: np.ndarray) -> list[tuple[Piece, np.ndarray, np.ndarray]]:
        """For the lanes where `wanted` is true: each piece that holds some, those lanes, and their rows."""
        lanes = np.flatnonzero(wanted & (self.holder >= 0))
        lanes = lanes[np.argsort(self.holder[lanes], kind="stable")]
        groups = np.split(lanes, np.flatnonzero(np.diff(self.holder[lanes])) + 1) if lanes.size else []
        return [(self.pieces[self.holder[group[0]]], group, self.row[group]) for group in groups]
