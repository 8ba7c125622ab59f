"""A predictor: a region of columns for each value, and a sequence memory over their cells."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxchaos.errors import ConfigError
from jaxchaos.models.cla import rule as rules
from jaxchaos.models.cla.coding import Coder
from jaxchaos.models.cla.rule import Rule, Winners
from jaxchaos.models.cla.selection import count, highest, last_true, top
from jaxchaos.models.cla.synapses import SLOTS, Memory, take

NO_CONTEXT, NEW, MATCH, PREDICTED = range(4)  # What an active column does, in rising order of precedence.
MAX_SEGMENTS, MAX_ACTIVE = 2**22, 2048


class Knowledge(NamedTuple):
    """What a predictor has learned.

    Attributes:
        pools: `[values, ...]`, each region's pooler.
        evictions: How many working segments new ones have replaced. Above 0, some column is full.
    """

    memory: Memory
    pools: jax.Array
    evictions: jax.Array


class Activity(NamedTuple):
    """`cells` is true where a cell is active. `winners` has one cell for each active column, or -1."""

    cells: jax.Array
    winners: jax.Array

    def cleared(self, clear: Any) -> "Activity":
        return Activity(self.cells & ~clear, jnp.where(clear, -1, self.winners))


@dataclasses.dataclass(frozen=True)
class Predictor:
    """The sizes of a predictor, and its steps.

    A context is the `Activity` of every predictor that this one listens to, its own included, joined in order.

    Attributes:
        values: The number of regions.
        cells, segments: In each column. Segment s belongs to cell s mod `cells`.
        punished: Q, the most wrong predictions that are punished in a step.
        first_cell, first_winner: Where this predictor's own cells and winners begin in a context.
    """

    values: int
    coder: Coder
    cells: int
    segments: int
    punished: int
    first_cell: int = 0
    first_winner: int = 0

    @property
    def columns(self) -> int:
        return self.values * self.coder.columns

    @property
    def active(self) -> int:
        return self.values * self.coder.active

    def check(self, rule: Rule, winners: int, prefix: str) -> None:
        """`winners` is the number that a new segment can reach, and `prefix` begins the names of the keys."""
        for holds, problem in (
            (self.coder.active < self.coder.columns, f"{prefix}active must be less than {prefix}columns"),
            (self.segments % self.cells == 0, f"{prefix}segments must be a multiple of {prefix}cells"),
            (
                self.columns * self.segments <= MAX_SEGMENTS,
                f"{prefix}columns times {prefix}segments, over all values, must be at most {MAX_SEGMENTS:,}",
            ),
            (self.active <= MAX_ACTIVE, f"{prefix}active, over all values, must be at most {MAX_ACTIVE:,}"),
            (
                rule.matching <= rule.synapses,
                f"{prefix}matching must be at most {prefix}synapses, or no segment could match",
            ),
            (
                rule.matching <= winners,
                f"{prefix}matching must be at most {winners}, the winner cells within reach, or nothing is learned",
            ),
        ):
            if not holds:
                raise ConfigError(problem)

    def ignorant(self, context_cells: int) -> Knowledge:
        pools = jnp.stack([self.coder.new_pool()] * self.values)
        return Knowledge(Memory.empty(self.segments * self.columns, context_cells), pools, jnp.int32(0))

    def silent(self) -> Activity:
        return Activity(jnp.zeros(self.columns * self.cells, bool), jnp.full(self.active, -1, jnp.int32))

    def overlaps(self, rule: Rule, known: Knowledge, context: Activity, ranked: Any = False) -> jax.Array:
        """`[segments, columns]`: connected synapses to the context. Inactive segments matter only if `ranked`."""
        floor = jnp.where(ranked, 1, rule.activation)
        return known.memory.overlaps(context.cells, rule.connected, floor).reshape(
            self.segments, self.columns
        )

    def decode(
        self, rule: Rule, known: Knowledge, overlaps: jax.Array, ranked: Any = None, rank: Any = 1
    ) -> tuple[jax.Array, jax.Array]:
        """The bucket that each region predicts, and whether any segment voted for it.

        The active segments vote. If `ranked` (AAD), the `rank` best in each region do, with any that tie.
        """
        buckets, voted = [], []
        for region, pool in zip(jnp.split(overlaps, self.values, axis=1), known.pools, strict=True):
            threshold = rule.activation
            if ranked is not None:
                threshold = jax.lax.cond(
                    ranked, _ranked_threshold, lambda *_: jnp.int32(rule.activation), region.ravel(), rank
                )
            votes = count(highest(region.reshape(-1, self.cells, self.coder.columns)) >= threshold, 0)
            buckets.append(self.coder.decode(pool, votes))
            voted.append(votes.any())
        return jnp.stack(buckets), jnp.stack(voted)

    def step(
        self,
        rule: Rule,
        known: Knowledge,
        context: Activity,
        overlaps: jax.Array,
        buckets: jax.Array,
        learning: jax.Array | None = None,
        salt: Any = 0,
    ) -> tuple[Knowledge, Activity, jax.Array]:
        """Takes in a bucket for each value. Returns the activity too, and which active columns were predicted.

        Args:
            learning: Whether each region learns. None also skips the choice of winners.
            salt: 32 random bits, for the choice of new synapses.
        """
        local = jax.vmap(self.coder.encode)(known.pools, buckets)
        columns = (local + self.coder.columns * np.arange(self.values, dtype=np.int32)[:, None]).ravel()
        known, activity, predicted = self.fire(rule, known, context, overlaps, columns, learning, salt)
        if learning is not None:
            known = known._replace(pools=jax.vmap(self.coder.adapt)(known.pools, buckets, local, learning))
        return known, activity, predicted

    def fire(
        self,
        rule: Rule,
        known: Knowledge,
        context: Activity,
        overlaps: jax.Array,
        columns: jax.Array,
        learning: jax.Array | None = None,
        salt: Any = 0,
    ) -> tuple[Knowledge, Activity, jax.Array]:
        """The sequence memory's step, for the distinct active `columns`, region by region."""
        slots = jnp.arange(self.segments, dtype=jnp.int32)[:, None]
        # A column's best segment has the highest key: by case, then by score, then by lowest slot.
        best = highest(_key(jnp.where(overlaps >= rule.activation, PREDICTED, NO_CONTEXT), overlaps, slots))
        keys = take(best, columns)
        if learning is not None:
            winners, rows = self._winners(rule, context), slots * self.columns + columns
            matches = known.memory.matches(context.cells, rows)
            weakness = SLOTS * rules.MAX_PERMANENCE - take(known.memory.segments.strength, rows).astype(
                jnp.int32
            )
            fresh = jnp.where(
                count(winners.eligible) >= rule.matching,
                _key(NEW, weakness, slots),
                _key(NO_CONTEXT, 0, slots),
            )
            burst = jnp.where(matches >= rule.matching, _key(MATCH, matches, slots), fresh).max(0)
            keys = jnp.where(_case(keys) == PREDICTED, keys, burst)
        predicted, owner = _case(keys) == PREDICTED, _slot(keys) % self.cells
        # For each column: the one cell that fires, `cells` for a burst, and -1 for none.
        each = jnp.arange(self.columns)
        firing = jnp.where(
            each == columns[:, None], jnp.where(predicted, owner, self.cells)[:, None], -1
        ).max(0)[:, None]
        cells = ((firing == jnp.arange(self.cells)) | (firing == self.cells)).ravel()
        if learning is None:
            return known, Activity(cells, self.silent().winners), predicted
        wrong = (firing[:, 0] < 0) & (_case(best) == PREDICTED) & jnp.repeat(learning, self.coder.columns)
        # Active columns rank last, so that the rows to write are distinct even when some need no change.
        scores = jnp.where(firing[:, 0] >= 0, -1, jnp.where(wrong, _score(best), 0))
        score, missed = top(scores, min(self.punished, self.columns - self.active))
        rows = jnp.concatenate(
            [_slot(keys) * self.columns + columns, _slot(take(best, missed)) * self.columns + missed]
        )
        changed = jnp.concatenate(
            [jnp.repeat(learning, self.coder.active) & (_case(keys) != NO_CONTEXT), score > 0]
        )
        known = self._learn(rule, known, context, winners, rows, changed, _case(keys), jnp.uint32(salt))
        return known, Activity(cells, self.first_cell + columns * self.cells + owner), predicted

    def census(self, known: Knowledge) -> dict[str, jax.Array]:
        """The working segments, their synapses, and the evictions."""
        segments = known.memory.segments
        working = segments.strength > 0
        synapses = count((segments.permanence > 0) & working[:, None])
        return {"segments": count(working), "synapses": synapses, "evictions": known.evictions}

    def _winners(self, rule: Rule, context: Activity) -> Winners:
        position = np.arange(len(context.winners)) - self.first_winner
        inner = (position >= 0) & (position < self.active)
        allowed = jnp.where(inner, rule.inner_share > 0, rule.inner_share < 1)
        return Winners(context.winners, (context.winners >= 0) & allowed, inner)

    def _learn(
        self,
        rule: Rule,
        known: Knowledge,
        context: Activity,
        winners: Winners,
        rows: jax.Array,
        changed: jax.Array,
        case: jax.Array,
        salt: jax.Array,
    ) -> Knowledge:
        def merged(right: jax.Array, wrong: jax.Array, old: jax.Array) -> jax.Array:
            return jnp.where(changed.reshape(-1, *[1] * (old.ndim - 1)), jnp.concatenate([right, wrong]), old)

        old = known.memory.read(rows)
        right, wrong = (
            jax.tree.map(lambda x, part=part: x[part], old)
            for part in (slice(self.active), slice(self.active, None))
        )
        evicted = changed[: self.active] & (case == NEW) & (right.strength > 0)
        right = rules.reinforced(rule, right, case == PREDICTED, case == NEW, context.cells, winners, salt)
        new = jax.tree.map(merged, right, rules.punished(rule, wrong, context.cells), old)
        return Knowledge(
            known.memory.written(rows, new, rule.connected), known.pools, known.evictions + count(evicted)
        )


def _ranked_threshold(overlaps: jax.Array, rank: Any) -> jax.Array:
    """The `rank`-th largest overlap, and at least 1."""
    return jnp.maximum(last_true(lambda least: count(overlaps >= least) >= rank, SLOTS), 1)


def joined(*activities: Activity) -> Activity:
    return Activity(*map(jnp.concatenate, zip(*activities, strict=True)))


def salt_of(key: jax.Array) -> jax.Array:
    return jax.random.key_data(key)[0]


def _key(case: Any, score: Any, slot: Any) -> Any:
    return case << 28 | score << 14 | (2**14 - 1 - slot)


def _case(key: jax.Array) -> jax.Array:
    return key >> 28


def _score(key: jax.Array) -> jax.Array:
    return key >> 14 & (2**14 - 1)


def _slot(key: jax.Array) -> jax.Array:
    return 2**14 - 1 - (key & (2**14 - 1))
