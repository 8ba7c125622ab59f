"""The packaged sweeps, as the tables that a file would give."""

from collections.abc import Callable
from itertools import combinations, product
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


def _missing(values: int, levels: list[float], sizes: range | None = None) -> list[list[float]]:
    """Nothing missing, and then each level for each set of values."""
    sets = (which for size in sizes or range(1, values + 1) for which in combinations(range(values), size))
    return [[0.0] * values] + [
        [level * (each in which) for each in range(values)] for which in sets for level in levels
    ]


def _comparison(
    env: dict[str, Any],
    missing: list,
    baselines: dict[str, dict],
    controls: list[str],
    seeds: int,
    **shared: Any,
) -> dict[str, dict[str, Any]]:
    """The sweeps of the four ACLAs, the baselines and the controls on one task."""
    lessons = shared.pop("demonstrations")
    common = {"env": env, "seeds": seeds, "evaluation": {"max_steps": 200}, **shared}
    faulty = common | {"grid": {"sensors.missing": missing}}
    variants = {"agent.asa": [False, True], "agent.aad": [False, True], "sensors.missing": missing}
    sweeps = {
        "acla": common
        | {"agent": {"name": "acla"}, "episodes": 1000, "demonstrations": lessons, "grid": variants}
    }
    for name in controls:
        sweeps[name] = (faulty if name in ("hold", "zero", "dead-reckoning") else common) | {
            "agent": {"name": name}
        }
    sweeps["replay"] |= {"episodes": 1, "demonstrations": lessons}
    for name in {"open-loop", "idle"} & set(controls) if env["name"].startswith("mountain") else ():
        sweeps[name]["seeds"] = 1  # Nothing about them is random.
    return sweeps | {
        name: faulty | own | {"agent": {"name": name} | own.get("agent", {})}
        for name, own in baselines.items()
    }


def _baselines(names: list[str], steps: int) -> dict[str, dict]:
    """The LSTM forms are as wide as Meng, Gorbet and Kulić's."""
    wide = {"agent": {"hidden": 128, "batch_size": 100}}
    return {name: {"steps": steps} | (wide if "lstm" in name else {}) for name in names}


def _expert(name: str, env: dict[str, Any], steps: int) -> dict[str, Any]:
    # On seeds of its own, since the best of them is picked.
    return {"agent": {"name": name}, "env": env, "steps": steps, "seeds": 5, "first_seed": 100_000}


def acla_paper(env: str, missing: list, steps: int, seeds: int = 31) -> dict[str, Any]:
    """The paper's comparison on one mountain car. `steps` trains the expert and each baseline."""
    world, lessons = {"name": env}, {"expert": "expert"}
    baselines = _baselines(["ddpg", "lstm-ddpg", "lstm-td3", "lstm-sac"], steps)
    sweeps = _comparison(world, missing, baselines, CAR_CONTROLS, seeds, demonstrations=lessons)
    exponents = {"agent.alpha": [0.1, 0.3, 1.0, 3.0, 10.0], "sensors.missing": [0.3, 0.6, 0.9]}
    for name in baselines:  # The heat maps do not show them, so they need only the lines.
        sweeps[name]["grid"] = {"sensors.missing": [each for each in missing if len(set(each) - {0}) < 2]}
    alpha = {"alpha": sweeps["acla"] | {"grid": exponents}}
    return {"figures": "acla", "sweeps": {"expert": _expert("ddpg", world, steps)} | alpha | sweeps}


def _acla_quick() -> dict[str, Any]:
    missing = [list(each) for each in product([0.0, 0.6, 0.9], repeat=2)]
    baselines = {
        "ddpg": {
            "steps": 30_000,
            "seeds": 2,
            "grid": {"sensors.missing": _missing(2, [0.6, 0.9], range(2, 3))},
        }
    }
    world = {"name": "mountain-car"}
    sweeps = _comparison(
        world, missing, baselines, CAR_CONTROLS[:5], 4, demonstrations={"expert": "scripted"}
    )
    sweeps["acla"]["episodes"] = 500
    return {"figures": "acla", "sweeps": sweeps}


def acla_hard(levels: list[float], seeds: int = 31) -> dict[str, Any]:
    """Tasks that a blind sequence cannot solve."""
    pendulum, names = {"name": "gymnax:Pendulum-v1"}, ["ddpg", "lstm-td3"]
    scripted = {"demonstrations": {"expert": "scripted"}}
    tasks = {
        "wide-burst": _comparison(
            {"name": "mountain-car", "starts": "wide"},
            _missing(2, levels, range(2, 3)),
            _baselines(names, 60_000),
            CAR_CONTROLS,
            seeds,
            sensors={"burst": 10},
            **scripted,
        ),
        "wide-3d": _comparison(
            {"name": "mountain-car-3d", "starts": "wide"},
            _missing(4, levels, range(4, 5)),
            _baselines(names, 100_000),
            CAR_CONTROLS,
            seeds,
            **scripted,
        ),
        "pendulum": {"expert": _expert("td3", pendulum, 30_000)}
        | _comparison(
            pendulum,
            _missing(3, levels, range(3, 4)),
            _baselines(["td3", "lstm-td3"], 30_000),
            ["replay", "random", "idle"],
            seeds,
            demonstrations={"expert": "pendulum_expert"},
        ),
    }
    sweeps = {f"{task}_{name}": tables for task, own in tasks.items() for name, tables in own.items()}
    return {"figures": "acla", "sweeps": sweeps}


CAR_CONTROLS = ["hold", "zero", "dead-reckoning", "replay", "open-loop", "random"]
TENTHS = [tenth / 10 for tenth in range(1, 10)]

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
    "acla-quick": Preset(
        "The four ACLAs, DDPG and the controls as sensors drop out (a minute or two on two cores)",
        _acla_quick,
    ),
    "acla-2d": Preset(
        "The ACLA paper's eight-way comparison on the 2D mountain car, with controls (for a GPU)",
        lambda: acla_paper(
            "mountain-car", [list(each) for each in product([0.0, *TENTHS], repeat=2)], 60_000
        ),
    ),
    "acla-3d": Preset(
        "The same on the 3D mountain car (for a GPU)",
        lambda: acla_paper("mountain-car-3d", _missing(4, TENTHS), 100_000),
    ),
    "acla-hard": Preset(
        "Wide starts, burst dropout and Pendulum, where a blind sequence cannot win (for a GPU)",
        lambda: acla_hard(TENTHS),
    ),
}


def resolve(source: str | Path) -> dict[str, Any]:
    """The tables of a file or, if there is no such file, of a preset."""
    path = Path(source).expanduser()
    named = spelling(source) in map(spelling, PRESETS)
    if path.is_file() or path.suffix or len(path.parts) > 1 or (path.is_dir() and not named):
        if path.is_dir():
            raise ConfigError(
                f"{path} is a directory; to resume a run, use: run {path}/config.toml --out {path}"
            )
        return configfile.read(path)
    return PRESETS[choose("preset", source, PRESETS)].tables()


def run_name(source: str) -> str:
    """The name of the run's directory, unless one is given."""
    return next((name for name in PRESETS if spelling(name) == spelling(source)), Path(source).stem)
