"""An environment as an agent meets it: flat float32 vectors, read through sensors that may fail."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxchaos.errors import ConfigError
from jaxchaos.registry import ENVS
from jaxchaos.sensors import Sensors
from jaxchaos.settings import MAX_INTEGER, coerce
from jaxchaos.types import Observation

# The environments that draw straight from the key that they are given.
NEVER_SPLIT = (*ENVS, "gymnax:Pendulum-v1")


class Bounds(NamedTuple):
    """The corners of a box, as flat vectors."""

    low: jax.Array
    high: jax.Array

    @property
    def size(self) -> int:
        return self.low.shape[-1]

    @property
    def finite(self) -> jax.Array:
        """Where the box is bounded. gymnax writes an absent bound as the largest float."""
        return (abs(self.low) < 1e30) & (abs(self.high) < 1e30) & (self.high > self.low)

    def from_unit(self, x: jax.Array) -> jax.Array:
        """Maps [-1, 1] onto the box."""
        return (self.high + self.low) / 2 + (self.high - self.low) / 2 * x

    def to_unit(self, x: jax.Array) -> jax.Array:
        """Maps the box onto [-1, 1], and leaves unbounded values as they are."""
        low, high = jnp.where(self.finite, self.low, -1), jnp.where(self.finite, self.high, 1)
        return (2 * x - high - low) / (high - low)


class Outcome(NamedTuple):
    """What a step of the environment gives. `action` is the one executed."""

    state: Any
    observation: Observation
    action: jax.Array
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array


class Task(struct.PyTreeNode):
    """A gymnax environment with its parameters and sensor faults.

    Attributes:
        dropping, noisy: Whether to draw those faults at all.
        numbered: Whether episodes begin at the environment's numbered starts, if it has any.
        name: The environment's, with its attributes, so that changing one of them compiles afresh.
    """

    env: Any = struct.field(pytree_node=False)
    params: Any
    sensors: Sensors = struct.field(default_factory=Sensors)
    dropping: bool = struct.field(pytree_node=False, default=False)
    noisy: bool = struct.field(pytree_node=False, default=False)
    numbered: bool = struct.field(pytree_node=False, default=False)
    name: str = struct.field(pytree_node=False, default="")

    @property
    def observations(self) -> Bounds:
        return _bounds(self.env.observation_space(self.params))

    @property
    def actions(self) -> Bounds:
        return _bounds(self.env.action_space(self.params))

    @property
    def success_length(self) -> Any:
        """The mean episode length that counts as success, or None if the task defines none."""
        return getattr(self.params, "success_length", None)

    @property
    def time_limit(self) -> Any:
        """The most steps in an episode. Demonstrations have none but their own ends."""
        return getattr(self.params, "max_steps_in_episode", MAX_INTEGER)

    def miss_penalty(self) -> Any:
        """Steps to add to an episode that runs out of time, when judging success.

        It then counts as at least 20 times the success length, so a short time limit cannot make a success.
        """
        return (20 * self.success_length - self.time_limit).clip(0, 1e7)

    def limited(self, steps: Any) -> "Task":
        """With another time limit."""
        return self.replace(params=self.params.replace(max_steps_in_episode=np.int32(steps)))

    def check(self) -> None:
        """Raises `ConfigError` if the parameters or the faults make no sense for this environment."""
        coerce("env.max_steps_in_episode", self.params.max_steps_in_episode, int, low=1)
        if hasattr(self.env, "check"):
            self.env.check(self.params)
        burst = np.asarray(self.sensors.burst)
        if ((burst > 0) & (burst < 1)).any():
            raise ConfigError("sensors.burst is a time scale in steps, so it must be 0, or at least 1")
        if self.noisy and np.any((np.asarray(self.sensors.noise) > 0) & ~self.observations.finite):
            raise ConfigError(
                "sensors.noise is a share of a value's range, so it must be 0 for unbounded ones"
            )

    def reset(self, key: jax.Array, episode: jax.Array, start: Any = None) -> tuple[Any, Observation]:
        """Begins episode number `episode`, from the environment state `start` if one is given."""
        if start is None and self.numbered and hasattr(self.env, "numbered_start"):
            start = self.env.numbered_start(episode, self.params)
        if start is None:
            value, start = self.env.reset_env(key, self.params)
        else:
            value = self.env.observe(key, start, None, self.params)
        all_present = jnp.ones(self.observations.size, bool)
        return firm(start), self._read(key, value, all_present, first=True)

    def step(self, key: jax.Array, state: Any, observation: Observation, action: jax.Array) -> Outcome:
        """Takes one step, with no reset. An environment reports another executed action in its info."""
        shaped = action.reshape(self.env.action_space(self.params).shape)
        value, after, reward, terminated, info = self.env.step_env(key, state, shaped, self.params)
        after = jax.tree.map(lambda old, new: jnp.asarray(new, old.dtype).reshape(old.shape), state, after)
        return Outcome(
            state=after,
            observation=self._read(key, value, observation.present, first=False),
            action=info.get("executed_action", action),
            reward=jnp.asarray(reward, jnp.float32).reshape(()),
            terminated=jnp.asarray(terminated, bool).reshape(()),
            truncated=jnp.asarray(self.env.is_truncated(after, self.params)),
        )

    def _read(self, key: jax.Array, value: jax.Array, present: jax.Array, first: bool) -> Observation:
        # Folding in n gives the n-th key of a split, so an environment that may split needs an n out of reach.
        key = jax.random.fold_in(key, 1 if self.name in NEVER_SPLIT else 2**31 - 1)
        value = jnp.asarray(value, jnp.float32).ravel()
        if self.noisy:
            low, high = map(jnp.asarray, self.observations)
            value = self.sensors.blur(jax.random.fold_in(key, 1), value, high - low)
        if self.dropping:
            present = self.sensors.drop(key, present, jnp.asarray(first))
            value = jnp.where(present, value, 0)
        return Observation(value, present, jnp.asarray(first))


def firm(tree: Any) -> Any:
    """Turns Python numbers and weakly typed arrays into plain arrays, so that they trace only once."""
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), tree)


def _bounds(space: Any) -> Bounds:
    # NumPy where the corners are known, so that checking a sweep compiles nothing.
    xp: Any = jnp if any(isinstance(each, jax.core.Tracer) for each in (space.low, space.high)) else np
    # Finite, as agents keep bounds in their state, where an infinity means divergence.
    largest = np.finfo(np.float32).max
    corners = (xp.asarray(corner, np.float32).clip(-largest, largest) for corner in (space.low, space.high))
    return Bounds(*(xp.broadcast_to(corner, space.shape).ravel() for corner in corners))
