"""The goal-reaching task of Sato, Goto and Shibata (doi:10.1007/978-981-13-7780-8_7), section 3."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces

from jaxchaos.envs.base import ConfiguredEnvironment
from jaxchaos.errors import ConfigError
from jaxchaos.types import setting

# Starts are drawn this many at once, as a rejection loop would stall lanes that run in lockstep.
CANDIDATES = 8


@struct.dataclass
class GoalState(environment.EnvState):
    """The centres of the agent and the goal, each `[2]`, with the origin in the middle of the field."""

    position: jax.Array
    goal: jax.Array


@struct.dataclass
class GoalParams(environment.EnvParams):
    """The paper's constants. `encoding`, `wall_scale` and `success_length` are ours.

    Attributes:
        size: The side of the square field.
        speed: The longest move in one step.
        encoding: How distances become inputs. See `GoalReaching`.
        wall_scale: The distance over which a wall's proximity falls by a factor of e.
        success_length: A lane succeeds if its evaluation episodes average at most this many steps.
    """

    max_steps_in_episode: int = setting(1000, low=1)
    size: float = setting(20.0, above=0)
    agent_radius: float = setting(0.5, low=0)
    goal_radius: float = setting(1.0, above=0)
    speed: float = setting(0.5, above=0)
    goal_reward: float = setting(0.4)
    wall_reward: float = setting(-0.01)
    encoding: str = setting("proximity", static=True, choices=("proximity", "centred"))
    wall_scale: float = setting(2.0, above=0)
    success_length: float = setting(50.0, above=0)


class GoalReaching(ConfiguredEnvironment):
    """Move a disc until it touches a goal. Keyword arguments are fields of `GoalParams`.

    The seven inputs are the distance d to the goal, the unit vector to it, and the distances w to the left,
    right, lower and upper walls. With D the field's diagonal, `"proximity"` gives 1 - d / D and
    exp(-w / wall_scale), and `"centred"` gives d / D - 0.5 and w / size - 0.5. An action in
    [-0.5, 0.5]² keeps its direction and is mapped onto the disc of radius `speed`.
    """

    Params = GoalParams

    def check(self, params: GoalParams) -> None:
        if params.agent_radius + params.goal_radius > params.size / 4:
            raise ConfigError(
                "env.agent_radius plus env.goal_radius must be at most a quarter of env.size, "
                "or starts would touch the goal"
            )

    def reset_env(self, key: jax.Array, params: GoalParams) -> tuple[jax.Array, GoalState]:
        draws = jax.random.uniform(key, (2, CANDIDATES, 2), jnp.float32, -1, 1)
        positions = draws[0] * (params.size / 2 - params.agent_radius)
        goals = draws[1] * (params.size / 2 - params.goal_radius)
        gaps = ((positions - goals) ** 2).sum(-1)
        # The first pair that is apart, or failing that the farthest.
        choice = jnp.argmax(jnp.minimum(gaps, (params.agent_radius + params.goal_radius) ** 2))
        state = self.start(positions[choice], goals[choice])
        return self.get_obs(state, params), state

    @staticmethod
    def start(position: Any, goal: Any) -> GoalState:
        """The state that begins an episode at these places, for `Lane.rollout(starts=...)`."""
        position, goal = jnp.asarray(position, jnp.float32), jnp.asarray(goal, jnp.float32)
        return GoalState(time=jnp.int32(0), position=position, goal=goal)

    def step_env(
        self, key: jax.Array, state: GoalState, action: jax.Array, params: GoalParams
    ) -> tuple[jax.Array, GoalState, jax.Array, jax.Array, dict]:
        action = jnp.clip(jnp.asarray(action, jnp.float32), -0.5, 0.5)
        longer = jnp.maximum(jnp.abs(action[0]), jnp.abs(action[1]))
        moved = state.position + action * (2 * params.speed * longer) / _length(action)
        edge = params.size / 2 - params.agent_radius
        # Much quicker than `clip`, which minds signed zeros.
        position = jnp.where(moved > edge, edge, jnp.where(moved < -edge, -edge, moved))
        state = GoalState(time=state.time + 1, position=position, goal=state.goal)
        reached = self.is_terminated(state, params)
        crashed = (jnp.abs(moved) > edge).any()
        reward = jnp.where(reached, params.goal_reward, jnp.where(crashed, params.wall_reward, 0))
        return self.get_obs(state, params), state, reward.astype(jnp.float32), reached, {}

    def is_terminated(self, state: GoalState, params: GoalParams) -> jax.Array:
        return _length(state.goal - state.position) < params.agent_radius + params.goal_radius

    def get_obs(self, state: GoalState, params: GoalParams, key: jax.Array | None = None) -> jax.Array:
        offset = state.goal - state.position
        distance = _length(offset)
        far = distance / (params.size * math.sqrt(2))
        walls = params.size / 2 + (state.position[:, None] * jnp.array([1, -1], jnp.float32)).ravel()
        if params.encoding == "proximity":
            far, walls = 1 - far, jnp.exp(walls * (-1 / params.wall_scale))
        else:
            far, walls = far - 0.5, walls / params.size - 0.5
        return jnp.concatenate([far[None], offset / distance, walls])

    @property
    def num_actions(self) -> int:
        return 2

    def action_space(self, params: GoalParams | None = None) -> spaces.Box:
        return spaces.Box(-0.5, 0.5, (2,))

    def observation_space(self, params: GoalParams) -> spaces.Box:
        low = 0.0 if params.encoding == "proximity" else -0.5
        corner = np.array([low, -1, -1, low, low, low, low], np.float32)
        return spaces.Box(corner, corner + np.array([1, 2, 2, 1, 1, 1, 1], np.float32), (7,))


def _length(vector: jax.Array) -> jax.Array:
    """Never quite zero, so that a zero vector divided by it stays zero."""
    return jnp.sqrt(vector[0] ** 2 + vector[1] ** 2 + 1e-30)
