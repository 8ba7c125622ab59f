"""Gymnasium's MountainCarContinuous-v0, and our 3D form of it: two such axes that must both be at the goal.

gymnax's own version does not stop the car at the left wall, and so takes other trajectories.
"""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces

from jaxchaos.envs.base import ConfiguredEnvironment
from jaxchaos.types import setting

LEFT, RIGHT, TOP_SPEED = -1.2, 0.6, 0.07
# The lowest and the highest start, as position and velocity. The wide ones are ours.
STARTS = {
    "standard": np.array([[-0.6, 0], [-0.4, 0]], np.float32),
    "wide": np.array([[-1.1, -0.04], [0.2, 0.04]], np.float32),
}
# Test start i takes each value from level (stride * i + offset) mod 50. By axis, then position and velocity.
STRIDES, OFFSETS = np.array([[1, 19], [21, 13]], np.int32), np.array([[0, 0], [0, 7]], np.int32)


@struct.dataclass
class CarState(environment.EnvState):
    """Each `[axes]`."""

    position: jax.Array
    velocity: jax.Array


@struct.dataclass
class CarParams(environment.EnvParams):
    max_steps_in_episode: int = setting(999, low=1)
    starts: str = setting("standard", static=True, choices=tuple(STARTS))
    power: float = setting(0.0015, low=0)
    gravity: float = setting(0.0025, low=0)
    goal_position: float = setting(0.45, low=LEFT, high=RIGHT)
    goal_reward: float = setting(100.0)
    action_cost: float = setting(0.1, low=0)


def drive(params: CarParams, position: jax.Array, velocity: jax.Array, action: jax.Array) -> tuple[Any, Any]:
    """The next position and velocity of each axis."""
    force = params.power * jnp.clip(action, -1, 1) - params.gravity * jnp.cos(3 * position)
    velocity = jnp.clip(velocity + force, -TOP_SPEED, TOP_SPEED)
    position = jnp.clip(position + velocity, LEFT, RIGHT)
    return position, jnp.where((position <= LEFT) & (velocity < 0), 0, velocity)


def expert(position: jax.Array, velocity: jax.Array) -> jax.Array:
    """Our scripted policy for each axis. It is near the best possible from the standard starts."""
    return jnp.clip(500 * (velocity - jnp.minimum(0.15 * (position + 0.66), 0.004)), -1, 1)


class MountainCar(ConfiguredEnvironment):
    """Observations are the raw position and velocity. Keyword arguments are fields of `CarParams`.

    Attributes:
        test_episodes: The number of fixed test starts.
        good_length: Demonstrations must be shorter than this.
    """

    Params = CarParams
    axes: ClassVar[int] = 1
    test_episodes: ClassVar[int] = 50
    good_length: ClassVar[int] = 80

    @staticmethod
    def start(position: Any, velocity: Any = 0.0) -> CarState:
        """The state that begins an episode there, for `Lane.rollout(starts=...)`."""
        position, velocity = jnp.broadcast_arrays(
            *(jnp.array(each, jnp.float32, ndmin=1) for each in (position, velocity))
        )
        return CarState(time=jnp.int32(0), position=position, velocity=velocity)

    def start_within(self, shares: Any, params: CarParams) -> CarState:
        """The start that lies `shares`, `[axes, 2]`, of the way through the range of starts."""
        low, high = STARTS[params.starts]
        return self.start(*(low + (high - low) * shares).T)

    def numbered_start(self, number: jax.Array, params: CarParams) -> CarState:
        levels = (STRIDES * (number % self.test_episodes) + OFFSETS)[: self.axes] % self.test_episodes
        return self.start_within((levels + 0.5) / self.test_episodes, params)

    def reset_env(self, key: jax.Array, params: CarParams) -> tuple[jax.Array, CarState]:
        state = self.start_within(jax.random.uniform(key, (self.axes, 2), jnp.float32), params)
        return self.get_obs(state, params), state

    def step_env(
        self, key: jax.Array, state: CarState, action: jax.Array, params: CarParams
    ) -> tuple[jax.Array, CarState, jax.Array, jax.Array, dict]:
        action = jnp.asarray(action, jnp.float32)
        position, velocity = drive(params, state.position, state.velocity, action)
        state = CarState(time=state.time + 1, position=position, velocity=velocity)
        reached = self.is_terminated(state, params)
        reward = params.goal_reward * reached - params.action_cost * (action**2).sum()
        return self.get_obs(state, params), state, reward.astype(jnp.float32), reached, {}

    def is_terminated(self, state: CarState, params: CarParams) -> jax.Array:
        return ((state.position >= params.goal_position) & (state.velocity >= 0)).all()

    def get_obs(self, state: CarState, params: CarParams, key: jax.Array | None = None) -> jax.Array:
        return jnp.stack([state.position, state.velocity], axis=1).ravel()

    @property
    def num_actions(self) -> int:
        return self.axes

    def action_space(self, params: CarParams | None = None) -> spaces.Box:
        return spaces.Box(-1.0, 1.0, (self.axes,))

    def observation_space(self, params: CarParams | None = None) -> spaces.Box:
        low, high = np.tile(np.array([[LEFT, -TOP_SPEED], [RIGHT, TOP_SPEED]], np.float32), self.axes)
        return spaces.Box(low, high, (2 * self.axes,))


class MountainCar3D(MountainCar):
    """Observations are x, its velocity, y and its velocity. The two action costs add."""

    axes = 2
