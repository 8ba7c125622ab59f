"""Runs written by released formats must keep opening, whole. Never write these again: add new ones beside them."""

import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jaxchaos as jc

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("name", ["format-1/chaotic", "format-1/lstm-sac", "format-1/acla"])
def test_it_opens_and_plays(name):
    run = jc.load(STORED / name)
    pd.testing.assert_frame_equal(run.lanes, pd.read_csv(STORED / name / "lanes.csv"), check_dtype=False)
    assert run.curves.equals(xr.load_dataset(STORED / name / "curves.nc"))
    lane = run.lane()
    stored = sum(array.size for key, array in lane.arrays.items() if key.startswith("agent."))
    assert sum(np.size(leaf) for leaf in jax.tree.leaves(lane.state)) == stored
    assert lane.rollout(2)["return"].mean() == pytest.approx(run.lanes["eval_return"][0], abs=1e-3)


def test_it_can_be_extended(tmp_path):
    copy = shutil.copytree(STORED / "format-1/chaotic", tmp_path / "run")
    before = jc.load(copy).lanes
    assert jc.run(copy / "config.toml", copy, changes=["seeds=3"]).lanes[:2].equals(before)
