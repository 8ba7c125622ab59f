"""The one loop that trains and evaluates every agent.

A lane alternates `step` and `turn_over`. `run_abreast` and `run_in_lockstep` differ only in how they repeat
the two. Every key comes from the seed and a count of steps or episodes, so chunking changes nothing.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax

from jaxchaos.task import Task, firm
from jaxchaos.types import Agent, InPlace, Observation, Transition

INIT, MEASURE, TRAINING_STEP, TRAINING_START, TEST_STEP, TEST_START = range(6)  # A seed's key streams.
MAX_SEED = 2**29 - 1  # A seed and its stream share 32 bits.
WINDOW = 100  # `steps_to_learn` is judged on this many episodes at a time.


class Phase(struct.PyTreeNode):
    """Training or evaluation of one lane: all that stays constant while it runs.

    Attributes:
        episodes, steps: The budgets. The phase ends at whichever it meets first.
        bin_width: Episodes in a bin of the curve, or steps if not `by_episode`.
        classes: The hash of the agent's and the task's structure. JAX finds the structures of two dataclasses
            equal if their static fields are, so without this `jit` now and then takes one's program for the other.
    """

    agent: Agent
    task: Task
    seed: Any
    episodes: Any
    steps: Any
    bin_width: Any
    bins: int = struct.field(pytree_node=False)
    by_episode: bool = struct.field(pytree_node=False)
    training: bool = struct.field(pytree_node=False)
    classes: int = struct.field(pytree_node=False)

    def key(self, stream: int, count: Any = 0) -> jax.Array:
        # Threefry is made to take counters as keys, and this costs no hashing of its own.
        words = jnp.stack([self.seed.astype(jnp.uint32) * 8 + stream, jnp.asarray(count).astype(jnp.uint32)])
        return jax.random.wrap_key_data(words, impl="threefry2x32")


class Plan(NamedTuple):
    """Both phases at one grid point."""

    training: Phase
    evaluation: Phase

    def seeded(self, seed: Any) -> "Plan":
        return Plan(*(phase.replace(seed=jnp.asarray(seed, jnp.int32)) for phase in self))


class Episode(NamedTuple):
    """The episode under way."""

    state: Any
    observation: Observation
    length: jax.Array
    reward: jax.Array
    terminated: jax.Array
    over: jax.Array


class Tally(NamedTuple):
    """What the finished episodes add up to.

    Attributes:
        counts: `[bins, 3]`, the episodes, their steps, and how many of them terminated.
        returns: `[bins]`, their rewards.
        window: The steps so far in the current `WINDOW` of episodes.
        steps_to_learn: The step count after the first window that met the task's success length, or 0.
    """

    episodes: jax.Array
    counts: jax.Array
    returns: jax.Array
    window: jax.Array
    steps_to_learn: jax.Array
    diverged: jax.Array


class Carry(NamedTuple):
    """All that changes in a lane."""

    agent: Any
    episode: Episode
    steps: jax.Array
    tally: Tally


def initial_state(phase: Phase) -> Any:
    return firm(phase.agent.init(phase.key(INIT), phase.task))


def begin(phase: Phase, agent_state: Any) -> Carry:
    zero = jnp.int32(0)
    counts, returns = jnp.zeros((phase.bins, 3), jnp.int32), jnp.zeros(phase.bins, jnp.float32)
    tally = Tally(zero, counts, returns, zero, zero, jnp.bool(False))
    return Carry(agent_state, new_episode(phase, zero), zero, tally)


def new_episode(phase: Phase, number: jax.Array, start: Any = None) -> Episode:
    key = phase.key(TRAINING_START if phase.training else TEST_START, number)
    # All seeds are tested on the same numbered starts, but each enters the demonstrations at its own place.
    state, observation = phase.task.reset(key, number + (617 * phase.seed if phase.training else 0), start)
    return Episode(state, observation, jnp.int32(0), jnp.float32(0), jnp.bool(False), jnp.bool(False))


def is_live(phase: Phase, carry: Carry) -> jax.Array:
    return (carry.tally.episodes < phase.episodes) & (carry.steps < phase.steps) & ~carry.tally.diverged


def step(phase: Phase, carry: Carry, clock: jax.Array, live: jax.Array) -> tuple[Carry, Transition]:
    """Acts, steps the environment and, in training, learns. `clock` equals `carry.steps` if `live`."""
    episode, seen = carry.episode, carry.episode.observation
    act_key, task_key, learn_key = jax.random.split(
        phase.key(TRAINING_STEP if phase.training else TEST_STEP, clock), 3
    )
    state, action = phase.agent.act(carry.agent, seen, act_key, phase.training)
    after = phase.task.step(task_key, episode.state, seen, jnp.asarray(action, jnp.float32))
    # Also for an environment that does not keep the time itself.
    after = after._replace(truncated=after.truncated | (episode.length + 1 >= phase.task.time_limit))
    transition = Transition(
        seen, after.action, after.reward, after.observation, after.terminated, after.truncated, clock, live
    )
    if phase.training:
        state = phase.agent.learn(state, transition, learn_key)
    # A non-finite action makes the sum NaN, even if the environment has clipped it.
    reward = episode.reward + jnp.where(jnp.isfinite(after.action).all(), after.reward, jnp.nan)
    over = after.terminated | after.truncated | ~jnp.isfinite(reward)
    episode = Episode(after.state, after.observation, episode.length + 1, reward, after.terminated, over)
    return Carry(state, episode, carry.steps + 1, carry.tally), transition


def turn_over(phase: Phase, carry: Carry) -> Carry:
    """If the episode is over, books it and starts the next."""
    episode, tally = carry.episode, carry.tally
    sound = jnp.isfinite(episode.reward)
    booked = episode.over & sound
    row = jnp.minimum(
        (tally.episodes if phase.by_episode else carry.steps - 1) // phase.bin_width, phase.bins - 1
    )
    counts = jnp.stack([jnp.int32(1), episode.length, episode.terminated.astype(jnp.int32)])
    episodes, window = tally.episodes + booked, tally.window + booked * episode.length
    closed, learnt = booked & (episodes % WINDOW == 0), tally.steps_to_learn
    if phase.task.success_length is not None:
        window += (booked & ~episode.terminated) * phase.task.miss_penalty().astype(jnp.int32)
        quick = window <= WINDOW * phase.task.success_length
        learnt = jnp.where(closed & (learnt == 0) & quick, carry.steps, learnt)
    tally = Tally(
        episodes=episodes,
        counts=_add_to_row(tally.counts, row, booked * counts),
        returns=_add_to_row(tally.returns, row, jnp.where(booked, episode.reward, 0)),
        window=jnp.where(closed, 0, window),
        steps_to_learn=learnt,
        diverged=tally.diverged | ~sound,
    )
    return carry._replace(episode=select(episode.over, new_episode(phase, episodes), episode), tally=tally)


def run_alone(phase: Phase, carry: Carry, steps: jax.Array) -> Carry:
    """Runs one lane for up to `steps` steps."""
    return run_abreast([phase], [carry], steps)[0]


def run_abreast(phases: list[Phase], carries: list[Carry], steps: jax.Array) -> list[Carry]:
    """Runs lanes with no `vmap`, for up to `steps` steps or until one ends. Only an episode's end pays for a reset."""

    def each(function: Callable, carries: list[Carry]) -> list:
        return list(map(function, phases, carries))

    left = each(lambda phase, carry: phase.steps - carry.steps, carries)
    until = carries[0].steps + functools.reduce(jnp.minimum, left, steps)

    def repeat(holds: Callable, body: Callable, carries: list[Carry]) -> list[Carry]:
        return lax.while_loop(
            lambda carries: functools.reduce(operator.and_, each(holds, carries), carries[0].steps < until),
            body,
            carries,
        )

    def stepped(phase: Phase, carry: Carry) -> Carry:
        return step(phase, carry, carry.steps, jnp.bool(True))[0]

    def turned(phase: Phase, carry: Carry) -> Carry:
        # Unlike `cond`, a loop of one turn or none copies nothing.
        return lax.while_loop(lambda carry: carry.episode.over, functools.partial(turn_over, phase), carry)

    def play(carries: list[Carry]) -> list[Carry]:
        carries = repeat(lambda _, carry: ~carry.episode.over, functools.partial(each, stepped), carries)
        return each(turned, carries)

    carries = each(lambda phase, carry: carry._replace(agent=phase.agent.widen(carry.agent)), carries)
    carries = repeat(is_live, play, carries)
    return each(lambda phase, carry: carry._replace(agent=phase.agent.narrow(carry.agent)), carries)


def run_in_lockstep(phase: Phase, carry: Carry, clock: jax.Array, steps: int) -> Carry:
    """Runs one lane of many, under `vmap`, for `steps` ticks of their `clock`. A lane ahead of it waits."""

    def tick(carry: Carry, clock: jax.Array) -> tuple[Carry, None]:
        live = is_live(phase, carry) & (carry.steps == clock)
        return turn_over(phase, select(live, step(phase, carry, clock, live)[0], carry)), None

    return lax.scan(tick, carry, clock + jnp.arange(steps, dtype=jnp.int32))[0]


def select(take: jax.Array, new: Any, old: Any) -> Any:
    def choose(new: Any, old: Any) -> Any:
        return new if new is old or isinstance(new, InPlace) else jnp.where(take, new, old)

    return jax.tree.map(choose, new, old, is_leaf=lambda node: isinstance(node, InPlace))


def _add_to_row(table: jax.Array, row: jax.Array, amount: jax.Array) -> jax.Array:
    # `table.at[row].add` is a scatter, which cannot be compiled whole.
    return lax.dynamic_update_index_in_dim(table, table[row] + amount, row, 0)
