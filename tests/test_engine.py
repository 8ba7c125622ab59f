"""The loop's bookkeeping, and what must not depend on how lanes are run."""

import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import CORRIDOR, RANGE, Counter, assert_same_run, plan_of, small

import jaxchaos as jc
from jaxchaos.engine import execution, lockstep
from jaxchaos.engine.jobs import Crew, Job, Options
from jaxchaos.engine.programs import Family, family_of, on_host

LAYOUTS = pytest.mark.parametrize("layout", ["alone", "lockstep"])


@pytest.mark.parametrize("options", [{"chunk": 7}, {"workers": 1}, {"workers": 5, "chunk": 1000}])
def test_chunks_and_cores_change_no_bit(options):
    assert_same_run(small(), small(**options))


def test_other_lanes_change_no_bit():
    alone = small(changes={"grid": {RANGE: [2.0]}, "seeds": 1, "first_seed": 2})
    among = small()
    np.testing.assert_equal(alone.lane().arrays, among.lane({RANGE: 2}, 2).arrays)
    assert alone.lanes.iloc[0].equals(among.lanes.iloc[-1])


def test_seeds_have_the_same_base_weights_at_every_point():
    run = small()
    np.testing.assert_array_equal(
        2 * run.lane({RANGE: 1}, 1).state.recurrent, run.lane({RANGE: 2}, 1).state.recurrent
    )
    assert not np.array_equal(
        run.lane({RANGE: 1}, 0).state.recurrent, run.lane({RANGE: 1}, 1).state.recurrent
    )


def test_the_layouts_agree_where_there_is_no_chaos():
    calm = {"grid": {RANGE: [0.1, 0.2]}, "episodes": 8, "seeds": 4}
    alone, together = small(changes=calm), small(changes=calm, layout="lockstep")
    assert together.record["launches"][0]["workers"] == jax.local_device_count() == 3
    pd.testing.assert_frame_equal(alone.lanes, together.lanes, rtol=1e-3, atol=1e-3)
    for ours, theirs in zip(
        *(jax.tree.leaves(run.lane({RANGE: 0.2}, 3).state) for run in (alone, together)), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_a_numeric_grid_is_traced_once():
    traces = []

    class Traced(jc.Idle):
        weight: float = 1.0

        def learn(self, state, transition, key):
            traces.append(None)
            return state

    def traced(**more):
        traces.clear()
        jc.sweep(Traced(), "mountain-car", **more)
        return len(traces)

    # One trace checks the class, and one compiles it.
    assert (
        traced(grid={"agent.weight": [1, 2.0, np.float32(3)], "env.power": [0, 0.002]}, seeds=3, steps=100)
        == 2
    )
    assert traced(grid={"agent.weight": [5]}, seeds=2, steps=200) <= 1


@LAYOUTS
def test_counts_match_what_the_agent_saw(layout):
    run = jc.sweep(
        Counter(),
        CORRIDOR,
        grid={"env.length": [2, 3, 9]},
        episodes=100,
        steps=400,
        seeds=7,
        layout=layout,
        workers=1,
    )
    lanes = run.lanes[run.lanes["seed"] == 6]
    assert lanes["steps"].tolist() == lanes["counted"].tolist() == [200, 300, 400]
    assert lanes["episodes"].tolist() == [100, 100, 80]
    assert lanes["status"].tolist() == ["done", "done", "capped"]
    assert lanes["eval_length"].tolist() == lanes["eval_return"].tolist() == [2, 3, 5]
    assert lanes["eval_goal_rate"].tolist() == [1, 1, 0]
    assert run.summary()["capped"].tolist() == [0, 0, 7]
    assert run.curves["count"].sum("episode").sel(seed=0).values.tolist() == [100, 100, 80]
    # The last observation is the one from before the reset, and a time limit is no termination.
    ended, cut = run.lane({"env.length": 3}).state, run.lane({"env.length": 9}).state
    assert (ended["ends"][4], ended["terminated"], ended["truncated"], ended["firsts"]) == (100, 100, 0, 100)
    assert (cut["ends"][6], cut["terminated"], cut["truncated"], cut["firsts"]) == (80, 0, 80, 80)


def test_lockstep_retires_ragged_lanes():
    env = CORRIDOR, CORRIDOR.default_params.replace(max_steps_in_episode=50)
    run = jc.sweep(
        Counter(),
        env,
        grid={"env.length": [1, 2, 40], "agent.push": np.arange(13.0)},
        episodes=60,
        layout="lockstep",
        workers=1,
    )
    assert (run.lanes["counted"] == 60 * run.lanes["env.length"]).all()


def test_lanes_saved_at_different_steps_resume_in_one_block():
    plan, options = plan_of(agent=Counter(), env=CORRIDOR, steps=700), Options(layout="lockstep", workers=1)
    family = family_of(plan)
    start, train = (family.alone(stage).result() for stage in ("start", "train"))
    saved = (train(plan, np.int32(0), start(plan, np.int32(0)), np.int32(n))[0] for n in (500, 3, 700, 131))
    jobs = [Job(lane, family, plan, 0, on_host(leaves)) for lane, leaves in enumerate(saved)]
    assert len(list(lockstep.blocks(jobs, jax.devices()[:1], 0))) == 1
    crew, records = Crew(options, np.zeros(4)), []
    execution.execute(jobs, crew, records.append)
    assert crew.steps.tolist() == [200, 697, 0, 569]
    finished = [record.leaves for record in records if record and record.row]
    np.testing.assert_equal(finished, [jobs[2].saved] * 4)


@LAYOUTS
def test_a_save_that_falls_due_in_the_last_chunk_is_made(layout):
    plan = plan_of(agent=Counter(), env=CORRIDOR, steps=5, evaluation={"episodes": 0})
    crew, records = Crew(Options(layout=layout, workers=1, save_every=1e-9), np.zeros(1)), []
    execution.execute([Job(0, family_of(plan), plan, 0)], crew, records.append)
    assert [(record.steps, record.row is None) for record in records if record] == [(5, True), (5, False)]


@pytest.mark.parametrize("failing", ["train", "report"])
def test_a_block_that_runs_out_of_memory_goes_on_in_smaller_ones(monkeypatch, failing):
    staged, held = Family.staged, []

    def limited(family, stage, width):
        if stage == failing and width > 2:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return staged(family, stage, width)

    def watched(block, given, start=lockstep.Block._start):
        assert not any(each() is not None for each in held)
        carry = start(block, given)
        held[:] = [weakref.ref(carry[0])] if len(block.jobs) > 2 else []
        return carry

    monkeypatch.setattr(Family, "staged", limited)
    monkeypatch.setattr(lockstep.Block, "_start", watched)
    run = jc.sweep(Counter(label=failing), CORRIDOR, episodes=50, seeds=8, layout="lockstep", workers=1)
    assert run.lanes["counted"].tolist() == [150] * 8
    assert run.record["launches"][0]["training_steps"] == 8 * 150  # None was taken twice.


@LAYOUTS
def test_a_diverged_lane_is_a_failure_and_harms_no_other(layout):
    run = jc.sweep(
        Counter(),
        CORRIDOR,
        grid={"agent.push": [-5, 0, 1]},
        episodes=100,
        steps=400,
        seeds=7,
        layout=layout,
        workers=1,
    )
    assert run.summary()["diverged"].tolist() == [7, 0, 0]
    assert run.summary()["eval_length"].tolist() == [5, 3, 3]
    assert run.summary()["eval_goal_rate"].tolist() == [0, 1, 1]


def test_a_state_that_overflows_counts_as_diverged_even_if_the_actions_do_not():
    class Growing(jc.Agent):
        factor: float = 1.0

        def init(self, key, task):
            return jnp.float32(1)

        def act(self, state, observation, key, training):
            return state, 0.5 * observation.value[1:3]  # Straight for the goal.

        def learn(self, state, transition, key):
            return state * self.factor

    lanes = jc.sweep(Growing(), "goal-reaching", grid={"agent.factor": [1, 10]}, steps=100).lanes
    assert lanes[["status", "success"]].to_numpy().tolist() == [["done", True], ["diverged", False]]


def test_a_short_time_limit_makes_no_success():
    lanes = jc.sweep("idle", jc.GoalReaching(max_steps_in_episode=30), episodes=100).lanes
    assert lanes[["eval_length", "success"]].to_numpy().tolist() == [[30, False]]
    assert lanes["steps_to_learn"].isna().all()


def test_evaluation_changes_no_training():
    np.testing.assert_equal(
        *(small(changes={"evaluation": {"episodes": n}}).lane({RANGE: 2}).arrays for n in (0, 9))
    )


def test_a_grid_over_a_size():
    run = small(changes={"grid": {"agent.hidden": [12, 5]}})
    assert [run.lane({"agent.hidden": size}).state.recurrent.shape for size in (12, 5)] == [(12, 12), (5, 5)]


def test_retraining_repeats_the_lane():
    run = small()
    lane = run.lane({RANGE: 2}, 1)
    again = lane.retrain(100)
    jax.tree.map(np.testing.assert_array_equal, again.state, lane.state)
    np.testing.assert_array_equal(again.history["length"], run.curves["length"].sel({RANGE: 2, "seed": 1}))
    assert lane.history is None
    assert small(changes={"steps": 5}).lane({RANGE: 2}).retrain(9).history.sizes["episode"] == 9
    with pytest.raises(jc.ConfigError, match="a state of this environment"):
        lane.rollout(starts=[[0, 0]])


def test_a_rollout_repeats_the_evaluation():
    run = jc.sweep("hold", "mountain-car", sensors={"missing": 0.9}, evaluation={"episodes": 5})
    rollout = run.lane().rollout(5)
    assert rollout["length"].mean() == run.lanes["eval_length"][0]
    np.testing.assert_array_equal(rollout["reward"].count("step"), rollout["length"])
    np.testing.assert_allclose(
        rollout["env_position"][:, 0, 0], -0.6 + 0.2 * (np.arange(5) + 0.5) / 50, rtol=1e-6
    )
    assert (rollout["env_position"].max("step") >= 0.45).all()
