"""A run's directory: resuming, extending, damage and refusals."""

import errno
import gc
import json
import shutil
import tomllib
from pathlib import Path
from unittest.mock import Mock

import filelock
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import CORRIDOR, RANGE, Corridor, Counter, assert_same_run, flip_a_bit, small, snapshot

import jaxchaos as jc
from jaxchaos.runs import checkpoints, directory


@pytest.fixture
def root(tmp_path):
    small(tmp_path / "run")
    return tmp_path / "run"


def steps_in_last_launch(run):
    return run.record["launches"][-1]["training_steps"]


def test_the_files_hold_the_tables(root):
    run = jc.load(root)
    assert list(run.lanes)[:10] == [
        RANGE,
        "seed",
        "status",
        "episodes",
        "steps",
        "eval_length",
        "eval_return",
        "eval_goal_rate",
        "success",
        "lyapunov",
    ]
    pd.testing.assert_frame_equal(pd.read_csv(root / "lanes.csv"), run.lanes, check_dtype=False)
    pd.testing.assert_frame_equal(pd.read_csv(root / "summary.csv"), run.summary(), check_dtype=False)
    assert xr.load_dataset(root / "curves.nc").equals(run.curves)
    assert_same_run(jc.run(root / "config.toml"), run)


def test_running_again_computes_nothing(root):
    before = snapshot(root / "checkpoints")
    assert len(small(root).record["launches"]) == 1
    assert snapshot(root / "checkpoints") == before


def test_more_seeds_and_values_compute_only_the_new_lanes(root):
    old, before = jc.load(root).lanes["steps"].sum(), snapshot(root / "checkpoints")
    more = {"seeds": 5, "grid": {RANGE: [2.0, 0.5, 1.0]}}
    run = small(root, more)
    assert_same_run(run, small(changes=more))
    assert steps_in_last_launch(run) == run.lanes["steps"].sum() - old
    assert before.items() <= snapshot(root / "checkpoints").items()
    assert tomllib.loads((root / "config.toml").read_text())["seeds"] == 5


def test_figures_that_an_extension_leaves_behind_are_named(root, caplog):
    (root / "figures").mkdir()
    small(root)
    assert not caplog.text
    small(root, {"seeds": 4})
    assert "lack the new lanes" in caplog.text


def test_the_result_is_reported_before_the_figures_are_drawn(root):
    seen = []
    small(
        root,
        {"figures": "general"},
        report=lambda run: seen.append((run.finished, (root / "figures").exists())),
    )
    assert seen == [(True, False)]
    assert (root / "figures/curves.png").exists()


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"episodes": 50}, "episodes is 100 there and 50 here"),
        ({"seeds": 2}, "seeds is 3 there"),
        ({"grid": {RANGE: [2.0]}}, r"lacks \[1.0\]"),
        ({"sensors": {"noise": 0.1}}, "sensors.noise"),
        ({"sweeps": {"one": {}}}, "study"),
    ],
)
def test_another_sweep_is_refused_and_nothing_changes(root, changes, named):
    before = snapshot(root)
    with pytest.raises(jc.ConfigError, match=named):
        small(root, changes)
    assert snapshot(root) == before


def test_an_edited_config_file_cannot_mix_two_sweeps(root):
    (root / "config.toml").write_text(
        (root / "config.toml").read_text().replace("discount = 0.96", "discount = 0.5")
    )
    with pytest.raises(jc.ConfigError, match=r"agent\.discount"):
        jc.run(root / "config.toml", root)


def test_other_files_are_left_alone(tmp_path):
    (tmp_path / "config.toml").write_text("mine")
    for target, message in (tmp_path, "holds other files"), (tmp_path / "config.toml" / "run", "is a file"):
        with pytest.raises(jc.ConfigError, match=message):
            small(target)
    assert [path.name for path in tmp_path.iterdir()] == ["config.toml"]


def test_a_second_process_is_refused(root):
    with filelock.FileLock(root / directory.LOCK), pytest.raises(jc.ConfigError, match="another process"):
        small(root)


def test_a_copy_opens_and_is_not_written_to(root, tmp_path):
    copy = shutil.copytree(root, tmp_path / "a copy é")
    expected = jc.load(root).lane({RANGE: 1}).arrays
    shutil.rmtree(root)
    before, run = snapshot(copy), jc.load(copy)
    np.testing.assert_equal(run.lane({RANGE: 1}).arrays, expected)
    assert run.lane({RANGE: 1}).rollout(2).sizes["episode"] == 2
    assert snapshot(copy) == before


@pytest.mark.parametrize("kind", ["checkpoints", "results"])
def test_damage_is_named_and_only_it_is_recomputed(root, kind):
    first = set(root.rglob("*"))
    added = steps_in_last_launch(small(root, {"seeds": 4}))
    victim = max(
        (path for path in set((root / kind).rglob("*")) - first if path.is_file()),
        key=lambda path: path.stat().st_size,
    )
    flip_a_bit(victim)
    with pytest.raises(jc.StorageError, match="damaged"):
        run = jc.load(root)
        run.curves, run.lane({RANGE: 1}, 3).state
    mended = small(root, {"seeds": 4})
    assert (len(mended.record["launches"]), steps_in_last_launch(mended)) == (3, added)
    assert_same_run(mended, small(changes={"seeds": 4}))


def test_no_flipped_bit_in_the_results_comes_back_as_data(root):
    (victim,) = (root / "results").iterdir()
    good = jc.load(root)
    lanes, curves, caught = good.lanes, good.curves, 0
    content = victim.read_bytes()
    for share in np.linspace(0, 0.9999, 150):
        victim.write_bytes(content)
        flip_a_bit(victim, share)
        try:
            run = jc.load(root)
            assert run.lanes.equals(lanes) and run.curves.equals(curves)
        except jc.StorageError:
            caught += 1
    assert caught > 100


def test_a_failed_save_stops_the_run_and_loses_nothing(root, monkeypatch):
    class FullDisk:
        def save(self, path, arrays):
            path.mkdir()
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(jc.StorageError, match="No space left"):
        patch.setattr(checkpoints, "_checkpointer", FullDisk)
        small(root, {"seeds": 200}, save_every=0.01)
    unfinished = jc.load(root)
    assert (len(unfinished.lanes), unfinished.summary()["pending"].tolist()) == (6, [197, 197])
    assert "unfinished, with 6 of 400 lanes" in str(unfinished)
    assert small(root, {"seeds": 200}).finished
    assert len(list((root / "checkpoints").iterdir())) == len(list((root / "results").iterdir()))


def test_results_without_checkpoints_stay_until_they_are_replaced(root, monkeypatch):
    before = jc.load(root).lanes
    shutil.rmtree(root / "checkpoints")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("jaxchaos.engine.execution.execute", Mock(side_effect=KeyboardInterrupt))
        small(root)
    assert jc.load(root).lanes.equals(before)
    assert_same_run(small(root), small())
    assert len(list((root / "results").iterdir())) == 1


def test_a_file_that_cannot_be_read_is_not_taken_for_damaged(root, monkeypatch):
    before, read = snapshot(root / "results"), Path.read_bytes

    def failing(path):
        return read(path) if path.suffix != ".npz" else Mock(side_effect=OSError(errno.EIO, "I/O error"))()

    with monkeypatch.context() as patch, pytest.raises(jc.StorageError, match=r"cannot read .*I/O error"):
        patch.setattr(Path, "read_bytes", failing)
        small(root)
    assert snapshot(root / "results") == before


def test_an_environment_s_own_attributes_tell_runs_apart(tmp_path):
    class Scaled(Corridor):
        def __init__(self, scale):
            self.scale = scale

    tables = {"agent": "idle", "figures": "none", "sweeps": {"a": {}}}
    assert jc.run(tables | {"env": Scaled(1.0)}, tmp_path)["a"].lane().rollout()["length"] == 3
    assert jc.load(tmp_path, env=Scaled(1.0))["a"].lane().rollout()["length"] == 3
    with pytest.raises(jc.ConfigError, match=r"Scaled\(scale=1.0\) there"):
        jc.run(tables | {"env": Scaled(2.0), "seeds": 2}, tmp_path)


def test_a_newer_format_is_refused_by_name(root):
    record = json.loads((root / "record.json").read_text())
    (root / "record.json").write_text(json.dumps(record | {"format": 99}))
    with pytest.raises(jc.StorageError, match="format 99"):
        jc.load(root)


def test_a_run_cannot_name_code_to_import(root):
    record = directory.read_record(root)
    record["config"]["agent"]["name"], record["config"]["figures"] = "os.system", "os.system"
    directory.write_record(root, record)
    for action in lambda run: run.lane({RANGE: 1}).state, jc.plot:
        with pytest.raises(jc.ConfigError, match="unknown"):
            action(jc.load(root))


def test_a_run_of_your_own_classes_opens_without_them(tmp_path):
    label = "<b>$x^$</b>"
    jc.sweep(
        Counter(), CORRIDOR, grid={"agent.label": [label, "b"]}, episodes=100, steps=400, directory=tmp_path
    )
    run = jc.load(tmp_path)
    assert run.lanes["counted"].tolist() == [300, 300]
    assert run.lane({"agent.label": label}).arrays["agent.steps"] == 300
    assert "<b>" not in run._repr_html_()
    assert (tmp_path / "figures" / "curves.pdf").exists()
    with pytest.raises(jc.ConfigError, match=r"jc.load\(path, agent="):
        run.lane({"agent.label": "b"}).rollout()
    assert (
        jc.load(tmp_path, agent=Counter(), env=CORRIDOR).lane({"agent.label": "b"}).rollout()["length"] == 3
    )


def test_a_run_with_no_directory_cleans_up_after_its_last_lane():
    lane = small().lane({RANGE: 1})
    gc.collect()
    path = lane._run.directory
    assert lane.state.recurrent.shape == (12, 12)
    del lane
    gc.collect()
    assert not path.exists()


def test_a_sweep_that_cannot_fit_is_refused_with_the_figures(tmp_path):
    with pytest.raises(jc.ConfigError, match=r"2,000,000,000,000 lanes, about .* of disk"):
        small(tmp_path / "run", {"seeds": 10**12})
    assert not (tmp_path / "run").exists()
