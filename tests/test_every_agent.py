"""Every agent on every environment that it can handle, and the checks for users' own classes."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import CORRIDOR, TINY_NETWORK, Corridor, Counter

import jaxchaos as jc
from jaxchaos import registry
from jaxchaos.config import Config
from jaxchaos.engine.programs import family_of

ENVS = [*registry.ENVS, "gymnax:Pendulum-v1"]
FAULTS = {"missing": 0.3, "burst": 5, "noise": 0.01}
CAR_ONLY = ("hold", "zero", "dead-reckoning", "open-loop")


def tables(name, env, sensors):
    agent = registry.agent(name)
    fields = {"hidden": 8, "history": min(getattr(agent, "history", 0), 2), "longest_push": 3} | TINY_NETWORK
    found = {
        "agent": {"name": name} | {key: value for key, value in fields.items() if hasattr(agent, key)},
        "env": env,
        "sensors": sensors,
    }
    if agent.imitates:
        task = Config.read({"agent": "idle", "env": env}).at({})[1]
        found["demonstrations"] = {
            "observations": np.zeros((2, 9, task.observations.size)),
            "actions": np.zeros((2, 9, task.actions.size)),
        }
    return found | {"steps": 60, "evaluation": {"episodes": 1, "max_steps": 20}}


def family(name, env, sensors):
    config = Config.read(tables(name, env, sensors))
    return family_of(config.plan({}, config.demonstrations and config.demonstrations.arrays))


@pytest.mark.parametrize("name", registry.AGENTS)
def test_the_matrix(name):
    """Every cell is traced. Compiling is slow, so each agent runs in one, a different one from agent to agent."""
    cells = [
        (env, sensors)
        for env, sensors in itertools.product(ENVS, (FAULTS, {}))
        if name not in CAR_ONLY or "car" in env
    ]
    for env, sensors in cells:
        jc.testing.check_shapes(Config.read(tables(name, env, sensors)).plan({}))
    lanes = jc.run(tables(name, *cells[3 * list(registry.AGENTS).index(name) % len(cells)])).lanes
    assert (lanes["status"][0], lanes["steps"][0]) == ("done", 60)
    assert np.isfinite(lanes["eval_return"][0])


def test_jit_cannot_take_one_agent_for_another():
    plans = [Config.read(tables(name, "mountain-car", {})).plan({}) for name in registry.AGENTS]
    assert not any(a == b for a, b in itertools.combinations(map(jax.tree.structure, plans), 2))


@pytest.mark.parametrize("name", CAR_ONLY)
def test_the_scripted_controls_refuse_other_tasks(name):
    with pytest.raises(jc.ConfigError, match="only the mountain cars"):
        jc.sweep(name, "goal-reaching")


@pytest.mark.parametrize("name", registry.AGENTS)
def test_the_training_program_lowers_for_gpu_and_tpu(name):
    function, arguments = family(name, "mountain-car", FAULTS).staged("train", 16)
    exported = jax.export.export(jax.jit(function), platforms=("cuda", "tpu"))(*arguments)
    assert "callback" not in exported.mlir_module()


def test_sound_classes_pass_the_checks():
    jc.testing.check_agent(Counter(), CORRIDOR)
    jc.testing.check_env(CORRIDOR)


class WrongShape(jc.Idle):
    def act(self, state, observation, key, training):
        return state, jnp.zeros(())


class Growing(jc.Idle):
    def learn(self, state, transition, key):
        return state._replace(low=jnp.append(state.low, 0))


class TracedSize(jc.Idle):
    size: int = 3

    def init(self, key, task):
        return jnp.zeros(self.size)


class Impure(jc.Idle):
    def act(self, state, observation, key, training):
        return state, jnp.float32(np.random.default_rng().random(2))


class NotFinite(jc.Idle):
    def act(self, state, observation, key, training):
        return state, jnp.log(state.low)


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (WrongShape, r"shape \(\), and the environment takes \(2,\)"),
        (Growing, r"learn changes state\.low"),
        (TracedSize, "static=True"),
        (Impure, "only from the key"),
        (NotFinite, "not finite"),
    ],
)
def test_the_checks_explain_a_faulty_agent(agent, message):
    with pytest.raises(jc.ConfigError, match=message):
        jc.testing.check_agent(agent())


def test_the_checks_explain_a_faulty_environment():
    class Liar(Corridor):
        def reset_env(self, key, params):
            return jnp.ones(2), super().reset_env(key, params)[1]

    with pytest.raises(jc.ConfigError, match="reset_env gives 2 values, and observation_space has 1"):
        jc.testing.check_env(Liar())
