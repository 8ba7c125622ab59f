"""The cortical learning algorithm on its own, as a predictor of time series."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxchaos import settings
from jaxchaos.errors import ConfigError
from jaxchaos.models.cla.common import CommonSettings
from jaxchaos.models.cla.predictor import Predictor
from jaxchaos.models.cla.rule import Rule
from jaxchaos.models.cla.synapses import SLOTS
from jaxchaos.types import setting
from jaxchaos.whole import batched


class Settings(CommonSettings):
    """The keywords of `predict`. The defaults are ours. See `Rule` and `CommonSettings`."""

    columns: int = setting(64, static=True, low=2, high=65_536)
    active: int = setting(6, static=True, low=1)
    cells: int = setting(4, static=True, low=1, high=256)
    segments: int = setting(16, static=True, low=1, high=4096)
    synapses: int = setting(6, low=1, high=SLOTS)
    activation: int = setting(5, low=1, high=SLOTS)
    matching: int = setting(5, low=1, high=SLOTS)

    @property
    def parts(self) -> tuple[Predictor, Rule]:
        predictor = Predictor(
            1, self.coder(self.columns, self.active), self.cells, self.segments, self.punished
        )
        return predictor, self.rule(self.synapses, self.activation, self.matching, 1.0)


class Forecast(NamedTuple):
    """Arrays shaped like the series, and counts with one number for each series.

    Attributes:
        prediction: At t, the prediction of the value at t + 1.
        anomaly: At t, the share of the value's columns that were not predicted. NaN where it is missing.
        evictions: Above 0, the memory is full in places, and more `segments` may help.
    """

    prediction: np.ndarray
    anomaly: np.ndarray
    segments: np.ndarray
    synapses: np.ndarray
    evictions: np.ndarray


def predict(
    series: Any, *, low: float | None = None, high: float | None = None, seed: int = 0, **fields: Any
) -> Forecast:
    """Predicts each next value while learning from those before. A missing value, NaN, is filled by prediction.

    Args:
        series: `[time]`, or `[series, time]` for a batch in which each has a memory of its own.
        low, high: The range to encode, beyond which values are clipped. The default is each series' own, which
            looks ahead: give both for a strict forecast.
        **fields: Of `Settings`.
    """
    how = settings.updated(Settings(), fields, "")
    predictor, rule = how.parts
    predictor.check(rule, predictor.active, "")
    values = np.asarray(series, float)
    if values.ndim not in (1, 2) or not values.size or np.isinf(values).any():
        raise ConfigError(
            f"series must be [time] or [series, time], not empty, and finite or NaN; its shape is {values.shape}"
        )
    batch = np.atleast_2d(values)
    lows, highs = (
        np.nan_to_num(extreme.reduce(batch, axis=1, keepdims=True))
        if given is None
        else settings.coerce(name, given, float)
        for name, given, extreme in (("low", low, np.fmin), ("high", high, np.fmax))
    )
    if np.any(lows > highs) or (low is not None and low == high):
        raise ConfigError("low must be less than high")
    middle, half = (highs + lows) / 2, (highs - lows) / 2
    units = np.clip((batch - middle) / np.where(half > 0, half, 1), -1, 1).astype(np.float32)
    # One more step, with nothing seen, gives the prediction that follows the last value.
    units = np.pad(units, ((0, 0), (0, 1)), constant_values=np.nan)
    salts = np.random.RandomState(settings.coerce("seed", seed, int, low=0)).randint(
        2**32, size=units.shape[1], dtype=np.uint32
    )
    each = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (len(units), *np.shape(leaf))), (how, salts))
    expected, anomaly, census = _run(*each, units)
    found = Forecast(middle + half * expected[:, 1:], anomaly[:, :-1], **census)
    return Forecast(*(each[0] for each in found)) if values.ndim == 1 else found


@batched
def _run(how: Settings, salts: jax.Array, units: jax.Array) -> tuple[jax.Array, jax.Array, dict]:
    predictor, rule = how.parts

    def step(carry: tuple, inputs: tuple) -> tuple:
        (known, context), (unit, salt) = carry, inputs
        present = ~jnp.isnan(unit[None])
        overlaps = predictor.overlaps(rule, known, context, how.aad)
        expected, _ = predictor.decode(rule, known, overlaps, how.aad, how.rank)
        buckets = jnp.where(present, predictor.coder.bucket(unit), expected)
        known, activity, predicted = predictor.step(rule, known, context, overlaps, buckets, present, salt)
        return (known, activity), (
            predictor.coder.unit(expected[0]),
            jnp.where(present[0], (~predicted).mean(), jnp.nan),
        )

    start = predictor.ignorant(predictor.columns * predictor.cells), predictor.silent()
    expected: jax.Array
    anomaly: jax.Array
    (known, _), (expected, anomaly) = jax.lax.scan(step, start, (units, salts))
    return expected, anomaly, predictor.census(known)
