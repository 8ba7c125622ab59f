"""A grid of settings, and the numbering of its lanes: point by point, and within a point by seed."""

import itertools
import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxchaos.errors import ConfigError
from jaxchaos.settings import choose, coerce, plain, table

type Grid = dict[str, list]
type Point = dict[str, Any]

MAX_POINTS = 100_000
RANGE_KEYS = ("from", "to", "count", "scale")


def flattened(grid: Mapping[str, Any], prefix: str = "") -> list[tuple[str, Any]]:
    """The keys and values of a grid. TOML reads the unquoted key `agent.hidden` as nested tables."""
    found: list[tuple[str, Any]] = []
    for name, value in table("grid", grid).items():
        is_range = isinstance(value, Mapping) and any(str(each).lower() in RANGE_KEYS for each in value)
        if isinstance(value, Mapping) and not is_range:
            found += flattened(value, f"{prefix}{name}.") or [(f"{prefix}{name}", [])]
        else:
            found.append((f"{prefix}{name}", value))
    return found


def listed(key: str, given: Any) -> list:
    """The values of one grid key, given as a sequence, a single value or a range."""
    if isinstance(given, Mapping):
        return _spaced(key, table(key, given, RANGE_KEYS))
    values = plain(given)
    if values == []:
        raise ConfigError(f"the grid has no values for {key}")
    return values if isinstance(values, list) else [values]


def _spaced(key: str, given: dict[str, Any]) -> list[float]:
    if absent := [name for name in RANGE_KEYS[:3] if name not in given]:
        raise ConfigError(f"the range of {key} needs from, to and count, and lacks {' and '.join(absent)}")
    logarithmic = choose(f"{key}.scale", given.get("scale", "linear"), ("linear", "log")) == "log"
    limits = {"above": 0} if logarithmic else {}
    low, high = (coerce(f"{key}.{end}", given[end], float, **limits) for end in ("from", "to"))
    count = coerce(f"{key}.count", given["count"], int, low=2, high=MAX_POINTS)
    values = np.geomspace(low, high, count) if logarithmic else np.linspace(low, high, count)
    # Rounded, so that the value printed as 0.3 is the one that a user gets by typing 0.3.
    tiny = 0 if logarithmic else 1e-12 * abs(high - low)
    return [float(f"{value:.12g}") if abs(value) > tiny else 0.0 for value in values]


def world(point: Point) -> Point:
    """The part of a point that sets the environment."""
    return {key: value for key, value in point.items() if key.startswith("env.")}


def size(grid: Grid) -> int:
    return math.prod(map(len, grid.values()))


def points(grid: Grid) -> list[Point]:
    """Every combination, the last key changing fastest."""
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def point(grid: Grid, number: int) -> Point:
    """The one at this place in `points`."""
    places = np.unravel_index(number, [len(values) for values in grid.values()])
    return {key: values[place] for (key, values), place in zip(grid.items(), places, strict=True)}


def identity(point: Point) -> str:
    """What names a point in a run's files, whatever else the grid holds."""
    return json.dumps(point, sort_keys=True)


def labels(values: list) -> list:
    """The values of one key as a table shows them: themselves, or text if any of them is a list."""
    return [json.dumps(each) for each in values] if any(isinstance(each, list) for each in values) else values


def find(grid: Grid, point: Mapping[str, Any] | None) -> int:
    """The number of a point. Keys that have only one value may be left out."""
    given, number = table("grid", point or {}, grid, prefix=""), 0
    for key, values in grid.items():
        if key not in given and len(values) > 1:
            raise ConfigError(f"the point needs a value for {key}: one of {values}")
        value = plain(given.get(key, values[0]))
        options = labels(values) if isinstance(value, str) else values
        matches = [index for index, option in enumerate(options) if _same(option, value)]
        if not matches:
            raise ConfigError(f"{key} = {value!r} is not in the grid, which has {values}")
        number = number * len(values) + matches[0]
    return number


def _same(option: Any, value: Any) -> bool:
    if isinstance(option, str) or isinstance(value, str):
        return str(option).casefold() == str(value).casefold()
    return (
        np.array_equal(np.float32(option), np.float32(value))
        if isinstance(option, float)
        else option == value
    )


def bin_edges(budget: int, bins: int) -> np.ndarray:
    """Where each bin of a learning curve ends. There are at most `bins`, all but the last equally wide."""
    width = max(-(-budget // bins), 1)
    return np.append(np.arange(width, budget, width), budget)
