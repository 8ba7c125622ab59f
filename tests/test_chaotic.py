"""The chaotic actor-critic and its task, against the paper's equations in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import plan_of
from hypothesis import given
from hypothesis import strategies as st

import jaxchaos as jc
from jaxchaos.engine import loop
from jaxchaos.engine.programs import family_of


def sigmoid(u):
    return 1 / (1 + np.exp(-u))


def inputs(position, goal, encoding):
    distance = np.linalg.norm(goal - position)
    walls = np.array([10 + position[0], 10 - position[0], 10 + position[1], 10 - position[1]])
    far = distance / (20 * np.sqrt(2))
    if encoding == "centred":
        return np.r_[far - 0.5, (goal - position) / distance, walls / 20 - 0.5]
    return np.r_[1 - far, (goal - position) / distance, np.exp(-walls / 2)]


def reference(start, position, goal, alpha, encoding, steps):
    """Eqs. 1 to 11 as printed, with weights indexed [to, from]."""
    start = jax.tree.map(np.float64, start)
    w_rec, w_h, w_o, v_h, v_o = (
        start.recurrent.T,
        start.actor.hidden.T,
        start.actor.output,
        start.critic.hidden.T,
        start.critic.output,
    )
    xi = eta = zeta = o = np.zeros(len(w_rec))
    a, c_h, c_o = np.zeros(2), 0 * w_h, 0 * w_o
    for _ in range(steps):
        x = inputs(position, goal, encoding)
        xi, eta = 0.2 * xi + 0.8 * w_h @ x, 0.2 * eta + 0.8 * w_rec @ o
        zeta = 0.9 * zeta - 0.1 * alpha * o
        o_new = sigmoid(2 * (xi + eta + zeta))
        a_new = sigmoid(w_o @ o_new) - 0.5
        c_h = (1 - abs(o_new - o))[:, None] * c_h + np.outer(o_new - o, x)
        c_o = (1 - abs(a_new - a))[:, None] * c_o + np.outer(a_new - a, o_new)
        o, a = o_new, a_new
        moved = position + a * abs(a).max() / np.linalg.norm(a)
        position = moved.clip(-9.5, 9.5)
        reached = np.linalg.norm(goal - position) < 1.5
        reward = 0.4 if reached else -0.01 * (abs(moved) > 9.5).any()
        h = sigmoid(v_h @ x) - 0.5
        v = sigmoid(v_o @ h) - 0.5
        v_next = (
            0 if reached else sigmoid(v_o @ (sigmoid(v_h @ inputs(position, goal, encoding)) - 0.5)) - 0.5
        )
        error = reward + 0.96 * v_next - v
        delta = error * (v + 0.5) * (0.5 - v)
        v_h, v_o = v_h + np.outer(delta * v_o * (h + 0.5) * (0.5 - h), x), v_o + delta * h
        w_h, w_o = w_h + 0.01 * error * c_h, w_o + 0.01 * error * c_o
        if reached:
            break
    return position, o, w_h.T, w_o, v_h.T, v_o


@pytest.mark.parametrize(("alpha", "encoding"), [(3, "proximity"), (0, "proximity"), (3, "centred")])
@pytest.mark.parametrize(
    ("position", "goal"),
    [((1, 2), (-5, 4)), ((9.49, 9.49), (0, 0)), ((-9.49, -9.49), (0, 0)), ((0, 1), (0, 0))],
)
def test_the_compiled_loop_follows_the_equations(alpha, encoding, position, goal):
    plan = plan_of(
        agent={"name": "chaotic", "refractoriness": alpha},
        env={"name": "goal-reaching", "encoding": encoding},
    )
    family, seed = family_of(plan), np.int32(3)
    carry = family.carry(family.alone("start").result()(plan, seed))
    episode = loop.new_episode(plan.seeded(3).training, 0, jc.GoalReaching.start(position, goal))
    steps = 1 if position == (0, 1) else 6
    leaves, _ = family.alone("train").result()(
        plan, seed, jax.tree.leaves(carry._replace(episode=episode)), np.int32(steps)
    )
    after = family.carry(leaves)
    place, *expected = reference(carry.agent, np.float64(position), np.float64(goal), alpha, encoding, steps)
    if steps > 1:
        np.testing.assert_allclose(after.episode.state.position, place, atol=1e-4)
    np.testing.assert_allclose(after.agent.neurons.output, expected[0], atol=1e-4)
    pairs = zip(
        (*after.agent.actor, *after.agent.critic),
        (*carry.agent.actor, *carry.agent.critic),
        expected[1:],
        strict=True,
    )
    for new, old, wanted in pairs:
        assert abs(wanted - old).max() > 1e-6
        np.testing.assert_allclose(new - old, wanted - old, atol=4e-7, rtol=2e-3)


def test_an_episode_starts_afresh():
    plan = plan_of(agent="chaotic", env="goal-reaching")
    agent, key = plan.training.agent, jax.random.key(0)
    fresh, (_, first) = agent.init(key, plan.training.task), plan.training.task.reset(key, 0)
    used, _ = agent.act(fresh, first._replace(value=first.value + 1), key, True)
    jax.tree.map(
        np.testing.assert_array_equal, agent.act(used, first, key, True), agent.act(fresh, first, key, True)
    )


@given(st.tuples(*[st.floats(-0.5, 0.5, width=32)] * 2))
def test_a_move_keeps_its_direction_within_the_disc(action):
    env = jc.GoalReaching()
    _, state, *_ = env.step_env(None, env.start((0, 0), (5, 5)), jnp.array(action), env.default_params)
    expected = np.array(action) * max(map(abs, action)) / (np.hypot(*action) + 1e-30)
    np.testing.assert_allclose(state.position, expected, atol=1e-6)


def test_starts_fill_the_field_and_are_apart():
    env = jc.GoalReaching()
    _, states = jax.vmap(env.reset_env, (0, None))(
        jax.random.split(jax.random.key(0), 20_000), env.default_params
    )
    assert np.linalg.norm(states.position - states.goal, axis=1).min() >= 1.5
    assert 9.49 < abs(states.position).max() <= 9.5
    assert 8.99 < abs(states.goal).max() <= 9


def test_it_learns_to_reach_the_goal():
    lanes = jc.sweep("chaotic", "goal-reaching", seeds=4, episodes=5000).lanes
    assert lanes["success"].all()
    assert lanes["steps_to_learn"].between(10_000, lanes["steps"]).all()


def test_a_subclass_that_changes_the_recurrent_weights_acts_on_the_new_ones():
    class Fading(jc.ChaoticActorCritic):
        def learn(self, state, transition, key):
            return state._replace(recurrent=0.5 * state.recurrent)

    def drive(**options):
        return jc.sweep(Fading(hidden=5), "goal-reaching", steps=4, **options).lane().state.neurons.drive

    # A chunk begins from the stored state, which holds nothing computed ahead.
    np.testing.assert_array_equal(drive(), drive(chunk=1))
