"""The names of the built-in agents and environments. A stored run can name nothing else."""

import dataclasses
import functools
import zlib
from typing import Any

import jaxchaos
from jaxchaos.errors import ConfigError
from jaxchaos.settings import choose, plain

AGENTS = {
    "chaotic": "ChaoticActorCritic",
    "acla": "ACLA",
    "ddpg": "DDPG",
    "td3": "TD3",
    "sac": "SAC",
    "lstm-ddpg": "LSTMDDPG",
    "lstm-td3": "LSTMTD3",
    "lstm-sac": "LSTMSAC",
    "hold": "Hold",
    "zero": "Zero",
    "dead-reckoning": "DeadReckoning",
    "replay": "Replay",
    "open-loop": "OpenLoop",
    "random": "Random",
    "idle": "Idle",
}
ENVS = {"goal-reaching": "GoalReaching", "mountain-car": "MountainCar", "mountain-car-3d": "MountainCar3D"}
CUSTOM = "custom:"


def agent(name: str) -> Any:
    _refuse_custom("agent", name)
    return getattr(jaxchaos, AGENTS[choose("agent.name", name, AGENTS)])()


def env(name: str) -> Any:
    _refuse_custom("env", name)
    return _env(choose("env.name", name, [*ENVS, *_gymnax_names()]))


def name_of(instance: Any) -> str:
    kind = type(instance)
    package = kind.__module__.partition(".")[0]
    names = {class_name: name for name, class_name in (AGENTS | ENVS).items()}
    if package == "jaxchaos" and kind.__name__ in names:
        return names[kind.__name__]
    public = f"gymnax:{getattr(instance, 'name', '')}"
    if package == "gymnax" and public in _gymnax_names() and _arguments(instance) == _arguments(_env(public)):
        return public
    return CUSTOM + kind.__name__ + ("" if dataclasses.is_dataclass(instance) else _arguments(instance))


def _arguments(env: Any) -> str:
    """The numbers and text that an environment keeps outside its parameters, which are part of its name."""
    shown = []
    for name, value in sorted(vars(env).items()):
        if isinstance(value := plain(value), int | float | str | list) and "<" not in (text := repr(value)):
            shown.append(f"{name}={text if len(text) < 40 else zlib.crc32(text.encode())}")
    return f"({', '.join(shown)})" if shown else ""


@functools.cache  # Two equal gymnax environments compare unequal, and would each be compiled.
def _env(name: str) -> Any:
    import gymnax

    return getattr(jaxchaos, ENVS[name])() if name in ENVS else gymnax.make(name.removeprefix("gymnax:"))[0]


def _gymnax_names() -> list[str]:
    import gymnax

    return [f"gymnax:{name}" for name in gymnax.registered_envs]


def _refuse_custom(kind: str, name: object) -> None:
    if str(name).startswith(CUSTOM):
        raise ConfigError(
            f"{kind}.name is {name!r}, a class of your own, which a file cannot supply: "
            f"pass an instance to jc.sweep, or to jc.load(path, {kind}=...)"
        )
