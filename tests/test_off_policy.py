"""Replay, memory, and each update rule on tasks with known values."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import CORRIDOR, TINY_NETWORK, plan_of
from scipy import stats

import jaxchaos as jc
from jaxchaos import registry
from jaxchaos.engine.programs import family_of
from jaxchaos.models.networks import Memory
from jaxchaos.models.replay import Batch, Inputs, Ring

SIX = ["ddpg", "td3", "sac", "lstm-ddpg", "lstm-td3", "lstm-sac"]
KEY = jax.random.key(0)


def tiny(name, **fields):
    plan = plan_of(agent={"name": name, **TINY_NETWORK, **fields}, env="mountain-car")
    agent = plan.training.agent
    return agent, jax.jit(agent.init)(KEY, plan.training.task)


@jax.jit
def marked_batch(steps):
    """Step t is marked t + 1, and an episode starts every 7 steps, in a ring of 20."""

    def add(step, ring):
        return ring.added(step, True, step + 1, -step - 1, step + 2, step + 1, step % 7 == 6, step % 7 == 0)

    ring = jax.lax.fori_loop(0, steps, add, Ring.empty(20, 1, 1))
    return ring.sample(jax.random.bits(KEY, (500,)), steps - 1, actions=1, history=3)


@pytest.mark.parametrize("steps", [1, 2, 19, 20, 21, 22, 45, 1_000_003])
def test_windows_are_written_consecutive_and_within_one_episode(steps):
    batch = jax.device_get(marked_batch(steps))
    marks = batch.inputs.now[:, 0].astype(int)
    assert set(marks) == set(range(1 if steps <= 20 else steps - 16, steps + 1))
    for inputs, last in (batch.inputs, marks - 1), (batch.next_inputs, marks):
        earlier = last[:, None] + np.arange(-2, 1)
        expected = np.where((earlier - 1) // 7 == (marks[:, None] - 1) // 7, earlier, 0)
        np.testing.assert_array_equal(inputs.past, np.stack([expected, -expected], -1))
    np.testing.assert_array_equal(batch.next_inputs.now[:, 0], marks + 1)


def test_a_lane_that_waits_writes_nothing():
    assert not Ring.empty(4, 1, 1).added(0, False, 1, 1, 1, 1, 1, 1).rows.any()


def test_the_memory_is_an_lstm():
    past = np.random.default_rng(0).normal(size=(4, 3))
    params = Memory(5).init(KEY, past)
    layers, cell, output = params["params"], np.zeros(5), np.zeros(5)
    for row in past:
        embedded = np.maximum(row @ layers["embedding"]["kernel"], 0)
        i, f, o, g = np.split(
            embedded @ layers["input_gates"]["kernel"] + output @ layers["recurrent_gates"]["kernel"], 4
        )
        cell = cell / (1 + np.exp(-f)) + np.tanh(g) / (1 + np.exp(-i))
        output = np.tanh(cell) / (1 + np.exp(-o))
    np.testing.assert_allclose(Memory(5).apply(params, past), output, atol=1e-6)


@pytest.mark.parametrize("name", SIX)
def test_targets_bootstrap_unless_terminated(name):
    agent, state = tiny(name, discount=0.5)

    def constant(network, value):
        zeros = jax.tree.map(np.zeros_like, network)
        zeros["params"]["output"]["bias"] += value
        return zeros

    critics = [
        constant(each, value) for each, value in zip(state.weights.critics.target, (4.0, 2.0), strict=False)
    ]
    actor = constant(state.weights.actor.params, 0.0)
    weights = state.weights._replace(
        critics=state.weights.critics._replace(target=critics),
        actor=state.weights.actor._replace(params=actor),
    )
    inputs = jax.tree.map(lambda x: jnp.stack([x, x]), state.inputs)
    batch = Batch(inputs, jnp.zeros((2, 1)), jnp.ones(2), inputs, terminated=jnp.array([0.0, 1.0]))
    # SAC's action is tanh of a standard normal draw, here 0.3, and its temperature is 0.1.
    entropy = -(stats.norm.logpdf(0.3) - np.log(1 - np.tanh(0.3) ** 2))
    following = 4 if "ddpg" in name else 2 + 0.1 * entropy * ("sac" in name)
    np.testing.assert_allclose(
        jax.jit(agent.target)(weights, batch, jnp.full((2, 1), 0.3)), [1 + 0.5 * following, 1], rtol=1e-6
    )


@pytest.mark.parametrize("name", ["ddpg", "td3", "sac", "lstm-td3"])
def test_each_rule_finds_the_known_values_and_action(name):
    agent = {
        "name": name,
        "hidden": 32,
        "batch_size": 32,
        "warmup": 200,
        "discount": 0.5,
        "polyak": 0.95,
        "actor_rate": 3e-4,
    }
    agent |= {"temperature": 1e-3, "temperature_rate": 0} if name == "sac" else {"target_noise": 0}
    agent |= {"history": 2} if "lstm" in name else {}
    env = CORRIDOR, CORRIDOR.default_params.replace(action_reward=1.0)
    rollout = jc.sweep(agent, env, steps=6000, evaluation={"episodes": 1}).lane().rollout()
    np.testing.assert_allclose(rollout["value"][0, :3], [1.75, 1.5, 1], atol=0.1)
    np.testing.assert_allclose(rollout["action"][0, :3, 0], 0.5, atol=0.2)


def test_an_episode_s_first_action_ignores_the_last_episode():
    agent, fresh = tiny("lstm-td3", warmup=0)
    used = fresh._replace(
        inputs=Inputs(fresh.inputs.now + 1, fresh.inputs.past + 1),
        action=fresh.action + 1,
        noise=fresh.noise + 1,
    )
    act = jax.jit(agent.act, static_argnums=3)
    for training in True, False:
        for first in True, False:
            seen = jc.Observation(jnp.array([-0.5, 0.0]), jnp.ones(2, bool), jnp.bool(first))
            actions = [act(state, seen, KEY, training)[1] for state in (fresh, used)]
            assert np.array_equal(*actions) == first


@pytest.mark.parametrize("width", [None, 2])
def test_no_step_copies_the_replay_buffer(width):
    family = family_of(
        plan_of(agent={"name": "td3", **TINY_NETWORK, "buffer_size": 7777}, env="mountain-car")
    )
    program = (
        family.in_lockstep("train", jax.devices()[0], width) if width else family.alone("train")
    ).result()
    loops = program.as_text().partition("ENTRY")[0]
    assert re.search(r"7777,8\]\S* dynamic-update-slice\(", loops)
    assert not re.search(r"7777,8\]\S* (copy|select)\(", loops)


def test_td3_solves_pendulum_with_its_defaults():
    assert jc.sweep(registry.agent("td3"), "gymnax:Pendulum-v1", steps=20_000).lanes["eval_return"][0] > -200
