import numpy as np
import pytest
from helpers import RANGE, small
from matplotlib.figure import Figure
from PIL import Image

import jaxchaos as jc
from jaxchaos.experiments import presets


def assert_labelled(figures):
    for figure in figures.values():
        assert isinstance(figure, Figure)
        assert all(
            axes.get_xlabel() and axes.get_ylabel()
            for axes in figure.axes
            if axes.get_label() != "<colorbar>"
        )


def test_any_sweep_gets_figures_of_its_own_numbers():
    run = small(changes={"grid": {RANGE: [2.0, 0.5, 1.0], "env.speed": [0.5, 2.0]}, "figures": "general"})
    figures = jc.plot(run, save=False)
    assert list(figures) == ["curves", "eval_length", "eval_length-map", "success"]
    assert_labelled(figures)
    means = run.lanes.pivot_table("eval_length", "env.speed", RANGE)
    np.testing.assert_allclose(figures["eval_length-map"].axes[0].images[0].get_array(), means)
    np.testing.assert_allclose(
        figures["eval_length"].axes[0].lines[0].get_xydata().T, [means.columns, means.loc[0.5]]
    )
    np.testing.assert_allclose(
        figures["curves"].axes[0].lines[0].get_ydata(), run.curves["length"][0, 0].mean("seed"), rtol=1e-6
    )


@pytest.mark.parametrize(("preset", "count"), [("refractoriness", 6), ("refractoriness-encodings", 1)])
def test_the_chaos_paper_s_figures(preset, count):
    changes = [
        "seeds=2",
        "episodes=100",
        "agent.hidden=12",
        "env.max_steps_in_episode=60",
        "evaluation.episodes=4",
    ]
    figures = jc.plot(jc.run(preset, changes=changes), save=False)
    assert len(figures) == count
    assert_labelled(figures)


def test_a_study_from_its_expert_to_the_acla_paper_s_figures(tmp_path):
    tables = presets.acla_paper("mountain-car", [[0, 0], [0, 0.6], [0.6, 0], [0.6, 0.6]], 1, seeds=1)
    sweeps = {name: tables["sweeps"][name] for name in ("expert", "alpha", "acla", "hold", "replay")}
    sweeps["expert"] = {"agent": "hold", "env": "mountain-car"}
    changes = [
        f"sweeps.{name}.{each}"
        for name in ("alpha", "acla", "replay")
        for each in ("episodes=20", "demonstrations.episodes=9")
    ]
    study = jc.run(tables | {"sweeps": sweeps}, tmp_path, changes=changes)
    drawn = {path.stem for path in (tmp_path / "figures").glob("*.pdf")}
    assert drawn == {"fig8-alpha", "fig9-heat-maps", "fig10-missing", "fig11-trajectories"}
    assert study.finished
    assert list(jc.load(tmp_path)) == list(sweeps) == list(study.summary()["sweep"].unique())


@pytest.mark.parametrize("preset", ["acla-quick", "acla-2d", "acla-3d", "acla-hard"])
def test_the_acla_presets_are_valid(preset, tmp_path):
    assert all(each.lanes > 0 for each in jc.estimate(preset, tmp_path, changes=["seeds=1"]).values())


def test_an_animation(tmp_path):
    rollout = small().lane({RANGE: 2}).rollout(2, max_steps=6)
    with Image.open(jc.animate(rollout, tmp_path / "walk.gif")) as image:
        assert image.n_frames == rollout["length"].max() + 1
