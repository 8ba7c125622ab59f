"""The whole benchmark, or the named sections of it. It needs Linux, gcc and an idle machine.

    uv run --with rejax python benchmarks/run.py [SECTION ...]

A yardstick is the time that peers/chaos_loop.c takes for one training step on one core, meanwhile.
"""

import os
import statistics
import sys
import tempfile
from pathlib import Path

import tomli_w
import yardstick
from common import measured, pinned, seconds

SCRATCH = tempfile.TemporaryDirectory()
HERE = Path(SCRATCH.name)
COMMAND = [sys.executable, "-m", "jaxchaos"]
CHAOTIC = {"agent": "chaotic", "env": "goal-reaching"}
PENDULUM = {"env": "gymnax:Pendulum-v1"}
ACLA = {"agent": "acla", "env": "mountain-car", "sensors": {"missing": 0.6}}
ACLA["demonstrations"] = {"episodes": 200}


def cost(found):
    return found["yardstick"] / found["rate"]


def row(name, found, note=""):
    print(f"| {name} | {found['rate']:,.0f} | {cost(found):,.3f} | {note} |", flush=True)
    return found


def on_both(name, tables):
    one = row(f"{name}, one core", measured(1, "ours.sweep", tables))
    two = measured(2, "ours.sweep", tables)
    gains = f"{cost(one) / cost(two):.2f} times one core; {two['rate'] / one['rate']:.2f} by the clock alone"
    row(f"{name}, two cores", two, gains)
    return one


def beside_plain(name, tables, note=lambda _: "", rehearsed=False):
    ours = measured(1, "ours.sweep", tables, rehearsed)
    plain = measured(1, "ours.plain", tables, tables["seeds"])
    row(name, ours, f"{cost(plain) / cost(ours):.1f} times jit(scan(vmap)){note(ours)}")


def chaotic():
    row("NumPy loop", measured(1, "peers.in_numpy.loop_rate", 30_000))
    for cores in 1, 2:
        row(f"jit(scan(vmap)), 1,024 lanes, {cores} core(s)", measured(cores, "peers.chaos_jax.rate"))
    on_both("1,024 lanes of 200,000 steps", CHAOTIC | {"seeds": 1024, "steps": 200_000})
    row("1,024 lanes of 30,000 steps", measured(1, "ours.sweep", CHAOTIC | {"seeds": 1024, "steps": 30_000}))


def sizes():
    for hidden in 32, 33, 37, 50, 64, 128, 250, 256, 1000:
        steps = int(4e8 / (hidden**2 + 10_000)) * 100  # In 100 bins, as the warm-up is.
        yardstick.build(program := HERE / f"loop-{hidden}", hidden)
        usual = os.environ["YARDSTICK"]
        c = statistics.median(yardstick.rate(usual) / yardstick.rate(program, steps // 20) for _ in range(5))
        lanes = 32 if (paired := hidden <= 50) else 8
        tables = CHAOTIC | {"agent": {"name": "chaotic", "hidden": hidden}, "seeds": lanes, "steps": steps}
        beside_plain(
            f"{hidden} neurons, {lanes} lanes",
            tables,
            lambda ours, c=c: f", {c / cost(ours):.2f} times C at this size",
            rehearsed=paired,
        )
    small = {"agent": {"name": "chaotic", "hidden": 32}, "seeds": 1, "steps": 20_000_000}
    beside_plain("32 neurons, 1 lane", CHAOTIC | small)


def wide():
    faults = {"missing": 0.3, "burst": 10, "noise": 0.01}
    for name, tables in {
        "1 lane": {"seeds": 1, "steps": 3_000_000},
        "20 lanes": {},
        "1,000 lanes of 2,000 steps": {"seeds": 1000, "steps": 2000},
        "Pendulum": PENDULUM,
        "3D car, all faults": {"env": "mountain-car-3d", "sensors": faults},
        "A user's own agent": {"agent": "own", "steps": 500_000},
    }.items():
        beside_plain(name, CHAOTIC | {"seeds": 20, "steps": 200_000} | tables)
    grid = {"grid": {"agent.hidden": [50, 100, 150]}, "seeds": 8, "steps": 200_000}
    row("A grid over 50, 100 and 150 neurons", measured(1, "ours.sweep", CHAOTIC | grid))
    ragged = {"grid": {"agent.recurrent_range": [0.3, 2.0]}, "seeds": 10, "episodes": 2000}
    on_both("Lanes of unequal length", CHAOTIC | ragged)


def exponents():
    ours = measured(2, "ours.largest_exponents")
    print(f"jc.exponents, with Eq. 12 and checkpoints too: {measured(2, 'ours.exponent_sweep'):.2f} s")
    peers = {batch: measured(2, "peers.in_numpy.exponents", batch) for batch in (500, 100, 20)}
    print(f"1,000 exponents: {ours:.2f} s, {min(peers.values()) / ours:.1f} times NumPy's best: {peers}")


def cla():
    on_both("ACLA 2D, training", ACLA | {"seeds": 8, "steps": 400_000})
    tested = ACLA | {"seeds": 2, "steps": 10_000, "evaluation": {"episodes": 30_000}}
    row("ACLA 2D, evaluation", measured(1, "ours.evaluation_rate", tested))
    solid = ACLA | {"env": "mountain-car-3d", "seeds": 4, "steps": 66_000}
    row("ACLA 3D, training", measured(1, "ours.sweep", solid))
    keys = "columns", "active", "cells", "segments", "synapses", "activation", "matching"
    for values, steps in ((64, 12, 1, 8, 12, 9, 9), 100_000), ((2048, 40, 4, 16, 20, 15, 10), 10_000):
        fields = dict(zip(keys, values, strict=True)) | {"aad": False}
        row(f"CLA learning, {values[0]} columns", measured(1, "ours.series_rate", fields, steps))


def flops(hidden, batch, history, rule="td3"):
    """Of the wide products in a step, from about how many passes through a network its rule makes."""
    products = 1 if history == 0 else 3 + 4 * history + 4 * (history - 1)
    return {"ddpg": 10, "td3": 11.5, "sac": 16}[rule] * batch * 2 * products * hidden**2


def off_policy():
    peer = min(
        (measured(1, "peers.in_rejax.td3_rate", seeds, 32_000 // seeds) for seeds in (1, 16)), key=cost
    )
    row("rejax TD3, buffer 2,000, best of 1 and 16 seeds", peer)
    td3 = PENDULUM | {"agent": {"name": "td3", "warmup": 0}, "seeds": 8, "steps": 20_000}
    ours, peak = on_both("TD3, buffer 100,000", td3), measured(1, "peers.in_numpy.peak_flops")
    print(
        f"TD3 is {cost(peer) / cost(ours):.2f} times rejax; arithmetic allows {peak / flops(64, 64, 0):,.0f}"
    )
    narrow = [(rule, 32, 64, 4000) for rule in ("ddpg", "td3", "sac")]
    for rule, hidden, batch, steps in *narrow, ("td3", 128, 100, 300):
        agent = {"name": f"lstm-{rule}", "warmup": 0, "hidden": hidden, "batch_size": batch}
        found = measured(1, "ours.sweep", PENDULUM | {"agent": agent, "steps": steps})
        limit = f"arithmetic allows {peak / flops(hidden, batch, 5, rule):,.0f}"
        row(f"LSTM-{rule.upper()}, {hidden} wide, batch {batch}", found, limit)


def agents():
    """Seconds on two cores, in Python and then as a whole command, which finds the programs in its cache."""
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(HERE / "shared-cache")
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.05"
    cases = {"chaotic": (CHAOTIC, 1000, 20_000), "acla": (ACLA, 100, 20_000)}
    for name in "ddpg", "td3", "sac", "lstm-ddpg", "lstm-td3", "lstm-sac":
        agent = {"name": name, "warmup": 0, "buffer_size": 1000}
        cases[name] = PENDULUM | {"agent": agent}, 5 if "lstm" in name else 50, 1000
    for name, (tables, steps, most) in cases.items():
        tables = tables | {"evaluation": {"episodes": 1, "max_steps": 50}, "figures": "none", "bins": 1}
        counts = [lanes for lanes in (1, 20, 1000, 20_000) if lanes <= most]
        first, taken = measured(2, "ours.calls", tables, [(lanes, steps) for lanes in counts])
        cells = []
        for lanes, python in zip(counts, taken, strict=True):
            (HERE / "sweep.toml").write_text(tomli_w.dumps(tables | {"seeds": lanes, "steps": steps}))
            with tempfile.TemporaryDirectory() as out:
                whole = seconds(pinned, 2, [*COMMAND, "run", HERE / "sweep.toml", "--out", out])
            cells.append(f"{python:.2f} / {whole:.1f}")
        print(f"| {name} | {steps} | {first:.1f} | {' | '.join(cells)} |", flush=True)
    del os.environ["JAX_COMPILATION_CACHE_DIR"]


def scale():
    for lanes in 10_000, 100_000:
        found = measured(2, "ours.large_run", lanes, 2000)
        figures = {key: round(value, 3) for key, value in found.items()}
        print(f"{lanes:,} lanes of 2,000 steps, {cost(found):,.0f} yardsticks each: {figures}", flush=True)
    for steps in 100_000, 10_000_000:
        peak = measured(2, "ours.peak_gigabytes", CHAOTIC | {"seeds": 4, "steps": steps})
        print(f"4 lanes of {steps:,} steps: {peak:.2f} GB", flush=True)


def saving():
    shares = measured(2, "ours.saving_cost", CHAOTIC | {"seeds": 2500, "steps": 2000}, 7)
    print(f"Checkpoints cost {statistics.median(shares):.1%}, from {min(shares):.1%} to {max(shares):.1%}")


def waits():
    options = {"env": os.environ | {"XDG_CACHE_HOME": str(HERE / "cache")}}
    small = ["run", "refractoriness-quick", "--set", "seeds=2", "--set", "episodes=100", "--out"]
    for name, arguments in {
        "small sweep, cold": [*small, HERE / "cold"],
        **{f"small sweep, cached, {turn}": [*small, HERE / f"cached-{turn}"] for turn in (1, 2, 3)},
        "--help": ["--help"],
        "list": ["list"],
        "show": ["show", HERE / "cold"],
        "refractoriness-quick": ["run", "refractoriness-quick", "--out", HERE / "quick"],
        "acla-quick": ["run", "acla-quick", "--out", HERE / "acla"],
    }.items():
        print(f"{name}: {seconds(pinned, 2, COMMAND + arguments, **options):.2f} s", flush=True)


if __name__ == "__main__":
    sections = chaotic, sizes, wide, exponents, cla, off_policy, agents, scale, saving, waits
    named = {each.__name__.replace("_", "-"): each for each in sections}
    if unknown := set(sys.argv[1:]) - set(named):
        sys.exit(f"there is no section {unknown.pop()}: give any of {', '.join(named)}")
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    os.environ["YARDSTICK"] = str(HERE / "loop")
    yardstick.build(HERE / "loop")
    for title in sys.argv[1:] or named:
        print(f"\n## {title}", flush=True)
        named[title]()
