"""ACLA, demonstrations, and the CLA as a predictor of series."""

import shutil

import jax
import numpy as np
import pytest
from helpers import assert_same_run

import jaxchaos as jc
from jaxchaos import experts
from jaxchaos.config import Config

FEW = {
    "episodes": 20,
    "demonstrations": {"episodes": 9},
    "sensors": {"missing": 0.3},
    "evaluation": {"episodes": 5, "max_steps": 100},
}


@pytest.mark.parametrize("env", ["mountain-car", "mountain-car-3d"])
def test_it_drives_while_sensors_drop_out(env):
    run = jc.sweep(
        "acla",
        env,
        grid={"sensors.missing": [0, 0.6, 0.9]},
        seeds=8,
        episodes=300,
        demonstrations={"episodes": 300},
        evaluation={"max_steps": 200},
    )
    assert (run.lanes.groupby("sensors.missing")["eval_length"].median() <= [70, 70, 100]).all()
    assert run.lanes["occupancy"].between(0.1, 1).all()


def test_lockstep_gives_the_same_bits():
    runs = [
        jc.sweep(
            "acla",
            "mountain-car",
            grid={"agent.asa": [False, True]},
            seeds=2,
            layout=layout,
            workers=1,
            **FEW,
        )
        for layout in ("alone", "lockstep")
    ]
    assert_same_run(*runs)


def test_aad_changes_only_the_read_out_and_a_blind_region_learns_nothing():
    run = jc.sweep(
        "acla", "mountain-car", grid={"agent.aad": [False, True]}, **FEW | {"sensors": {"missing": [1, 0]}}
    )
    first, second = (run.lane({"agent.aad": each}) for each in (False, True))
    jax.tree.map(np.testing.assert_array_equal, first.state, second.state)
    by_region = first.state.state.known.memory.segments.permanence.reshape(8, 2, -1).any((0, 2))
    assert by_region.tolist() == [False, True]
    assert (first.rollout()["state_active"][0, 0].sum(), first.rollout()["action_active"][0, 0].sum()) == (
        12,
        4,
    )


def test_it_learns_through_a_pooler():
    run = jc.sweep(
        jc.ACLA(pooler=True),
        "mountain-car",
        seeds=3,
        episodes=200,
        demonstrations={"episodes": 200},
        evaluation={"max_steps": 200},
    )
    assert run.lanes["eval_goal_rate"].median() > 0.9
    assert len(np.unique(run.lane().state.state.known.pools)) > 2


def recorded(**demonstrations):
    return experts.record(
        Config.read(
            {"agent": "acla", "env": "mountain-car", "episodes": 1, "demonstrations": demonstrations}
        ),
        {},
        {},
    )


def test_demonstrations_come_from_the_best_lane_of_a_run(tmp_path):
    jc.run(
        {"agent": "hold", "env": "mountain-car", "grid": {"sensors.missing": [1, 0]}, "figures": "none"},
        tmp_path,
    )
    assert jc.load(tmp_path).best().point == {"sensors.missing": 0}
    recording = recorded(expert=str(tmp_path), episodes=4)
    jax.tree.map(np.testing.assert_array_equal, recording, recorded(episodes=4))
    assert recording.terminated.nonzero()[0].tolist() == (recording.bounds[1:] - 1).tolist()
    assert len(set(recording.value[recording.bounds[:-1], 0])) == 4


@pytest.mark.parametrize(
    ("env", "expert", "message"),
    [
        ("mountain-car", "typo", "does not exist"),
        ("mountain-car", "Later", "must come before it"),
        ("mountain-car-3d", "First", "trained on mountain-car,"),
        ("gymnax:Pendulum-v1", "scripted", "only the mountain cars"),
    ],
)
def test_a_bad_expert_is_refused_before_any_sweep_runs(tmp_path, env, expert, message):
    other = {"agent": "hold", "env": "mountain-car"}
    pupil = {"agent": "replay", "env": env, "episodes": 1, "demonstrations": {"expert": expert}}
    with pytest.raises(jc.ConfigError, match=message):
        jc.estimate({"sweeps": {"first": other, "pupil": pupil, "later": other}}, tmp_path)


def test_lost_demonstrations_are_not_replaced_by_others(tmp_path):
    teacher, pupil = tmp_path / "teacher", tmp_path / "pupil"
    lessons = {"episodes": 1, "demonstrations": {"expert": teacher, "episodes": 1, "shorter_than": 0}}
    jc.sweep("idle", "mountain-car", directory=teacher, figures="none")
    for _ in range(2):
        jc.sweep("replay", "mountain-car", directory=pupil, figures="none", **lessons)
        shutil.rmtree(pupil / "demonstrations")
    shutil.rmtree(teacher)
    jc.sweep("random", "mountain-car", directory=teacher, figures="none")
    with pytest.raises(jc.ConfigError, match="other demonstrations"):
        jc.sweep("replay", "mountain-car", directory=pupil, seeds=2, **lessons)


def test_too_few_good_episodes_is_a_clear_error(tmp_path):
    with pytest.raises(jc.ConfigError, match="only 0 of the expert's 100 episodes took under 40 steps"):
        jc.sweep(
            "acla",
            "mountain-car",
            episodes=1,
            demonstrations={"episodes": 3, "shorter_than": 40},
            directory=tmp_path / "run",
        )
    assert not (tmp_path / "run").exists()


def test_a_user_s_arrays_or_file(tmp_path):
    observations, actions = np.zeros((1, 21 + 60, 2)), np.repeat([-1.0, 1.0], [21, 60])[None]
    np.savez(tmp_path / "mine.npz", observations=observations[0], actions=actions[0], lengths=[81])
    for lessons in {"observations": observations, "actions": actions}, {"expert": tmp_path / "mine.npz"}:
        run = jc.sweep(
            "replay", "mountain-car", episodes=1, demonstrations=lessons, directory=tmp_path / "run"
        )
        assert run.lanes["eval_length"][0] == pytest.approx(65.9, abs=0.05)
    assert jc.load(tmp_path / "run").lane().rollout()["terminated"].all()
    with pytest.raises(jc.ConfigError, match="2 observations a step, and the environment 4"):
        jc.sweep(
            "replay",
            "mountain-car-3d",
            episodes=1,
            demonstrations={"observations": observations, "actions": actions},
        )


def test_the_predictor_beats_repeating_the_last_value():
    time = np.arange(4000)
    series = np.sin(2 * np.pi * time / 17) + 0.5 * np.cos(6 * np.pi * time / 17)
    gappy = np.where(np.random.default_rng(0).random(4000) < 0.1, np.nan, series)
    surprised = np.r_[series[:-1], -series[-1]]
    forecast = jc.cla.predict([series, gappy, surprised])
    errors = abs(forecast.prediction[:2, -501:-1] - series[-500:]).mean(1)
    assert (errors < 0.5 * abs(np.diff(series)).mean()).all()
    np.testing.assert_array_equal(np.isnan(forecast.anomaly[1]), np.isnan(gappy))
    assert (forecast.anomaly[0, 0], forecast.anomaly[2, -1]) == (1, 1)
    assert forecast.anomaly[0, -500:].mean() < 0.2
    # No prediction depends on a later value, or on another series.
    np.testing.assert_array_equal(forecast.prediction[0, :-1], forecast.prediction[2, :-1])
    np.testing.assert_array_equal(jc.cla.predict(series).prediction, forecast.prediction[0])


@pytest.mark.parametrize(
    ("series", "options"),
    [([], {}), ([np.inf], {}), ([1, 2], {"low": 3, "high": 1}), ([1], {"active": 64}), ([1], {"colums": 9})],
)
def test_bad_series(series, options):
    with pytest.raises(jc.ConfigError):
        jc.cla.predict(series, **options)
