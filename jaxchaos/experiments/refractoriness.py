"""Counterparts of the figures of Sato, Goto and Shibata (doi:10.1007/978-981-13-7780-8_7).

Each function returns a matplotlib figure. Those of one lane show the first seed at the largest range, trained
again with every episode recorded, so none needs a checkpoint.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jaxchaos.analysis import animation, canvas, plots, statistics
from jaxchaos.analysis.canvas import COLOURS, Canvas, name
from jaxchaos.envs.goal_reaching import GoalReaching

RANGE, ALPHA, ENCODING = "agent.recurrent_range", "agent.refractoriness", "env.encoding"
EARLY_EPISODES = 100


def paper(run: Any) -> Iterator[tuple[str, Canvas]]:
    if not _suits(run, RANGE, ALPHA):
        yield from plots.general(run)
        return
    if run.config.get("episodes"):
        lane = example(run)
        yield "fig2-learning-curve", learning_curve(lane)
        yield "fig3-trajectories", trajectories(lane)
    yield "fig4-success", success(run)
    yield "fig5-exploration", exploration(run)
    yield "fig6-exponents", exponents(run)
    yield "success-against-exponent", success_against_exponent(run)


def encodings(run: Any) -> Iterator[tuple[str, Canvas]]:
    yield from (
        [("encodings", by_encoding(run))] if _suits(run, RANGE, ALPHA, ENCODING) else plots.general(run)
    )


def example(run: Any) -> Any:
    """The lane of Figs. 2 and 3: the first seed, at the largest range and refractoriness."""
    return run.lane({key: max(run.grid[key]) for key in (RANGE, ALPHA)}).retrain(
        run.config["episodes"], run.config.get("steps")
    )


def learning_curve(lane: Any) -> Canvas:
    """Fig. 2, for a lane from `example` or `Lane.retrain`."""
    lengths = lane.history["length"].to_series()
    means = lengths.groupby((lengths.index - 1) // 100 * 100 + 50).mean()
    figure, (early, late) = canvas.panels(2)
    for axes in early, late:
        axes.plot(
            lengths,
            ".",
            color=COLOURS[4],
            markersize=1.5 if axes is early else 0.4,
            label="Each episode" if axes is early else None,
            rasterized=True,
        )
        axes.plot(means, color=COLOURS[0], label="Mean of 100 episodes")
        axes.set(xlabel=name("episode"), ylabel="Steps to the goal")
    early.set(title="(a) Early", xlim=(0, max(min(2000, len(lengths)), 1)), ylim=(0, None))
    late.set(title="(b) Whole run, steps up to 100", xlim=(0, max(len(lengths), 1)), ylim=(0, 100))
    canvas.legend(figure)
    return figure


def circle_of_starts(lane: Any) -> list:
    """Eight starts around a goal in the middle."""
    angles, radius = np.arange(8) * np.pi / 4, 0.4 * float(lane.task.params.size)
    return [GoalReaching.start(radius * np.array([np.cos(each), np.sin(each)]), (0, 0)) for each in angles]


def trajectories(lane: Any) -> Canvas:
    """Fig. 3: eight paths to a central goal, and the critic's value along each."""
    rollout = lane.rollout(starts=circle_of_starts(lane))
    figure, (field, values) = canvas.panels(2, size=(4.0, 3.5))
    _paths(field, rollout)
    for number, value in enumerate(rollout["value"]):
        values.plot(value, **canvas.style(number) | {"markevery": [0]})
    field.set_title("(a) Paths; a marker is a start")
    values.set(title="(b) The critic along each", xlabel="Step", ylabel="Value")
    return figure


def success(run: Any) -> Canvas:
    """Fig. 4, with Wilson's 95% intervals."""
    figure, (axes,) = canvas.panels()
    _by_range(axes, run.summary(), "success")
    axes.set(ylim=(-0.03, 1.03), title=f"{run.config['seeds']:,} seeds a point")
    canvas.legend(figure)
    return figure


def wanderings(run: Any) -> dict[tuple[float, int], list]:
    """By refractoriness and training episodes, one rollout for each of the first 20 seeds at the largest range.

    Each starts in the middle, with the goal beyond the right wall, so that it lasts to the time limit.
    """
    found: dict[tuple[float, int], list] = {}
    for alpha in sorted({min(run.grid[ALPHA]), max(run.grid[ALPHA])}, reverse=True):
        for episodes, seed in itertools.product((0, EARLY_EPISODES), run.seeds[:20]):
            lane = run.lane({RANGE: max(run.grid[RANGE]), ALPHA: alpha}, seed).retrain(episodes)
            start = GoalReaching.start((0, 0), (0.6 * float(lane.task.params.size), 0))
            found.setdefault((alpha, episodes), []).append(lane.rollout(starts=[start]))
    return found


def coverage(rollout: Any) -> float:
    """The share of a 20 by 20 grid over the field that a rollout's first episode visits."""
    path = rollout["env_position"].to_numpy()[0]
    return len(np.unique(np.floor(20 * path[np.isfinite(path[:, 0])] / rollout.attrs["size"]), axis=0)) / 400


def exploration(run: Any) -> Canvas:
    """Fig. 5: the first three of the `wanderings`, and the mean `coverage` of all, with its 95% interval."""
    found = wanderings(run)
    figure, axes = canvas.panels(len(found), across=2, size=(3.7, 3.8))
    for ((alpha, episodes), rollouts), panel in zip(found.items(), axes, strict=True):
        _paths(panel, xr.concat(rollouts[:3], "episode", join="outer"))
        shares = np.array([coverage(each) for each in rollouts])
        low, high = statistics.bootstrap(shares)
        when = f"after {episodes} episodes" if episodes else "before learning"
        visits = f"visits {shares.mean():.1%} [{low:.1%}, {high:.1%}] of the field"
        panel.set_title(f"{_network(alpha)},\n{when}:\n{visits}", fontsize=10)
    return figure


def exponents(run: Any) -> Canvas:
    """Fig. 6 by the paper's estimate, and beside it the converged exponent."""
    figure, axes = canvas.panels(2, sharey=True)
    for panel, measure, title in zip(
        axes, ("lyapunov_eq12", "lyapunov"), ("(a) Eq. 12", "(b) Converged"), strict=True
    ):
        panel.axhline(0, color="0.8", linewidth=0.8)
        _by_range(panel, run.summary(), measure)
        panel.set_title(title)
    canvas.legend(figure)
    return figure


def success_against_exponent(run: Any) -> Canvas:
    """Each lane's outcome against its own exponent, and the success rate in six equal groups of lanes."""
    figure, (each, pooled) = canvas.panels(2, sharex=True)
    for number, (alpha, lanes) in enumerate(run.lanes.dropna(subset="lyapunov").groupby(ALPHA)):
        look = canvas.style(number)
        each.plot(
            lanes["lyapunov"],
            lanes["eval_length"],
            **look | {"linestyle": "", "markersize": 3},
            alpha=0.6,
            rasterized=True,
        )
        groups = lanes.groupby(lanes["lyapunov"].rank(method="first").sub(1) * 6 // len(lanes))
        low, high = statistics.wilson(groups["success"].sum().to_numpy(), groups.size().to_numpy())
        rows = {"success": groups["success"].mean(), "success_low": low, "success_high": high}
        canvas.intervals(pooled, groups["lyapunov"].mean(), rows, "success", label=_network(alpha), **look)
    each.set(title="(a) Lane by lane", xlabel=name("lyapunov"), ylabel=name("eval_length"), yscale="log")
    pooled.set(
        title="(b) In six groups of lanes",
        xlabel=name("lyapunov"),
        ylabel="Share of lanes that succeed",
        ylim=(-0.03, 1.03),
    )
    canvas.legend(figure)
    return figure


def by_encoding(run: Any) -> Canvas:
    """Success under each encoding, and below it the share of seeds that have learned by each step."""
    summary, lanes, kinds = run.summary(), run.lanes, run.grid[ENCODING]
    figure, axes = canvas.panels(2 * len(kinds), across=len(kinds), sharey=True)
    cap = run.config.get("steps", lanes["steps"].max())
    for kind, above, below in zip(kinds, axes, axes[len(kinds) :], strict=False):
        _by_range(above, summary[summary[ENCODING] == kind], "success")
        above.set(
            title=f"{kind.capitalize()} inputs, capped at {cap / 1e6:g}M steps",
            ylim=(-0.03, 1.03),
            xticks=run.grid[RANGE],
        )
        for (alpha, width), rows in lanes[lanes[ENCODING] == kind].groupby([ALPHA, RANGE]):
            learnt = np.sort(rows["steps_to_learn"].dropna())
            shares = np.arange(len(learnt) + 1) / len(rows)
            colour, dashes = (
                COLOURS[sorted(run.grid[ALPHA]).index(alpha) % 8],
                canvas.DASHES[run.grid[RANGE].index(width) % 4],
            )
            label = f"{_network(alpha)}, range {width:g}"
            below.step(
                np.r_[0, learnt, cap] / 1e6,
                np.r_[shares, shares[-1]],
                where="post",
                color=colour,
                linestyle=dashes,
                label=label,
            )
        below.set(xlabel="Training steps (millions)", ylabel="Share of seeds that have learned")
    canvas.legend(figure, across=3)
    return figure


def _suits(run: Any, *keys: str) -> bool:
    """Whether these figures apply, which `--set` may have changed."""
    names = [run.config.get(table, {}).get("name") for table in ("agent", "env")]
    if names != ["chaotic", "goal-reaching"] or "success" not in run.lanes:
        return False
    return set(keys) <= set(run.grid) and all(
        len(values) == 1 or key in keys for key, values in run.grid.items()
    )


def _network(alpha: float) -> str:
    return f"With refractoriness (α = {alpha:g})" if alpha else "Without refractoriness"


def _by_range(axes: Any, summary: pd.DataFrame, measure: str) -> None:
    for number, (alpha, rows) in enumerate(summary.sort_values(RANGE).groupby(ALPHA)):
        canvas.intervals(axes, rows[RANGE], rows, measure, label=_network(alpha), **canvas.style(number))  # type: ignore[arg-type]
    axes.set_xlabel(name(RANGE))


def _paths(axes: Any, rollout: Any) -> None:
    animation.field(
        axes, rollout["env_goal"].to_numpy()[:, 0], rollout.attrs["size"], rollout.attrs["goal_radius"]
    )
    for number, path in enumerate(rollout["env_position"].to_numpy()):
        axes.plot(*path.T, **canvas.style(number) | {"markevery": [0], "linewidth": 0.9, "linestyle": "-"})
