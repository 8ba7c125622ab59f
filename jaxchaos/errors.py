"""The errors that a user can mend. The command line prints them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class ConfigError(ValueError):
    """Bad input, found before any work is done."""


class StorageError(RuntimeError):
    """A run's files are damaged or cannot be written."""


class DamageError(StorageError):
    """A file is missing or its content is wrong, so what it held must be computed again."""


def unknown(kind: str, name: object, valid: Iterable[str]) -> ConfigError:
    """The error for a name that is not among `valid`, with the nearest one that is."""
    names = list(valid)
    if not names:
        return ConfigError(f"unknown {kind} {name!r}: there are none to choose from")
    nearest = get_close_matches(str(name), names, n=1, cutoff=0)[0]
    return ConfigError(f"unknown {kind} {name!r}; did you mean {nearest!r}? Valid: {', '.join(names)}")
