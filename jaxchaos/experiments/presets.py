"""The packaged sweeps, as the tables that a file would give."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from jaxchaos import configfile
from jaxchaos.errors import ConfigError
from jaxchaos.settings import choose, spelling


class Preset(NamedTuple):
    description: str
    tables: Callable[[], dict[str, Any]]


def _chaotic(ranges: list[float], grid: dict[str, list] | None = None, **more: Any) -> dict[str, Any]:
    grid = (grid or {}) | {"agent.recurrent_range": ranges, "agent.refractoriness": [0.0, 3.0]}
    return {"agent": {"name": "chaotic"}, "env": {"name": "goal-reaching"}, "grid": grid, **more}


PRESETS = {
    "refractoriness-quick": Preset(
        "Chaotic agents learn to reach a goal, with and without refractoriness (under a minute)",
        lambda: _chaotic([1.0, 2.0], seeds=12, episodes=8000, steps=2_500_000),
    ),
    "refractoriness": Preset(
        "Every figure of the refractoriness paper, by its protocol (20 minutes on two cores)",
        lambda: _chaotic([0.3, 0.5, 0.7, 1.0, 1.4, 2.0], seeds=20, episodes=50_000, figures="refractoriness"),
    ),
    "refractoriness-encodings": Preset(
        "Whether refractoriness still helps under the other input encoding (15 minutes on two cores)",
        lambda: _chaotic(
            [0.5, 0.7],
            {"env.encoding": ["proximity", "centred"]},
            seeds=40,
            episodes=50_000,
            steps=6_000_000,
            figures="encodings",
        ),
    ),
}


def resolve(source: str | Path) -> dict[str, Any]:
    """The tables of a file or, if there is no such file, of a preset."""
    path = Path(source).expanduser()
    if path.is_file() or path.suffix or len(path.parts) > 1:
        if path.is_dir():
            raise ConfigError(f"{path} is a directory; to resume a run, use: run DIR/config.toml --out DIR")
        return configfile.read(path)
    return PRESETS[choose("preset", source, PRESETS)].tables()


def run_name(source: str) -> str:
    """The name of the run's directory, unless one is given."""
    return next((name for name in PRESETS if spelling(name) == spelling(source)), Path(source).stem)
