"""Exponents against known values, all in float32."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxchaos as jc
from jaxchaos.lyapunov import eq12, kaplan_yorke, largest, spectrum


def henon(state):
    return {"x": 1 - 1.4 * state["x"] ** 2 + state["y"], "y": 0.3 * state["x"]}


def test_logistic_map_from_many_starts():
    # In float32 a good share of these orbits fall onto 0 exactly, where the slope is 4.
    found = jax.jit(jax.vmap(lambda x: largest(lambda x: 4 * x * (1 - x), x)))(
        jnp.linspace(0.011, 0.489, 200)
    )
    np.testing.assert_allclose(found, np.log(2), atol=0.015)


def test_henon_map():
    start = {"x": 0.1, "y": 0.1}
    found = spectrum(henon, start, steps=200_000)
    np.testing.assert_allclose(found, [0.41922, -1.62319], atol=0.004)
    assert found.sum() == pytest.approx(np.log(0.3), abs=1e-5)
    assert kaplan_yorke(found) == pytest.approx(1.258, abs=0.003)
    assert largest(henon, start, steps=200_000) == pytest.approx(0.41922, abs=0.004)


@pytest.mark.parametrize("k", [None, 1, 2])
def test_linear_map_with_the_largest_last(k):
    matrix = jnp.array([[0.1, 0, 0], [0.3, -0.5, 0], [0, 0, 1.5]])
    np.testing.assert_allclose(
        spectrum(lambda x: matrix @ x, jnp.zeros(3), 500, 100, k), np.log([1.5, 0.5, 0.1])[:k], atol=1e-5
    )


@pytest.mark.parametrize("factor", [0.5, 1e-8, 1e-30, 1e20])
def test_short_runs_and_strong_contraction(factor):
    def step(x):
        return factor * x

    start = jnp.zeros(2)
    np.testing.assert_allclose(
        [largest(step, start, 1, 0), *spectrum(step, start, 3, 0)], np.log(factor), rtol=1e-5
    )


@pytest.mark.parametrize("factor", [0.5, 1e-8])
def test_eq12_below_the_resolution_of_float32(factor):
    assert eq12(lambda x: 1 + factor * x, jnp.ones(3)) == pytest.approx(np.log(factor), rel=1e-3)


def test_eq12_saturates_as_the_paper_s_does():
    def step(x):
        return 3.9 * x * (1 - x)

    one, other = np.float64(np.float32(0.3)), np.float64(np.float32(0.3)) + 1e-3
    for _ in range(15):
        one, other = step(one), step(other)
    assert eq12(step, 0.3, steps=15, direction=1.0) == pytest.approx(
        np.log(abs(one - other) / 1e-3) / 15, abs=1e-3
    )


def test_a_constant_map_is_finite():
    assert -100 < largest(jnp.ones_like, jnp.ones(2), 10, 0) < -80


def test_counters_and_keys_are_carried():
    def step(state):
        x, time, key = state
        return x * jnp.where(time % 2 == 0, 4.0, 0.5), time + 1, jax.random.fold_in(key, 0)

    assert spectrum(step, (0.0, 0, jax.random.key(0)), 1000, 0) == pytest.approx([np.log(2) / 2], abs=1e-6)


def test_kaplan_yorke_edges():
    np.testing.assert_allclose(
        kaplan_yorke([[-1, -2, -3], [1, 0, -0.5], [1, 0, -4], [0, -1, -1]]), [0, 3, 2.25, 1]
    )


@pytest.mark.parametrize(
    ("state", "options"), [(1, {}), (1.0, {"steps": 0}), (1.0, {"k": 2}), (1.0, {"transient": -1})]
)
def test_bad_arguments(state, options):
    with pytest.raises(jc.ConfigError):
        spectrum(lambda x: x, state, **options)


def test_networks_give_the_float64_reference_values():
    grid = {"agent.refractoriness": [3, 0], "agent.recurrent_range": [0.3, 0.5, 0.7, 1, 1.4, 2]}
    means = jc.exponents(grid=grid, seeds=100).summary()
    # Means of 100 other networks. Without refractoriness, each mean has a standard error of up to 0.017.
    by_eq12 = [-0.22, -0.09, 0.01, 0.10, 0.18, 0.21, -0.44, -0.28, -0.17, -0.07, 0.05, 0.14]
    converged = [-0.16, -0.05, 0.01, 0.10, 0.19, 0.30, -0.43, -0.27, -0.17, -0.10, -0.01, 0.07]
    for column, expected in ("lyapunov_eq12", by_eq12), ("lyapunov", converged):
        assert (abs(means[column] - expected) < np.repeat([0.02, 0.06], 6)).all()


def test_a_driven_network_with_no_recurrence_forgets_at_its_leak_rate():
    lane = jc.sweep(
        jc.ChaoticActorCritic(recurrent_range=0, refractoriness=0), "goal-reaching", episodes=0
    ).lane()
    assert jc.driven_exponent(lane, episodes=2) == pytest.approx(np.log(0.2), abs=1e-3)
