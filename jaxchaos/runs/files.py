"""Writes that happen wholly or not at all, and reads that name a damaged file."""

import contextlib
import hashlib
import io
import json
import os
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxchaos.errors import DamageError, StorageError

PARTIAL = ".partial"


@contextlib.contextmanager
def saving(path: Path) -> Iterator[None]:
    """Names `path` in any failure to write it. Orbax reports a full disk as a `ValueError`."""
    try:
        yield
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error).split(" [")[0]
        raise StorageError(f"cannot save {path}: {cause}. What was saved before is intact") from error


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which then takes the place of `path`."""
    partial = path.with_name(f"{path.name}.{os.getpid()}{PARTIAL}")
    with saving(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Names `path` in a failure to read it. That is no damage: the file may be good, and must be kept."""
    try:
        yield
    except FileNotFoundError:
        raise
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from error


def read_arrays(path: Path, skip: Iterable[str] = ()) -> dict[str, np.ndarray]:
    """The arrays of an `.npz` file. Each is read whole, which checks it against the archive's CRC-32."""
    with reading(path):
        content = io.BytesIO(path.read_bytes())
    try:
        with zipfile.ZipFile(content) as archive:
            names = [name for name in archive.namelist() if name.removesuffix(".npy") not in skip]
            return {name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name))) for name in names}
    except MemoryError:
        raise
    except Exception as error:  # A flipped bit in a header can raise nearly anything.
        raise damaged(path, str(error)) from error


def nearest_existing(path: Path) -> Path:
    return next(each for each in (path, *path.absolute().parents) if each.exists())


def damaged(path: Path, how: str) -> DamageError:
    return DamageError(f"{path} is damaged ({how}). Running the sweep again recomputes only what it held")


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
