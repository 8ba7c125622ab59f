"""Sensor faults for any environment: independent dropout, burst dropout and Gaussian noise.

Independent dropout is from Fujino et al. (doi:10.3233/HIS-230013). Bursts and noise are ours.
"""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from jaxchaos.types import setting


class Sensors(struct.PyTreeNode):
    """Each field is one number, or a list with one per observed value.

    Attributes:
        missing: The probability p that a value is missing.
        burst: 0 for independent draws. Otherwise the time scale b of a two-state chain, which goes from
            seen to missing with probability p / b, and back with (1 - p) / b.
        noise: The standard deviation, as a share of the value's range.
    """

    missing: Any = setting(0.0, low=0, high=1, each=True)
    burst: Any = setting(0.0, low=0, each=True)
    noise: Any = setting(0.0, low=0, each=True)

    def drop(self, key: jax.Array, was_present: jax.Array, first: jax.Array) -> jax.Array:
        """Which values are present now."""
        # The chain is a fresh independent draw with probability 1 / b, and otherwise no change.
        redraw = jnp.where(first, 1.0, 1 / jnp.maximum(self.burst, 1))
        chance = redraw * self.missing + (1 - redraw) * ~was_present
        return jax.random.uniform(key, was_present.shape, jnp.float32) >= chance

    def blur(self, key: jax.Array, value: jax.Array, span: jax.Array) -> jax.Array:
        """The values with noise. They are not clipped to their range."""
        deviation = jnp.where(self.noise > 0, self.noise * span, 0)
        return value + deviation * jax.random.normal(key, value.shape, jnp.float32)
