"""Lyapunov exponents of any map of any pytree, in nats a step. All work under `jit` and `vmap`.

`step` takes a state and returns the next. Floating-point leaves span the tangent space; other leaves, such
as counters and keys, are carried along.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jax.tree_util import tree_map

from jaxchaos.errors import ConfigError
from jaxchaos.settings import coerce

type Map = Callable[[Any], Any]
type Floats = list[jax.Array]


def largest(step: Map, state: Any, steps: int = 10_000, transient: int = 1_000) -> jax.Array:
    """The largest exponent: a tangent vector's mean growth over `steps` steps, after `transient` more."""
    split = _Split(step, state)
    start = split.unravel(split.directions(1)[0])

    def grow(x: Floats, rest: list, tangent: Floats) -> tuple:
        x, tangent, rest = jax.jvp(lambda x: split.step(x, rest), (x,), (tangent,), has_aux=True)
        return x, rest, *_normalised(tangent, start)

    return _mean_growth(grow, split, start, (), steps, transient)


def spectrum(
    step: Map, state: Any, steps: int = 10_000, transient: int = 1_000, k: int | None = None
) -> jax.Array:
    """All exponents or the first `k`, largest first, by QR of tangent vectors at every step."""
    split = _Split(step, state)
    count = split.size if k is None else coerce("k", k, int, low=1, high=split.size)

    def grow(x: Floats, rest: list, tangents: jax.Array) -> tuple:
        x, derivative, rest = jax.linearize(lambda x: split.step(x, rest), x, has_aux=True)
        q, r = jnp.linalg.qr(
            jax.vmap(lambda row: ravel_pytree(derivative(split.unravel(row)))[0])(tangents).T
        )
        return x, rest, q.T, _log(jnp.abs(jnp.diagonal(r)))

    return -jnp.sort(-_mean_growth(grow, split, split.directions(count), (count,), steps, transient))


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
    split, steps = _Split(step, state), coerce("steps", steps, int, low=1)
    fallback = split.unravel(split.directions(1)[0])
    start = fallback if direction is None else _normalised(_Split(step, direction).start, fallback)[0]

    def advance(_: int, carry: tuple) -> tuple:
        x, rest, unit, log_gap = carry
        other = split.step(tree_map(lambda x, unit: x + jnp.exp(log_gap) * unit, x, unit), rest)[0]
        after, tangent, rest = jax.jvp(lambda x: split.step(x, rest), (x,), (unit,), has_aux=True)
        difference, log_difference = _normalised(tree_map(jnp.subtract, other, after), fallback)
        tangent, growth = _normalised(tangent, fallback)
        resolved = jnp.minimum(log_gap, log_difference) > _log(1000 * split.eps * _extent(x + after))
        unit = tree_map(functools.partial(jnp.where, resolved), difference, tangent)
        return after, rest, unit, jnp.where(resolved, log_difference, log_gap + growth)

    def log_distance(unit: Floats, log_gap: jax.Array) -> jax.Array:
        seen = unit if observe is None else jax.tree.leaves(observe(split.state(unit, split.rest)))
        return log_gap + _normalised(seen, seen)[1]

    first = start, jnp.log(jnp.asarray(size, split.dtype))
    last = lax.fori_loop(0, steps, advance, (split.start, split.rest, *first))[2:]
    return (log_distance(*last) - log_distance(*first)) / steps


class _Split:
    """A map of a pytree, as a map of its floating-point leaves and its other leaves.

    The floats stay apart, since joining them into one vector costs more than the step of a small network.
    """

    def __init__(self, step: Map, state: Any) -> None:
        leaves, self._tree = jax.tree.flatten(tree_map(jnp.asarray, state))
        self._floating = [jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in leaves]
        if not any(self._floating) or any(jnp.iscomplexobj(leaf) for leaf in leaves):
            raise ConfigError("the state must hold real floating-point values: write 1.0 for 1")
        self.dtype = jnp.result_type(*(leaf.dtype for leaf in itertools.compress(leaves, self._floating)))
        self.start, self.rest = self._split(leaves)
        self.size, self.eps = sum(leaf.size for leaf in self.start), jnp.finfo(self.dtype).eps
        self._step = step

    def state(self, x: Floats, rest: list) -> Any:
        floats, others = iter(x), iter(rest)
        return jax.tree.unflatten(self._tree, [next(floats if each else others) for each in self._floating])

    def step(self, x: Floats, rest: list) -> tuple[Floats, list]:
        return self._split(jax.tree.leaves(self._step(self.state(x, rest))))

    def directions(self, count: int) -> jax.Array:
        """Orthonormal rows in general position: axes could lie in an invariant subspace, and miss an exponent."""
        draws = np.random.RandomState(0).standard_normal((count, self.size))
        return jnp.asarray(np.linalg.qr(draws.T)[0].T, self.dtype)

    def unravel(self, vector: jax.Array) -> Floats:
        return ravel_pytree(self.start)[1](vector)

    def _split(self, leaves: list) -> tuple[Floats, list]:
        if len(leaves) != len(self._floating):
            raise ConfigError("step must return a state of the same structure as the one that it takes")
        floats = [jnp.asarray(leaf, self.dtype) for leaf in itertools.compress(leaves, self._floating)]
        return floats, [leaf for leaf, floating in zip(leaves, self._floating, strict=True) if not floating]


def _mean_growth(
    grow: Callable, split: _Split, tangents: Any, shape: tuple, steps: int, transient: int
) -> jax.Array:
    steps, transient = coerce("steps", steps, int, low=1), coerce("transient", transient, int, low=0)

    def advance(time: jax.Array, carry: tuple) -> tuple:
        before, x, rest, tangents, total, lost = carry
        after, rest, tangents, growth = grow(x, rest, tangents)
        # Rounding can drop an orbit exactly onto a repelling fixed point, as it does the logistic map's in
        # float32. One unit of rounding back toward where it came from lets it leave again.
        stuck = _extent(tree_map(jnp.subtract, after, x)) == 0
        after = tree_map(lambda new, old: jnp.where(stuck, new + split.eps * (old - new), new), after, before)
        term = jnp.where(time >= transient, growth, 0) - lost  # Kahan's summation.
        return x, after, rest, tangents, total + term, (total + term) - total - term

    zero = jnp.zeros(shape, split.dtype)
    carry = split.start, split.start, split.rest, tangents, zero, zero
    return lax.fori_loop(0, transient + steps, advance, carry)[4] / steps


def _extent(vector: Floats) -> jax.Array:
    """The largest magnitude. Floats with no sign sort as their bits do, and a maximum of integers is vectorised."""
    dtype = vector[0].dtype
    bits = (
        lax.bitcast_convert_type(jnp.abs(leaf), f"int{8 * dtype.itemsize}").max(initial=0) for leaf in vector
    )
    return lax.bitcast_convert_type(functools.reduce(jnp.maximum, bits), dtype)


def _normalised(vector: Floats, fallback: Floats) -> tuple[Floats, jax.Array]:
    """The unit vector, or `fallback` if there is none, and the log of the length. No square underflows."""
    scale = _extent(vector)
    vanished = scale < jnp.finfo(scale.dtype).tiny
    scaled = tree_map(lambda leaf, spare: jnp.where(vanished, spare, leaf * (1 / scale)), vector, fallback)
    length = jnp.sqrt(sum((leaf**2).sum() for leaf in scaled))
    return [leaf * (1 / length) for leaf in scaled], _log(scale * length)


def _log(x: jax.Array) -> jax.Array:
    return jnp.log(jnp.maximum(x, jnp.finfo(x.dtype).tiny))
