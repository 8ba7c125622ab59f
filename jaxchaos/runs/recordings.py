"""The demonstrations of a run, kept inside it, so that it does not depend on its expert's files."""

from pathlib import Path

from jaxchaos import grid as grids
from jaxchaos.envs.demonstrations import Recording
from jaxchaos.errors import DamageError
from jaxchaos.runs import files


def path(root: Path, point: grids.Point) -> Path:
    """Grid points share demonstrations unless their environments differ."""
    return root / "demonstrations" / f"{files.digest(grids.world(point))}.npz"


def save(root: Path, point: grids.Point, recording: Recording) -> None:
    files.write_arrays(path(root, point), vars(recording))


def load(root: Path, point: grids.Point) -> Recording:
    try:
        return Recording(**files.read_arrays(path(root, point)))
    except (FileNotFoundError, TypeError) as error:
        raise DamageError(
            f"{path(root, point)} is missing or incomplete. Running the sweep again records it"
        ) from error
