"""Environments and agents as users write them."""

import dataclasses
import functools
import json
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax.environments import environment, spaces
from helpers import CORRIDOR, TINY_NETWORK, Corridor, CorridorParams

import jaxchaos as jc
from jaxchaos import registry
from jaxchaos.config import Config
from jaxchaos.runs import directory

ONCE = {"evaluation": {"episodes": 1}}


def test_unbounded_observations_are_no_divergence():
    class Open(Corridor):
        def observation_space(self, params):
            return spaces.Box(-np.inf, np.inf, (1,))

    lanes = jc.sweep(jc.DDPG(**TINY_NETWORK), Open(), steps=30, **ONCE).lanes
    assert (lanes["status"][0], lanes["eval_return"][0]) == ("done", 3)


class Dice(Corridor):
    """Observes a uniform draw from a split key, and does not keep the time."""

    def reset_env(self, key, params):
        return jax.random.uniform(jax.random.split(key)[1], (1,)), environment.EnvState(time=0)

    def step_env(self, key, state, action, params):
        return self.reset_env(key, params)[0], state, 1.0, False, {}


def test_the_loop_keeps_the_time_and_faults_have_their_own_random_numbers():
    run = jc.sweep("idle", Dice(), sensors={"missing": 0.5}, **ONCE)
    assert run.lanes["eval_length"][0] == 5
    played = run.lane().rollout(100)
    seen = played["observation"].where(played["present"] == 1)
    np.testing.assert_allclose(seen.mean(["episode", "observation_axis"]), 0.5, atol=0.15)


def test_each_instance_of_a_subclass_gets_its_own_program():
    class Taxed(jc.MountainCar):
        def __init__(self, tax):
            super().__init__(max_steps_in_episode=2)
            self.tax = tax

        def step_env(self, key, state, action, params):
            value, state, _, terminated, info = super().step_env(key, state, action, params)
            return value, state, -self.tax, terminated, info

    env = Taxed(1.0)
    returns = [jc.sweep("idle", each, **ONCE).lanes["eval_return"][0] for each in (env, Taxed(2.0))]
    env.tax = 3.0
    assert [*returns, jc.sweep("idle", env, **ONCE).lanes["eval_return"][0]] == [-2, -4, -6]


@struct.dataclass
class MatrixParams(CorridorParams):
    matrix: Any = dataclasses.field(default_factory=lambda: jnp.eye(2))
    walls: tuple = ()
    limits: tuple = (-np.inf, np.inf)


def test_matrix_parameters_can_be_swept():
    grid = {"env.matrix": [np.eye(2), [[1, 2], [3, 4]]]}
    config = Config.read({"agent": "idle", "env": (CORRIDOR, MatrixParams()), "grid": grid})
    point = {"env.matrix": config.tables()["grid"]["env.matrix"][1]}
    assert config.plan(point).training.task.params.matrix.tolist() == [[1, 2], [3, 4]]
    with pytest.raises(jc.ConfigError, match="missing must be a number"):
        Config.read({"agent": "idle", "env": CORRIDOR, "sensors": {"missing": [[0.5]]}})


class Pusher(jc.Idle):
    shape: Callable = jc.setting(jnp.tanh, static=True)

    def act(self, state, observation, key, training):
        return state, self.shape(jnp.full(1, 0.5))


@dataclasses.dataclass(frozen=True)
class Windy(Corridor):
    wind: Any


def test_what_no_table_holds_still_tells_runs_apart():
    shapes = (
        jnp.tanh,
        jnp.sin,
        None,
        functools.partial(jnp.power, 2),
        functools.partial(jnp.power, 3),
        jnp.float32,
    )
    winds = 0.1, 0.2, {"x": 1}, {"x": 2}, CorridorParams(), CorridorParams(length=4)
    names = [registry.name_of(each) for each in (*map(Pusher, shapes), *map(Windy, winds))]
    assert len(set(names)) == len(names)
    assert names[0] == "custom:Pusher [shape='tanh']"


def test_a_run_that_lacks_the_square_brackets_opens_and_extends(tmp_path):
    more = {"directory": tmp_path, "figures": "none", **ONCE}
    jc.sweep(Pusher(), CORRIDOR, **more)
    with pytest.raises(jc.ConfigError, match="holds another run"):
        jc.sweep(Pusher(jnp.sin), CORRIDOR, **more)
    text = json.dumps(directory.read_record(tmp_path))
    directory.write_record(tmp_path, json.loads(text.replace(" [shape='tanh']", "")))
    assert jc.load(tmp_path, agent=Pusher(), env=CORRIDOR).lane().rollout()["length"] == 3
    assert len(jc.sweep(Pusher(), CORRIDOR, seeds=2, **more).lanes) == 2


def test_an_agent_of_your_own_as_the_expert(tmp_path):
    pupil = {"agent": "replay", "episodes": 1, "demonstrations": {"expert": "teacher", "episodes": 1}}
    sweeps = {"teacher": {"agent": Pusher()}, "pupil": pupil}
    study = jc.run({"env": CORRIDOR, "figures": "none", "sweeps": sweeps, **ONCE}, tmp_path)
    np.testing.assert_allclose(study["pupil"].lane().rollout()["action"][0, :3], np.tanh(0.5), rtol=1e-6)
    with pytest.raises(jc.ConfigError, match="an agent of your own"):
        jc.run(pupil | {"env": CORRIDOR, "demonstrations": {"expert": tmp_path / "teacher"}})
