"""A ring of transitions, from which single steps are drawn with the steps that led up to them."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxchaos.types import InPlace


class Inputs(NamedTuple):
    """What a network is given, with any batch axes in front.

    Attributes:
        now: `[features]`.
        past: `[history, features + actions]`, the steps before, oldest first. Zero before the episode's start.
    """

    now: jax.Array
    past: jax.Array

    def then(self, action: jax.Array, features: jax.Array) -> "Inputs":
        """The inputs one step later."""
        latest = jnp.concatenate([self.now, action], -1)[..., None, :]
        return Inputs(features, jnp.concatenate([self.past, latest], -2)[..., 1:, :])


class Batch(NamedTuple):
    inputs: Inputs
    action: jax.Array
    reward: jax.Array
    next_inputs: Inputs
    terminated: jax.Array


class Ring(InPlace):
    """Step t is in row t mod capacity, as: features, action, next features, reward, terminated, first."""

    rows: jax.Array

    @classmethod
    def empty(cls, capacity: int, features: int, actions: int) -> "Ring":
        return cls(jnp.zeros((capacity, 2 * features + actions + 3), jnp.float32))

    def added(self, step: jax.Array, live: jax.Array, *parts: jax.Array) -> "Ring":
        """With `parts` as the row of `step`, if `live`."""
        index = step % len(self.rows)
        row = jnp.concatenate([jnp.atleast_1d(part) for part in parts], dtype=jnp.float32)
        chex.assert_shape(row, self.rows.shape[1:])
        return Ring(
            jax.lax.dynamic_update_index_in_dim(self.rows, jnp.where(live, row, self.rows[index]), index, 0)
        )

    def sample(self, draws: jax.Array, step: jax.Array, actions: int, history: int) -> Batch:
        """A step for each of the random 32-bit `draws`, after `step` has been added."""
        capacity, features = len(self.rows), (self.rows.shape[1] - actions - 3) // 2
        # Once the ring has wrapped, its oldest steps have lost their history and are left out.
        available = jnp.where(step < capacity, step + 1, capacity - history)
        chosen = step - (draws % available.astype(jnp.uint32)).astype(jnp.int32)
        window = self.rows[(chosen[:, None] + np.arange(-history, 1, dtype=np.int32)) % capacity]
        now, action, after, rest = jnp.split(window[:, -1], np.cumsum([features, actions, features]), axis=1)
        # A step is in the chosen one's episode if no step after it is a first.
        later = np.triu(np.ones((history, history), bool))
        same_episode = ~((window[:, None, 1:, -1] > 0) & later).any(-1)
        inputs = Inputs(now, jnp.where(same_episode[..., None], window[:, :-1, : features + actions], 0))
        return Batch(inputs, action, rest[:, 0], inputs.then(action, after), rest[:, 1])
