"""One lane of a stored run: its weights, and episodes played with them."""

from __future__ import annotations

import copy
import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import xarray as xr

from jaxchaos import grid as grids
from jaxchaos import registry, settings
from jaxchaos.config import MAX_BINS, Config
from jaxchaos.engine import alone, rollout
from jaxchaos.engine.loop import Plan
from jaxchaos.engine.programs import Family, Leaves, family_of, on_host
from jaxchaos.errors import ConfigError
from jaxchaos.runs import recordings
from jaxchaos.settings import MAX_INTEGER, coerce
from jaxchaos.task import Task
from jaxchaos.types import Agent

if TYPE_CHECKING:
    from jaxchaos.runs.run import Run

MAX_ROLLOUT_STEPS = 10_000_000


class Lane:
    """One seed at one grid point.

    Attributes:
        history: For a lane from `retrain`, the `length`, `return` and `goal` of every training episode.
    """

    def __init__(self, run: Run, number: int) -> None:
        self._run, self._number = run, number
        point, offset = divmod(number, run.config["seeds"])
        self.point, self.seed = grids.point(run.grid, point), run.config["first_seed"] + int(offset)
        self.history: xr.Dataset | None = None

    def __repr__(self) -> str:
        return f"Lane({self.point}, seed={self.seed})"

    @functools.cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """The checkpoint by name, such as `agent.recurrent`. This needs neither the agent's class nor the env's."""
        index = self._run.index
        if index.holder[self._number] < 0:
            raise ConfigError(f"{self} has not been saved yet")
        stored = index.checkpoint(int(index.holder[self._number]))
        return {name: np.array(array[index.row[self._number]]) for name, array in stored.items()}

    @functools.cached_property
    def state(self) -> Any:
        """The agent's state after training, or at its last save if the lane is unfinished."""
        family = family_of(self._plan)
        return family.carry(restored(family, self.arrays)).agent

    @property
    def agent(self) -> Agent:
        """The agent, with this lane's settings."""
        return self._config.at(self.point)[0]

    @property
    def task(self) -> Task:
        return self._config.at(self.point)[1]

    def rollout(
        self,
        episodes: int | None = None,
        *,
        starts: Sequence[Any] | None = None,
        max_steps: int | None = None,
    ) -> xr.Dataset:
        """Plays episodes with frozen weights, on the evaluation's keys and with its sensor faults.

        Args:
            episodes: How many. The default is 1, or one for each of `starts`.
            starts: Environment states to begin from, such as `jc.GoalReaching.start(position, goal)`.
            max_steps: The time limit. The default is the evaluation's.

        Returns:
            By `episode` and `step`: `observation`, `present`, `action`, `reward`, the environment's true state
            as `env_*`, and the agent's internals, all NaN after an episode's end. Observations and states have
            one step more than actions. By `episode`: `length`, `return` and `terminated`.
        """
        available = MAX_INTEGER if starts is None else len(starts)
        default = 1 if starts is None else available
        count = coerce("episodes", default if episodes is None else episodes, int, low=1, high=available)
        phase = self._plan.seeded(self.seed).evaluation
        limit = coerce("max_steps", phase.task.time_limit if max_steps is None else max_steps, int, low=1)
        if count * limit > MAX_ROLLOUT_STEPS:
            raise ConfigError(
                f"a rollout keeps every step, so episodes times max_steps must be at most {MAX_ROLLOUT_STEPS:,}"
            )
        phase = phase.replace(task=phase.task.limited(limit))
        if starts is not None:
            model = jax.eval_shape(phase.task.reset, jax.random.key(0), 0)[0]
            for start in starts:
                if type(start) is not type(model) or jax.tree.map(np.shape, start) != jax.tree.map(
                    np.shape, model
                ):
                    raise ConfigError(f"each of starts must be a state of this environment, such as {model}")
        played = list(itertools.islice(rollout.episodes(phase, self.state, starts), count))
        return _dataset(played).assign_attrs(
            settings.values(self.task.params), env=self._run.config["env"]["name"]
        )

    def retrain(self, episodes: int, steps: int | None = None) -> Lane:
        """This lane trained afresh for `episodes` episodes, or `steps` if fewer, each recorded in `history`.

        It runs on the CPU. With the sweep's kind of CPU and releases of jax and jaxchaos, it repeats the lane exactly.
        """
        episodes = coerce("episodes", episodes, int, low=0, high=MAX_BINS)
        steps = None if steps is None else coerce("steps", steps, int, low=0)
        config = dataclasses.replace(self._config, episodes=episodes, steps=steps, bins=max(episodes, 1))
        plan, seed = config.plan(self.point, self._recording), np.int32(self.seed)
        family = family_of(plan)
        leaves = alone.trained(family, plan, seed)
        carry = family.carry(on_host(leaves))
        lane = copy.copy(self)
        lane.state, lane.arrays = carry.agent, dict(zip(family.names, on_host(leaves), strict=True))
        done = int(carry.tally.episodes)
        columns = {
            "length": carry.tally.counts[:, 1],
            "return": carry.tally.returns,
            "goal": carry.tally.counts[:, 2] > 0,
        }
        lane.history = xr.Dataset(
            {name: ("episode", column[:done]) for name, column in columns.items()},
            {"episode": np.arange(1, done + 1)},
        )
        return lane

    @functools.cached_property
    def _config(self) -> Config:
        tables = dict(self._run.config)
        for kind, own in self._run.own.items():
            if own is not None and tables[kind]["name"].startswith(registry.CUSTOM):
                given = registry.name_of(*own) if isinstance(own, tuple) else registry.name_of(own)
                if not registry.agrees(tables[kind]["name"], given):
                    raise ConfigError(f"the run's {kind} is {tables[kind]['name']}, not {given}")
                tables[kind] = tables[kind] | {"name": own}
        return Config.read(tables)

    @functools.cached_property
    def _recording(self) -> Any:
        return recordings.load(self._run.directory, self.point) if self._config.demonstrations else None

    @functools.cached_property
    def _plan(self) -> Plan:
        return self._config.plan(self.point, self._recording)


def restored(family: Family, arrays: dict[str, np.ndarray]) -> Leaves:
    """A lane's stored arrays, in the order of its carry."""
    leaves = []
    for name, model in zip(family.names, family.shapes, strict=True):
        leaf = arrays.get(name) if model.size else np.zeros(model.shape, model.dtype)
        if leaf is None or (leaf.shape, leaf.dtype) != (model.shape, model.dtype):
            raise ConfigError(
                f"the checkpoint has no {name} of shape {model.shape} and type {model.dtype}: "
                "the agent's or environment's code has changed since the run was made"
            )
        leaves.append(leaf)
    return leaves


def _dataset(played: list[dict[str, np.ndarray]]) -> xr.Dataset:
    lengths = np.array([len(episode["reward"]) for episode in played])
    variables: dict[str, Any] = {
        "length": ("episode", lengths),
        "return": ("episode", [episode["reward"].sum() for episode in played]),
        "terminated": ("episode", [episode.pop("terminated")[-1] for episode in played]),
    }
    for name, example in played[0].items():
        padded = np.full((len(played), lengths.max() + 1, *example.shape[1:]), np.nan, np.float32)
        for row, episode in zip(padded, played, strict=True):
            row[: len(episode[name])] = episode[name]
        stem = "observation" if name == "present" else name
        axes = [f"{stem}_axis{axis or ''}" for axis in range(example.ndim - 1)]
        variables[name] = (["episode", "step", *axes], padded)
    return xr.Dataset(variables, {"episode": np.arange(len(played)), "step": np.arange(lengths.max() + 1)})
