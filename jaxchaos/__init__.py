"""Very large seed sweeps of brain-inspired controllers in JAX.

Names are imported on first use, so that reading a run's tables does not wait for JAX.
"""

import importlib
from typing import Any

_HOMES = {
    "sweeps": ["sweep", "run", "estimate", "exponents"],
    "runs.run": ["load", "Run", "Study"],
    "runs.lane": ["Lane"],
    "figures": ["plot"],
    "errors": ["ConfigError", "StorageError"],
    "types": ["Agent", "Observation", "Transition", "InPlace", "setting"],
    "whole": ["batched"],
    "task": ["Task"],
    "sensors": ["Sensors"],
    "envs.goal_reaching": ["GoalReaching"],
    "envs.mountain_car": ["MountainCar", "MountainCar3D"],
    "agents.chaotic": ["ChaoticActorCritic"],
    "agents.acla": ["ACLA"],
    "agents.off_policy": ["DDPG", "TD3", "SAC", "LSTMDDPG", "LSTMTD3", "LSTMSAC"],
    "agents.controls": ["Hold", "Zero", "DeadReckoning", "Replay", "OpenLoop", "Random", "Idle"],
    "analysis.animation": ["animate"],
    "analysis.chaos": ["driven_exponent"],
}
_MODULES = {"lyapunov": "lyapunov", "testing": "testing", "cla": "cla", "plots": "analysis.plots"}

__all__ = [*(name for names in _HOMES.values() for name in names), *_MODULES]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{_MODULES[name]}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
