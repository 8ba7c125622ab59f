"""Whole runs are chaotic, so they are compared with the C loop's as distributions."""

import io
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from scipy.stats import ks_2samp

import jaxchaos as jc

SOURCE = Path(__file__).parents[1] / "benchmarks" / "peers" / "chaos_loop.c"


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_steps_and_evaluation_lengths_are_distributed_as_in_c(tmp_path):
    subprocess.run(
        ["cc", "-O3", "-march=native", "-ffast-math", SOURCE, "-o", tmp_path / "loop", "-lm"], check=True
    )
    printed = subprocess.run(
        [tmp_path / "loop", "1.7", "2.5", "1500", "1000000000", "32"], capture_output=True, check=True
    )
    theirs = pd.read_csv(io.BytesIO(printed.stdout))
    agent = jc.ChaoticActorCritic(recurrent_range=1.7, refractoriness=2.5)
    ours = jc.sweep(agent, jc.GoalReaching(), seeds=32, episodes=1500).lanes
    for column in "steps", "eval_length":
        assert ks_2samp(ours[column], theirs[column]).pvalue > 0.01
