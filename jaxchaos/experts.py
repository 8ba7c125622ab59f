"""Records the demonstrations that an imitating agent trains on."""

import dataclasses
import itertools
from typing import Any

import numpy as np

from jaxchaos import grid as grids
from jaxchaos import registry
from jaxchaos.config import Config
from jaxchaos.engine import loop, rollout
from jaxchaos.envs.demonstrations import ARRAYS, Demonstrations, Recording
from jaxchaos.envs.mountain_car import MountainCar
from jaxchaos.errors import ConfigError
from jaxchaos.runs.lane import Lane
from jaxchaos.runs.run import Run, load
from jaxchaos.sensors import Sensors
from jaxchaos.settings import spelling

ATTEMPTS = 10  # Episodes to play for each one wanted, before giving up.
SEED = loop.MAX_SEED  # No lane has it, so the expert meets other starts than any evaluation.


def check(config: Config, siblings: dict[str, Config | None]) -> None:
    """Refuses an expert that cannot serve. `siblings` are a study's sweeps, None unless they come earlier."""
    wanted = config.demonstrations
    assert wanted is not None
    if wanted.arrays is not None:
        config.plan({}, _filtered(wanted.arrays, wanted.shorter_than))
    elif wanted.expert.startswith(ARRAYS):
        raise ConfigError(
            "demonstrations.expert stands for arrays that this directory lacks: give them again"
        )
    elif wanted.expert == "scripted":
        if not isinstance(config.env, MountainCar):
            raise ConfigError(
                "only the mountain cars have a scripted expert: give demonstrations.expert a run"
            )
    elif spelling(wanted.expert) not in map(spelling, siblings):
        _lane(wanted, _stored(config))
    elif (teacher := _sibling(wanted, siblings)) is None:
        raise ConfigError(f"its expert, the sweep {wanted.expert}, must come before it")
    else:
        _check_env(config, teacher.env_name)


def record(config: Config, point: grids.Point, siblings: dict[str, Run]) -> Recording:
    """The expert's episodes from training starts, with every sensor working.

    Args:
        siblings: A study's earlier sweeps, by the names that `expert` may use.
    """
    wanted = config.demonstrations
    assert wanted is not None
    if wanted.arrays is not None:
        return _filtered(wanted.arrays, wanted.shorter_than)
    lane = (
        None if wanted.expert == "scripted" else _lane(wanted, _sibling(wanted, siblings) or _stored(config))
    )
    agent = registry.agent("hold") if lane is None else lane.agent
    solo = dataclasses.replace(config, agent=agent, sensors=Sensors(), grid={}, evaluation={"episodes": 1})
    phase = solo.plan(grids.world(point)).seeded(SEED).evaluation
    limit = min(phase.task.time_limit, wanted.shorter_than or np.inf)
    phase = phase.replace(task=phase.task.limited(limit).replace(numbered=False))
    played = rollout.episodes(phase, loop.initial_state(phase) if lane is None else lane.state)
    attempts = max(ATTEMPTS * wanted.episodes, 100)
    good = (
        {name: episode[name] for name in ("observation", "action", "reward", "terminated")}
        for episode in itertools.islice(played, attempts)
        if len(episode["action"]) < (wanted.shorter_than or np.inf) and np.isfinite(episode["action"]).all()
    )
    episodes = list(itertools.islice(good, wanted.episodes))
    if len(episodes) < wanted.episodes:
        raise ConfigError(
            f"only {len(episodes):,} of the expert's {attempts:,} episodes took under {wanted.shorter_than} steps, "
            f"and demonstrations.episodes is {wanted.episodes:,}: train it longer, or raise demonstrations.shorter_than"
        )
    return Recording.of(episodes)


def _sibling(wanted: Demonstrations, siblings: dict[str, Any]) -> Any:
    return {spelling(name): each for name, each in siblings.items()}.get(spelling(wanted.expert))


def _check_env(config: Config, theirs: str) -> None:
    if not registry.agrees(theirs, config.env_name):
        raise ConfigError(f"demonstrations.expert is trained on {theirs}, not on {config.env_name}")


def _stored(config: Config) -> Run:
    assert config.demonstrations is not None
    path = config.demonstrations.expert
    try:
        run = load(path, env=(config.env, config.params))
    except ConfigError as error:
        raise ConfigError(
            f'demonstrations.expert must be "scripted" or the path of a run, but {error}'
        ) from error
    if not isinstance(run, Run) or not run.finished:
        raise ConfigError(f"demonstrations.expert must be one finished sweep, and {path} is not")
    if run.config["agent"]["name"].startswith(registry.CUSTOM):
        raise ConfigError(
            f"the expert in {path} is an agent of your own, which a path cannot supply: train it as an earlier "
            "sweep of a study, or give its episodes as demonstrations.observations and demonstrations.actions"
        )
    _check_env(config, run.config["env"]["name"])
    return run


def _lane(wanted: Demonstrations, run: Run) -> Lane:
    return run.best(wanted.point) if wanted.seed is None else run.lane(wanted.point, wanted.seed)


def _filtered(recording: Recording, shorter_than: int) -> Recording:
    lengths = np.diff(recording.bounds)
    kept = lengths < (shorter_than or np.inf)
    if not kept.any():
        raise ConfigError(
            f"no demonstration is shorter than demonstrations.shorter_than, {shorter_than} steps"
        )
    rows = {
        name: array[np.repeat(kept, lengths)] for name, array in vars(recording).items() if name != "bounds"
    }
    return Recording(**rows, bounds=np.cumsum([0, *lengths[kept]], dtype=np.int32))
