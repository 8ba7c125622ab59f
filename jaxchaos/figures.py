"""Chooses a run's figures, and saves them."""

import importlib
from typing import Any

from jaxchaos.runs import files
from jaxchaos.settings import choose

# The values of the key `figures`, and the function of each that yields a run's figures by name.
SETS = {
    "general": ("analysis.plots", "general"),
    "refractoriness": ("experiments.refractoriness", "paper"),
    "encodings": ("experiments.refractoriness", "encodings"),
    "acla": ("experiments.acla", "paper"),
    "none": None,
}


def check(name: Any) -> str:
    return choose("figures", "general" if name is None else name, SETS)


def plot(run: Any, save: bool = True) -> dict[str, Any]:
    """The matplotlib figures of a run or a study, by name. They are saved in `figures/` as PNG and PDF."""
    home, drawn = SETS[check(run.config.get("figures"))], {}
    if home is None:
        return {}
    for name, figure in getattr(importlib.import_module(f"jaxchaos.{home[0]}"), home[1])(run):
        drawn[name] = figure
        for kind in ("png", "pdf") if save else ():
            with files.replacing(run.directory / "figures" / f"{name}.{kind}") as partial:
                figure.save(partial, kind)
    return drawn
