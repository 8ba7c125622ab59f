"""Lyapunov exponents of any map of any pytree, in nats a step. All work under `jit` and `vmap`.

`step` takes a state and returns the next. Floating-point leaves span the tangent space; other leaves, such
as counters and keys, are carried along.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxchaos.errors import ConfigError
from jaxchaos.settings import coerce

Map = Callable[[Any], Any]


def largest(step: Map, state: Any, steps: int = 10_000, transient: int = 1_000) -> jax.Array:
    """The largest exponent: a tangent vector's mean growth over `steps` steps, after `transient` more."""
    flat = _Flat(step, state)
    start = _directions(1, flat.start)[0]

    def grow(x: jax.Array, rest: list, tangent: jax.Array) -> tuple:
        x, tangent, rest = jax.jvp(lambda x: flat.step(x, rest), (x,), (tangent,), has_aux=True)
        return x, rest, *_normalised(tangent, start)

    return _mean_growth(grow, flat, start, steps, transient)


def spectrum(
    step: Map, state: Any, steps: int = 10_000, transient: int = 1_000, k: int | None = None
) -> jax.Array:
    """All exponents or the first `k`, largest first, by QR of tangent vectors at every step."""
    flat = _Flat(step, state)
    size = flat.start.size
    count = size if k is None else coerce("k", k, int, low=1, high=size)

    def grow(x: jax.Array, rest: list, tangents: jax.Array) -> tuple:
        x, derivative, rest = jax.linearize(lambda x: flat.step(x, rest), x, has_aux=True)
        q, r = jnp.linalg.qr(jax.vmap(derivative)(tangents).T)
        return x, rest, q.T, _log(jnp.abs(jnp.diagonal(r)))

    return -jnp.sort(-_mean_growth(grow, flat, _directions(count, flat.start), steps, transient))


def kaplan_yorke(exponents: Any) -> jax.Array:
    """The Kaplan-Yorke dimension of a spectrum on the last axis.

    If no partial sum is negative this is the number of exponents: for a partial spectrum, a lower bound.
    """
    exponents = -jnp.sort(-jnp.asarray(exponents, float), axis=-1)
    sums = jnp.cumsum(exponents, axis=-1)
    # An exponent counts in full while the sum holds, and the next one by the share that uses the sum up.
    shares = jnp.where(sums >= 0, 1, jnp.maximum(sums - exponents, 0) / jnp.abs(exponents))
    return shares.sum(-1)


def eq12(
    step: Map,
    state: Any,
    steps: int = 50,
    size: float = 1e-3,
    direction: Any = None,
    observe: Map | None = None,
) -> jax.Array:
    """Eq. 12 of Sato, Goto and Shibata: ln(last distance / first distance) / steps for two orbits.

    There is no rescaling, so the estimate saturates under strong chaos. Once the orbits are too close for
    floating point to tell apart, their difference follows the derivative, as it would in exact arithmetic.

    Args:
        size: The length of the perturbation.
        direction: Its direction, shaped like `state`. The default is a fixed random one.
        observe: A linear function of the state, on which distances are taken. The default is all of it.
    """
    flat, steps = _Flat(step, state), coerce("steps", steps, int, low=1)
    fallback = _directions(1, flat.start)[0]
    start = fallback if direction is None else _normalised(_Flat(step, direction).start, fallback)[0]

    def advance(_: int, carry: tuple) -> tuple:
        x, rest, unit, log_gap = carry
        other = flat.step(x + jnp.exp(log_gap) * unit, rest)[0]
        after, tangent, rest = jax.jvp(lambda x: flat.step(x, rest), (x,), (unit,), has_aux=True)
        difference, log_difference = _normalised(other - after, fallback)
        tangent, growth = _normalised(tangent, fallback)
        rounding = jnp.finfo(x.dtype).eps * jnp.maximum(jnp.abs(x).max(), jnp.abs(after).max())
        resolved = jnp.minimum(log_gap, log_difference) > _log(1000 * rounding)
        unit = jnp.where(resolved, difference, tangent)
        return after, rest, unit, jnp.where(resolved, log_difference, log_gap + growth)

    def log_distance(unit: jax.Array, log_gap: jax.Array) -> jax.Array:
        seen = unit if observe is None else ravel_pytree(observe(flat.state(unit, flat.rest)))[0]
        return log_gap + _normalised(seen, seen)[1]

    first = start, jnp.log(jnp.asarray(size, start.dtype))
    last = lax.fori_loop(0, steps, advance, (flat.start, flat.rest, *first))[2:]
    return (log_distance(*last) - log_distance(*first)) / steps


class _Flat:
    """A map of a pytree, as a map of one vector of its floats and a list of its other leaves."""

    def __init__(self, step: Map, state: Any) -> None:
        leaves, self._tree = jax.tree.flatten(jax.tree.map(jnp.asarray, state))
        self._floating = [jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in leaves]
        if not any(self._floating) or any(jnp.iscomplexobj(leaf) for leaf in leaves):
            raise ConfigError("the state must hold real floating-point values: write 1.0 for 1")
        floats, self.rest = self._split(leaves)
        self.start, self._unravel = ravel_pytree(floats)
        self._step = step

    def state(self, x: jax.Array, rest: list) -> Any:
        floats, others = iter(self._unravel(x)), iter(rest)
        return jax.tree.unflatten(
            self._tree, [next(floats if floating else others) for floating in self._floating]
        )

    def step(self, x: jax.Array, rest: list) -> tuple[jax.Array, list]:
        floats, rest = self._split(jax.tree.leaves(self._step(self.state(x, rest))))
        return ravel_pytree(floats)[0].astype(x.dtype), rest

    def _split(self, leaves: list) -> tuple[list, list]:
        pairs = list(zip(leaves, self._floating, strict=False))
        if len(leaves) != len(self._floating):
            raise ConfigError("step must return a state of the same structure as the one that it takes")
        return [leaf for leaf, kept in pairs if kept], [leaf for leaf, kept in pairs if not kept]


def _mean_growth(grow: Callable, flat: _Flat, tangents: jax.Array, steps: int, transient: int) -> jax.Array:
    steps, transient = coerce("steps", steps, int, low=1), coerce("transient", transient, int, low=0)

    def advance(time: jax.Array, carry: tuple) -> tuple:
        before, x, rest, tangents, total, lost = carry
        after, rest, tangents, growth = grow(x, rest, tangents)
        # Rounding can drop an orbit exactly onto a repelling fixed point, as it does the logistic map's in
        # float32. One unit of rounding back toward where it came from lets it leave again.
        stuck = (after == x).all() & jnp.isfinite(before - x).all()
        after = jnp.where(stuck, x + jnp.finfo(x.dtype).eps * (before - x), after)
        term = jnp.where(time >= transient, growth, 0) - lost  # Kahan's summation.
        return x, after, rest, tangents, total + term, (total + term) - total - term

    zero = jnp.zeros(tangents.shape[:-1], tangents.dtype)
    carry = flat.start, flat.start, flat.rest, tangents, zero, zero
    return lax.fori_loop(0, transient + steps, advance, carry)[4] / steps


def _directions(count: int, like: jax.Array) -> jax.Array:
    """Orthonormal rows in general position: axes could lie in an invariant subspace and miss an exponent."""
    draws = np.random.RandomState(0).standard_normal((count, like.size))
    return jnp.asarray(np.linalg.qr(draws.T)[0].T, like.dtype)


def _normalised(vector: jax.Array, fallback: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The unit vector, or `fallback` if there is none, and the log of the length. No square underflows."""
    scale = jnp.abs(vector).max()
    vanished = scale < jnp.finfo(vector.dtype).tiny
    scaled = jnp.where(vanished, fallback, vector / scale)
    length = jnp.sqrt((scaled**2).sum())
    return scaled / length, _log(scale * length)


def _log(x: jax.Array) -> jax.Array:
    return jnp.log(jnp.maximum(x, jnp.finfo(x.dtype).tiny))
