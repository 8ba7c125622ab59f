"""Figures for any run. Each function returns a matplotlib figure."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from jaxchaos import grid as grids
from jaxchaos.analysis import canvas, tables
from jaxchaos.analysis.canvas import Canvas, describe, name
from jaxchaos.errors import ConfigError
from jaxchaos.settings import choose

MAX_LINES, MAX_PANELS = 8, 6


def general(run: Any) -> Iterator[tuple[str, Canvas]]:
    """The figures that suit a run, or each run of a study, by name."""
    if isinstance(run, Mapping):
        for part, each in run.items():
            yield from ((f"{part}-{title}", figure) for title, figure in general(each))
        return
    lanes, keys = run.lanes, _swept(run)
    if lanes.empty:
        return
    if lanes["episodes"].any() and "demonstrations" not in run.config:
        yield "curves", curves(run)
    for number, measure in enumerate(_headline(run)):
        yield measure, against(run, measure) if keys else histogram(run, measure)
        if len(keys) > 1 and number == 0:
            yield f"{measure}-map", heat_map(run, measure)


def curves(run: Any, measure: str | None = None) -> Canvas:
    """Learning curves of `length`, `return` or `goal_rate`: the mean over seeds, in Student's 95% interval.

    Where a lane has no episode in a bin, as after it is capped, its last value stands in.
    """
    data = _single(run).curves
    default = "length" if (data["goal_rate"] > 0).any() else "return"
    measure = choose("measure", measure or default, ("length", "return", "goal_rate"))
    axis = data[measure].dims[-1]
    values = data[measure].to_numpy().reshape(-1, *data[measure].shape[-2:])
    points = run.summary()[list(run.grid)]
    keys = _swept(run)
    split = keys[1:] if len(points) > 4 else []
    groups = _groups(points, split, MAX_PANELS)
    figure, axes = canvas.panels(len(groups), sharey=True)
    for (where, rows), panel in zip(groups, axes, strict=True):
        for number, (line, row) in enumerate(
            _groups(rows, [key for key in keys if key not in split], MAX_LINES)
        ):
            filled = pd.DataFrame(values[row.index[0]]).ffill(axis=1)
            mean, half = filled.mean(), stdtrit(filled.count() - 1, 0.975) * filled.sem()
            look = canvas.style(number)
            panel.plot(
                data[axis],
                mean,
                **look | {"marker": "o" if len(mean) == 1 else ""},
                label=describe(line) or None,
            )
            panel.fill_between(
                data[axis], mean - half, mean + half, color=look["color"], alpha=0.2, linewidth=0
            )
        panel.set(title=describe(where), xlabel=name(axis), ylabel=name(measure))
        panel.locator_params(axis="x", nbins=5)
    if measure != "return":
        axes[0].set_ylim(bottom=0)
    canvas.legend(figure)
    return figure


def against(run: Any, measure: str = "eval_length", key: str | None = None) -> Canvas:
    """A measure against one grid key, with 95% intervals, and a line for each value of the other keys."""
    measure, (key, *others) = _measure(run, measure), _chosen(run, key)
    groups = _groups(run.summary(), others[1:], MAX_PANELS)
    figure, axes = canvas.panels(len(groups), sharey=True)
    values = grids.labels(run.grid[key])
    numeric = not any(isinstance(value, str | bool) for value in values)
    for (where, rows), panel in zip(groups, axes, strict=True):
        for number, (line, row) in enumerate(_groups(rows, others[:1], MAX_LINES)):
            row = row.sort_values(key) if numeric else row
            x = row[key] if numeric else np.arange(len(row)) + 0.04 * number
            look = canvas.style(number) | ({} if numeric else {"linestyle": ""})
            canvas.intervals(panel, x, row, measure, label=describe(line) or None, **look)
        panel.set(title=describe(where), xlabel=name(key))
        if not numeric:
            _ticks(panel.xaxis, values)
        elif min(values) > 0 and max(values) >= 50 * min(values):
            panel.set_xscale("log")
    canvas.legend(figure)
    return figure


def heat_map(run: Any, measure: str = "eval_length", x: str | None = None, y: str | None = None) -> Canvas:
    """The mean of a measure over two grid keys, with a panel for each value of any others."""
    measure, (x, y, *others) = _measure(run, measure), _chosen(run, x, y)
    summary = run.summary()
    groups = _groups(summary, others, MAX_PANELS)
    figure, axes = canvas.panels(len(groups))
    finite = summary[measure][np.isfinite(summary[measure])]
    for (where, rows), panel in zip(groups, axes, strict=True):
        image = cells(panel, rows.pivot(index=y, columns=x, values=measure), finite.min(), finite.max())
        panel.set(title=describe(where), xlabel=name(x), ylabel=name(y))
    figure.colorbar(image, ax=axes, label=name(measure))
    return figure


def histogram(run: Any, measure: str = "eval_length") -> Canvas:
    """How a measure is spread over all lanes."""
    measure = _measure(run, measure)
    values = run.lanes[measure].astype(float)
    figure, (axes,) = canvas.panels()
    axes.hist(values[np.isfinite(values)].round(6), bins=20, color=canvas.COLOURS[0])
    axes.set(xlabel=name(measure), ylabel="Lanes")
    return figure


def cells(axes: Any, table: pd.DataFrame, low: float, high: float) -> Any:
    """Draws a table as coloured cells, with their numbers if there is room."""
    values = np.where(np.isfinite(table), table, np.nan)
    image = axes.imshow(values, origin="lower", aspect="auto", cmap="viridis", vmin=low, vmax=high)
    _ticks(axes.xaxis, list(table.columns))
    _ticks(axes.yaxis, list(table.index))
    for (row, column), value in np.ndenumerate(values if max(values.shape) <= 8 else []):  # type: ignore[misc]
        shade = "black" if np.isnan(value) or image.norm(value) > 0.55 else "white"
        axes.text(column, row, tables.number(value), ha="center", va="center", color=shade, fontsize=8)
    return image


def _ticks(axis: Any, values: list) -> None:
    shown = _spread(len(values), 8)
    axis.set_ticks(shown, [name(values[index]) for index in shown])


def _spread(count: int, most: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


def _groups(rows: pd.DataFrame, keys: list[str], most: int) -> list[tuple[dict, pd.DataFrame]]:
    """The rows for each combination of these keys' values, or for `most` of them, evenly spread."""
    if not keys:
        return [({}, rows)]
    groups = list(rows.groupby(keys, sort=False))
    return [
        (dict(zip(keys, groups[index][0], strict=True)), groups[index][1])
        for index in _spread(len(groups), most)
    ]


def _swept(run: Any) -> list[str]:
    """The keys with several values, the one with the most first."""
    return sorted(
        (key for key, values in run.grid.items() if len(values) > 1), key=lambda key: -len(run.grid[key])
    )


def _chosen(run: Any, *given: str | None) -> list[str]:
    """The swept keys, with those `given` in front. None takes the next in order."""
    keys = _swept(run)
    if len(keys) < len(given):
        raise ConfigError(
            f"this figure needs {len(given)} grid keys with several values, and the run has {len(keys)}"
        )
    named = [each and choose("grid key", each, keys) for each in given]
    rest = [key for key in keys if key not in named]
    return [each or rest.pop(0) for each in named] + rest


def _single(run: Any) -> Any:
    if isinstance(run, Mapping | str) or run.lanes.empty:
        raise ConfigError("this figure needs one run with finished lanes: jc.load(path), or study[name]")
    return run


def _measure(run: Any, measure: str) -> str:
    return choose("measure", measure, tables.measures(_single(run).lanes, list(run.grid)))


def _headline(run: Any) -> list[str]:
    lanes = run.lanes
    if run.config["evaluation"]["episodes"] == 0:
        own = [
            each for each in tables.measures(lanes, list(run.grid)) if each != "steps" and each.isidentifier()
        ]
        return [each for each in own if lanes[each].notna().any()][:2]
    first = "eval_length" if lanes["eval_goal_rate"].any() else "eval_return"
    return [first, "success"] if "success" in lanes and _swept(run) else [first]
