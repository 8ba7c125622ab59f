"""`jaxchaos bench`: training steps a second on this device, and whether it agrees with the CPU."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxchaos import experts, registry, settings, sweeps
from jaxchaos.config import Config
from jaxchaos.engine import execution, lockstep, loop
from jaxchaos.engine.jobs import Options
from jaxchaos.engine.programs import TICKS, family_of

AGENTS = ("chaotic", "acla", "ddpg", "td3", "sac", "lstm-ddpg", "lstm-td3", "lstm-sac")
ACCELERATOR_LANES = (1024, 8192, 65_536)
FLAX_LANES = (1024,)  # Each of their lanes works on a batch, and holds megabytes of replay.
CHECK_SEEDS = 16
CHANCE = 0.001  # Of a false alarm in the statistical check of one agent.


def main(names: Sequence[str], lanes: Sequence[int] | None, layout: str, seconds: float) -> int:
    """Prints a line for each agent and lane count. Returns 1 if any agent disagrees with the CPU."""
    names = [settings.choose("agent", each, AGENTS) for each in names or AGENTS]
    lanes = [settings.coerce("--lanes", each, int, low=1) for each in lanes or ()]
    seconds = settings.coerce("--seconds", seconds, float, above=0, high=3600)
    layout, devices = execution.layout(settings.updated(Options(), {"layout": layout}, ""))
    together, agreed = layout == "lockstep", True
    print(f"{len(devices)} x {devices[0].device_kind}, layout {layout}, jax {jax.__version__}")
    print(
        f"{'agent':<10}{'lanes':>8}{'steps/s':>14}{'other s':>9}"
        + together * f"{'plain vmap, 1 device':>22}  against the CPU"
    )
    for name in names:
        tables = workload(name)
        verdict = agreement(name) if together else ""
        agreed &= not verdict.startswith("DIFFERS")
        most = lockstep.width_that_fits(family_of(Config.read(tables | {"steps": 1}).plan({})).bytes, devices)
        usual = FLAX_LANES if hasattr(registry.agent(name), "batch_size") else ACCELERATOR_LANES
        for count in lanes or ([len(devices) * 8] if devices[0].platform == "cpu" else usual):
            speed, other = rate(tables | {"seeds": count}, seconds, layout=layout)
            line = f"{name:<10}{count:>8,}{speed:>14,.0f}{other:>9.2f}"
            if together:
                line += f"{plain_rate(tables, min(count, most), seconds):>22,.0f}  {verdict}"
            print(line, flush=True)
    return int(not agreed)


def workload(name: str) -> dict[str, Any]:
    """An agent with its defaults, on its usual task, learning from the first step."""
    agent = {"name": name} | ({"warmup": 0} if hasattr(registry.agent(name), "warmup") else {})
    tables = {"agent": agent, "env": "goal-reaching" if name == "chaotic" else "mountain-car"}
    lessons = {"demonstrations": {"episodes": 200}, "sensors": {"missing": 0.6}} if name == "acla" else {}
    return tables | lessons | {"evaluation": {"episodes": 0}}


def rate(tables: dict[str, Any], seconds: float, **options: Any) -> tuple[float, float]:
    """Once compiled: the steps a second in training, and the sweep's other seconds."""
    records = []

    def launch(steps: int) -> float:
        # The bins divide every count of steps. Another number of them would be compiled, and that timed.
        run = sweeps.run(tables | {"steps": steps, "bins": TICKS}, progress=False, **options)
        records.append(run.record["launches"][-1])
        return training(records[-1])

    def training(record: dict[str, Any]) -> float:
        return record["thread_seconds"]["training"] / min(record["workers"], tables["seeds"])

    speed = tables["seeds"] * _steps_a_second(launch, seconds)
    return speed, records[-1]["seconds"] - training(records[-1])


def plain_rate(tables: dict[str, Any], lanes: int, seconds: float) -> float:
    run = plain_program(tables, lanes)

    def launch(steps: int) -> float:
        began = time.perf_counter()
        run(steps // TICKS)
        return time.perf_counter() - began

    return lanes * _steps_a_second(launch, seconds)


def plain_program(tables: dict[str, Any], lanes: int) -> Callable[[int], int]:
    """The same step under a bare `jit(scan(vmap))`, in which no lane ends and nothing is saved.

    The result runs a number of chunks, and returns the steps that they took.
    """
    config = Config.read(tables | {"steps": settings.MAX_INTEGER})
    plan = jax.device_put(config.plan({}, experts.record(config, {}, {}) if config.demonstrations else None))
    seeds = jnp.arange(lanes)

    def start(seed: jax.Array) -> loop.Carry:
        phase = plan.seeded(seed).training
        return loop.begin(phase, loop.initial_state(phase))

    def step(seed: jax.Array, carry: loop.Carry, clock: jax.Array) -> loop.Carry:
        phase = plan.seeded(seed).training
        return loop.turn_over(phase, loop.step(phase, carry, clock, jnp.bool(True))[0])

    def chunk(carry: loop.Carry) -> loop.Carry:
        clocks = carry.steps[0] + jnp.arange(TICKS)
        return jax.lax.scan(
            lambda carry, clock: (jax.vmap(step, (0, 0, None))(seeds, carry, clock), None), carry, clocks
        )[0]

    compiled, carry = jax.jit(chunk, donate_argnums=0), jax.jit(jax.vmap(start))(seeds)

    def run(chunks: int) -> int:
        nonlocal carry
        with jax.default_matmul_precision("highest"):
            for _ in range(chunks):
                carry = compiled(carry)
        jax.block_until_ready(carry)
        return chunks * TICKS * lanes

    return run


def agreement(name: str) -> str:
    """Compares lockstep on this device with the CPU's layout: exactly for ACLA, and otherwise statistically."""
    from scipy.stats import mannwhitneyu

    steps = {"chaotic": 100_000, "acla": 3000}.get(name, 500)
    tables = workload(name) | {
        "seeds": CHECK_SEEDS,
        "steps": steps,
        "evaluation": {"episodes": 10, "max_steps": 200},
    }
    here, there = (sweeps.run(tables, layout=each, progress=False).lanes for each in ("lockstep", "alone"))
    if name == "acla":
        exact = ["eval_length", "segments", "synapses", "evictions"]
        return "identical" if here[exact].equals(there[exact]) else "DIFFERS"
    chance = mannwhitneyu(here["eval_return"], there["eval_return"]).pvalue
    return f"{'agrees' if chance > CHANCE else 'DIFFERS'} (p = {chance:.2g})"


def _steps_a_second(launch: Callable[[int], float], seconds: float) -> float:
    """`launch` times a number of steps. The first call compiles, and later ones grow until they last `seconds`."""
    steps, taken = TICKS, launch(TICKS)
    while True:
        steps *= int(np.clip(2 * seconds / taken, 1, 1024))
        if (taken := launch(steps)) >= seconds:
            return steps / taken
