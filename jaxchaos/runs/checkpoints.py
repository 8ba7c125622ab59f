"""Orbax checkpoints of NumPy arrays, which open on any device, with checksums, which Orbax lacks."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np

from jaxchaos.errors import StorageError
from jaxchaos.runs import files


def save(path: Path, arrays: dict[str, np.ndarray]) -> dict[str, int]:
    """Writes a checkpoint, and returns the CRC-32 of each of its files."""
    with files.saving(path):
        path.parent.mkdir(exist_ok=True)
        # Orbax refuses empty arrays.
        _checkpointer().save(path.resolve(), {name: array for name, array in arrays.items() if array.size})
        return {
            file.relative_to(path).as_posix(): _checksum(file) for file in path.rglob("*") if file.is_file()
        }


def verify(path: Path, checksums: dict[str, int]) -> None:
    if not path.is_dir():
        raise StorageError(f"the checkpoint {path} is missing. Running the sweep again recomputes it")
    for name, expected in checksums.items():
        if not (path / name).is_file() or _checksum(path / name) != expected:
            raise files.damaged(path, f"{name} does not match its checksum")


def load(path: Path, checksums: dict[str, int]) -> dict[str, np.ndarray]:
    verify(path, checksums)
    return _checkpointer().restore(path.resolve())


def _checksum(path: Path) -> int:
    return zlib.crc32(path.read_bytes())


def _checkpointer() -> Any:
    import jax
    import orbax.checkpoint as ocp

    # Each process saves lanes of its own, and waits for no other.
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(me, {me}, barrier_sync_key_prefix=f"process{me}")
    # Weights barely compress, and trying takes most of the time.
    handler = ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
