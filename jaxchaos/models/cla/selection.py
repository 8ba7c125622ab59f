"""Choosing among small integers without sorting."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax


def top(scores: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """The `count` highest of the integer `scores`, none below -1, and their positions. Ties go to the lowest."""
    bits = (len(scores) - 1).bit_length()
    keys = (scores + 1) << bits | (2**bits - 1 - jnp.arange(len(scores), dtype=jnp.int32))

    def below(ceiling: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        best = jnp.where(keys < ceiling, keys, -1).max()
        return best, best

    best = lax.scan(below, jnp.int32(2**31 - 1), length=count)[1]
    return (best >> bits) - 1, 2**bits - 1 - best % 2**bits


def last_true(holds: Callable[[jax.Array], jax.Array], most: int) -> jax.Array:
    """The largest n up to `most` for which `holds`, or 0. It must hold for all smaller n, and no larger."""
    bits = most.bit_length()

    def refine(place: jax.Array, found: jax.Array) -> jax.Array:
        trial = found + (2 ** (bits - 1) >> place.astype(jnp.int32))
        return jnp.where(holds(trial), trial, found)

    return lax.fori_loop(jnp.int32(0), jnp.int32(bits), refine, jnp.int32(0))


def highest(table: jax.Array) -> jax.Array:
    """`table.max(0)`. Spelt out, it is vectorised along the rows on a CPU.

    LLVM does that itself under 16 rows, and the upper limit keeps the program short.
    """
    return functools.reduce(jnp.maximum, table) if 16 <= len(table) <= 64 else table.max(0)


def count(flags: jax.Array, axis: int | None = None) -> jax.Array:
    return flags.sum(axis, dtype=jnp.int32)
