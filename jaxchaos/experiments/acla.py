"""Counterparts of Figs. 8 to 17 of Fujino, Aoki, Takadama and Sato (doi:10.3233/HIS-230013), with controls.

Each function takes a study from the ACLA presets, and returns a matplotlib figure. A sweep named `TASK_NAME`
belongs to that task; with no underscore, to the study's only task.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxchaos.analysis import canvas, plots
from jaxchaos.analysis.canvas import Canvas

MISSING = "sensors.missing"
VARIANTS = {
    (True, True): "ACLA, ASA + AAD",
    (True, False): "ACLA, ASA",
    (False, True): "ACLA, AAD",
    (False, False): "ACLA, conventional",
}
BASELINES = ("ddpg", "td3", "lstm-ddpg", "lstm-td3", "lstm-sac")
CONTROLS = ("hold", "zero", "dead-reckoning", "replay", "open-loop", "random", "idle")
VALUES = {2: ("position", "velocity"), 4: ("x", "x velocity", "y", "y velocity")}


def paper(study: Any) -> Iterator[tuple[str, Canvas]]:
    if not isinstance(study, Mapping):
        yield from plots.general(study)
        return
    for task in dict.fromkeys(name.rpartition("_")[0] for name in study):
        runs = {
            name.rpartition("_")[2]: run for name, run in study.items() if name.rpartition("_")[0] == task
        }
        if "acla" not in runs or runs["acla"].lanes.empty:
            continue
        results = table(runs)
        if task:
            yield task, by_probability(results)
            continue
        solid = runs["acla"].config["env"]["name"] == "mountain-car-3d"
        if "alpha" in runs:
            yield f"fig{12 if solid else 8}-alpha", alpha(runs["alpha"])
        if solid:
            for size in sorted({len(each) for each in results["which"]} - {0}):
                yield f"fig{12 + size}-missing-{size}", by_probability(results, size)
        else:
            yield "fig9-heat-maps", heat_maps(results)
            yield "fig10-missing", by_probability(results)
        if (runs["acla"].directory / "checkpoints").exists():  # A run can be shared without them.
            yield f"fig{17 if solid else 11}-trajectories", trajectories(runs)


def table(runs: Mapping[str, Any]) -> pd.DataFrame:
    """The summaries of one task's sweeps, by `algorithm` and `missing`, a probability for each value.

    `which` is the values that can go missing, and `probability` theirs, or NaN if they differ.
    """
    parts = []
    size = max(
        (len(each) for each in runs["acla"].grid.get(MISSING, []) if isinstance(each, list)), default=2
    )
    for name in ("acla", *BASELINES, *CONTROLS):
        if name not in runs:
            continue
        run, rows = runs[name], runs[name].summary()
        switches = (
            [_setting(run, row, f"agent.{key}") for key in ("asa", "aad")] for _, row in rows.iterrows()
        )
        rows["algorithm"] = [VARIANTS[asa, aad] for asa, aad in switches] if name == "acla" else _title(name)
        given = [_setting(run, row, MISSING) for _, row in rows.iterrows()]
        rows["missing"] = [
            tuple(np.broadcast_to(json.loads(each) if isinstance(each, str) else each, size).tolist())
            for each in given
        ]
        rows["blind"] = MISSING not in run.grid and name in CONTROLS
        parts.append(rows.drop(columns=list(run.grid)))
    results = pd.concat(parts, ignore_index=True)
    results["which"] = [tuple(np.flatnonzero(each).tolist()) for each in results["missing"]]
    results["probability"] = [
        max(each) if len(set(each) - {0}) < 2 else np.nan for each in results["missing"]
    ]
    return results


def alpha(run: Any) -> Canvas:
    """Figs. 8 and 12: steps against ASA's exponent."""
    figure = plots.against(run, "eval_length", "agent.alpha")
    for axes in figure.axes:
        axes.set(xlabel="ASA's exponent α", ylabel="Mean steps to the goal")
    return figure


def heat_maps(results: pd.DataFrame) -> Canvas:
    """Fig. 9: steps over both missing probabilities, for the conventional and adaptive ACLA and two controls."""
    shown = [
        each
        for each in (VARIANTS[False, False], VARIANTS[True, True], _title("hold"), _title("dead-reckoning"))
        if each in set(results["algorithm"])
    ]
    shown = shown or [results["algorithm"][0]]
    figure, axes = canvas.panels(len(shown), across=2)
    rows = results[results["algorithm"].isin(shown)]
    rows = rows.assign(x=rows["missing"].str[0], y=rows["missing"].str[1])
    for algorithm, panel in zip(shown, axes, strict=True):
        cells = rows[rows["algorithm"] == algorithm].pivot_table("eval_length", "y", "x")
        image = plots.cells(panel, cells, rows["eval_length"].min(), rows["eval_length"].max())
        panel.set(
            title=algorithm,
            xlabel="Probability that position is missing",
            ylabel="Probability that velocity is missing",
        )
    figure.colorbar(image, ax=axes, label="Mean steps to the goal")
    return figure


def by_probability(results: pd.DataFrame, size: int | None = None) -> Canvas:
    """Figs. 10 and 13 to 16: a panel for each set of missing values, or for each set of `size` of them."""
    usable = results.dropna(subset="probability")
    sets = sorted(
        {each for each in usable["which"] if each and size in (None, len(each))},
        key=lambda each: (len(each), each),
    ) or [()]
    goals = results["eval_goal_rate"].any()
    measure, values = "eval_length" if goals else "eval_return", len(results["missing"][0])
    figure, axes = canvas.panels(
        len(sets),
        across=2 if len(sets) == 4 else 3,
        size=(4.2, 3.6) if len(sets) > 1 else (7, 4.8),
        sharey=True,
    )
    order = [*VARIANTS.values(), *map(_title, BASELINES + CONTROLS)]
    for which, panel in zip(sets, axes, strict=True):
        rows = usable[usable["which"].isin([(), which])].sort_values("probability")
        for algorithm in (each for each in order if each in set(rows["algorithm"])):
            line = rows[rows["algorithm"] == algorithm]
            if line["blind"].all():
                panel.axhline(
                    line[measure].iloc[0], label=algorithm, **_look(algorithm) | {"marker": ""}, linewidth=1
                )
            elif len(line) > 1 or not which:
                canvas.intervals(
                    panel, line["probability"], line, measure, label=algorithm, **_look(algorithm)
                )
        names = (
            "every value"
            if len(which) == values
            else ", ".join(VALUES.get(values, "0123456789")[each] for each in which)
        )
        panel.set(title=f"Missing: {names or 'nothing'}", xlabel="Missing probability")
        panel.set_ylabel("Mean steps to the goal" if goals else canvas.name(measure))
    canvas.legend(figure, across=5)
    return figure


def trajectories(runs: Mapping[str, Any], probability: float = 0.6) -> Canvas:
    """Figs. 11 and 17: each algorithm's first seed from ten test starts, with every value at risk.

    It needs the checkpoints, and takes the stored probability nearest to `probability`.
    """
    lanes = {}
    for name in (each for each in ("acla", *BASELINES, "hold") if each in runs):
        run = runs[name]
        point = {key: values[0] for key, values in run.grid.items()}
        if MISSING in point:
            point[MISSING] = min(
                run.grid[MISSING], key=lambda each: np.abs(np.array(each) - probability).max()
            )
        if name != "acla":
            lanes[_title(name)] = run.lane(point)
            continue
        for (asa, aad), title in VARIANTS.items():
            switches = {"agent.asa": asa, "agent.aad": aad}
            if all(
                value in run.grid.get(key, [run.config["agent"].get(key[6:])])
                for key, value in switches.items()
            ):
                lanes[title] = run.lane(
                    point | {key: value for key, value in switches.items() if key in point}
                )
    figure, axes = canvas.panels(len(lanes), size=(3.5, 2.9), sharex=True, sharey=True)
    for (title, lane), panel in zip(lanes.items(), axes, strict=True):
        env, params = lane.task.env, lane.task.params
        rollout = lane.rollout(starts=[env.numbered_start(number, params) for number in range(2, 50, 5)])
        position, velocity = rollout["env_position"].to_numpy(), rollout["env_velocity"].to_numpy()
        second = position[..., 1] if env.axes > 1 else velocity[..., 0]
        panel.plot(position[..., 0].T, second.T, color=_look(title)["color"], linewidth=0.8, alpha=0.7)
        panel.axvline(params.goal_position, color="0.6", linewidth=0.8)
        if env.axes > 1:
            panel.axhline(params.goal_position, color="0.6", linewidth=0.8)
        panel.set_title(f"{title}: {float(rollout['length'].mean()):.0f} steps", fontsize=10)
        panel.set(
            xlabel="Position x" if env.axes > 1 else "Position",
            ylabel="Position y" if env.axes > 1 else "Velocity",
        )
    figure.suptitle(f"Missing probabilities {', '.join(f'{each:g}' for each in lane.task.sensors.missing)}")
    return figure


def _setting(run: Any, row: pd.Series, key: str) -> Any:
    table, field = key.split(".")
    return row[key] if key in run.grid else run.config[table][field]


def _title(name: str) -> str:
    return name.upper() if name in BASELINES else f"Control: {name.replace('-', ' ')}"


def _look(algorithm: str) -> dict[str, Any]:
    """ACLA is solid, the baselines dashed, and the controls grey."""
    variants, baselines, controls = (
        list(VARIANTS.values()),
        list(map(_title, BASELINES)),
        list(map(_title, CONTROLS)),
    )
    if algorithm in variants:
        return canvas.style(variants.index(algorithm)) | {"linestyle": "-", "zorder": 4}
    if algorithm in baselines:
        number = baselines.index(algorithm)
        return canvas.style((4, 4, 5, 6, 3)[number]) | {
            "linestyle": "--",
            "marker": "vv<>P"[number],
            "markerfacecolor": "white",
        }
    number = controls.index(algorithm)
    dashes = (":", ":", ":", "-.", "-", (0, (6, 3)), (0, (1, 4)))[number]
    return {"color": "0.5", "linestyle": dashes, "marker": "x+1    "[number].strip(), "markersize": 6}
