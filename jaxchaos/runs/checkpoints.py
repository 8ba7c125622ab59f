"""Orbax checkpoints of NumPy arrays, which open on any device, with checksums, which Orbax lacks."""

import os
import pickle
import subprocess
import sys
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from jaxchaos.errors import DamageError
from jaxchaos.runs import files


def save(path: Path, arrays: dict[str, np.ndarray]) -> dict[str, int]:
    """Writes a checkpoint, and returns the CRC-32 of each of its files."""
    import jax

    arrays = {name: array for name, array in arrays.items() if array.size}  # Orbax refuses empty ones.
    with files.saving(path):
        path.parent.mkdir(exist_ok=True)
        if jax.process_index() == 0:
            _checkpointer().save(path.resolve(), arrays)
        else:
            _save_from_outside(path, arrays)
        # Orbax leaves the absolute path here, which a run that is passed on should not give away.
        (path / "commit_success.txt").write_text("saved\n")
        saved = [file for file in path.rglob("*") if file.is_file()]
        return {file.relative_to(path).as_posix(): _checksum(file) for file in saved}


def verify(path: Path, checksums: dict[str, int]) -> None:
    if not path.is_dir():
        raise DamageError(
            f"the checkpoint {path} is missing. If the sweep has gone on since, load the run again; "
            "otherwise, running the sweep again recomputes it"
        )
    for name, expected in checksums.items():
        if not (path / name).is_file() or _checksum(path / name) != expected:
            raise files.damaged(path, f"{name} does not match its checksum")


def load(path: Path, checksums: dict[str, int]) -> dict[str, np.ndarray]:
    verify(path, checksums)
    return _checkpointer().restore(path.resolve())


def _checksum(path: Path) -> int:
    checksum = 0
    with files.reading(path), path.open("rb") as file:
        while block := file.read(2**18):  # Reading it whole would cost more than writing it did.
            checksum = zlib.crc32(block, checksum)
    return checksum


def _checkpointer() -> Any:
    import jax
    import orbax.checkpoint as ocp

    # Each process has lanes of its own, and waits for no other.
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(me, {me}, barrier_sync_key_prefix=f"process{me}")
    # Weights barely compress, and trying takes most of the time.
    handler = ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _save_from_outside(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """On any process of a cluster but the first, Orbax silently skips NumPy arrays. A child is in no cluster."""
    done = subprocess.run(
        [sys.executable, "-m", __name__, path.resolve()],
        input=pickle.dumps(arrays),
        capture_output=True,
        env=os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,  # Ctrl-C asks for this save, and must not end it.
    )
    if done.returncode:
        raise OSError(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])


if __name__ == "__main__":
    _checkpointer().save(Path(sys.argv[1]), pickle.load(sys.stdin.buffer))
