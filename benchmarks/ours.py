"""Measurements of jaxchaos, through its public calls. Rates leave out start-up and compilation."""

import resource
import tempfile
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from common import seconds
from yardstick import timed

import jaxchaos as jc


class Own(jc.Agent):
    """A user's agent: a small network that climbs its reward by noise."""

    rate: float = 0.01

    def init(self, key, task):
        shapes = (task.observations.size, 20), (20, task.actions.size)
        return *(jax.random.normal(key, shape) for shape in shapes), task.actions

    def act(self, state, observation, key, training):
        first, second, bounds = state
        noise = jax.random.normal(key, (bounds.size,))
        return state, bounds.from_unit(jnp.tanh(jnp.tanh(observation.value @ first) @ second + noise))

    def learn(self, state, transition, key):
        first, second, bounds = state
        change = jnp.outer(jnp.tanh(transition.observation.value @ first), transition.action)
        return first, second + self.rate * transition.reward * change, bounds


def _complete(tables):
    own = {"agent": Own()} if tables["agent"] == "own" else {}
    return {"evaluation": {"episodes": 0}} | tables | own


def sweep(tables, rehearsed=False):
    """Training steps a second through a whole call, with curves, exponents and checkpoints.

    If `rehearsed`, the whole sweep runs once before, as only a long one compiles the program for pairs.
    """
    tables = _complete(tables)
    jc.run(tables | ({} if rehearsed else {"seeds": 1, "steps": 100}))
    return timed(lambda: int(jc.run(tables).lanes["steps"].sum()))


def calls(tables, sizes):
    """Seconds for the first call, which compiles, and then for each count of lanes and of their steps."""
    first = seconds(jc.run, tables | {"steps": 1})
    return first, [seconds(jc.run, tables | {"seeds": lanes, "steps": steps}) for lanes, steps in sizes]


def evaluation_rate(tables):
    """Evaluation steps a second through a whole call, of which training is a small part."""
    jc.run(tables | {"evaluation": {"episodes": 1}})
    episodes = tables["evaluation"]["episodes"]
    return timed(lambda: jc.run(tables).lanes["eval_length"].sum() * episodes)


def plain(tables, lanes):
    from jaxchaos import bench

    run = bench.plain_program(_complete(tables), lanes)
    run(1)
    calls = int(1 / seconds(run, 1)) + 1
    return timed(lambda: run(calls))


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
    return timed(lambda: len(jc.cla.predict(series, **fields).prediction))


def large_run(lanes, steps):
    """A sweep of many short lanes, and then what a user does with it."""
    tables = {"agent": "chaotic", "env": "goal-reaching", "figures": "none", "steps": steps}
    tables["grid"] = {"agent.recurrent_range": [0.5, 1, 1.5, 2]}
    tables["evaluation"] = {"episodes": 1, "max_steps": 50}
    jc.run(tables)
    with tempfile.TemporaryDirectory() as directory:
        found = timed(lambda: len(jc.run(tables | {"seeds": lanes // 4}, directory).lanes))
        found["gigabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        found["load"] = seconds(jc.load, directory)
        run = jc.load(directory)
        launch = run.record["launches"][-1]
        found["saver busy"] = launch["thread_seconds"]["saving"] / launch["seconds"]
        lane = run.lane({"agent.recurrent_range": 2}, seed=lanes // 8)
        found |= {"summary": seconds(run.summary), "open a lane": seconds(lambda: lane.state)}
        found |= {"first rollout": seconds(lane.rollout, 8), "next rollout": seconds(lane.rollout, 8)}
        found["figures"] = seconds(jc.plot, run)
    return found


def saving_cost(tables, pairs):
    """For each pair of sweeps, the share of its time that one gains by storing no checkpoints."""
    tables = _complete(tables)
    jc.run(tables | {"seeds": 1})

    def cost():
        found = timed(lambda: len(jc.run(tables).lanes))
        return found["yardstick"] / found["rate"]

    def unsaved():
        with mock.patch("jaxchaos.runs.checkpoints.save", lambda *_: {}):
            return cost()

    return [1 - unsaved() / cost() for _ in range(pairs)]


def peak_gigabytes(tables):
    jc.run(_complete(tables))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
