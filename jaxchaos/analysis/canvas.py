"""What all figures share: their look, their labels and how they are saved."""

import io
import math
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart under colour blindness. Markers and dashes repeat the distinction.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MARKERS = "os^Dv<>P"
DASHES = ("-", "--", "-.", ":")
NAMES = {
    "eval_length": "Steps an episode in evaluation",
    "eval_return": "Return in evaluation",
    "eval_goal_rate": "Share of episodes that reach the goal",
    "success": "Share of seeds that succeed",
    "lyapunov": "Largest Lyapunov exponent (per step)",
    "lyapunov_eq12": "Exponent by Eq. 12 (per step)",
    "steps_to_learn": "Median steps to learn",
    "length": "Steps an episode",
    "return": "Return an episode",
    "goal_rate": "Share of episodes that reach the goal",
    "episode": "Training episode",
    "step": "Training step",
    "agent.recurrent_range": "Range of the recurrent weights",
}


class Canvas(Figure):
    """A matplotlib figure that stays out of pyplot's global state, and shows itself in a notebook."""

    def save(self, target: Path | io.BytesIO, kind: str, dpi: int = 200) -> None:
        # Journals refuse Type 3 fonts. With no date, an unchanged figure is an unchanged file.
        with matplotlib.rc_context({"pdf.fonttype": 42}):
            self.savefig(
                target, format=kind, dpi=dpi, metadata={"CreationDate": None} if kind == "pdf" else None
            )
        self.set_layout_engine("none")  # The layout is done, and costs more than the drawing.

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=100)
        return image.getvalue()


def panels(
    count: int = 1, across: int = 3, size: tuple[float, float] = (4.2, 3.3), **shared: Any
) -> tuple[Canvas, list]:
    across = min(across, count)
    down = math.ceil(count / across)
    figure = Canvas((max(size[0] * across, 5.0), size[1] * down + 0.5), layout="constrained")
    axes = list(figure.subplots(down, across, squeeze=False, **shared).ravel())
    for each in axes[count:]:
        each.remove()
    for each in axes[:count]:
        each.spines[["top", "right"]].set_visible(False)
        each.xaxis.set_tick_params(labelbottom=True)
    return figure, axes[:count]


def legend(figure: Canvas, across: int = 4) -> None:
    """One legend under all panels."""
    entries = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if entries:
        fits = max(int(figure.get_figwidth() / (0.7 + 0.078 * max(map(len, entries)))), 1)
        figure.legend(
            entries.values(),
            entries,
            loc="outside lower center",
            ncols=min(across, fits),
            frameon=False,
            fontsize=9,
        )


def style(number: int) -> dict[str, Any]:
    return {
        "color": COLOURS[number % 8],
        "linestyle": DASHES[number % 4],
        "marker": MARKERS[number % 8],
        "markersize": 4.5,
    }


def intervals(axes: Any, x: Any, rows: Any, measure: str, **look: Any) -> None:
    """Draws a measure from rows of a summary, with its 95% intervals."""
    middle, low, high = (np.array(rows[measure + end], float) for end in ("", "_low", "_high"))
    middle[np.isinf(middle)] = np.nan
    high[np.isinf(high)] = 10 * np.max(middle, initial=1, where=~np.isnan(middle))  # Runs off the top.
    axes.errorbar(
        x,
        middle,
        np.maximum(np.nan_to_num([middle - low, high - middle]), 0),
        capsize=2,
        linewidth=1.3,
        **look,
    )
    axes.set_ylabel(name(measure))


def name(key: Any) -> str:
    """The label for a measure, key or value. A dollar sign in a user's text does not begin mathematics."""
    return NAMES.get(key, f"{key:g}" if isinstance(key, float) else str(key)).replace("$", r"\$")


def describe(point: dict[str, Any]) -> str:
    return ", ".join(f"{key.partition('.')[2]} = {name(value)}" for key, value in point.items())
