"""The whole benchmark, or the named sections of it. It needs Linux, a C compiler and an idle machine.

    uv run --with rejax python benchmarks/run.py [chaotic wide exponents cla off-policy scale waits]

A yardstick is the time that peers/chaos_loop.c takes for one training step on one core, in the same run.
"""

import os
import statistics
import sys
import tempfile
from pathlib import Path

from common import HERE, measured, pinned, seconds

SCRATCH = tempfile.TemporaryDirectory()
CHAOTIC = {"agent": "chaotic", "env": "goal-reaching"}
PENDULUM = {"env": "gymnax:Pendulum-v1"}
ACLA = {
    "agent": "acla",
    "env": "mountain-car",
    "sensors": {"missing": 0.6},
    "demonstrations": {"episodes": 200},
}


def c_rate():
    program = Path(SCRATCH.name) / "loop"
    if not program.exists():
        pinned(
            2,
            ["gcc", "-O3", "-march=native", "-ffast-math", HERE / "peers/chaos_loop.c", "-o", program, "-lm"],
        )
    return statistics.median(
        float(pinned(1, [program, 2, 3, 50_000, 50_000, 12]).stderr.split()[0]) for _ in range(3)
    )


def row(name, rate, yardstick, note=""):
    print(f"| {name} | {rate:,.0f} | {yardstick / rate:,.2f} | {note} |", flush=True)


def on_both(name, tables, yardstick):
    one, two = (measured(cores, "ours.sweep", tables) for cores in (1, 2))
    row(f"{name}, one core", one["rate"], yardstick, f"saving {one['saving']:.1%}")
    row(f"{name}, two cores", two["rate"], yardstick, f"{two['rate'] / one['rate']:.2f} times one core")
    return one["rate"]


def chaotic(yardstick):
    row("C loop", yardstick, yardstick)
    row("NumPy loop", measured(1, "peers.in_numpy.loop_rate", 30_000), yardstick)
    for cores in 1, 2:
        printed = pinned(cores, [sys.executable, HERE / "peers/chaos_jax.py", "vmap"]).stdout
        row(f"jit(scan(vmap)), 1,024 lanes, {cores} core(s)", float(printed.split()[0]), yardstick)
    on_both("jaxchaos, 1,024 lanes of 30,000 steps", CHAOTIC | {"seeds": 1024, "steps": 30_000}, yardstick)


def wide(yardstick):
    cases = {
        f"{hidden} neurons": ({"agent": {"name": "chaotic", "hidden": hidden}}, 8, steps)
        for hidden, steps in ((37, 500_000), (250, 60_000), (1000, 3000))
    }
    cases |= {
        "1 lane": ({}, 1, 2_000_000),
        "20 lanes": ({}, 20, 100_000),
        "1,000 lanes of 2,000 steps": ({}, 1000, 2000),
        "Pendulum": (PENDULUM, 20, 100_000),
        "3D, all faults": (
            {"env": "mountain-car-3d", "sensors": {"missing": 0.3, "burst": 10, "noise": 0.01}},
            20,
            100_000,
        ),
    }
    for name, (tables, lanes, steps) in cases.items():
        rate = measured(1, "ours.sweep", CHAOTIC | tables | {"seeds": lanes, "steps": steps})["rate"]
        plain = measured(1, "ours.plain", CHAOTIC | tables, lanes)
        row(name, rate, yardstick, f"{rate / plain:.1f} times jit(scan(vmap))")


def exponents(_):
    ours = measured(2, "ours.largest_exponents")
    print(f"jc.exponents, with Eq. 12 and checkpoints too: {measured(2, 'ours.exponent_sweep'):.2f} s")
    peers = {batch: measured(2, "peers.in_numpy.exponents", batch) for batch in (500, 100, 20)}
    print(
        f"1,000 exponents: {ours:.2f} s, {min(peers.values()) / ours:.1f} times NumPy's best. By batch: {peers}"
    )


def cla(yardstick):
    on_both("ACLA 2D, training", ACLA | {"seeds": 8, "steps": 66_000}, yardstick)
    tested = ACLA | {"seeds": 2, "steps": 20_000, "evaluation": {"episodes": 5000}}
    row("ACLA 2D, evaluation", measured(1, "ours.evaluation_rate", tested), yardstick)
    row(
        "ACLA 3D, training",
        measured(1, "ours.sweep", ACLA | {"env": "mountain-car-3d", "seeds": 2, "steps": 66_000})["rate"],
        yardstick,
    )
    small = {
        "columns": 64,
        "active": 12,
        "cells": 1,
        "segments": 8,
        "synapses": 12,
        "activation": 9,
        "matching": 9,
    }
    large = {
        "columns": 2048,
        "active": 40,
        "cells": 4,
        "segments": 16,
        "synapses": 20,
        "activation": 15,
        "matching": 10,
    }
    for fields, steps in (small, 20_000), (large, 10_000):
        rate = measured(1, "ours.series_rate", fields | {"aad": False}, steps)
        row(f"CLA learning, {fields['columns']} columns", rate, yardstick)


def flops(hidden, batch, history):
    """Of the wide products in a step of TD3, which is about 11.5 passes through a network."""
    products = 1 if history == 0 else 3 + 4 * history + 4 * (history - 1)
    return 11.5 * batch * 2 * products * hidden**2


def off_policy(yardstick):
    peer = max(measured(1, "peers.in_rejax.td3_rate", seeds, 20_000 // seeds) for seeds in (1, 16))
    row("rejax TD3, buffer 2,000, best of 1 and 16 seeds", peer, yardstick)
    td3 = PENDULUM | {"agent": {"name": "td3", "warmup": 0}, "seeds": 4, "steps": 10_000}
    rate = on_both("TD3, buffer 100,000", td3, yardstick)
    peak = measured(1, "peers.in_numpy.peak_flops")
    print(
        f"TD3 is {rate / peer:.2f} times rejax, and its arithmetic allows {peak / flops(64, 64, 0):,.0f} steps/s"
    )
    for hidden, batch, steps in (32, 64, 2000), (128, 100, 200):
        agent = {"name": "lstm-td3", "warmup": 0, "hidden": hidden, "batch_size": batch}
        rate = measured(1, "ours.sweep", PENDULUM | {"agent": agent, "steps": steps})["rate"]
        row(
            f"LSTM-TD3, {hidden} wide, batch {batch}",
            rate,
            yardstick,
            f"arithmetic allows {peak / flops(hidden, batch, 5):,.0f}",
        )


def scale(_):
    for lanes in 10_000, 100_000:
        found = measured(2, "ours.large_run", lanes, 200)
        print(
            f"{lanes:,} lanes of 200 steps:",
            {key: round(value, 3) for key, value in found.items()},
            flush=True,
        )


def waits(_):
    command, here = [sys.executable, "-m", "jaxchaos"], Path(SCRATCH.name)
    options = {"env": os.environ | {"XDG_CACHE_HOME": str(here / "cache")}}
    options["env"].pop("JAX_COMPILATION_CACHE_DIR", None)
    small = ["run", "refractoriness-quick", "--set", "seeds=2", "--set", "episodes=100", "--out"]
    for name, arguments in {
        "small sweep, cold": [*small, here / "cold"],
        "small sweep, cached": [*small, here / "cached"],
        "--help": ["--help"],
        "list": ["list"],
        "show": ["show", here / "cold"],
        "refractoriness-quick": ["run", "refractoriness-quick", "--out", here / "quick"],
    }.items():
        print(f"{name}: {seconds(pinned, 2, command + arguments, **options):.2f} s", flush=True)


if __name__ == "__main__":
    sections = {
        each.__name__.replace("_", "-"): each
        for each in (chaotic, wide, exponents, cla, off_policy, scale, waits)
    }
    for title in sys.argv[1:] or sections:
        print(f"\n## {title}: steps a second, and yardsticks a step")
        sections[title](c_rate())
