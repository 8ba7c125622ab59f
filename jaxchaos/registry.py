"""The names of the built-in agents and environments. A stored run can name nothing else."""

import dataclasses
import functools
import zlib
from collections.abc import Mapping
from typing import Any

import jaxchaos
from jaxchaos.errors import ConfigError
from jaxchaos.settings import choose, fields, plain, values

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


def name_of(instance: Any, params: Any = None) -> str:
    """A class of the user's own is named with whatever it and its `params` hold that a table does not."""
    kind = type(instance)
    package = kind.__module__.partition(".")[0]
    names = {class_name: name for name, class_name in (AGENTS | ENVS).items()}
    if package == "jaxchaos" and kind.__name__ in names:
        return names[kind.__name__]
    public = f"gymnax:{getattr(instance, 'name', '')}"
    if package == "gymnax" and public in _gymnax_names() and _simple(instance) == _simple(_env(public)):
        return public
    simple = {} if dataclasses.is_dataclass(instance) else _simple(instance)
    if hasattr(instance, "step_env"):
        rest = {name: value for name, value in vars(instance).items() if name not in (*simple, "_params")}
        rest |= _untabled(params or instance.default_params)
    else:
        rest = _untabled(instance)
    return CUSTOM + kind.__name__ + _listed(simple, "({})") + _listed(rest, " [{}]")


def agrees(stored: str, name: str) -> bool:
    """Whether a name is a run's `stored` one, which may stop short of the square brackets."""
    return stored in (name, name.partition(" [")[0])


def _simple(env: Any) -> dict[str, Any]:
    """The numbers and text that an environment keeps outside its parameters."""
    found = {name: plain(value) for name, value in vars(env).items()}
    kinds = int | float | str | list
    return {
        name: value for name, value in found.items() if isinstance(value, kinds) and "<" not in repr(value)
    }


def _untabled(holder: Any) -> dict[str, Any]:
    return {name: getattr(holder, name) for name in fields(holder).keys() - values(holder).keys()}


def _listed(attributes: dict[str, Any], form: str) -> str:
    texts = {name: repr(_described(value)) for name, value in sorted(attributes.items())}
    shown = [
        f"{name}={text if len(text) < 40 else zlib.crc32(text.encode())}" for name, text in texts.items()
    ]
    return form.format(", ".join(shown)) if shown else ""


def _described(value: Any) -> Any:
    """Plain data that is the same in every process. A function or another object gives only its name."""
    value = plain(value)
    if isinstance(value, functools.partial):
        value = [value.func, value.args, value.keywords]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = [type(value), {name: getattr(value, name) for name in fields(value)}]
    if isinstance(value, Mapping):
        return sorted((str(key), _described(each)) for key, each in value.items())
    if isinstance(value, list):
        return list(map(_described, value))
    known = isinstance(value, int | float | str | None)
    return value if known else getattr(value, "__name__", type(value).__name__)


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
