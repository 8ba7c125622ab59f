"""How segments are stored, and how their synapses to a set of active cells are counted.

Every segment is a row of `SLOTS` synapses, which is all that the learning rule sees. Beside the rows, each
segment keeps a bit mask of its connected cells, so that counting is a few ANDs and population counts. With up
to `BITS` cells the masks are exact. With more, cells share bits, the masks give an upper bound, and the few
segments that pass it are counted from their rows.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from jaxchaos.models.cla.selection import count
from jaxchaos.types import InPlace

SLOTS = 32
BITS = 256


class Segments(NamedTuple):
    """Some segments, one a row.

    Attributes:
        cell, permanence: `[rows, SLOTS]`. A permanence is from 0 to 200, and 0 means no synapse.
        accuracy, age: ρ, and the number of predictions that it averages over.
        strength: The sum of the permanences, or 0 if the segment has too few synapses to match.
    """

    cell: jax.Array
    permanence: jax.Array
    accuracy: jax.Array
    age: jax.Array
    strength: jax.Array


class Memory(InPlace):
    """All of a predictor's segments. Segment s of column c is row s * columns + c.

    Attributes:
        connected: `[words, rows]`, the masks of connected synapses.
        aid: With exact masks, `[words, rows]`, those of all synapses. Otherwise `[1, rows]`, the number of
            connected synapses that share a bit with another.
    """

    segments: Segments
    connected: jax.Array
    aid: jax.Array

    @classmethod
    def empty(cls, rows: int, cells: int) -> "Memory":
        index = jnp.zeros((rows, SLOTS), np.min_scalar_type(cells - 1))
        small = jnp.zeros(rows, jnp.int16)
        segments = Segments(
            index, jnp.zeros_like(index, jnp.uint8), jnp.zeros(rows, jnp.float32), small, small
        )
        masks = jnp.zeros((-(-min(cells, BITS) // 32), rows), jnp.uint32)
        return cls(segments, masks, masks if cells <= BITS else masks[:1])

    @property
    def exact(self) -> bool:
        return self.segments.cell.dtype == jnp.uint8

    def read(self, rows: jax.Array) -> Segments:
        """These rows, widened so that arithmetic on them cannot wrap."""
        parts = (take(table, rows) for table in self.segments)
        return Segments(*(part if part.dtype == jnp.float32 else part.astype(jnp.int32) for part in parts))

    def written(self, rows: jax.Array, segments: Segments, threshold: Any) -> "Memory":
        """With these distinct rows replaced. A synapse is connected from the permanence `threshold` up."""
        linked, bits = segments.permanence >= threshold, _bit(segments.cell)
        connected = _masks(bits, linked, len(self.connected))
        if self.exact:
            aid = _masks(bits, segments.permanence > 0, len(self.connected))
        else:
            aid = count(linked, 1) - count(lax.population_count(connected), 0)[None]
        new = jax.tree.map(
            lambda part, table: part.astype(table.dtype), Memory(segments, connected, aid), self
        )
        return _put(self, rows, new)

    def overlaps(self, context: jax.Array, threshold: Any, floor: Any) -> jax.Array:
        """Each segment's connected synapses to the cells in `context`. A count below `floor` may read as less."""
        found = _common(self.connected, context)
        if self.exact:
            return found
        suspects = found + self.aid[0].astype(jnp.int32) >= floor
        return _recount(self.segments.cell, self.segments.permanence, context, threshold, suspects)

    def matches(self, context: jax.Array, rows: jax.Array) -> jax.Array:
        """The synapses from these rows to the cells in `context`, whether connected or not."""
        if self.exact:
            return take(_common(self.aid, context), rows)
        return _tally(take(self.segments.cell, rows), take(self.segments.permanence, rows), context, 1)


def take(table: jax.Array, rows: Any) -> jax.Array:
    return table.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def among(context: jax.Array, cell: jax.Array) -> jax.Array:
    """`context[cell]`. For few cells, a test of bits is several times faster than the look-up."""
    if len(context) > BITS:
        return take(context, cell)
    words = _packed(jnp.pad(context, (0, -len(context) % 32)))
    word = sum(jnp.where(cell >> 5 == number, each, 0) for number, each in enumerate(words))
    return word >> (cell & 31).astype(jnp.uint32) & 1 > 0


def _tally(cell: jax.Array, permanence: jax.Array, context: jax.Array, threshold: Any) -> jax.Array:
    return count(among(context, cell.astype(jnp.int32)) & (permanence.astype(jnp.int32) >= threshold), -1)


def _bit(cell: Any) -> Any:
    """A cell's place in a mask. Each block of `BITS` cells is shuffled in its own way, and the first not at all."""
    block = cell >> 8
    return (cell * (74 * block + 1) + 101 * block) & (BITS - 1)


def _masks(bits: jax.Array, flags: jax.Array, words: int) -> jax.Array:
    ones = jnp.where(flags, jnp.uint32(1) << (bits & 31).astype(jnp.uint32), 0)
    return jnp.bitwise_or.reduce(jnp.where(bits >> 5 == jnp.arange(words)[:, None, None], ones, 0), axis=-1)


def _common(masks: jax.Array, context: jax.Array) -> jax.Array:
    padded = jnp.pad(context, (0, -len(context) % (32 * len(masks))))
    if len(padded) > BITS:
        cells_by_bit = np.argsort(_bit(np.arange(len(padded))), kind="stable").reshape(BITS, -1).T
        padded = take(padded, cells_by_bit.astype(np.int32)).any(0)
    return sum(
        lax.population_count(mask & word).astype(jnp.int32)
        for mask, word in zip(masks, _packed(padded), strict=True)
    )  # type: ignore[return-value]


def _packed(flags: jax.Array) -> jax.Array:
    return jnp.where(flags.reshape(-1, 32), np.uint32(1) << np.arange(32, dtype=np.uint32), 0).sum(
        1, dtype=jnp.uint32
    )


def _one_by_one(together: Any) -> Any:
    """Marks a loop that suits a lane alone. Under `vmap`, `together` gives the same result in its place."""

    def decorate(alone: Any) -> Any:
        function = custom_vmap(alone)

        @function.def_vmap
        def _(size: int, batched: list, *arguments: Any) -> tuple:
            axes = jax.tree.map(lambda flag: 0 if flag else None, batched)
            result = jax.vmap(together, axes, axis_size=size)(*arguments)
            return result, jax.tree.map(lambda _: True, result)

        return function

    return decorate


def _recount_all(
    cell: jax.Array, permanence: jax.Array, context: jax.Array, threshold: Any, suspects: jax.Array
) -> jax.Array:
    return jnp.where(suspects, _tally(cell, permanence, context, threshold), 0)


@_one_by_one(_recount_all)
def _recount(
    cell: jax.Array, permanence: jax.Array, context: jax.Array, threshold: Any, suspects: jax.Array
) -> jax.Array:
    # Bit b of word w is row b * words + w: packed this way round, it is vectorised.
    planes = jnp.pad(suspects, (0, -len(suspects) % 32)).reshape(32, -1)
    words = functools.reduce(
        jnp.bitwise_or, (plane.astype(jnp.uint32) << bit for bit, plane in enumerate(planes))
    )

    def visit(number: jax.Array, counts: jax.Array) -> jax.Array:
        def highest(carry: tuple) -> tuple:
            word, counts = carry
            place = 31 - lax.clz(word)
            row = len(words) * place.astype(jnp.int32) + number
            exact = _tally(cell[row], permanence[row], context, threshold)
            return word ^ (1 << place), lax.dynamic_update_index_in_dim(counts, exact, row, 0)

        return lax.while_loop(lambda carry: carry[0] > 0, highest, (words[number], counts))[1]

    return lax.fori_loop(jnp.int32(0), jnp.int32(len(words)), visit, jnp.zeros(len(suspects), jnp.int32))


ROW_AXES = Memory(Segments(0, 0, 0, 0, 0), 1, 1)  # type: ignore[arg-type]


def _scatter(memory: Memory, rows: jax.Array, new: Memory) -> Memory:
    def put(table: jax.Array, part: jax.Array, axis: int) -> jax.Array:
        return table.at[(slice(None),) * axis + (rows,)].set(
            part, unique_indices=True, mode="promise_in_bounds"
        )

    return jax.tree.map(put, memory, new, ROW_AXES)


@_one_by_one(_scatter)
def _put(memory: Memory, rows: jax.Array, new: Memory) -> Memory:
    def put_row(number: jax.Array, memory: Memory) -> Memory:
        def put(table: jax.Array, part: jax.Array, axis: int) -> jax.Array:
            row = lax.dynamic_slice_in_dim(part, number, 1, axis, allow_negative_indices=False)
            return lax.dynamic_update_slice_in_dim(
                table, row, rows[number], axis, allow_negative_indices=False
            )

        return jax.tree.map(put, memory, new, ROW_AXES)

    return lax.fori_loop(jnp.int32(0), jnp.int32(len(rows)), put_row, memory)
