"""Chooses a run's figures, and saves them."""

import importlib
from pathlib import Path
from typing import Any

from jaxchaos.runs import files
from jaxchaos.runs.run import load
from jaxchaos.settings import choose

# The values of the key `figures`, and the function of each that yields a run's figures by name.
SETS = {
    "general": ("analysis.plots", "general"),
    "refractoriness": ("experiments.refractoriness", "paper"),
    "encodings": ("experiments.refractoriness", "encodings"),
    "acla": ("experiments.acla", "paper"),
}


def check_figures(name: Any) -> str:
    return choose("figures", "general" if name is None else name, [*SETS, "none"])


def plot(run: Any, save: bool = True, figures: str | None = None) -> dict[str, Any]:
    """The matplotlib figures of a run, a study or its path, by name. They are saved as PNG and PDF.

    Args:
        figures: Which set. The default is the run's own, or the general one if it has none.
    """
    run = load(run) if isinstance(run, str | Path) else run
    chosen, drawn = check_figures(figures or run.config.get("figures")), {}
    home = SETS.get(chosen, SETS["general"])
    for name, figure in getattr(importlib.import_module(f"jaxchaos.{home[0]}"), home[1])(run):
        drawn[name] = figure
        for kind in ("png", "pdf") if save else ():
            with files.replacing(run.directory / "figures" / f"{name}.{kind}") as partial:
                figure.save(partial, kind)
    return drawn
