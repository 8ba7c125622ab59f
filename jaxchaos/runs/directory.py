"""A run's directory: who may write to it, and its record of what it holds."""

import contextlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxchaos import registry
from jaxchaos.errors import ConfigError, StorageError
from jaxchaos.runs import files

FORMAT = 1
RECORD, LOCK = "record.json", ".lock"
EXPORTS = ("lanes.csv", "summary.csv", "curves.nc")
HARMLESS = (LOCK, ".DS_Store", ".ipynb_checkpoints", "lost+found")


def read_record(root: Path) -> dict[str, Any]:
    if not (root / RECORD).is_file():
        raise ConfigError(
            f"{root} is not a run: " + (f"it has no {RECORD}" if root.exists() else "it does not exist")
        )
    with files.reading(root / RECORD):
        content = (root / RECORD).read_bytes()
    try:
        record = json.loads(content)
        checksum, version = record.pop("checksum"), int(record["format"])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise StorageError(f"{root / RECORD} is damaged, or not a jaxchaos record ({error})") from error
    if version > FORMAT:
        raise StorageError(f"{root} has format {version}, and this jaxchaos reads up to {FORMAT}: upgrade it")
    if checksum != files.digest(record):
        raise StorageError(f"{root / RECORD} is damaged or has been edited: it does not match its checksum")
    return record


def write_record(root: Path, record: dict[str, Any]) -> None:
    files.write_text(root / RECORD, json.dumps(record | {"checksum": files.digest(record)}, indent=1) + "\n")


def inspect(root: Path, config: dict[str, Any]) -> dict[str, Any] | None:
    """The record of the run that `config` would resume, or None if `root` is free. Writes nothing."""
    if not (root / RECORD).is_file():
        nearest = files.nearest_existing(root)
        if not nearest.is_dir():
            raise ConfigError(f"{nearest} is a file, so {root} cannot be a run's directory")
        names = [
            each.name for each in root.glob("*") if each.name not in HARMLESS and each.suffix != files.PARTIAL
        ]
        if names:
            raise ConfigError(
                f"{root} is not a run, and holds other files, such as {min(names)}: choose another directory"
            )
        return None
    record = read_record(root)
    if ("sweeps" in config) != ("sweeps" in record["config"]):
        raise ConfigError(f"{root} holds another run: one is a study of several sweeps, and the other is not")
    if "sweeps" in config:
        changes = [
            f"the sweep {name} is gone" for name in record["config"]["sweeps"] if name not in config["sweeps"]
        ]
    else:
        changes = _differences(record["config"], config)
    if changes:
        raise ConfigError(
            f"{root} holds another run: {'; '.join(changes)}. "
            "More seeds or grid values extend a run; for any other change choose another directory"
        )
    return record


@contextlib.contextmanager
def claimed(root: Path, config: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Locks `root` for `config`, and yields its record. The system frees the lock when a process dies."""
    import filelock
    import tomli_w

    inspect(root, config)
    lock = filelock.FileLock(root / LOCK)
    with files.saving(root):
        root.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(filelock.Timeout):
            lock.acquire(timeout=0)
    if not lock.is_locked:
        raise ConfigError(f"another process is running the sweep in {root}")
    try:
        record = inspect(root, config) or {"format": FORMAT, "config": None, "launches": []}
        if record["config"] != config:
            record["config"] = config
            write_record(root, record)
            for name in EXPORTS:  # They lack the new lanes.
                (root / name).unlink(missing_ok=True)
        files.write_text(root / "config.toml", tomli_w.dumps(config))
        _clear_leftovers(root)
        yield record
    finally:
        lock.release()


def _clear_leftovers(root: Path) -> None:
    """Removes what a killed process left half written."""
    for partial in (*root.glob(f"*{files.PARTIAL}"), *root.glob(f"*/*{files.PARTIAL}")):
        partial.unlink()
    for checkpoint in root.glob("checkpoints/[0-9]*-*-*"):
        if not (root / "results" / f"{checkpoint.name}.npz").exists():
            shutil.rmtree(checkpoint)


def _differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    before, after = _flat(old), _flat(new)
    found = []
    for key in dict.fromkeys([*before, *after]):
        was, now = before.get(key, "not set"), after.get(key, "not set")
        if key.startswith("grid.") and key in before and key in after:
            kept = set(map(json.dumps, now))
            if lost := [value for value in was if json.dumps(value) not in kept]:
                found.append(f"{key} lacks {lost}")
        elif key.endswith(".name") and registry.agrees(was, now):
            continue
        elif was != now and key != "figures" and not (key == "seeds" and now > was):
            found.append(f"{key} is {was} there and {now} here")
    return found


def _flat(config: dict[str, Any]) -> dict[str, Any]:
    found = {key: value for key, value in config.items() if not isinstance(value, dict)}
    tables = {name: table for name, table in config.items() if isinstance(table, dict)}
    return found | {f"{name}.{key}": value for name, table in tables.items() for key, value in table.items()}
