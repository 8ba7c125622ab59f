"""A stored sweep, as tables. Opening one writes nothing, runs none of its content, and does not import JAX."""

from __future__ import annotations

import functools
import html
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxchaos import grid as grids
from jaxchaos.analysis import statistics, tables
from jaxchaos.errors import ConfigError
from jaxchaos.runs import directory, files
from jaxchaos.runs.pieces import Index
from jaxchaos.settings import choose, coerce

if TYPE_CHECKING:
    import xarray as xr

    from jaxchaos.runs.lane import Lane

LOWER_IS_BETTER = ("eval_length", "steps", "steps_to_learn")
COLUMNS = ("status", "episodes", "steps", "eval_length", "eval_return", "eval_goal_rate")


def load(path: str | Path, *, agent: Any = None, env: Any = None) -> Any:
    """Opens a `Run`, or a `Study` of several.

    An `agent` or `env` of your own is needed only to rebuild a lane's state or to roll it out.
    """
    root = Path(path).expanduser()
    record = directory.read_record(root)
    if "sweeps" not in record["config"]:
        return Run(root, record, agent, env)
    folders = {name: root / Path(name).name for name in record["config"]["sweeps"]}
    begun = {name: folder for name, folder in folders.items() if (folder / directory.RECORD).exists()}
    runs = {name: Run(folder, directory.read_record(folder), agent, env) for name, folder in begun.items()}
    return Study(root, record["config"], runs)


class Run:
    """The finished lanes of a sweep, as they were when it was opened.

    Attributes:
        config: The tables of `config.toml`.
        record: The format version, and the library versions, devices and timings of each launch.
    """

    def __init__(self, root: Path, record: dict[str, Any], agent: Any = None, env: Any = None) -> None:
        self.directory, self.record, self.config = root.absolute(), record, record["config"]
        self.grid: grids.Grid = self.config["grid"]
        self.own = {"agent": agent, "env": env}
        self.index = Index(self.directory, self.config)
        for error in self.index.damaged.values():
            raise error

    @property
    def finished(self) -> bool:
        return bool(self.index.finished.all())

    @property
    def seeds(self) -> np.ndarray:
        return self.config["first_seed"] + np.arange(self.config["seeds"])

    @property
    def lanes(self) -> pd.DataFrame:
        """A row per finished lane."""
        return self._lanes.copy()

    def summary(self) -> pd.DataFrame:
        """A row per grid point: counts of lanes, and each measure's mean with `_low` and `_high` (95%).

        Intervals are Wilson's for `success` and a bootstrap over seeds for means. `steps_to_learn` is a
        median, infinite where most lanes never learned.
        """
        return self._summary.copy()

    @functools.cached_property
    def curves(self) -> xr.Dataset:
        """Training episodes in bins: their mean `length`, `return` and `goal_rate`, and their number.

        The last dimension is `episode`, or `step` if the only budget is in steps, and holds each bin's end.
        """
        import xarray as xr

        axis = "episode" if "episodes" in self.config else "step"
        edges = grids.bin_edges(self.config[f"{axis}s"], self.config["bins"])
        count = np.zeros((len(self.index.finished), len(edges)), np.int32)
        means = np.full((3, *count.shape), np.nan, np.float32)
        for piece, lanes, rows in self.index.held(self.index.finished):
            counts, returns = (each[rows] for each in piece.curves())
            count[lanes] = counts[..., 0]
            with np.errstate(invalid="ignore"):
                means[:, lanes] = np.stack([counts[..., 1], returns, counts[..., 2]]) / counts[..., 0]
        coords = {key: grids.labels(values) for key, values in self.grid.items()} | {
            "seed": self.seeds,
            axis: edges,
        }
        shape = [len(values) for values in coords.values()]
        arrays = zip(("length", "return", "goal_rate", "count"), (*means, count), strict=True)
        return xr.Dataset({name: (list(coords), array.reshape(shape)) for name, array in arrays}, coords)

    def lane(self, point: Mapping[str, Any] | None = None, seed: int | None = None) -> Lane:
        """One lane. `point` gives each grid key that has several values. The default seed is the first."""
        from jaxchaos.runs.lane import Lane

        first = self.config["first_seed"]
        last = first + self.config["seeds"] - 1
        offset = coerce("seed", first if seed is None else seed, int, low=first, high=last) - first
        return Lane(self, grids.find(self.grid, point) * self.config["seeds"] + offset)

    def best(self, point: Mapping[str, Any] | None = None) -> Lane:
        """The lane with the best evaluation return, at one grid point or at any."""
        from jaxchaos.runs.lane import Lane

        returns = self._lanes["eval_return"]
        if point is not None:
            returns = returns[returns.index // self.config["seeds"] == grids.find(self.grid, point)]
        if returns.isna().all():
            raise ConfigError(f"{self.directory} has no evaluated lane")
        return Lane(self, int(returns.idxmax()))

    def compare(
        self, first: Mapping[str, Any], second: Mapping[str, Any], measure: str = "eval_length"
    ) -> pd.Series:
        """Compares two grid points seed by seed.

        `difference` is the mean of first less second. `improvement` is the share of seeds on which the
        first is better: lower in length or steps, and otherwise higher. Each has `_low` and `_high` (95%).
        """
        measure = choose("measure", measure, tables.measures(self._lanes, list(self.grid)))
        column, seeds = self._lanes[measure].astype(float), self.config["seeds"]
        if measure == "steps":  # A lane that diverged stopped early, and is no better for it.
            column = column.mask(self._lanes["status"] == "diverged")
        column = column.fillna(np.inf) if measure.startswith("steps") else column
        lanes = np.array([grids.find(self.grid, each) * seeds + np.arange(seeds) for each in (first, second)])
        lanes = lanes[:, self.index.finished[lanes].all(0)]
        if not lanes.size:
            raise ConfigError("no seed has finished at both points")
        ours, theirs = (column.loc[each].to_numpy() for each in lanes)
        found = statistics.paired(ours, theirs, measure not in LOWER_IS_BETTER)
        return pd.Series(
            {"seeds": len(ours), "first": ours.mean(), "second": theirs.mean(), **found}, name=measure
        )

    def export(self) -> None:
        """Writes `lanes.csv`, `summary.csv` and `curves.nc`."""
        lanes, summary, curves = (self.directory / name for name in directory.EXPORTS)
        files.write_text(lanes, self._lanes.to_csv(index=False, float_format="%.9g"))
        files.write_text(summary, self._summary.to_csv(index=False, float_format="%.9g"))
        with files.replacing(curves) as partial:
            self.curves.to_netcdf(partial, engine="scipy")

    def __repr__(self) -> str:
        width = shutil.get_terminal_size((120, 0)).columns
        return f"{self._title}\n\n{tables.as_text(self._summary, width)}"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self._title)}</p>{tables.readable(self._summary).to_html(index=False, max_rows=60)}"

    @property
    def _title(self) -> str:
        done, lanes = self.index.finished.sum(), len(self.index.finished)
        title = f"{self.config['agent']['name']} on {self.config['env']['name']}: "
        if self.finished:
            return f"{title}{lanes:,} lane{'s' * (lanes > 1)}. Brackets hold 95% intervals over seeds."
        return (
            f"{title}unfinished, with {done:,} of {lanes:,} lanes done and {self.index.shares.mean():.0%} of "
            "training saved. Quick lanes finish first, so these figures lean toward them."
        )

    @functools.cached_property
    def _points(self) -> pd.DataFrame:
        labelled = {key: grids.labels(values) for key, values in self.grid.items()}
        return pd.DataFrame(grids.points(labelled), index=range(grids.size(self.grid)))

    @functools.cached_property
    def _lanes(self) -> pd.DataFrame:
        held = self.index.held(self.index.finished)
        parts = [
            pd.DataFrame({key: each[rows] for key, each in piece.columns.items()}, lanes)
            for piece, lanes, rows in held
        ]
        results = (
            pd.concat(parts).sort_index() if parts else pd.DataFrame(columns=COLUMNS, index=np.arange(0))
        )
        point, offset = np.divmod(results.index.to_numpy(), self.config["seeds"])
        keys = self._points.iloc[point].set_axis(results.index).assign(seed=self.seeds[offset])
        return pd.concat([keys, results], axis=1)

    @functools.cached_property
    def _summary(self) -> pd.DataFrame:
        return tables.summarise(self._lanes, self._points, self.config["seeds"])


class Study(Mapping[str, Run]):
    """Several sweeps under one directory: the runs that have begun, by name."""

    def __init__(self, root: Path, config: dict[str, Any], runs: dict[str, Run]) -> None:
        self.directory, self.config, self._runs = root.absolute(), config, runs

    @property
    def finished(self) -> bool:
        return all(name in self._runs and self[name].finished for name in self.config["sweeps"])

    def summary(self) -> pd.DataFrame:
        """The runs' summaries, one after another, with their names in the column `sweep`."""
        return self._joined({name: run.summary() for name, run in self.items()})

    @property
    def lanes(self) -> pd.DataFrame:
        return self._joined({name: run.lanes for name, run in self.items()})

    def export(self) -> None:
        files.write_text(
            self.directory / "summary.csv", self.summary().to_csv(index=False, float_format="%.9g")
        )

    def _joined(self, parts: dict[str, pd.DataFrame]) -> pd.DataFrame:
        if not parts:
            return pd.DataFrame(columns=["sweep"])
        joined = pd.concat(parts, names=["sweep", None]).reset_index("sweep").reset_index(drop=True)
        keys = ["sweep", *dict.fromkeys(key for run in self.values() for key in run.grid)]
        return joined[keys + [name for name in joined if name not in keys]]

    def __getitem__(self, name: str) -> Run:
        return self._runs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._runs)

    def __len__(self) -> int:
        return len(self._runs)

    def __repr__(self) -> str:
        return "\n\n".join(f"[{name}] {self.get(name, 'not begun')}" for name in self.config["sweeps"])

    def _repr_html_(self) -> str:
        return "".join(f"<h4>{html.escape(name)}</h4>{run._repr_html_()}" for name, run in self.items())
