"""Small sweeps, and an agent and environment of a user's own."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from flax import struct
from gymnax.environments import environment, spaces

import jaxchaos as jc
from jaxchaos.config import Config

RANGE = "agent.recurrent_range"
SMALL = {
    "agent": {"name": "chaotic", "hidden": 12},
    "env": {"name": "goal-reaching", "max_steps_in_episode": 60},
    "grid": {RANGE: [1.0, 2.0]},
    "seeds": 3,
    "episodes": 100,
    "evaluation": {"episodes": 4},
    "figures": "none",
}
TINY_NETWORK = {"hidden": 8, "batch_size": 8, "buffer_size": 300, "warmup": 20}


def small(directory=None, changes=None, **options):
    return jc.run(SMALL | (changes or {}), directory, **options)


def plan_of(**tables):
    return Config.read({"steps": 100} | tables).plan({})


def assert_same_run(first, second):
    pd.testing.assert_frame_equal(first.lanes, second.lanes, check_exact=True)
    assert first.curves.equals(second.curves)
    for number in first.lanes.index:
        np.testing.assert_equal(jc.Lane(first, number).arrays, jc.Lane(second, number).arrays)


def snapshot(directory):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in directory.rglob("*") if path.is_file()
    }


def flip_a_bit(path, share=0.5):
    content = bytearray(path.read_bytes())
    content[int(share * len(content))] ^= 4
    path.write_bytes(content)


@struct.dataclass
class CorridorParams(environment.EnvParams):
    max_steps_in_episode: int = 5
    length: int = 3
    action_reward: float = 0.0


class Corridor(environment.Environment):
    """Observes the time plus 1, and ends after `length` steps. A step pays 1 - action_reward * (a - 0.5)²."""

    @property
    def default_params(self):
        return CorridorParams()

    def reset_env(self, key, params):
        return jnp.ones(1), environment.EnvState(time=0)

    def step_env(self, key, state, action, params):
        time = state.time + 1
        reward = 1 - params.action_reward * (action[0] - 0.5) ** 2
        return jnp.array([time + 1.0]), environment.EnvState(time=time), reward, time >= params.length, {}

    def action_space(self, params=None):
        return spaces.Box(-1.0, 1.0, (1,))

    def observation_space(self, params):
        return spaces.Box(0.0, 6.0, (1,))


CORRIDOR = Corridor()


class Counter(jc.Agent):
    """Counts what it is shown, with a scatter, a sort, a QR and a key in its state."""

    push: float = 0.0
    label: str = jc.setting("plain", static=True)

    def init(self, key, task):
        counts = dict.fromkeys(("steps", "firsts", "terminated", "truncated"), jnp.int32(0))
        return counts | {"ends": jnp.zeros(8), "key": key, "nothing": jnp.zeros(0)}

    def act(self, state, observation, key, training):
        harmless = 0 * jnp.linalg.qr(jnp.sort(state["ends"]).reshape(4, 2) + 1)[1][0, :1]
        return state, harmless + jnp.log(1 + self.push)

    def learn(self, state, transition, key):
        over = transition.terminated | transition.truncated
        return state | {
            "steps": state["steps"] + 1,
            "firsts": state["firsts"] + transition.observation.first,
            "terminated": state["terminated"] + transition.terminated,
            "truncated": state["truncated"] + transition.truncated,
            "ends": state["ends"].at[transition.next_observation.value.astype(int)].add(over),
            "key": jax.random.fold_in(state["key"], 1),
        }

    def measure(self, state, key):
        return {"counted": state["steps"]}
