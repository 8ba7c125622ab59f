"""The ways to start a sweep."""

import contextlib
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxchaos import configfile, settings
from jaxchaos.config import Config
from jaxchaos.engine.jobs import Options
from jaxchaos.errors import ConfigError
from jaxchaos.experiments import presets
from jaxchaos.figures import check_figures, plot
from jaxchaos.launch import Estimate, Launch, log
from jaxchaos.runs import directory as directories
from jaxchaos.runs.run import Run, Study, load


def sweep(
    agent: Any,
    env: Any,
    *,
    grid: Mapping[str, Any] | None = None,
    seeds: int = 1,
    episodes: int | None = None,
    steps: int | None = None,
    sensors: Any = None,
    evaluation: Mapping[str, Any] | None = None,
    demonstrations: Mapping[str, Any] | None = None,
    first_seed: int = 0,
    bins: int = 100,
    figures: str | None = None,
    directory: str | Path | None = None,
    **options: Any,
) -> Run:
    """Trains and evaluates `seeds` lanes at every point of `grid`.

    Args:
        agent: An agent, or its name.
        env: A gymnax environment, its name, or the pair that `gymnax.make` returns.
        grid: Values for keys such as `"agent.recurrent_range"`, `"env.speed"` and `"sensors.missing"`.
        episodes, steps: A lane stops at whichever budget it meets first. One is enough.
        sensors, evaluation, demonstrations: The tables of a sweep file.
        bins: The most points in a learning curve.
        figures: Which set to draw into `directory`, or `"none"`.
        directory: Where the run is kept. The same call again resumes it, and more seeds or grid values
            extend it. Without one, the run's files last as long as the returned object.
        **options: The fields of `jaxchaos.engine.jobs.Options`, such as `workers` and `layout`.
    """
    tables = {"agent": agent, "env": env, "grid": grid, "seeds": seeds, "episodes": episodes, "steps": steps}
    tables |= {"sensors": sensors, "evaluation": evaluation, "demonstrations": demonstrations}
    return run(tables | {"first_seed": first_seed, "bins": bins, "figures": figures}, directory, **options)


def exponents(
    agent: Any = "chaotic", *, grid: Mapping[str, Any] | None = None, seeds: int = 100, **more: Any
) -> Run:
    """A sweep with no training and no evaluation, for the Lyapunov exponents of the networks alone."""
    return sweep(
        agent, "goal-reaching", grid=grid, seeds=seeds, episodes=0, evaluation={"episodes": 0}, **more
    )


def run(
    source: str | Path | Mapping[str, Any],
    directory: str | Path | None = None,
    *,
    changes: Sequence[str] = (),
    report: Callable[[Any], None] = lambda _: None,
    **options: Any,
) -> Any:
    """Runs a preset, a sweep file or its tables, as `jaxchaos run` does. Returns a `Run` or a `Study`.

    Args:
        changes: Assignments as `--set` takes them, such as `"seeds=1000"`.
        report: Is given the result before its figures are drawn. Of several processes, only the first calls it.
    """
    if directory is not None:
        return _carry_out(source, Path(directory).expanduser(), changes, options, report, kept=True)
    scratch = tempfile.mkdtemp(prefix="jaxchaos-")
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
        if options.get("distributed"):
            raise ConfigError("distributed needs a directory that all the processes share")
        result = _carry_out(source, Path(scratch) / "sweep", changes, options, report, kept=False)
        close = cleanup.pop_all().close
    # The files go when the last run or lane that reads them does.
    keeper = _Keeper()
    weakref.finalize(keeper, close)
    for each in (result, *([] if isinstance(result, Run) else result.values())):
        each.keeper = keeper
    return result


def estimate(
    source: str | Path | Mapping[str, Any],
    directory: str | Path,
    *,
    changes: Sequence[str] = (),
    **options: Any,
) -> dict[str, Estimate]:
    """Checks a sweep as `run` would, and gives its needs: by name for a study, and otherwise under ""."""
    launches, _ = _prepared(source, Path(directory).expanduser(), changes, options)
    return {name: launch.estimate for name, launch in launches.items()}


class _Keeper:
    pass


def _prepared(
    source: Any, root: Path, changes: Sequence[str], options: dict
) -> tuple[dict[str, Launch], Any]:
    """The checked launches, and the tables of the study that they make up, if they do."""
    tables = configfile.overridden(
        source if isinstance(source, Mapping) else presets.resolve(source),
        [changes] if isinstance(changes, str) else list(changes),
    )
    how = settings.updated(Options(), options, "")
    figures = check_figures(tables.get("figures"))
    parts, disk = configfile.parts(tables), 0
    launches: dict[str, Launch] = {}
    for name, part in (parts or {"": tables}).items():
        try:
            launch = Launch(Config.read(part), root / name, how)
            disk = launch.check_room(disk)
            launch.check_expert({each: launches[each].config if each in launches else None for each in parts})
            launches[name] = launch
        except OSError as error:
            raise ConfigError(f"cannot use {root}: {error.strerror}") from error
        except ConfigError as error:
            raise ConfigError(f"in the sweep {name}: {error}" if name else str(error)) from None
    if not parts:
        return launches, None
    study: dict[str, Any] = {"figures": figures}
    study["sweeps"] = {name: launch.tables for name, launch in launches.items()}
    directories.inspect(root, study)
    return launches, study


def _carry_out(
    source: Any, root: Path, changes: Sequence[str], options: dict, report: Callable, kept: bool
) -> Any:
    launches, study = _prepared(source, root, changes, options)
    leads = next(iter(launches.values())).process == 0
    with directories.claimed(root, study) if study and leads else contextlib.nullcontext():
        runs: dict[str, Run] = {}
        for name, launch in launches.items():
            with launch.completed(runs):
                config = launch.config
                runs[name] = load(launch.root, agent=config.agent, env=(config.env, config.params))
                if kept and leads:
                    runs[name].export()
        result: Any = Study(root, study, runs) if study else runs[""]
        if kept and leads and study:
            result.export()
        if leads:
            report(result)
        if kept and leads:
            _draw(result, changed=any(launch.adds_lanes for launch in launches.values()))
    return result


def _draw(result: Any, changed: bool) -> None:
    if check_figures(result.config.get("figures")) != "none":
        plot(result)
    elif changed and (folder := result.directory / "figures").exists():
        log.warning("The figures in %s lack the new lanes: `jaxchaos plot` draws them again", folder)
