"""Measurements of jaxchaos, through its public calls. Rates leave out start-up and compilation."""

import resource
import tempfile

import jax.numpy as jnp
import numpy as np
from common import seconds

import jaxchaos as jc


def sweep(tables):
    """Training steps a second by the wall clock, with curves, exponents and checkpoints, and the share spent saving."""
    tables = {"evaluation": {"episodes": 0}, "bins": 100} | tables
    jc.run(tables | {"seeds": 1, "steps": 100})
    launch = jc.run(tables).record["launches"][-1]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    saving = launch["thread_seconds"]["saving"] / launch["seconds"]
    return {"rate": launch["training_steps"] / launch["seconds"], "saving": saving, "gigabytes": peak}


def evaluation_rate(tables):
    jc.run(tables | {"evaluation": {"episodes": 1}})
    run = jc.run(tables)
    steps = run.lanes["eval_length"].sum() * tables["evaluation"]["episodes"]
    return steps / run.record["launches"][-1]["thread_seconds"]["evaluating"]


def plain(tables, lanes):
    from jaxchaos import bench

    return bench.plain_rate(tables, lanes, 1.0)


def largest_exponents():
    """The same map as the NumPy peer's, as a user would write it."""

    def largest(recurrent, drive):
        def step(state):
            drive, fatigue = state
            out = 0.5 + 0.5 * jnp.tanh(drive + fatigue)
            return 0.2 * drive + 0.8 * (out @ recurrent), 0.9 * fatigue - 0.3 * out

        return jc.lyapunov.largest(step, (drive, jnp.zeros(100)), steps=1000, transient=0)

    random, run = np.random.default_rng(0), jc.batched(largest)
    weights, drives = (
        random.uniform(-size, size, shape).astype(np.float32)
        for size, shape in ((2, (1000, 100, 100)), (1, (1000, 100)))
    )
    run(weights[:2], drives[:2])
    return seconds(run, weights, drives)


def exponent_sweep():
    agent = jc.ChaoticActorCritic(lyapunov_steps=800)  # With its transient, 1,000 steps.
    jc.exponents(agent, seeds=1)
    return seconds(jc.exponents, agent, seeds=1000)


def series_rate(fields, steps):
    """Learning from the positions of a mountain car that a noisy expert drives."""
    lane = jc.sweep("hold", {"name": "mountain-car", "starts": "wide"}, sensors={"noise": 0.05}).lane()
    positions = lane.rollout(steps // 40)["env_position"].to_numpy().ravel()
    series = positions[np.isfinite(positions)][:steps]
    jc.cla.predict(series, **fields)
    return len(series) / seconds(jc.cla.predict, series, **fields)


def large_run(lanes, steps):
    """A sweep of many short lanes, and then what a user does with it."""
    tables = {"env": "goal-reaching", "figures": "none", "steps": steps}
    tables["agent"] = {"name": "chaotic", "lyapunov_steps": 100}
    tables |= {
        "grid": {"agent.recurrent_range": [0.5, 1, 1.5, 2]},
        "evaluation": {"episodes": 1, "max_steps": 50},
    }
    jc.run(tables)
    with tempfile.TemporaryDirectory() as directory:
        launch = jc.run(tables | {"seeds": lanes // 4}, directory).record["launches"][-1]
        found = {
            "lanes a second": lanes / launch["seconds"],
            "saving": launch["thread_seconds"]["saving"] / launch["seconds"],
        }
        found["gigabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        found["load"] = seconds(jc.load, directory)
        run = jc.load(directory)
        lane = run.lane({"agent.recurrent_range": 2}, seed=lanes // 8)
        found |= {"summary": seconds(run.summary), "open a lane": seconds(lambda: lane.state)}
        found |= {"first rollout": seconds(lane.rollout, 8), "next rollout": seconds(lane.rollout, 8)}
        found["figures"] = seconds(lambda: list(jc.plots.general(run)))
    return found
