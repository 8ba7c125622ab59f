"""The command line. Results go to standard output, and progress and errors to standard error."""

import argparse
import gc
import os
import signal
import sys
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import jaxchaos as jc
from jaxchaos.errors import ConfigError, StorageError, unknown
from jaxchaos.experiments import presets

COMMANDS = ("run", "list", "show", "plot", "bench")


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:  # The process is our own.
        # gymnax imports seaborn only to draw Pong, and that takes a third of the start-up.
        sys.modules.setdefault("seaborn", types.ModuleType("seaborn"))
        arguments = sys.argv[1:]
    try:
        if arguments and not arguments[0].startswith("-") and arguments[0] not in COMMANDS:
            raise unknown("command", arguments[0], COMMANDS)
        parsed = _parser().parse_args(arguments or ["--help"])
        return parsed.command(parsed) or 0
    except (ConfigError, StorageError) as error:
        print(f"jaxchaos: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    except KeyboardInterrupt:
        print("jaxchaos: stopped. The same command resumes a sweep.", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:  # As from `jaxchaos show DIR | head`.
        _discard_output()
        return 1


def _discard_output() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _report(result: Any) -> None:
    try:
        print(result, flush=True)
    except BrokenPipeError:  # The figures are still to be drawn.
        _discard_output()


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message}; see {self.prog} --help")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="jaxchaos", description="Very large seed sweeps of brain-inspired controllers in JAX."
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    parser.set_defaults(command=lambda _: print(jc.__version__))
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")

    def command(name: str, function: Any) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=function.__doc__, description=function.__doc__)
        added.set_defaults(command=function)
        return added

    run = command("run", _run)
    run.add_argument("source", metavar="PRESET_OR_FILE", help="a name from `jaxchaos list`, or a TOML file")
    run.add_argument("--out", metavar="DIR", help="the run's directory (default: runs/NAME)")
    run.add_argument(
        "--set", metavar="KEY=VALUE", action="append", default=[], help="change a setting; repeatable"
    )
    run.add_argument(
        "--dry-run", action="store_true", help="check the sweep and print its lanes, memory and disk"
    )
    run.add_argument("--layout", default="auto", help="alone (a lane a core), lockstep (vmap) or auto")
    run.add_argument(
        "--workers", type=int, default=0, metavar="N", help="cores or devices to use (default: all)"
    )
    run.add_argument("--block", type=int, default=0, metavar="N", help="most lanes in lockstep on a device")
    run.add_argument("--save-every", type=float, default=30.0, metavar="SECONDS", help="default: 30")
    run.add_argument(
        "--distributed", action="store_true", help="share the lanes among a cluster job's processes"
    )
    command("list", _list)
    command("show", _show).add_argument("directory", metavar="DIR")
    command("plot", _plot).add_argument("directory", metavar="DIR")
    bench = command("bench", _bench)
    bench.add_argument("agents", nargs="*", metavar="AGENT", help="default: one of each kind")
    bench.add_argument("--lanes", type=int, nargs="+", metavar="N", help="default: by device and agent")
    bench.add_argument(
        "--layout", default="auto", help="lockstep also checks agreement with the CPU's layout"
    )
    bench.add_argument("--seconds", type=float, default=2.0, help="the least time to measure each figure for")
    return parser


def _run(parsed: argparse.Namespace) -> None:
    """run or resume a sweep, print its summary and draw its figures"""
    tables = presets.resolve(parsed.source)
    out = parsed.out or Path("runs") / presets.run_name(parsed.source)
    options = {
        key: getattr(parsed, key) for key in ("layout", "workers", "block", "save_every", "distributed")
    }
    jax = _jax()
    if parsed.distributed:
        try:
            jax.distributed.initialize()
        except ValueError as error:
            raise ConfigError(f"--distributed found no cluster job, such as SLURM's: {error}") from error
    # The libraries' many objects are here to stay, and searching them for garbage slows the start.
    gc.disable()
    import jaxchaos.sweeps  # noqa: F401

    gc.freeze()
    gc.enable()
    if parsed.dry_run:
        for name, estimate in jc.estimate(tables, out, changes=parsed.set, **options).items():
            print(f"{name}: {estimate}" if name else estimate)
        return
    jc.run(tables, out, changes=parsed.set, report=_report, **options)
    if jax.process_index() == 0:
        print(f"\nTables and figures are in {out}", file=sys.stderr)


def _list(_: argparse.Namespace) -> None:
    """list the presets"""
    for name, preset in presets.PRESETS.items():
        print(f"{name:<{max(map(len, presets.PRESETS))}}  {preset.description}")


def _show(parsed: argparse.Namespace) -> None:
    """print the summary or progress of a run"""
    print(jc.load(parsed.directory))


def _plot(parsed: argparse.Namespace) -> None:
    """draw a run's figures again"""
    run = jc.load(parsed.directory)
    _jax()
    for name in jc.plot(run):
        print(Path(parsed.directory) / "figures" / f"{name}.png")


def _bench(parsed: argparse.Namespace) -> int:
    """measure each agent's training steps a second on this device"""
    _jax()
    from jaxchaos import bench

    return bench.main(parsed.agents, parsed.lanes, parsed.layout, parsed.seconds)


def _jax() -> Any:
    """Imports JAX, with compiled programs kept between commands unless the user has chosen a place."""
    import jax
    from platformdirs import user_cache_path

    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(user_cache_path("jaxchaos")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    return jax
