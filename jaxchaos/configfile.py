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
        found[name] = dict(shared)
        for key, value in table(f"sweeps.{name}", own, SWEEP_KEYS).items():
            found[name][key] = _merged(key, shared.get(key, {}), value) if key in TABLES else value
    return found


def _merged(name: str, old: Any, new: Any) -> dict[str, Any]:
    """Two forms of the table `name` as one, with the keys of `new` in the place of their twins."""

    def fields(given: Any) -> dict[str, Any]:
        if name in ("agent", "env") and not isinstance(given, Mapping):
            return {"name": given}
        return dict(grids.flattened(given)) if name == "grid" else table(name, given)

    merged = fields(old)
    twins = {spelling(key): key for key in merged}
    return merged | {twins.pop(spelling(key), key): value for key, value in fields(new).items()}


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
    key = f"{name}.{field}"
    swept = [spelling(each) for each, _ in grids.flattened(tables.get("grid", {}))]
    # A swept key narrows the grid, which would otherwise hide it. A key for one sensor exists only there.
    if spelling(key) in swept or (name == "sensors" and "." in field):
        name, field, value = "grid", key, [value] if name == "sensors" else value
    tables[name] = _merged(name, tables.get(name, {}), {field: value})
