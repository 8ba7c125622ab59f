"""Imitation as an environment: it replays an expert's episodes, and reports the expert's actions as executed."""

import dataclasses
import hashlib
import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxchaos.errors import ConfigError
from jaxchaos.settings import coerce, plain, table
from jaxchaos.task import Task
from jaxchaos.types import Shared

ARRAYS = "arrays:"


class Recording(Shared):
    """Episodes of true observations, one after another, with a row per step.

    Attributes:
        bounds: `[episodes + 1]`, the row at which each episode begins, and the number of rows.
    """

    value: Any
    action: Any
    reward: Any
    next_value: Any
    terminated: Any
    bounds: Any

    def digest(self) -> str:
        return hashlib.sha256(b"".join(array.tobytes() for array in vars(self).values())).hexdigest()[:16]

    @classmethod
    def of(cls, episodes: Sequence[Mapping[str, np.ndarray]]) -> "Recording":
        """From episodes in which `observation` has one row more than `action`, `reward` and `terminated`."""

        def joined(name: str, rows: slice = slice(None), dtype: type = np.float32) -> np.ndarray:
            return np.concatenate([episode[name][rows] for episode in episodes], dtype=dtype)

        return cls(
            value=joined("observation", slice(-1)),
            action=joined("action"),
            reward=joined("reward"),
            next_value=joined("observation", slice(1, None)),
            terminated=joined("terminated", dtype=bool),
            bounds=np.cumsum([0, *(len(episode["action"]) for episode in episodes)], dtype=np.int32),
        )


@dataclasses.dataclass(frozen=True)
class Demonstrations:
    """The table `[demonstrations]`.

    Attributes:
        expert: `"scripted"`, the path of a run, or a checksum that stands for a user's arrays.
        point, seed: The lane of that run. The default is the one with the best evaluation return.
        shorter_than: Only episodes with fewer steps than this are kept. 0 keeps all.
    """

    expert: str
    episodes: int
    shorter_than: int
    point: dict[str, Any] | None = None
    seed: int | None = None
    arrays: Recording | None = None

    @classmethod
    def read(cls, given: Any, env: Any) -> "Demonstrations":
        keys = ("expert", "episodes", "shorter_than", "point", "seed", "observations", "actions")
        given = table("demonstrations", given, keys)
        expert = given.get("expert", "scripted")
        expert = coerce(
            "demonstrations.expert", os.fspath(expert) if isinstance(expert, Path) else expert, str
        )
        if expert.lower().endswith(".npz"):
            given |= _loaded(Path(expert).expanduser())
        arrays = _recording(given) if "observations" in given or "actions" in given else None
        if arrays is not None:
            expert = ARRAYS + arrays.digest()
        filtered = 0 if expert.startswith(ARRAYS) else getattr(env, "good_length", 0)
        return cls(
            expert="scripted" if expert.lower() == "scripted" else expert,
            episodes=coerce("demonstrations.episodes", given.get("episodes", 1000), int, low=1, high=10**6),
            shorter_than=coerce(
                "demonstrations.shorter_than", given.get("shorter_than", filtered), int, low=0
            ),
            point={key: plain(value) for key, value in table("demonstrations.point", given["point"]).items()}
            if "point" in given
            else None,
            seed=coerce("demonstrations.seed", given["seed"], int, low=0) if "seed" in given else None,
            arrays=arrays,
        )

    def table(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None and key != "arrays"}


def _loaded(path: Path) -> dict[str, list[np.ndarray]]:
    try:
        with np.load(path) as file:
            ends = np.cumsum(file["lengths"])
            arrays = {name: file[name] for name in ("observations", "actions")}
    except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise ConfigError(f"cannot read observations, actions and lengths from {path}: {error}") from error
    if any(len(array) != ends[-1] for array in arrays.values()):
        raise ConfigError(
            f"in {path}, observations and actions must each have sum(lengths) = {ends[-1]} rows"
        )
    return {name: np.split(array, ends[:-1]) for name, array in arrays.items()}


def _recording(given: dict[str, Any]) -> Recording:
    observations, actions = given.get("observations", []), given.get("actions", [])
    if len(observations) != len(actions) or len(actions) == 0:
        raise ConfigError(
            "demonstrations need observations and actions for the same episodes, one array each"
        )
    episodes: list[dict[str, np.ndarray]] = []
    for number, pair in enumerate(zip(observations, actions, strict=True)):
        seen, done = (np.asarray(each, np.float32) for each in pair)
        if seen.ndim != 2 or done.ndim not in (1, 2) or not len(done) or len(seen) - len(done) not in (0, 1):
            raise ConfigError(
                f"demonstration {number} must have observations of shape [steps, observed] and actions of "
                f"shape [steps, actions], not {seen.shape} and {done.shape}"
            )
        seen, done = np.concatenate([seen, seen[-1:]])[: len(done) + 1], done.reshape(len(done), -1)
        if not (np.isfinite(seen).all() and np.isfinite(done).all()):
            raise ConfigError(
                f"demonstration {number} is not finite; give true values, and let [sensors] drop them"
            )
        if episodes and (seen[0].shape, done[0].shape) != tuple(
            episodes[0][key][0].shape for key in ("observation", "action")
        ):
            raise ConfigError(f"demonstration {number} has another number of values than the first")
        nothing = np.zeros(len(done), bool)
        episodes.append({"observation": seen, "action": done, "reward": nothing, "terminated": nothing})
    return Recording.of(episodes)


class Place(struct.PyTreeNode):
    row: jax.Array
    end: jax.Array


class PlaybackParams(struct.PyTreeNode):
    original: Any
    recording: Recording


@dataclasses.dataclass(frozen=True)
class Playback:
    """As much of the gymnax interface as a `Task` uses, with the spaces of `env`."""

    env: Any

    def numbered_start(self, number: jax.Array, params: PlaybackParams) -> Place:
        bounds = jnp.asarray(params.recording.bounds)
        number = number % (len(bounds) - 1)
        return Place(bounds[number], bounds[number + 1])

    def observe(self, key: jax.Array, state: Place, action: None, params: PlaybackParams) -> jax.Array:
        return params.recording.value[state.row]

    def step_env(self, key: jax.Array, state: Place, action: jax.Array, params: PlaybackParams) -> tuple:
        tape, row = params.recording, state.row
        info = {"executed_action": tape.action[row]}
        return tape.next_value[row], state.replace(row=row + 1), tape.reward[row], tape.terminated[row], info

    def is_truncated(self, state: Place, params: PlaybackParams) -> jax.Array:
        return (state.row >= state.end) & ~params.recording.terminated[state.row - 1]

    def action_space(self, params: PlaybackParams) -> Any:
        return self.env.action_space(params.original)

    def observation_space(self, params: PlaybackParams) -> Any:
        return self.env.observation_space(params.original)


def replaying(task: Task, recording: Recording) -> Task:
    """The task of watching `recording` through the sensors of `task`."""
    for kind, array, bounds in (
        ("observations", recording.value, task.observations),
        ("actions", recording.action, task.actions),
    ):
        if array.shape[1] != bounds.size:
            raise ConfigError(
                f"the demonstrations have {array.shape[1]} {kind} a step, and the environment {bounds.size}"
            )
    return task.replace(env=Playback(task.env), params=PlaybackParams(task.params, recording), numbered=True)
