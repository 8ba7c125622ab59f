"""The CLA's parts: coding, the sequence memory and ASA."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cla_reference import Reference
from hypothesis import given
from hypothesis import strategies as st

from jaxchaos.models.cla import rule as rules
from jaxchaos.models.cla.coding import CONNECTED, INITIAL, Coder
from jaxchaos.models.cla.common import CommonSettings
from jaxchaos.models.cla.predictor import Activity, Predictor, joined
from jaxchaos.models.cla.selection import top
from jaxchaos.models.cla.synapses import Segments

SMALL = Predictor(1, Coder(32, 4), cells=4, segments=4, punished=3)
RULE = CommonSettings().rule(4, 3, 3, 1.0)


@functools.partial(jax.jit, static_argnums=0)
def fire(predictor, rule, known, context, columns, learning, salt):
    overlaps = predictor.overlaps(rule, known, context)
    return predictor.fire(rule, known, context, overlaps, columns, jnp.array([learning]), salt)


def synapses_of(known):
    segments = jax.device_get(known.memory.segments)
    return [
        {int(c): int(p) for c, p in zip(*row, strict=True) if p}
        for row in zip(segments.cell, segments.permanence, strict=True)
    ]


class Letters:
    """A memory that is shown letters, each four columns of its own."""

    def __init__(self):
        self.known = SMALL.ignorant(128)

    def show(self, *words, times=1, learning=True):
        for word in words * times:
            self.activity = SMALL.silent()
            for letter in word:
                columns = 4 * "ABCDXYZ".index(letter) + np.arange(4, dtype=np.int32)
                self.known, self.activity, self.predicted = fire(
                    SMALL, RULE, self.known, self.activity, columns, learning, np.uint32(1)
                )
        return self

    def expects(self, word):
        self.show(word, learning=False)
        columns = np.flatnonzero(SMALL.overlaps(RULE, self.known, self.activity).max(0) >= RULE.activation)
        return "".join(sorted({"ABCDXYZ"[column // 4] for column in columns}))


@pytest.mark.parametrize(
    ("outer_cells", "share", "alpha"), [(20, 0.75, 1.0), (20, 0.0, 0.3), (20, 1.0, 1.0), (700, 0.5, 2.0)]
)
def test_every_synapse_matches_the_plain_reference(outer_cells, share, alpha):
    predictor = Predictor(1, Coder(14, 4), cells=2, segments=4, punished=2)
    rule, random = CommonSettings(alpha=alpha, decrement=15).rule(6, 3, 3, share), np.random.default_rng(0)
    patterns = [
        (random.permutation(14)[:4].astype(np.int32), random.permutation(outer_cells)[:5]) for _ in range(12)
    ]
    known, reference, own, hits = (
        predictor.ignorant(28 + outer_cells),
        Reference(predictor, rule),
        predictor.silent(),
        0,
    )
    assert known.memory.exact == (outer_cells == 20)
    for step in range(400):
        columns, outer = patterns[step % 6 if random.random() < 0.7 else random.integers(12)]
        context = joined(own, Activity(np.isin(np.arange(outer_cells), outer), (28 + outer).astype(np.int32)))
        learning, salt, before = bool(random.random() < 0.9), random.integers(2**32, dtype=np.uint32), known
        known, own, predicted = fire(predictor, rule, known, context, columns, learning, salt)
        cells, winners = reference.step(
            set(np.flatnonzero(context.cells)), context.winners.tolist(), columns.tolist(), learning, salt
        )
        assert (set(np.flatnonzero(own.cells)), own.winners.tolist()) == (cells, winners)
        segments = [column[slot] for slot in range(4) for column in reference.columns]
        assert synapses_of(known) == [each.synapses for each in segments]
        hits += int(predicted.sum())
    assert known.memory.segments.strength.tolist() == [reference.strength(each) for each in segments]
    np.testing.assert_allclose(
        known.memory.segments.accuracy, [each.accuracy for each in segments], atol=1e-5
    )
    assert known.evictions == reference.evictions > 0
    assert hits > 100
    # The masks are what the rows imply, and the batched forms give what the loops do.
    rows = jnp.arange(56)
    jax.tree.map(
        np.testing.assert_array_equal,
        known.memory,
        predictor.ignorant(28 + outer_cells).memory.written(rows, known.memory.read(rows), rule.connected),
    )
    batched = jax.jit(
        jax.vmap(lambda known: fire(predictor, rule, known, context, columns, learning, salt)[0])
    )(jax.tree.map(lambda x: x[None], before))
    jax.tree.map(lambda one, many: np.testing.assert_array_equal(one, many[0]), known, batched)


def test_an_unpredicted_column_bursts_and_with_no_context_learns_nothing():
    letters = Letters().show("A")
    assert np.flatnonzero(letters.activity.cells).tolist() == list(range(16))
    assert letters.activity.winners.tolist() == [0, 4, 8, 12]
    assert not any(synapses_of(letters.known))
    assert not SMALL.silent().cells.any()


def test_a_predicted_column_fires_one_cell():
    letters = Letters().show("AB", times=3)
    assert letters.predicted.all()
    assert (
        np.flatnonzero(letters.activity.cells).tolist()
        == letters.activity.winners.tolist()
        == [16, 20, 24, 28]
    )
    assert [each for each in synapses_of(letters.known) if each] == [
        dict.fromkeys([0, 4, 8, 12], 42 + 2 * 20)
    ] * 4


def test_with_learning_off_nothing_changes():
    letters = Letters().show("ABC", "XBY", times=3)
    before = letters.known
    jax.tree.map(np.testing.assert_array_equal, letters.show("ABZ", "CDA", learning=False).known, before)


def test_high_order_sequences():
    letters = Letters().show("ABCD", "XBCY", times=150)
    assert (letters.expects("ABC"), letters.expects("XBC")) == ("D", "Y")


def test_a_full_column_recycles_its_weakest_segment():
    letters = Letters().show("AB", times=5).show("CB", "DB", "XB", times=2).show("CB", "XB")
    assert letters.known.evictions == 0
    letters.show("YB", times=2)
    assert letters.known.evictions == 4
    assert [letters.expects(each) for each in "ACDXY"] == ["B", "B", "", "B", "B"]


def test_a_burst_of_noise_does_not_evict_what_is_well_learned():
    letters, random = Letters().show("ABCD", times=20), np.random.default_rng(0)
    for _ in range(300):
        columns = random.permutation(32)[:4].astype(np.int32)
        letters.known, letters.activity, _ = fire(
            SMALL, RULE, letters.known, letters.activity, columns, True, np.uint32(1)
        )
    assert letters.known.evictions > 500
    assert letters.expects("ABC") == "D"


def test_asa_by_hand():
    rule = CommonSettings().rule(12, 9, 9, 1.0)
    assert rules.asa_growth(rule, jnp.int32(12), jnp.int32(12 - 8), jnp.float32(0.5)) == 2
    permanence = jnp.zeros((1, 32), int).at[0, :12].set(42)
    new = Segments(jnp.arange(32)[None, ::-1], permanence, jnp.ones(1), jnp.ones(1, int), permanence.sum(1))
    missed = rules.punished(rule, new, jnp.ones(32, bool))
    assert missed.accuracy == 0.5
    assert missed.permanence[0, :12].tolist() == [40] * 11 + [0]


@given(st.lists(st.integers(-1, 5), min_size=9, max_size=9))
def test_top_breaks_ties_toward_the_lowest(scores):
    assert (
        jax.jit(top, static_argnums=1)(jnp.array(scores), 4)[1].tolist()
        == np.argsort(-np.array(scores), kind="stable")[:4].tolist()
    )


@pytest.mark.parametrize("scale", [0, 2])
def test_decoding_inverts_encoding(scale):
    coder = Coder(32, 6, scale)
    buckets, pool = jnp.arange(27) * max(scale, 1), coder.new_pool()
    votes = jax.vmap(lambda bucket: jnp.zeros(32, int).at[coder.encode(pool, bucket)].set(1))(buckets)
    # A pooler has two buckets to a column, and at the low end they tie.
    np.testing.assert_allclose(jax.vmap(coder.decode, (None, 0))(pool, votes), buckets, atol=scale // 2)
    np.testing.assert_array_equal(coder.bucket(coder.unit(buckets)), buckets)
    assert coder.decode(pool, jnp.zeros(32, int)) == buckets[13]


def test_the_pooler_by_hand():
    coder = Coder(32, 6, scale=2)
    pool, bucket = coder.new_pool(), jnp.int32(26)
    columns = coder.encode(pool, bucket)
    assert sorted(columns.tolist()) == list(range(13, 19))
    assert coder.decode(pool, jnp.zeros(32, int).at[columns].set(1)) == 26
    assert coder.encode(0 * pool + CONNECTED - 1, bucket).tolist() == list(
        range(6)
    )  # All overlaps are equal.
    change = coder.adapt(pool, bucket, columns, True) - INITIAL
    assert change[13].tolist() == [-10] * 5 + [4000] * 7  # Column 13 sees bits 21 to 32.
    assert not change[:13].any()


def test_aad_decodes_from_segments_that_the_threshold_misses():
    overlaps = jnp.zeros((4, 32), jnp.int32).at[1, 3:7].set(2).at[0, 20].set(1)
    decode = functools.partial(SMALL.decode, RULE, SMALL.ignorant(128), overlaps)
    assert [int(each[0]) for each in decode(ranked=True, rank=4)] == [3, True]
    assert [int(each[0]) for each in decode(ranked=False, rank=4)] == [14, False]
