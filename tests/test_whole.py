"""Compiling whole leans on an XLA internal: it must take effect, change no result, and never meet what it cannot do."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import plan_of
from jax import lax

from jaxchaos.compiling import for_cpu
from jaxchaos.engine.programs import family_of
from jaxchaos.whole import batched, suits, whole

X = np.linspace(0.1, 0.9, 12, dtype=np.float32)


def varied(x, unused, empty):
    def step(y, key):
        i, order = (100 * y).astype(jnp.int32), jnp.argmax(y)
        parts = [
            jnp.arctan2(y, 1.0), jnp.ceil(y), jnp.cos(y), jnp.expm1(y), jnp.log1p(y), jax.nn.sigmoid(y), y**y, y[::-1],
            jnp.round(y), lax.rsqrt(y), jnp.sign(y), jnp.sin(y), jnp.tile(y[:6], 2), y[i % 12],
            lax.clz(i), jnp.nextafter(y, 2), y.argmin() + y[order],
            lax.population_count(i), jax.nn.relu(y), jnp.outer(y, y) @ y, jax.random.normal(key, (12,)),
            lax.cond(order > 3, jnp.tanh, jnp.exp, y), jnp.pad(y[1:], (1, 0)), lax.clamp(0.0, y, 0.5),
        ]  # fmt: skip
        return y, jnp.stack([jnp.broadcast_to(part, 12).astype(jnp.float32) for part in parts])

    # XLA folds the only use of `unused` away.
    return (
        lax.scan(step, x, jax.random.split(jax.random.key(0), 3))[1]
        + jnp.minimum(unused, jnp.uint32(0))
        + empty.sum()
    )


def is_one_call(text):
    entry = text[text.index("ENTRY") :]
    return "xla_cpu_small_call" in entry and " while(" not in entry


def test_results_are_the_same_without_it():
    arguments = X, np.uint32(3), np.zeros(0, np.float32)
    compiled = for_cpu(jax.jit(whole(varied)).lower(*arguments))
    assert is_one_call(compiled.as_text())
    np.testing.assert_allclose(compiled(*arguments), varied(*arguments), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        jnp.sort,
        jnp.fft.fft,
        lambda x: x.at[jnp.arange(3)].add(1),
        lambda x: jnp.linalg.qr(x.reshape(4, 3))[1],
        lambda x: x.reshape(4, 3) @ x.reshape(3, 4),
        lambda x: (x.reshape(4, 3).astype(jnp.bfloat16) @ x[:3].astype(jnp.bfloat16)).astype(jnp.float32),
        lambda x: lax.fori_loop(0, 2, lambda _, y: jnp.sort(-y), x),
    ],
)
def test_other_programs_are_left_alone(function):
    assert not suits(jax.make_jaxpr(function)(X).jaxpr)
    np.testing.assert_allclose(jax.jit(whole(function))(X), jax.jit(function)(X), rtol=1e-5, atol=1e-6)


def test_batched_is_vmap():
    def function(tree, scale):
        return {"sum": (scale * tree["x"]).sum(), "same": tree["x"]}

    arguments = {"x": X.reshape(4, 3)}, np.arange(4.0)
    jax.tree.map(np.testing.assert_allclose, batched(function)(*arguments), jax.vmap(function)(*arguments))


def test_the_chaotic_loop_is_compiled_whole():
    assert is_one_call(
        family_of(plan_of(agent="chaotic", env="goal-reaching")).alone("train").result().as_text()
    )
