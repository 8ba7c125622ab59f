"""Controls, all ours: what can be had on a task with no learning, or with no observations at all."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxchaos.envs import mountain_car
from jaxchaos.envs.mountain_car import CarParams, CarState, MountainCar
from jaxchaos.errors import ConfigError
from jaxchaos.task import Bounds, Task
from jaxchaos.types import Agent, Observation, Transition, setting


class Idle(Agent):
    """Always the middle of the action range."""

    def init(self, key: jax.Array, task: Task) -> Bounds:
        return task.actions

    def act(
        self, state: Bounds, observation: Observation, key: jax.Array, training: bool
    ) -> tuple[Bounds, Any]:
        return state, state.from_unit(jnp.zeros_like(state.low))


class Random(Idle):
    """A uniform random action at every step."""

    def act(
        self, state: Bounds, observation: Observation, key: jax.Array, training: bool
    ) -> tuple[Bounds, Any]:
        return state, state.from_unit(jax.random.uniform(key, state.low.shape, jnp.float32, -1, 1))


class Tape(NamedTuple):
    """`actions` holds `length` actions, which are complete once `recorded`. `time` counts within an episode."""

    actions: jax.Array
    length: jax.Array
    recorded: jax.Array
    time: jax.Array


class Replay(Agent):
    """Repeats the actions of the first demonstration that it sees, blind, and then holds the last.

    Attributes:
        capacity: The most steps that it records.
    """

    imitates: ClassVar[bool] = True
    capacity: int = setting(1000, static=True, low=1, high=10_000_000)

    def init(self, key: jax.Array, task: Task) -> Tape:
        actions = jnp.zeros((self.capacity, task.actions.size), jnp.float32)
        return Tape(actions, jnp.int32(0), jnp.bool(False), jnp.int32(0))

    def act(self, state: Tape, observation: Observation, key: jax.Array, training: bool) -> tuple[Tape, Any]:
        time = jnp.where(observation.first, 0, state.time)
        return state._replace(time=time + 1), state.actions[jnp.clip(state.length - 1, 0, time)]

    def learn(self, state: Tape, transition: Transition, key: jax.Array) -> Tape:
        row = jnp.minimum(state.length, self.capacity - 1)
        action = jnp.where(state.recorded, state.actions[row], transition.action)
        length = state.length + ~state.recorded
        recorded = state.recorded | transition.terminated | transition.truncated | (length == self.capacity)
        return Tape(
            jax.lax.dynamic_update_index_in_dim(state.actions, action, row, 0), length, recorded, state.time
        )


class CarControl(Agent):
    def check(self, task: Task) -> None:
        if not isinstance(task.env, MountainCar):
            raise ConfigError("the scripted expert and the open-loop search know only the mountain cars")


class Belief(NamedTuple):
    """The values to assume if they are missing, now and at an episode's start."""

    guess: jax.Array
    start: jax.Array
    params: CarParams


class Hold(CarControl):
    """The scripted expert on the last values seen, which at first are the middle of the start range."""

    def init(self, key: jax.Array, task: Task) -> Belief:
        start = task.env.get_obs(
            task.env.start_within(jnp.full((task.env.axes, 2), 0.5), task.params), task.params
        )
        return Belief(start, start, task.params)

    def act(
        self, state: Belief, observation: Observation, key: jax.Array, training: bool
    ) -> tuple[Belief, Any]:
        guess = jnp.where(observation.first, state.start, state.guess)
        position, velocity = jnp.where(observation.present, observation.value, guess).reshape(-1, 2).T
        action = mountain_car.expert(position, velocity)
        guess = jnp.stack(self.expect(state.params, position, velocity, action), axis=1).ravel()
        return state._replace(guess=guess), action

    def expect(self, params: CarParams, position: jax.Array, velocity: jax.Array, action: jax.Array) -> tuple:
        return position, velocity


class DeadReckoning(Hold):
    """The scripted expert, with missing values advanced by the true dynamics."""

    def expect(self, params: CarParams, position: jax.Array, velocity: jax.Array, action: jax.Array) -> tuple:
        return mountain_car.drive(params, position, velocity, action)


class Zero(CarControl):
    """The scripted expert, with missing values read as zero."""

    def init(self, key: jax.Array, task: Task) -> tuple:
        return ()

    def act(
        self, state: tuple, observation: Observation, key: jax.Array, training: bool
    ) -> tuple[tuple, Any]:
        return state, mountain_car.expert(*observation.value.reshape(-1, 2).T)


class Schedule(NamedTuple):
    """Push in the direction `first`, `[axes]`, and reverse at each of the times `switches`."""

    first: jax.Array
    switches: jax.Array
    time: jax.Array

    def action(self, time: jax.Array) -> jax.Array:
        return jnp.where((time >= self.switches).sum() % 2 == 0, self.first, -self.first)


class OpenLoop(CarControl):
    """The best blind sequence of full pushes. It is searched on the test starts themselves, so optimistic.

    It ends pushing right, after up to three reversals, with every axis pushed alike.

    Attributes:
        longest_push: The most steps between reversals.
        horizon: A start that has not reached the goal by this step counts as this many.
    """

    longest_push: int = setting(60, static=True, low=1, high=200)
    horizon: int = setting(200, static=True, low=1, high=10_000)

    def init(self, key: jax.Array, task: Task) -> Schedule:
        env, params = task.env, task.params
        starts = jax.vmap(env.numbered_start, (0, None))(jnp.arange(env.test_episodes), params)

        def schedule(pushes: jax.Array) -> Schedule:
            return Schedule(-jnp.ones(env.axes, jnp.float32), jnp.cumsum(pushes), jnp.int32(0))

        def steps(pushes: jax.Array, start: CarState) -> jax.Array:
            def tick(time: jax.Array, carry: tuple) -> tuple:
                state, reached = carry
                _, state, _, there, _ = env.step_env(key, state, schedule(pushes).action(time), params)
                return state, jnp.where(there, jnp.minimum(reached, time + 1), reached)

            return jax.lax.fori_loop(0, self.horizon, tick, (start, jnp.int32(self.horizon)))[1]

        def best(candidates: jax.Array) -> jax.Array:
            totals = jax.lax.map(
                lambda each: jax.vmap(steps, (None, 0))(each, starts).sum(), candidates, batch_size=25
            )
            return candidates[jnp.argmin(totals)]

        def cube(side: np.ndarray) -> np.ndarray:
            return np.stack(np.meshgrid(side, side, side, indexing="ij"), -1).reshape(-1, 3).astype(np.int32)

        # A coarse grid, and then every sequence around its best.
        coarse = best(jnp.asarray(cube(np.arange(0, self.longest_push + 1, 3))))
        return schedule(best(jnp.clip(coarse + cube(np.arange(-4, 5)), 0, self.longest_push)))

    def act(
        self, state: Schedule, observation: Observation, key: jax.Array, training: bool
    ) -> tuple[Schedule, Any]:
        time = jnp.where(observation.first, 0, state.time)
        return state._replace(time=time + 1), state.action(time)
