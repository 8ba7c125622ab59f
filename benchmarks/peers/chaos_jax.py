"""The chaotic actor-critic as the usual `jit(scan(vmap(step)))`.

It is for timing alone: its constants are fixed, and a start may overlap the goal.
"""

import jax
import jax.numpy as jnp
from jax import lax
from yardstick import timed

LANES, STEPS, HIDDEN = 1024, 500, 100


def squash(x):
    return 0.5 * jnp.tanh(0.5 * x)


def observe(position, goal):
    offset = goal - position
    distance = jnp.sqrt((offset * offset).sum())
    walls = jnp.concatenate([10 + position, 10 - position])
    return jnp.concatenate([1 - distance[None] / 28.284, offset / distance, jnp.exp(-walls / 2)])


def reset(s):
    key, draw = jax.random.split(s["key"])
    position, goal = jax.random.uniform(draw, (2, 2), minval=-9, maxval=9)
    episodic = ("c_in", "c_out", "drive", "fatigue", "out", "action", "t")
    cleared = {name: jnp.zeros_like(s[name]) for name in episodic}
    return s | cleared | dict(key=key, position=position, goal=goal, x=observe(position, goal))


def init(key):
    keys = iter(jax.random.split(key, 6))

    def draw(*shape):
        return jax.random.uniform(next(keys), shape, minval=-1, maxval=1)

    s = dict(w_in=draw(7, HIDDEN), w_out=draw(2, HIDDEN), v_in=draw(7, 10), v_out=draw(10))
    zero = jnp.zeros(HIDDEN)
    s |= dict(c_in=s["w_in"], c_out=s["w_out"], drive=zero, fatigue=zero, out=zero)
    return 2 * draw(HIDDEN, HIDDEN), reset(s | dict(action=jnp.zeros(2), t=0, key=next(keys)))


def step(w_rec, s):
    x = s["x"]
    drive = 0.2 * s["drive"] + 0.8 * (s["out"] @ w_rec + x @ s["w_in"])
    fatigue = 0.9 * s["fatigue"] - 0.3 * s["out"]
    out = squash(2 * (drive + fatigue)) + 0.5
    action = squash(s["w_out"] @ out)
    d_out, d_action = out - s["out"], (action - s["action"])[:, None]
    c_in = (1 - abs(d_out)) * s["c_in"] + d_out * x[:, None]
    c_out = (1 - abs(d_action)) * s["c_out"] + d_action * out

    moved = s["position"] + action * abs(action).max() / (jnp.sqrt((action * action).sum()) + 1e-12)
    position = jnp.clip(moved, -9.5, 9.5)
    reached = ((position - s["goal"]) ** 2).sum() < 2.25
    reward = jnp.where(reached, 0.4, jnp.where((abs(moved) > 9.5).any(), -0.01, 0))
    x_next = observe(position, s["goal"])

    h = squash(x @ s["v_in"])
    v, v_next = squash(s["v_out"] @ h), squash(s["v_out"] @ squash(x_next @ s["v_in"]))
    td = reward + 0.96 * jnp.where(reached, 0, v_next) - v
    delta = td * (0.25 - v * v)
    s = s | dict(
        w_in=s["w_in"] + 0.01 * td * c_in,
        w_out=s["w_out"] + 0.01 * td * c_out,
        v_in=s["v_in"] + x[:, None] * (delta * s["v_out"] * (0.25 - h * h)),
        v_out=s["v_out"] + delta * h,
        c_in=c_in,
        c_out=c_out,
        drive=drive,
        fatigue=fatigue,
        out=out,
        action=action,
        position=position,
        x=x_next,
        t=s["t"] + 1,
    )
    return lax.cond(reached | (s["t"] == 1000), reset, lambda s: s, s)


def run_vmap(w_rec, s):
    return lax.scan(lambda s, _: (jax.vmap(step)(w_rec, s), None), s, length=STEPS)[0]


def rate():
    lanes = jax.vmap(init)(jax.random.split(jax.random.key(0), LANES))
    compiled = jax.jit(run_vmap).lower(*lanes).compile()

    def work():
        jax.block_until_ready(compiled(*lanes))
        return LANES * STEPS

    work()
    return timed(work)
