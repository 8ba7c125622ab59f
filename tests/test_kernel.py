"""The GPU kernel against plain JAX. With no GPU that runs it, its body runs on the CPU, a lane at a time."""

import contextlib
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import CORRIDOR, RANGE, Counter, assert_same_run, plan_of, small
from jax import lax
from jax.experimental import pallas

import jaxchaos as jc
from jaxchaos.engine import kernel, lockstep, registers
from jaxchaos.engine.programs import family_of

ON_GPU, LAUNCH = kernel.runs_on(jax.devices()[0]), kernel.launch
FLOATS = np.float32([0, -0.0, 1, -1, 0.3, -2.5, 1e-4, 7, 90, -90, 3e4, np.inf, -np.inf, np.nan])
INTEGERS = np.int32([0, 1, -1, 2, -7, 2**31 - 1, -(2**31), 2**24 + 1])
VALUES = {"f": FLOATS, "i": INTEGERS, "b": np.array([False, True])}
UNARY = "neg abs square sqrt rsqrt exp log tanh sin cos not".split()  # noqa: SIM905


def emulated(body, inputs, outputs):
    shared = jax.ShapeDtypeStruct((kernel.MAX_SHARED, registers.THREADS), "int32")
    return pallas.pallas_call(
        lambda *refs: body(refs[: len(inputs)], refs[len(inputs) : -1], refs[-1]),
        out_shape=[*outputs, shared],
        interpret=True,
    )(*inputs)[:-1]


@pytest.fixture
def anywhere(monkeypatch):
    if not ON_GPU:
        monkeypatch.setattr(kernel, "launch", emulated)
        monkeypatch.setattr(kernel, "runs_on", lambda device: True)


def once(function):
    """`function`, as a single step in the kernel, over the first axis of its arguments."""

    def lane(*arguments):
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *arguments))
        carry = jnp.bool(True), blank
        return kernel.repeat(
            lambda _, c: c[0], lambda x, c: (~c[0], function(*x)), lambda _, c: c, arguments, carry
        )[1]

    return jax.jit(jax.vmap(lane))


def assert_lowers(function, arguments):
    if jax.__version_info__ < kernel.OLDEST_JAX:
        return
    with mock.patch.object(kernel, "launch", LAUNCH):
        lowered = jax.jit(lambda *each: function(*each)).trace(*arguments).lower(lowering_platforms=("cuda",))
    assert "mosaic_gpu" in lowered.as_text()


def assert_as_plain_jax(function, *arguments):
    assert_lowers(once(function), arguments)
    with jax.default_matmul_precision("highest"):
        found, expected = once(function)(*arguments), jax.jit(jax.vmap(function))(*arguments)
    for name, truth in expected.items():
        assert found[name].dtype == truth.dtype
        close = {"rtol": 1e-5, "atol": 1e-5} if truth.dtype == "float32" else {"rtol": 0}
        np.testing.assert_allclose(found[name], truth, err_msg=name, **close)


def every_operation(x, y):
    found = {}
    for name, kinds in registers.ELEMENTWISE.items():
        if x.dtype.kind in kinds:
            function = getattr(lax, name, None) or getattr(lax, f"bitwise_{name}")
            found[name] = function(x) if name in UNARY else function(x, y)
    found |= {"where": jnp.where(y.astype(bool), x, y), "float": x.astype(jnp.float32)}
    found["signed"] = jnp.maximum(jnp.where(x.astype(bool), -1, 1), -2) < 0
    if x.dtype.kind == "f":
        return found | {"finite": jnp.isfinite(x), "cube": x**3, "sigmoid": jax.nn.sigmoid(x)}
    return found | {"integer": x.astype(jnp.int32)}


@pytest.mark.usefixtures("anywhere")
@pytest.mark.parametrize("shape", [(), (9,)], ids=["scalars", "vectors"])
@pytest.mark.parametrize("kind", VALUES)
def test_every_operation_on_awkward_values(kind, shape):
    pairs = (np.resize(each, (each.size, *shape)) for each in np.meshgrid(VALUES[kind], VALUES[kind]))
    assert_as_plain_jax(every_operation, *pairs)


def moves_and_sums(matrix, row, column, block):
    return {
        "row product": column @ matrix,
        "column product": matrix @ row,
        "matrix product": block[0].T @ block[1],
        "batched product": jnp.einsum("bij,bkj->bik", block, block),
        "outer product": jnp.outer(column[:2], row),
        "sum": matrix.sum(),
        "sums": matrix.sum(0),
        "part of a sum": row[:-1].sum(),
        "extremes": jnp.stack([row.max(), block.min()]),
        "flags": jnp.stack([(row > -1).all(), (block > 2).any()]),
        "shifted": jnp.concatenate([row[1:], row[:1]]) * row,
        "moved": jnp.split(block.transpose(2, 0, 1).reshape(3, 4)[::-1, ::2], [1])[1],
        "counted": row * jnp.arange(len(row)) + np.linspace(0, 1, len(row), dtype=np.float32),
        "filled": jnp.full_like(row, column[0]),
        "rectified": jax.nn.relu(jnp.unstack(block)[1]),
    }


@pytest.mark.usefixtures("anywhere")
@pytest.mark.parametrize(("rows", "columns"), [(2, 8), (3, 37), (9, 10), (2, 128)])
def test_moves_and_sums(rows, columns):
    shapes = (rows, columns), (columns,), (rows,), (2, 2, 3)
    random = np.random.default_rng(columns)
    assert_as_plain_jax(moves_and_sums, *(random.standard_normal((5, *each), np.float32) for each in shapes))


@pytest.mark.parametrize(
    ("tables", "fuses"),
    [
        ({"agent": "chaotic", "env": "goal-reaching"}, True),
        ({"agent": {"name": "chaotic", "hidden": 128}, "env": "mountain-car-3d"}, True),
        ({"agent": {"name": "chaotic", "hidden": 129}, "env": "goal-reaching"}, False),
        ({"agent": "chaotic", "env": "goal-reaching", "sensors": {"missing": 0.5}}, False),
        ({"agent": "td3", "env": "mountain-car"}, False),
    ],
)
@pytest.mark.usefixtures("anywhere")
def test_what_fuses_lowers_for_a_gpu(tables, fuses):
    function, arguments = family_of(plan_of(**tables)).staged("train", 16, fused=True)
    with contextlib.nullcontext() if fuses else pytest.raises(registers.Unsuited):
        jax.eval_shape(function, *arguments)
        assert_lowers(function, arguments)


@pytest.mark.usefixtures("anywhere")
def test_a_sweep_agrees_with_the_cpu_where_there_is_no_chaos():
    calm = {
        "agent": {"name": "chaotic", "hidden": 37},
        "grid": {RANGE: [0.05, 0.1]},
        "episodes": 8,
        "steps": 450,
    }
    alone, fused = small(changes=calm, layout="alone"), small(changes=calm, layout="lockstep", workers=1)
    assert fused.record["launches"][0]["kernel"]
    pd.testing.assert_frame_equal(alone.lanes, fused.lanes, rtol=1e-3, atol=1e-3)
    for name, array in jc.Lane(alone, 5).arrays.items():
        np.testing.assert_allclose(jc.Lane(fused, 5).arrays[name], array, atol=1e-3, err_msg=name)


@pytest.mark.usefixtures("anywhere")
def test_a_step_that_does_not_suit_the_kernel_runs_without_it(caplog):
    run = jc.sweep(Counter(), CORRIDOR, episodes=10, layout="lockstep")
    assert (run.lanes["counted"][0], run.record["launches"][0]["kernel"]) == (30, False)
    assert not [each for each in caplog.records if each.levelname == "WARNING"]


@pytest.mark.usefixtures("anywhere")
def test_other_lanes_and_narrowing_change_no_bit(monkeypatch):
    monkeypatch.setattr(lockstep, "MIN_FUSED_WIDTH", 2)
    monkeypatch.setattr(kernel, "ROUNDS", 2)
    tables = {"grid": {"env.max_steps_in_episode": [3, 50, 200]}, "seeds": 2, "episodes": 6}
    assert_same_run(*(small(changes=tables, layout="lockstep", workers=1, block=block) for block in (0, 2)))


@pytest.mark.usefixtures("anywhere")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x & 1,
        lambda x: jnp.sort(x),
        lambda x: (x / 2).astype(int),
        lambda x: jax.debug.print("{}", x) or x + 1,
        lambda x: jnp.broadcast_to(x[::-1], (64, 128)),
    ],
)
def test_what_is_untested_or_too_long_is_refused(function):
    with pytest.raises(registers.Unsuited):
        once(function)(np.zeros((1, 128), np.int32))
