"""What passes between an agent and the loop. Everything here is written for one lane."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import jax
from flax import struct

from jaxchaos.errors import ConfigError

if TYPE_CHECKING:
    from jaxchaos.task import Task


def setting(default: Any, *, static: bool = False, **limits: Any) -> Any:
    """Declares a field that users can set and sweep.

    Args:
        default: Its value unless one is given. Later values must be of the same kind.
        static: True for a size or a switch, of which each value is compiled separately.
        **limits: Any of `low` and `high` (inclusive), `above` and `below` (exclusive), `choices`, and
            `each=True` to also accept a list with one number per observed value.
    """
    return dataclasses.field(default=default, metadata={"pytree_node": not static, **limits})


class Observation(NamedTuple):
    """What an agent sees.

    Attributes:
        value: `[observed]` floats in the environment's units, zero where missing.
        present: `[observed]` booleans, False where a value is missing.
        first: True on an episode's first step, when an agent must clear its short-term state.
    """

    value: jax.Array
    present: jax.Array
    first: jax.Array


class Transition(NamedTuple):
    """One step, as an agent learns from it.

    Attributes:
        action: `[actions]`, the one executed: under imitation, the expert's.
        next_observation: From before any reset.
        terminated: The task itself ended the episode, so nothing follows.
        truncated: The time limit ended it, so values still bootstrap.
        step: The number of earlier training steps. Lanes in lockstep share it, so a `lax.cond` on it
            runs one branch only.
        live: False while a lane that has met its budget waits for others. See `InPlace`.
    """

    observation: Observation
    action: jax.Array
    reward: jax.Array
    next_observation: Observation
    terminated: jax.Array
    truncated: jax.Array
    step: jax.Array
    live: jax.Array


class InPlace(struct.PyTreeNode):
    """Base of large parts of an agent's state of which a step changes only a few rows.

    In lockstep the engine undoes the steps of finished lanes, which copies their state. It leaves these
    parts alone, so `act` must not change them, nor may `learn` unless `Transition.live`.
    """


class Shared(struct.PyTreeNode):
    """Base of large constants of a task, of which lanes in lockstep keep one copy between them."""


class Agent(struct.PyTreeNode):
    """Base of all agents: a frozen set of settings with three pure methods.

    The state is any pytree of finite arrays whose shapes and dtypes do not change.

    Attributes:
        imitates: Whether the agent trains on demonstrations, in place of its own actions.
    """

    imitates: ClassVar[bool] = False

    def init(self, key: jax.Array, task: Task) -> Any:
        """The state before training."""
        raise NotImplementedError

    def act(self, state: Any, observation: Observation, key: jax.Array, training: bool) -> tuple[Any, Any]:
        """The next state and an action of shape `[actions]`. Weights do not change here."""
        raise NotImplementedError

    def learn(self, state: Any, transition: Transition, key: jax.Array) -> Any:
        """The state after learning from the step just taken. Not called in evaluation."""
        return state

    def check(self, task: Task) -> None:
        """Raises `ConfigError` if these settings contradict each other or the task."""
        if not task.actions.finite.all():
            raise ConfigError("the environment's actions are unbounded, and the agent needs their bounds")

    def measure(self, state: Any, key: jax.Array) -> dict[str, jax.Array]:
        """Scalars about the state after evaluation, which become columns of `Run.lanes`."""
        return {}

    def inspect(self, state: Any, observation: Observation) -> dict[str, jax.Array]:
        """Internals just after acting on `observation`, which `Lane.rollout` records."""
        return {}

    def widen(self, state: Any) -> Any:
        """The state in the form that is fastest inside a compiled loop, such as with padding."""
        return state

    def narrow(self, state: Any) -> Any:
        """The inverse of `widen`."""
        return state

    def may_pair(self) -> bool:
        """Whether two small lanes may share a CPU core. Their trial would miss a rare branch, so there must be none."""
        return False
