"""A sweep's settings, checked and complete, and what they mean at each grid point."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from gymnax.environments import spaces
from gymnax.environments.environment import Environment

from jaxchaos import grid as grids
from jaxchaos import registry, settings
from jaxchaos.configfile import SWEEP_KEYS
from jaxchaos.engine.loop import MAX_SEED, Phase, Plan
from jaxchaos.envs.demonstrations import Demonstrations, Recording, replaying
from jaxchaos.errors import ConfigError
from jaxchaos.sensors import Sensors
from jaxchaos.settings import MAX_INTEGER, coerce, table
from jaxchaos.task import Task
from jaxchaos.types import Agent

MAX_BINS = 1_000_000


@dataclasses.dataclass(frozen=True)
class Config:
    """The fields are the keys of a sweep file, with `params` for the fields of `[env]`."""

    agent: Agent
    env: Any
    params: Any
    sensors: Sensors
    evaluation: dict[str, int]
    demonstrations: Demonstrations | None
    grid: grids.Grid
    seeds: int
    first_seed: int
    episodes: int | None
    steps: int | None
    bins: int
    figures: str | None

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> "Config":
        """From the tables of a file. `agent` and `env` may also be objects or names."""
        given = {key: value for key, value in table("", given, SWEEP_KEYS).items() if value is not None}
        agent, (env, params) = _agent(given.get("agent", {})), _env(given.get("env", {}))
        sensors = given.get("sensors", {})
        sensors = settings.values(sensors) if isinstance(sensors, Sensors) else table("sensors", sensors)
        holders = {"agent": agent, "env": params, "sensors": settings.updated(Sensors(), sensors, "sensors")}
        budgets = {key: coerce(key, given[key], int, low=0) for key in ("episodes", "steps") if key in given}
        if not budgets and type(agent).learn is not Agent.learn:
            raise ConfigError("there is no budget: give episodes, steps or both")
        if "demonstrations" in given and not agent.imitates:
            raise ConfigError(f"demonstrations are given, but {registry.name_of(agent)} does not imitate")
        evaluation = {"episodes": getattr(env, "test_episodes", 100)}
        evaluation |= table("evaluation", given.get("evaluation", {}), ("episodes", "max_steps"))
        return cls(
            agent=agent,
            env=env,
            params=params,
            sensors=holders["sensors"],
            evaluation={
                key: coerce(f"evaluation.{key}", value, int, low=int(key == "max_steps"))
                for key, value in evaluation.items()
            },
            demonstrations=Demonstrations.read(given.get("demonstrations", {}), env)
            if agent.imitates
            else None,
            grid=_grid(given.get("grid", {}), holders),
            seeds=coerce("seeds", given.get("seeds", 1), int, low=1, high=10**18),
            first_seed=coerce("first_seed", given.get("first_seed", 0), int, low=0, high=MAX_SEED // 2),
            episodes=budgets.get("episodes", None if budgets else 0),
            steps=budgets.get("steps"),
            bins=coerce("bins", given.get("bins", 100), int, low=1, high=MAX_BINS),
            figures=coerce("figures", given["figures"], str) if "figures" in given else None,
        )

    def tables(self) -> dict[str, Any]:
        """The inverse of `read`, with every default written out."""
        found = {
            key: getattr(self, key) for key in ("seeds", "first_seed", "episodes", "steps", "bins", "figures")
        }
        names = {"agent": {"name": registry.name_of(self.agent)}, "env": {"name": self.env_name}}
        for name, holder in self._holders.items():
            fixed = {
                key: value
                for key, value in settings.values(holder).items()
                if f"{name}.{key}" not in self.grid
            }
            found[name] = names.get(name, {}) | fixed
        found["evaluation"] = self.evaluation
        found["demonstrations"] = self.demonstrations and self.demonstrations.table()
        found["grid"] = self.grid
        return {key: value for key, value in found.items() if value is not None}

    @property
    def lanes(self) -> int:
        return grids.size(self.grid) * self.seeds

    def at(self, point: grids.Point) -> tuple[Agent, Task]:
        """The agent and its task at one grid point, checked against each other."""
        holders = self._holders
        holders["sensors"] = self._per_value(self.sensors)
        # A key for one value comes after a key for all of them.
        for key, value in sorted(point.items()):
            name, field, *index = key.split(".")
            if index:
                row = list(getattr(holders[name], field))
                if int(index[0]) >= len(row):
                    raise ConfigError(f"{key} names no value: the environment has {len(row)}, counted from 0")
                row[int(index[0])] = value
                value = row
            holders[name] = settings.replaced(holders[name], {field: value})
            holders["sensors"] = self._per_value(holders["sensors"])
        # Decided for the whole sweep, so that a grid over a fault compiles once.
        dropping, noisy = (
            bool(np.any(getattr(self.sensors, fault)))
            or any(key.startswith(f"sensors.{fault}") for key in self.grid)
            for fault in ("missing", "noise")
        )
        task = Task(self.env, holders["env"], holders["sensors"], dropping, noisy, name=self.env_name)
        task.check()
        holders["agent"].check(task)
        return holders["agent"], task

    def plan(self, point: grids.Point, recording: Recording | None = None) -> Plan:
        """What the engine runs at one grid point. An imitating agent trains on `recording`."""
        agent, task = self.at(point)
        limit = self.evaluation.get("max_steps", task.time_limit)
        if limit * self.evaluation["episodes"] > MAX_INTEGER:
            raise ConfigError(
                f"evaluation.episodes times evaluation.max_steps must be at most {MAX_INTEGER:,}"
            )
        episodes, steps = (MAX_INTEGER if each is None else each for each in (self.episodes, self.steps))
        by_episode = self.episodes is not None
        edges = grids.bin_edges(episodes if by_episode else steps, self.bins)
        lessons = task if recording is None else replaying(task, recording)
        test = task.limited(limit).replace(numbered=True)
        classes = hash(jax.tree.structure((agent, task)))
        plan = Plan(
            Phase(
                agent, lessons, 0, episodes, steps, max(edges[0], 1), len(edges), by_episode, True, classes
            ),
            Phase(agent, test, 0, self.evaluation["episodes"], MAX_INTEGER, 1, 1, True, False, classes),
        )
        return jax.tree.map(_single_precision, plan)

    @property
    def _holders(self) -> dict[str, Any]:
        return {"agent": self.agent, "env": self.params, "sensors": self.sensors}

    @functools.cached_property
    def env_name(self) -> str:
        return registry.name_of(self.env, self.params)

    @functools.cached_property
    def _observed(self) -> int:
        return int(np.prod(self.env.observation_space(self.params).shape))

    def _per_value(self, sensors: Sensors) -> Sensors:
        rows = {name: np.asarray(getattr(sensors, name), np.float32) for name in settings.fields(sensors)}
        for name, row in rows.items():
            if row.ndim and len(row) != self._observed:
                raise ConfigError(
                    f"sensors.{name} has {len(row)} numbers, but the environment has {self._observed} values"
                )
        return Sensors(**{name: np.full(self._observed, row) for name, row in rows.items()})


def _single_precision(leaf: Any) -> np.ndarray:
    leaf = np.asarray(leaf)
    return leaf.astype({"f": np.float32, "i": np.int32}.get(leaf.dtype.kind, leaf.dtype), copy=False)


def _named(kind: str, given: Any, valid: Any) -> tuple[Any, dict[str, Any]]:
    """What `name` holds in the table `[agent]` or `[env]`, and the rest of that table."""
    fields = table(kind, given) if isinstance(given, Mapping) else {"name": given}
    names = [key for key in fields if key.lower() == "name"]
    if not names:
        raise ConfigError(f"{kind}.name is missing: give one of {', '.join(valid)}")
    return fields.pop(names[0]), fields


def _agent(given: Any) -> Agent:
    agent, fields = _named("agent", given, registry.AGENTS)
    agent = registry.agent(agent) if isinstance(agent, str) else agent
    if not isinstance(agent, Agent):
        raise ConfigError(f"agent must be a name or an instance of jc.Agent, such as jc.TD3(), not {agent!r}")
    return settings.updated(agent, fields, "agent")


def _env(given: Any) -> tuple[Any, Any]:
    env, fields = _named("env", given, [*registry.ENVS, "gymnax:NAME"])
    env, params = env if isinstance(env, tuple) and len(env) == 2 else (env, None)  # As from gymnax.make.
    env = registry.env(env) if isinstance(env, str) else env
    if not isinstance(env, Environment):
        raise ConfigError(
            f"env must be a name or a gymnax environment, such as jc.GoalReaching(), not {env!r}"
        )
    params = settings.updated(env.default_params if params is None else params, fields, "env")
    for kind, space in ("actions", env.action_space(params)), ("observations", env.observation_space(params)):
        if not isinstance(space, spaces.Box):
            raise ConfigError(
                f"env {registry.name_of(env)} has {type(space).__name__.lower()} {kind}, "
                f"and the agents need continuous ones (a Box)"
            )
    return env, params


def _grid(given: Any, holders: dict[str, Any]) -> grids.Grid:
    valid = [f"{name}.{field}" for name, holder in holders.items() for field in settings.values(holder)]
    found: grids.Grid = {}
    for typed, values in grids.flattened(given):
        stem, _, last = typed.rpartition(".")
        index = f".{int(last)}" if last.isdecimal() and stem.lower().startswith("sensors.") else ""
        stem = settings.choose("grid key", stem if index else typed, valid)
        name, field = stem.split(".")
        key = stem + index
        if key in found:
            raise ConfigError(f"the grid gives {key} twice")
        found[key] = [
            settings.plain(settings.checked(holders[name], field, value, name))
            for value in grids.listed(key, values)
        ]
        seen = set()
        for value in found[key]:
            if index and isinstance(value, list):
                raise ConfigError(f"{key} is one value, so it takes numbers, not {value}")
            if (computed := _single_precision(value).tobytes()) in seen:
                raise ConfigError(f"the grid repeats {value!r} for {key}")
            seen.add(computed)
    if grids.size(found) > grids.MAX_POINTS:
        raise ConfigError(f"the grid has {grids.size(found):,} points; the limit is {grids.MAX_POINTS:,}")
    return found
