"""Sweep files and `--set`: text in, plain tables out."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxchaos import grid as grids
from jaxchaos.errors import ConfigError
from jaxchaos.settings import choose, spelling, table

TABLES = ("agent", "env", "sensors", "evaluation", "demonstrations", "grid")
SWEEP_KEYS = ("seeds", "first_seed", "episodes", "steps", "bins", "figures", *TABLES)
MAX_BYTES = 10_000_000


def read(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{path} is too large for a sweep file: the limit is {MAX_BYTES:,} bytes")
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
        raise ConfigError(f"{path} is not valid TOML: {error}\n    {line.strip()}{_hint(line)}") from error


def _hint(line: str) -> str:
    for pattern, hint in (
        (r"=\s*-?\d+,\d|,0\d", "Write decimals with a point, thousands with no comma, and lists in [ ]."),
        (r"[“”‘’]", 'Use straight quotes (").'),
        (r'".*\\', "Write a path with backslashes in single quotes."),
        (r"[=\[,\s]-?\.\d|\d\.[\s,\]]|\d\.$", "Write a digit on each side of a decimal point."),
        (r"=\s*\[?\s*[A-Za-z~]", "Put text in quotes, and write true and false in lower case."),
    ):
        if re.search(pattern, line):
            return f"\n{hint}"
    return ""


def parts(tables: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The sweeps of a study by name, each with the top-level keys as its defaults. None for one sweep."""
    shared = table("", tables, (*SWEEP_KEYS, "sweeps"))
    shared.pop("figures", None)
    found = {}
    for name, own in table("sweeps", shared.pop("sweeps", {})).items():
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name) or name == "figures":
            raise ConfigError(f"the sweep {name!r} needs a name of a-z, 0-9, - and _, other than 'figures'")
        found[name] = shared | {
            key: shared[key] | value
            if all(isinstance(each.get(key), dict) for each in (shared, own))
            else value
            for key, value in table(f"sweeps.{name}", own, SWEEP_KEYS).items()
        }
    return found


def overridden(tables: Mapping[str, Any], assignments: list[str]) -> dict[str, Any]:
    """A copy of `tables` with each KEY=VALUE applied.

    In a study a key applies to every sweep, unless it starts with `sweeps.NAME.`.
    """
    result = table("", tables, (*SWEEP_KEYS, "sweeps"))
    sweeps = parts(result)
    if sweeps:
        result = {"figures": result.get("figures"), "sweeps": sweeps}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise ConfigError(f"--set needs KEY=VALUE, not {assignment!r}")
        path, value = re.sub("[\"' ]", "", key).split("."), _parsed(text.strip())
        targets = [result] if path[0].lower() == "figures" or not sweeps else list(sweeps.values())
        if path[0].lower() == "sweeps" and len(path) > 2:
            targets, path = [sweeps[choose("sweep", path[1], sweeps)]], path[2:]
        for target in targets:
            _assign(target, choose("key", path[0], SWEEP_KEYS), ".".join(path[1:]), value)
    return result


def _parsed(text: str) -> Any:
    for parse in (lambda: tomllib.loads(f"value = {text}")["value"], lambda: float(text)):
        try:
            return parse()
        except ValueError:
            continue
    return {"true": True, "false": False}.get(text.lower(), text)


def _assign(tables: dict[str, Any], name: str, field: str, value: Any) -> None:
    if field and name not in TABLES:
        raise ConfigError(f"{name} is one value, so there is no {name}.{field}")
    if name in ("agent", "env") and not field and isinstance(value, str):
        field = "name"
    if not field:
        tables[name] = value
        return
    grid = dict(grids.flattened(tables.get("grid", {})))
    # Setting a swept key narrows the grid to that value, where the grid would otherwise hide it.
    if spelling(f"{name}.{field}") in map(spelling, grid):
        name, field, value = "grid", f"{name}.{field}", value if name == "agent" or name == "env" else [value]
    old = tables.get(name, {})
    old = grid if name == "grid" else {"name": old} if isinstance(old, str) else table(name, old)
    field = next((key for key in old if spelling(key) == spelling(field)), field)
    tables[name] = old | {field: value}
