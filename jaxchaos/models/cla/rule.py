"""How segments learn, with adaptive synapse adjustment (ASA). Written for rows, however they are stored."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxchaos.models.cla.selection import count
from jaxchaos.models.cla.synapses import SLOTS, Segments, among

MAX_PERMANENCE = 200
MAX_AGE = 1000
SLACK = 1e-4  # Added before truncating, so that rounding cannot turn an exact 2 into 1.


class Rule(NamedTuple):
    """A predictor's numbers. Permanences are in units of 0.005.

    Attributes:
        synapses: N, the synapses that a segment grows toward.
        activation, matching: A segment is active with this many connected synapses to the context, and
            matches with this many of any permanence.
        inner_share: w, the share of new synapses that go to the predictor's own cells.
        alpha, growth_weight, deletion_weight: ASA's α, w_c and w_d. With both weights 0 there is no ASA.
    """

    synapses: Any
    activation: Any
    matching: Any
    inner_share: Any
    initial: Any
    connected: Any
    increment: Any
    decrement: Any
    punishment: Any
    alpha: Any
    growth_weight: Any
    deletion_weight: Any


class Winners(NamedTuple):
    """The cells that new synapses may reach, and which of them are the predictor's own."""

    cell: jax.Array
    eligible: jax.Array
    inner: Any


def reinforced(
    rule: Rule,
    rows: Segments,
    hit: jax.Array,
    new: jax.Array,
    context: jax.Array,
    winners: Winners,
    salt: jax.Array,
) -> Segments:
    """The segments chosen in active columns: each predicted (`hit`), matched, or is to be made `new`."""
    existing = (rows.permanence > 0) & ~new[:, None]
    heard = existing & among(context, rows.cell)
    change = jnp.where(heard, rule.increment, -rule.decrement)
    rows = _scored(rows, hit, 1)._replace(
        permanence=jnp.where(existing, jnp.clip(rows.permanence + change, 0, MAX_PERMANENCE), 0)
    )
    rows = rows._replace(accuracy=jnp.where(new, 1, rows.accuracy), age=jnp.where(new, 1, rows.age))
    lacking = rule.synapses - count(heard, 1)
    wanted = jnp.where(hit, asa_growth(rule, count(rows.permanence > 0, 1), lacking, rows.accuracy), lacking)
    return _weighed(
        rule, lax.cond((wanted > 0).any(), lambda: _grown(rule, rows, wanted, winners, salt), lambda: rows)
    )


def punished(rule: Rule, rows: Segments, context: jax.Array) -> Segments:
    """Segments that predicted a column which did not become active."""
    permanence = jnp.maximum(rows.permanence - rule.punishment * among(context, rows.cell), 0)
    rows = _scored(rows, jnp.bool(True), 0)
    deletions = asa_deletions(rule, rows.accuracy)

    def delete(number: jax.Array, permanence: jax.Array) -> jax.Array:
        # The weakest, and of equals the lowest cell.
        order = jnp.where(permanence > 0, permanence << 23 | rows.cell, 2**31 - 1)
        return jnp.where(
            (order == order.min(1, keepdims=True)) & (number < deletions)[:, None], 0, permanence
        )

    return _weighed(
        rule, rows._replace(permanence=lax.fori_loop(jnp.int32(0), deletions.max(), delete, permanence))
    )


def asa_growth(rule: Rule, synapses: jax.Array, lacking: jax.Array, accuracy: jax.Array) -> jax.Array:
    """The fuller and the more accurate a segment is, the fewer of the synapses that it lacks it grows."""
    fullness = jnp.minimum(synapses.astype(jnp.float32) / rule.synapses, 1)
    return _truncated(
        (1 - rule.growth_weight * fullness * _weighted(rule, accuracy)) * jnp.maximum(lacking, 0)
    )


def asa_deletions(rule: Rule, accuracy: jax.Array) -> jax.Array:
    return _truncated(rule.deletion_weight * (1 - _weighted(rule, accuracy)))


def priorities(salt: jax.Array, rows: int, candidates: int) -> jax.Array:
    """Random numbers, distinct within a row: MurmurHash3's finaliser over a counter."""
    x = salt + jnp.arange(rows * candidates, dtype=jnp.uint32).reshape(rows, candidates) * jnp.uint32(
        0x9E3779B9
    )
    x = (x ^ x >> 16) * jnp.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * jnp.uint32(0xC2B2AE35)
    return x ^ x >> 16


def _weighted(rule: Rule, accuracy: jax.Array) -> jax.Array:
    return jnp.exp(rule.alpha * jnp.log(jnp.maximum(accuracy, 1e-30)))


def _truncated(x: jax.Array) -> jax.Array:
    return (x + SLACK).astype(jnp.int32)


def _scored(rows: Segments, counted: jax.Array, outcome: int) -> Segments:
    age = jnp.minimum(rows.age + counted, MAX_AGE)
    accuracy = rows.accuracy + (outcome - rows.accuracy) / jnp.maximum(age, 1).astype(jnp.float32)
    return rows._replace(accuracy=jnp.where(counted, accuracy, rows.accuracy), age=age)


def _weighed(rule: Rule, rows: Segments) -> Segments:
    return rows._replace(
        strength=jnp.where(count(rows.permanence > 0, 1) >= rule.matching, count(rows.permanence, 1), 0)
    )


def _grown(rule: Rule, rows: Segments, wanted: jax.Array, winners: Winners, salt: jax.Array) -> Segments:
    """With up to `wanted` new synapses each, to winners chosen at random, in the first free slots."""
    free = rows.permanence == 0
    linked = (jnp.where(free, -1, rows.cell)[:, None, :] == winners.cell[:, None]).any(2)
    candidate = winners.eligible & ~linked
    inner, outer = count(candidate & winners.inner, 1), count(candidate & ~winners.inner, 1)
    total = jnp.clip(wanted, 0, jnp.minimum(inner + outer, count(free, 1)))
    from_inner = jnp.minimum(inner, jnp.maximum(_truncated(total * rule.inner_share), total - outer))
    # Candidates stand in a random order, the inner ones first. A slot takes one by its place in that order.
    position = jnp.arange(len(winners.cell), dtype=jnp.uint32)
    shuffled = priorities(salt, *candidate.shape) >> 2 >> 12 << 12 | position
    order = jnp.where(candidate, jnp.where(winners.inner, 0, 1 << 30) | shuffled.astype(jnp.int32), 2**31 - 1)
    place = count(order[:, None, :] < order[:, :, None], 2)
    slots = jnp.uint32(1) << jnp.arange(SLOTS, dtype=jnp.uint32)
    vacancies = jnp.where(free, slots, 0).sum(1, dtype=jnp.uint32)
    number = lax.population_count(vacancies[:, None] & (slots - 1)).astype(jnp.int32)
    taken = jnp.where(number < from_inner[:, None], number, number + (inner - from_inner)[:, None])
    cell = count(jnp.where(place[:, None, :] == taken[:, :, None], winners.cell, 0), 2)
    filled = free & (number < total[:, None])
    return rows._replace(
        cell=jnp.where(filled, cell, rows.cell), permanence=jnp.where(filled, rule.initial, rows.permanence)
    )
