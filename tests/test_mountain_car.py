"""The mountain cars against Gymnasium, sensor faults, and the controls against their reference figures."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import plan_of

import jaxchaos as jc
from jaxchaos import registry


@pytest.mark.parametrize(("start", "push"), [(-0.45, 1.0), (-0.5, 1.7), (-0.58, 1.0)])
def test_whole_trajectories_through_the_wall_match_gymnasium(start, push):
    theirs, env = gymnasium.make("MountainCarContinuous-v0"), jc.MountainCar()
    seen, _ = theirs.reset(options={"low": start, "high": start})
    state, step, lowest, over = env.start(start), jax.jit(env.step_env), 0, False
    while not over:
        action = np.float32([push if seen[1] >= 0 else -push])
        seen, reward, over, cut, _ = theirs.step(action)
        value, state, our_reward, reached, _ = step(None, state, action, env.default_params)
        np.testing.assert_allclose(value, seen, atol=2e-5)
        assert (our_reward, reached, cut) == (pytest.approx(reward, abs=1e-5), over, False)
        lowest = min(lowest, seen[0])
    assert lowest == pytest.approx(-1.2)
    assert env.default_params.max_steps_in_episode == theirs.spec.max_episode_steps


def test_3d_needs_both_goals_at_once_and_pays_once():
    env = jc.MountainCar3D()
    for other, expected in (0.0, -0.2), (0.5, 99.8):
        _, _, reward, reached, _ = env.step_env(
            None, env.start([0.5, other], 0.01), jnp.ones(2), env.default_params
        )
        assert (reward, reached) == (pytest.approx(expected), expected > 0)


def test_wide_test_starts():
    env = jc.MountainCar3D(starts="wide")
    start, level = env.numbered_start(3, env.default_params), (np.array([3, 63, 57, 46]) % 50 + 0.5) / 50
    np.testing.assert_allclose(
        [*start.position, *start.velocity], np.r_[-1.1 + 1.3 * level[:2], -0.04 + 0.08 * level[2:]], atol=1e-6
    )


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("name", registry.ENVS)
def test_reset_and_step_agree_in_shape_and_type(name, x64):
    env = registry.env(name)
    with jax.enable_x64(x64):
        key, params = jax.random.key(0), env.default_params
        first = jax.eval_shape(env.reset, key, params)
        second = jax.eval_shape(env.step, key, first[1], jnp.zeros(env.num_actions), params)[:2]
    assert [(x.shape, x.dtype) for x in jax.tree.leaves(first)] == [
        (x.shape, x.dtype) for x in jax.tree.leaves(second)
    ]


def readings(**sensors):
    """20,000 readings of a car that stands still at (-0.5, 0.01)."""
    task = plan_of(agent="idle", env="mountain-car", sensors=sensors).training.task
    value = jnp.array([-0.5, 0.01])

    def read(present, key):
        seen = task._read(key, value, present, first=False)
        return seen.present, seen

    return jax.lax.scan(read, jnp.ones(2, bool), jax.random.split(jax.random.key(0), 20_000))[1]


def test_each_value_drops_out_on_its_own_and_reads_as_zero():
    seen = readings(missing=[0.2, 0.7], noise=0.1)
    np.testing.assert_allclose(1 - seen.present.mean(0), [0.2, 0.7], atol=0.012)
    assert abs(np.corrcoef(seen.present.T)[0, 1]) < 0.03
    assert (seen.value[~seen.present] == 0).all()


def test_bursts_follow_the_chain():
    present = np.asarray(readings(missing=0.3, burst=10).present)
    assert (~present[1:])[present[:-1]].mean() == pytest.approx(0.03, abs=0.004)
    assert present[1:][~present[:-1]].mean() == pytest.approx(0.07, abs=0.008)


def test_noise_is_a_share_of_each_range():
    np.testing.assert_allclose(readings(noise=[0.05, 0.1]).value.std(0), [0.05 * 1.8, 0.1 * 0.14], rtol=0.03)


def test_a_missing_value_reaches_the_agent_by_no_route():
    class Spy(jc.Agent):
        def init(self, key, task):
            return jnp.zeros(2)

        def act(self, state, observation, key, training):
            return state + abs(observation.value), jnp.ones(1)

        def learn(self, state, transition, key):
            return state + abs(transition.observation.value) + abs(transition.next_observation.value)

    state = (
        jc.sweep(Spy(), "mountain-car", sensors={"missing": [1, 0], "noise": 0.1, "burst": 10}, episodes=2)
        .lane()
        .state
    )
    assert state[0] == 0 < state[1]


WIDE = {"name": "mountain-car", "starts": "wide"}


@pytest.mark.parametrize(
    ("agent", "env", "burst", "expected"),
    [
        ("hold", "mountain-car", 0, [66.0, 66.0, 66.3, 77.4]),
        ("zero", "mountain-car", 0, [66.0, 131.7, 198.1, 200]),
        ("dead-reckoning", "mountain-car", 0, [66.0] * 4),
        ("hold", "mountain-car-3d", 0, [66.4, 66.4, 66.8, 86.4]),
        ("hold", WIDE, 10, [52, 59, 74, 125]),
        ("dead-reckoning", WIDE, 10, [52, 54, 58, 72]),
    ],
)
def test_controls_under_dropout(agent, env, burst, expected):
    grid = {"sensors.missing": [0, 0.3, 0.6, 0.9]}
    run = jc.sweep(agent, env, grid=grid, sensors={"burst": burst}, seeds=124, evaluation={"max_steps": 200})
    np.testing.assert_allclose(run.summary()["eval_length"], expected, rtol=0.025)


def test_the_standard_task_can_be_solved_blind():
    blind = {"sensors": {"missing": 1}, "evaluation": {"max_steps": 200}}
    searched = jc.sweep(jc.OpenLoop(longest_push=30), "mountain-car", **blind)
    assert searched.lanes["eval_length"][0] == pytest.approx(65.9, abs=0.05)
    replayed = jc.sweep(
        "replay", "mountain-car", episodes=3, seeds=3, demonstrations={"episodes": 5}, **blind
    )
    np.testing.assert_allclose(replayed.lanes["eval_length"], 66.0, atol=0.1)


def test_random_and_idle_never_reach_the_goal():
    random, idle = (jc.sweep(name, "mountain-car").lanes.iloc[0] for name in ("random", "idle"))
    assert (random["eval_goal_rate"], idle["eval_goal_rate"], idle["eval_return"]) == (0, 0, 0)
    assert random["eval_return"] == pytest.approx(-999 * 0.1 / 3, rel=0.02)
