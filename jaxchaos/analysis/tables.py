"""The summary of a table of lanes, and its form as text."""

import numpy as np
import pandas as pd

from jaxchaos.analysis import statistics

COUNTS = ("lanes", "pending", "capped", "diverged")
NOT_MEASURES = ("seed", "status", "episodes")


def measures(lanes: pd.DataFrame, keys: list[str]) -> list[str]:
    return [name for name in lanes if name not in (*keys, *NOT_MEASURES)]


def summarise(lanes: pd.DataFrame, points: pd.DataFrame, seeds: int) -> pd.DataFrame:
    """A row for each of `points`. `lanes` is indexed by lane number, in order."""
    point, names = lanes.index.to_numpy() // seeds, measures(lanes, list(points))
    counts = np.bincount(point, minlength=len(points))
    found = {"lanes": counts, "pending": seeds - counts}
    found |= {name: np.bincount(point[lanes["status"] == name], minlength=len(points)) for name in COUNTS[2:]}
    values, starts = lanes[names].to_numpy(float), np.cumsum(counts) - counts
    table = np.full((3, len(points), len(names)), np.nan)
    for count in np.unique(counts[counts > 0]):
        chosen = np.flatnonzero(counts == count)
        samples = values[starts[chosen] + np.arange(count)[:, None]]  # [seeds, points, measures]
        table[:, chosen] = samples.mean(0), *statistics.bootstrap(samples)
        for column, name in enumerate(names):
            if name == "success":
                table[1:, chosen, column] = statistics.wilson(samples[..., column].sum(0), count)
            elif name == "steps_to_learn":
                table[:, chosen, column] = statistics.censored_median(samples[..., column])
    for column, name in enumerate(names):
        found |= {name + end: table[row, :, column] for row, end in enumerate(("", "_low", "_high"))}
    return pd.concat([points, pd.DataFrame(found)], axis=1)


def readable(summary: pd.DataFrame) -> pd.DataFrame:
    """Each measure and its interval in one cell. Counts that are all 0 and measures that are all absent go."""
    cells = {}
    for name, column in summary.items():
        if f"{name}_low" in summary:
            if column.notna().any() or summary["diverged"].any():
                cells[name] = list(map(_cell, column, summary[f"{name}_low"], summary[f"{name}_high"]))
        elif not _is_bound(str(name), summary) and (name not in COUNTS[1:] or column.any()):
            cells[name] = list(column.astype(str))
    return pd.DataFrame(cells)


def as_text(summary: pd.DataFrame, width: int) -> str:
    """The summary in as many blocks as fit `width`, each of which repeats the grid's columns."""
    cells = readable(summary)
    keys = list(cells)[: list(cells).index("lanes")]
    sizes = {name: max(len(name), *map(len, cells[name])) + 2 for name in cells}
    blocks: list[list[str]] = [[]]
    for name in list(cells)[len(keys) :]:
        if blocks[-1] and sum(sizes[each] for each in (*keys, *blocks[-1], name)) > width:
            blocks.append([])
        blocks[-1].append(name)
    return "\n\n".join(
        cells[keys + block].to_string(index=False, col_space={name: sizes[name] - 1 for name in keys + block})
        for block in blocks
    )


def _is_bound(name: str, summary: pd.DataFrame) -> bool:
    stem, _, end = name.rpartition("_")
    return end in ("low", "high") and stem in summary


def _cell(value: float, low: float, high: float) -> str:
    return (
        number(value) if np.isnan(low) or low == high else f"{number(value)} [{number(low)}, {number(high)}]"
    )


def number(value: float) -> str:
    if not np.isfinite(value):
        return "-" if np.isnan(value) else "never"
    for size, suffix in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if abs(value) >= 0.9995 * size and abs(value) >= 9995:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.0f}" if abs(value) >= 999.5 else f"{value:.3g}" if abs(value) >= 0.1 else f"{value:.2g}"
