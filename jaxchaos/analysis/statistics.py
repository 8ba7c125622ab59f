"""Means, rates and paired differences over seeds, with 95% intervals. Nothing here drops a value."""

import math
from typing import Any

import numpy as np

Z = 1.959963984540054
RESAMPLES = 2000
CHUNK = 4_000_000  # Resampled values in memory at a time.


def wilson(successes: Any, trials: Any) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's score interval for a rate."""
    centre = (successes + Z**2 / 2) / (trials + Z**2)
    half = Z * np.sqrt(successes * (trials - successes) / trials + Z**2 / 4) / (trials + Z**2)
    return np.where(successes == 0, 0, centre - half), np.where(successes == trials, 1, centre + half)


def bootstrap(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The percentile interval for the mean over axis 0. NaN from one sample, or where any sample is NaN.

    The resamples depend only on the number of samples, so an interval is the same every time.
    """
    count, flat = len(values), np.asarray(values, float).reshape(len(values), -1)
    bounds = np.full((2, flat.shape[1]), np.nan)
    if count > 1:
        base = np.where(np.isfinite(flat[0]), flat[0], 0)  # So that equal samples give exactly their value.
        flat, width = flat - base, CHUNK // RESAMPLES
        for start in range(0, flat.shape[1], width):
            means = _resampled_means(flat[:, start : start + width])
            bounds[:, start : start + width] = np.quantile(means, [0.025, 0.975], axis=0)
        bounds += base
    return bounds[0].reshape(values.shape[1:]), bounds[1].reshape(values.shape[1:])


def _resampled_means(flat: np.ndarray) -> np.ndarray:
    count, random, means = len(flat), np.random.default_rng(0), []
    batch = max(CHUNK // count, 1)
    for start in range(0, RESAMPLES, batch):
        draws = random.integers(count, size=(min(batch, RESAMPLES - start), count))
        weights = np.array([np.bincount(row, minlength=count) for row in draws], float)
        means.append(weights @ flat / count)
    return np.concatenate(means)


def censored_median(values: np.ndarray) -> np.ndarray:
    """The median over axis 0 and its interval from order statistics, where NaN means "never", or infinity."""
    count = len(values)
    ordered = np.sort(np.where(np.isnan(values), np.inf, values), axis=0)
    # Values outside the ranks `rank` and `count - 1 - rank` leave at most 2.5% of a fair binomial each.
    logs = [
        math.lgamma(count + 1) - math.lgamma(k + 1) - math.lgamma(count - k + 1)
        for k in range(count // 2 + 1)
    ]
    rank = int((np.cumsum(np.exp(np.array(logs) - count * math.log(2))) <= 0.025).sum()) - 1
    ends = [ordered[rank], ordered[-1 - rank]] if rank >= 0 else [np.full(values.shape[1:], np.nan)] * 2
    return np.stack([(ordered[(count - 1) // 2] + ordered[count // 2]) / 2, *ends])


def paired(first: np.ndarray, second: np.ndarray, higher_is_better: bool) -> dict[str, float]:
    """The mean of `first - second`, and how often `first` is the better of a pair, a tie counting half."""
    with np.errstate(invalid="ignore"):  # Two lanes that never learn differ by inf - inf.
        difference = np.where(np.isfinite(first - second), first - second, np.nan)
    wins = np.where(first == second, 0.5, (first > second) == higher_is_better)
    wins[np.isnan(first) | np.isnan(second)] = np.nan
    values: list[Any] = [
        difference.mean(),
        *bootstrap(difference),
        wins.mean(),
        *wilson(wins.sum(), len(wins)),
    ]
    names = (name + end for name in ("difference", "improvement") for end in ("", "_low", "_high"))
    return dict(zip(names, map(float, values), strict=True))
