"""Checks the values that users give to settings. Every message names the key and the cause."""

import dataclasses
import math
import numbers
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxchaos.errors import ConfigError, unknown

MAX_INTEGER = 2_000_000_000  # Counters are int32.
MAX_FLOAT = 3e38  # Lanes compute in float32.


def spelling(name: object) -> str:
    """A name without its letter case, hyphens and underscores."""
    return re.sub("[-_ ]", "", str(name)).casefold()


def choose(kind: str, name: object, valid: Iterable[str]) -> str:
    """The valid name that `name` spells, whatever its letter case and with `-` and `_` alike."""
    names = list(valid)
    if name in names:
        return str(name)
    spellings = {spelling(each): each for each in names}
    if spelling(name) not in spellings:
        raise unknown(kind, name, names)
    return spellings[spelling(name)]


def table(
    name: str, given: Any, valid: Iterable[str] | None = None, prefix: str | None = None
) -> dict[str, Any]:
    """A copy of the mapping `given`, with its keys spelt as in `valid`, if that is given."""
    if not isinstance(given, Mapping):
        raise ConfigError(f"{name} must be a table of keys and values, not {given!r}")
    if valid is None:
        return {str(key): value for key, value in given.items()}
    prefix = (f"{name}." if name else "") if prefix is None else prefix
    names, found = [prefix + each for each in valid], {}
    for key, value in given.items():
        proper = choose("key", f"{prefix}{key}", names).removeprefix(prefix)
        if proper in found:
            raise ConfigError(f"{prefix}{proper} is given twice")
        found[proper] = value
    return found


def plain(value: Any) -> Any:
    """Turns arrays, tuples and ranges into Python lists and numbers."""
    if isinstance(value, type):  # Such as jnp.float32, which has an array's attributes.
        return value
    if str(getattr(value, "dtype", "")) == "float32" and value.ndim == 0:
        return float(str(value))  # 0.3, as it was typed, and not 0.30000001192092896.
    if isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0:
        return [plain(each) for each in value]
    return value.item() if hasattr(value, "item") else value


def coerce(key: str, value: Any, kind: type, **limits: Any) -> Any:
    """`value` as a `kind` (bool, int, float or str) within the limits of `types.setting`."""
    value = plain(value)
    if limits.get("each") and isinstance(value, list) and value:
        return tuple(coerce(key, each, kind, **limits | {"each": limits["each"] - 1}) for each in value)
    if kind in (bool, str):
        if not isinstance(value, kind):
            raise ConfigError(f"{key} must be {'true or false' if kind is bool else 'text'}, not {value!r}")
        return choose(key, value, limits["choices"]) if "choices" in limits else value
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        comma = isinstance(value, str) and re.fullmatch(r"[-\d]+,\d+", value)
        hint = "; write decimals with a point, thousands with no comma, and lists in [ ]" if comma else ""
        raise ConfigError(f"{key} must be a number, not {value!r}{hint}")
    largest = MAX_INTEGER if kind is int else MAX_FLOAT
    if value != value or abs(value) == math.inf:
        raise ConfigError(f"{key} must be finite, not {value}")
    if kind is int and value != int(value):  # type: ignore[call-overload]
        raise ConfigError(f"{key} must be a whole number, not {value}")
    number: Any = value
    number = number if abs(number) > MAX_FLOAT else kind(number)
    low, high = limits.get("low", -largest), limits.get("high", largest)
    above, below = limits.get("above", -math.inf), limits.get("below", math.inf)
    for holds, words, limit in (
        (number >= low, "at least", low),
        (number <= high, "at most", high),
        (number > above, "above", above),
        (number < below, "below", below),
    ):
        if not holds:
            raise ConfigError(f"{key} must be {words} {limit:,}, not {number:,}")
    return number


def fields(holder: Any) -> dict[str, dataclasses.Field]:
    return {field.name: field for field in dataclasses.fields(holder)}


def values(holder: Any) -> dict[str, Any]:
    """The fields of a dataclass that a file can hold."""
    found = {name: plain(getattr(holder, name)) for name in fields(holder)}
    return {name: value for name, value in found.items() if _is_data(value)}


def _is_data(value: Any) -> bool:
    if isinstance(value, list):
        return all(each is None or _is_data(each) for each in value)
    return isinstance(value, int | float | str)


def checked(holder: Any, name: str, value: Any, prefix: str) -> Any:
    """`value` made fit for the field `name` of the dataclass `holder`."""
    field = fields(holder)[name]
    declared = {"int": int, "float": float}.get(getattr(field.type, "__name__", str(field.type)))
    example = plain(getattr(holder, field.name) if field.default is dataclasses.MISSING else field.default)
    if example is None:
        example = plain(getattr(holder, field.name))
    if plain(value) == example and re.search(r"\binf\b|\[\]", repr(example)):
        return example  # A default may be infinite or empty.
    limits, depth = dict(field.metadata), 0
    while isinstance(example, list):
        example, depth = (example or [0.0])[0], depth + 1
    limits["each"] = depth or limits.get("each", 0)  # How deeply lists may nest.
    # gymnax declares some fractional parameters as int, so a float default decides too.
    kind = float if isinstance(example, float) else declared or type(example)
    return coerce(f"{prefix}.{name}".lstrip("."), value, kind, **limits)


def updated[T](holder: T, changes: Mapping[str, Any], name: str) -> T:
    """A copy of the dataclass `holder` with `changes`, and with all of its fields checked."""
    given = values(holder) | table(name, changes, values(holder))
    return replaced(holder, {key: checked(holder, key, value, name) for key, value in given.items()})


def replaced(holder: Any, changes: Mapping[str, Any]) -> Any:
    """A copy with checked `changes`. A field that holds an array still holds one."""

    def fit(old: Any, new: Any) -> Any:
        if getattr(old, "ndim", 0) > 0:
            return np.asarray(new, old.dtype)
        return tuple(new) if isinstance(new, list) else new

    return dataclasses.replace(
        holder, **{key: fit(getattr(holder, key), new) for key, new in changes.items()}
    )
