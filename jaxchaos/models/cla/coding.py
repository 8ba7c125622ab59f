"""From a scalar to active columns and back: a window of adjacent columns, or a learning spatial pooler."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxchaos.models.cla.selection import count, last_true, top

# The pooler's permanences, in units of 1 / 40,000: every synapse starts connected.
FULL, INITIAL, CONNECTED, INCREMENT, DECREMENT = 40_000, 8_000, 4_000, 4_000, 10


@dataclasses.dataclass(frozen=True)
class Coder:
    """The coding of one value, into `active` of the `columns` of its region.

    Attributes:
        scale: 0 makes the encoder's window of bits the active columns. Otherwise the encoder has `scale` times
            as many bits, all told and on, and feeds a pooler in which a column sees one window of them.
    """

    columns: int
    active: int
    scale: int = 0

    @property
    def on(self) -> int:
        return self.active * max(self.scale, 1)

    @property
    def last_bucket(self) -> int:
        return (self.columns - self.active) * max(self.scale, 1)

    def bucket(self, unit: jax.Array) -> jax.Array:
        """The first bit that is on, for a value scaled to [-1, 1]."""
        return jnp.clip(jnp.floor((unit + 1) / 2 * self.last_bucket + 0.5), 0, self.last_bucket).astype(
            jnp.int32
        )

    def unit(self, bucket: jax.Array) -> jax.Array:
        return (2 * bucket - self.last_bucket).astype(jnp.float32) / self.last_bucket

    def new_pool(self) -> jax.Array:
        """The pooler's permanences, `[columns, on]`, and empty without one."""
        return jnp.full((self.columns, self.on if self.scale else 0), INITIAL, jnp.int32)

    def encode(self, pool: jax.Array, bucket: jax.Array) -> jax.Array:
        """The active columns: under a pooler, those with the most connected bits on. Ties go to the lowest."""
        if not self.scale:
            return bucket + jnp.arange(self.active, dtype=jnp.int32)
        return top(count(self._lit(bucket) & (pool >= CONNECTED), 1), self.active)[1]

    def adapt(self, pool: jax.Array, bucket: jax.Array, columns: jax.Array, learning: jax.Array) -> jax.Array:
        """The winning `columns` strengthen their synapses to bits that are on, and weaken the others."""
        if not self.scale:
            return pool
        won = (jnp.arange(self.columns)[:, None] == columns).any(1) & learning
        return jnp.clip(
            pool + won[:, None] * jnp.where(self._lit(bucket), INCREMENT, -DECREMENT), 0, FULL
        ).astype(pool.dtype)

    def decode(self, pool: jax.Array, votes: jax.Array) -> jax.Array:
        """The bucket whose window has the most votes, or the middle one of several. No votes tie them all."""
        if self.scale:
            carried = jnp.append(jnp.where(pool >= CONNECTED, votes[:, None], 0), 0)
            votes = carried[self._synapses_by_bit].sum(1)
        buckets = self.last_bucket + 1
        scores = functools.reduce(jnp.add, (votes[shift : shift + buckets] for shift in range(self.on)))
        best = scores == scores.max()
        half = count(best) // 2
        return last_true(
            lambda bucket: count(best & (jnp.arange(buckets) < bucket)) <= half, self.last_bucket
        )

    def _lit(self, bucket: jax.Array) -> jax.Array:
        return (bucket <= self._bits) & (bucket + self.on > self._bits)

    @property
    def _bits(self) -> np.ndarray:
        """`[columns, on]`: the input bit of each synapse.

        The outer columns look past the ends of the input. Otherwise the extreme values could not be decoded.
        """
        first = (2 * np.arange(self.columns) - self.active + 1) * self.scale // 2
        return (first[:, None] + np.arange(self.on)).astype(np.int32)

    @property
    def _synapses_by_bit(self) -> np.ndarray:
        """For each input bit, the flat positions of its synapses, padded with the one past the last."""
        bits, width = self._bits.ravel(), self.last_bucket + self.on
        real = np.flatnonzero((bits >= 0) & (bits < width))
        sizes = np.bincount(bits[real], minlength=width)
        table = np.full((width, sizes.max()), len(bits), np.int32)
        table[np.arange(sizes.max()) < sizes[:, None]] = real[np.argsort(bits[real], kind="stable")]
        return table
