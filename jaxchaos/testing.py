"""Checks an agent or an environment of your own, and explains what is wrong with it."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxchaos.config import Config
from jaxchaos.engine import loop
from jaxchaos.engine.loop import Plan
from jaxchaos.engine.programs import pack
from jaxchaos.errors import ConfigError
from jaxchaos.runs.run import COLUMNS
from jaxchaos.task import firm
from jaxchaos.types import Transition

STEPS = 20
RESERVED = (*COLUMNS, "seed", "success", "steps_to_learn", "lanes", "pending", "capped", "diverged")


def check_agent(agent: Any, env: Any = "goal-reaching") -> None:
    """Raises `ConfigError` unless `agent` traces, keeps its state's shapes, stays finite and is pure."""
    _check_run(Config.read({"agent": agent, "env": env, "steps": STEPS}).plan({}))


def check_env(env: Any) -> None:
    """Raises `ConfigError` unless `env` has continuous spaces, traces, keeps to them and stays finite."""
    _check_run(Config.read({"agent": "random", "env": env, "steps": STEPS}).plan({}))


def check_shapes(plan: Plan) -> None:
    """The checks that compile nothing. Every sweep of a class of your own starts with them."""
    jax.eval_shape(_trace, plan)


def _trace(plan: Plan) -> None:
    agent, task, key = plan.training.agent, plan.training.task, jax.random.key(0)
    action = jnp.zeros(task.actions.size, jnp.float32)
    with _explaining("the environment's reset_env"):
        value, world = task.env.reset_env(key, task.params)
    _expect(
        jnp.size(value) == task.observations.size,
        f"reset_env gives {jnp.size(value)} values, and observation_space has {task.observations.size}",
    )
    with _explaining("the environment's step_env"):
        result = task.env.step_env(
            key, world, action.reshape(task.env.action_space(task.params).shape), task.params
        )
    _expect(len(result) == 5, "step_env must return (observation, state, reward, terminated, info)")
    _expect(
        jnp.size(result[0]) == jnp.size(value),
        "step_env and reset_env must give as many values as each other",
    )
    _expect_same("step_env", *(jax.tree.map(jnp.size, each) for each in (world, result[1])))
    with _explaining("a step of the environment"):
        world, seen = task.reset(key, jnp.int32(0))
        after = task.step(key, world, seen, action)
    with _explaining("the agent's init"):
        state = firm(agent.init(key, task))
    for training in True, False:
        with _explaining("the agent's act"):
            result = agent.act(state, seen, key, training)
        _expect(isinstance(result, tuple) and len(result) == 2, "act must return (state, action)")
        _expect_same("act", _kinds(state), _kinds(result[0]))
        _expect(
            jnp.shape(result[1]) == action.shape,
            f"act gives an action of shape {jnp.shape(result[1])}, and the environment takes {action.shape}",
        )
    flag = jnp.bool(True)
    transition = Transition(seen, action, after.reward, after.observation, flag, flag, jnp.int32(0), flag)
    with _explaining("the agent's learn"):
        learnt = agent.learn(state, transition, key)
    _expect_same("learn", _kinds(state), _kinds(learnt))
    with _explaining("the agent's measure"):
        measures = dict(agent.measure(state, key))
    for name, measure in measures.items():
        _expect(
            jnp.shape(measure) == (), f"measure must give scalars, and {name} has shape {jnp.shape(measure)}"
        )
        _expect(
            str(name).isidentifier() and name not in RESERVED,
            f"the measure {name!r} needs a plain name that no column has",
        )


def _check_run(plan: Plan) -> None:
    check_shapes(plan)

    def play(phase: loop.Phase) -> tuple[Any, Any, Transition]:
        def tick(carry: loop.Carry, _: None) -> tuple[loop.Carry, Transition]:
            carry, transition = loop.step(phase, carry, carry.steps, jnp.bool(True))
            return loop.turn_over(phase, carry), transition

        carry, transitions = jax.lax.scan(tick, loop.begin(phase, loop.initial_state(phase)), length=STEPS)
        return pack(carry.agent), transitions.action, transitions

    # Each new function is traced afresh, which shows up randomness that does not come from the key.
    first, second = (jax.jit(lambda phase: play(phase))(plan.training) for _ in range(2))
    state, actions, transitions = first
    _expect(np.isfinite(transitions.observation.value[0]).all(), "the first observation is not finite")
    _expect(np.isfinite(actions).all(), f"the agent gives an action that is not finite within {STEPS} steps")
    for name, values in (
        ("an observation", transitions.next_observation.value),
        ("a reward", transitions.reward),
    ):
        _expect(
            np.isfinite(values).all(), f"the environment gives {name} that is not finite within {STEPS} steps"
        )
    _expect(
        all(np.isfinite(leaf).all() for leaf in state),
        "the agent's state is not finite, so its lanes would count as diverged",
    )
    same = jax.tree.all(jax.tree.map(np.array_equal, first, second))
    _expect(
        same, "two runs from one seed differ: draw random numbers only from the key, and keep no Python state"
    )


@contextlib.contextmanager
def _explaining(part: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        traced = "racer" in str(error) or "traced" in str(error) or "concrete" in str(error)
        hint = (
            ". Arrays and numeric fields are traced: use jnp.where in place of `if`, and declare a size or a "
            "switch as jc.setting(default, static=True)"
        )
        raise ConfigError(f"{part} fails with {type(error).__name__}: {first_line}{hint * traced}") from error


def _kinds(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: f"{jnp.asarray(leaf).dtype}{list(jnp.shape(leaf))}", tree)


def _expect_same(part: str, before: Any, after: Any) -> None:
    structures: Any = jax.tree.structure(before), jax.tree.structure(after)
    _expect(
        structures[0] == structures[1],
        f"{part} changes the state's structure from {structures[0]} to {structures[1]}",
    )
    for (path, old), new in zip(jax.tree.leaves_with_path(before), jax.tree.leaves(after), strict=True):
        _expect(
            old == new,
            f"{part} changes state{jax.tree_util.keystr(path)} from {old} to {new}; its shape and type must stay",
        )


def _expect(holds: Any, problem: str) -> None:
    if not holds:
        raise ConfigError(problem)
