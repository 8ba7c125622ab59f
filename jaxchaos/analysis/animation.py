"""A rollout as a moving picture."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.animation import FuncAnimation, PillowWriter
from matplotlib.patches import Circle

from jaxchaos.analysis import canvas
from jaxchaos.errors import ConfigError

MAX_FRAMES = 200


def animate(rollout: Any, path: str | Path, fps: int = 15) -> Path:
    """Saves the episodes of `Lane.rollout`, played side by side, as a GIF. Long ones skip steps.

    Goal reaching is seen from above, a mountain car on its hill, and any other task by its first two values.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() != ".gif":
        raise ConfigError(f"an animation is saved as a GIF, so {path} must end in .gif")
    figure, (axes,) = canvas.panels(size=(4.2, 4.0))
    paths = _stage(axes, rollout)
    lines = [
        axes.plot(*each.T, color=canvas.COLOURS[number % 8], marker="o", markevery=[-1], linewidth=1)[0]
        for number, each in enumerate(paths)
    ]
    lengths = rollout["length"].to_numpy()

    def show(step: int) -> None:
        axes.set_title(f"Step {step}")
        for line, each, length in zip(lines, paths, lengths, strict=True):
            line.set_data(*each[: min(step, length) + 1].T)

    steps = np.unique(np.linspace(0, lengths.max(), MAX_FRAMES).round().astype(int)).tolist()
    show(0)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    path.parent.mkdir(parents=True, exist_ok=True)
    FuncAnimation(figure, show, steps + steps[-1:] * fps).save(path, PillowWriter(fps), dpi=80)  # type: ignore[arg-type]
    return path


def field(axes: Any, goals: np.ndarray, size: float, radius: float) -> None:
    """Draws the goal-reaching field with these goals."""
    for goal in np.unique(goals, axis=0):
        axes.add_patch(Circle(goal, radius, color="0.8", zorder=0))
    axes.set(xlim=(-size / 2, size / 2), ylim=(-size / 2, size / 2), aspect="equal", xlabel="x", ylabel="y")
    axes.spines[:].set_visible(True)
    axes.locator_params(nbins=4)


def _stage(axes: Any, rollout: Any) -> np.ndarray:
    """Draws the scene, and returns the paths through it, `[episode, step, 2]`."""
    kind = rollout.attrs["env"]
    if kind == "goal-reaching":
        field(axes, rollout["env_goal"].to_numpy()[:, 0], rollout.attrs["size"], rollout.attrs["goal_radius"])
        return rollout["env_position"].to_numpy()
    if kind == "mountain-car":
        hill, position = np.linspace(-1.2, 0.6, 100), rollout["env_position"].to_numpy()
        axes.plot(hill, np.sin(3 * hill), color="0.8", linewidth=6)
        axes.set(xlabel="Position", ylabel="Height")
        return np.concatenate([position, np.sin(3 * position)], -1)
    if kind == "mountain-car-3d":
        axes.set(xlabel="Position x", ylabel="Position y")
        return rollout["env_position"].to_numpy()
    seen = rollout["observation"].to_numpy()
    if seen.shape[-1] == 1:
        axes.set(xlabel="Step", ylabel="Observed value")
        return np.stack(np.broadcast_arrays(rollout["step"].to_numpy(), seen[..., 0]), -1)
    axes.set(xlabel="First observed value", ylabel="Second observed value")
    return seen[..., :2]
