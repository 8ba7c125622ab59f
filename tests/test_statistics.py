import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxchaos as jc
from jaxchaos.analysis import statistics


@given(st.integers(1, 500), st.floats(0, 1))
def test_wilson_matches_scipy(trials, share):
    successes = round(share * trials)
    expected = stats.binomtest(successes, trials).proportion_ci(method="wilson")
    np.testing.assert_allclose(statistics.wilson(np.array(successes), np.array(trials)), expected, atol=1e-12)


def test_bootstrap_matches_scipy():
    values = np.random.default_rng(1).exponential(size=40)
    expected = stats.bootstrap([values], np.mean, method="percentile", random_state=1).confidence_interval
    np.testing.assert_allclose(statistics.bootstrap(values), expected, atol=0.02)


def test_no_interval_is_made_up():
    assert np.isnan(statistics.bootstrap(np.array([3.0]))).all()
    assert np.isnan(statistics.bootstrap(np.array([3.0, np.nan, 1.0]))).all()
    assert statistics.bootstrap(np.full(7, 0.1)) == (0.1, 0.1)


def test_lanes_that_never_learn_count_in_the_median():
    # Of 20, the 6th and the 15th bound the median at 95%.
    assert statistics.censored_median(np.arange(1.0, 21)).tolist() == [10.5, 6, 15]
    assert statistics.censored_median(np.r_[np.arange(1.0, 9), [np.nan] * 12]).tolist() == [np.inf, 6, np.inf]


def test_pairs_by_hand():
    found = statistics.paired(np.array([1.0, 2, 3, 4]), np.array([2.0, 2, 1, 9]), higher_is_better=False)
    assert (found["difference"], found["improvement"]) == (-1, 0.625)


def test_summary_and_comparison_of_a_run():
    run = jc.sweep("hold", "mountain-car", grid={"sensors.missing": [0, 0.9]}, seeds=12)
    lengths = run.lanes["eval_length"].to_numpy().reshape(2, 12)
    summary = run.summary()
    np.testing.assert_allclose(summary["eval_length"], lengths.mean(1))
    ends = summary.loc[1, ["eval_length_low", "eval_length_high"]].tolist()
    np.testing.assert_allclose(ends, statistics.bootstrap(lengths[1]))
    compared = run.compare({"sensors.missing": 0}, {"sensors.missing": 0.9})
    assert compared["difference"] == pytest.approx((lengths[0] - lengths[1]).mean())
    assert compared["difference_low"] < compared["difference"] < compared["difference_high"] < 0
    assert compared["improvement"] == 1
