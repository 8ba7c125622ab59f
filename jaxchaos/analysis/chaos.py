"""How chaotic a lane's network is while its task drives it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxchaos import lyapunov
from jaxchaos.errors import ConfigError
from jaxchaos.models.refractory import Neurons, advance


def driven_exponent(lane: Any, episodes: int = 20) -> float:
    """The largest exponent of a chaotic lane's hidden layer under the inputs that it meets in `episodes`.

    The inputs are held to those of the lane's own rollout, so this is a conditional exponent. The network is
    cleared at each episode's start, as in the task, but the tangent vector carries on. For the exponent before
    learning, pass `lane.retrain(0)`.
    """
    agent, state = lane.agent, lane.state
    if not hasattr(agent, "network"):
        raise ConfigError(f"a driven exponent needs a chaotic agent, not {type(agent).__name__}")
    rollout = lane.rollout(episodes)
    acted = rollout["step"].to_numpy() < rollout["length"].to_numpy()[:, None]
    forward = jnp.asarray(rollout["observation"].to_numpy()[acted]) @ state.actor.hidden
    first = jnp.asarray(np.nonzero(acted)[1] == 0)
    silent = jnp.zeros(agent.hidden, jnp.float32)

    def step(carry: tuple) -> tuple:
        terms, time = carry
        now = time % len(first)
        after = agent.network(state, terms, forward[now])
        cleared = advance(agent.dynamics, Neurons(silent, silent, silent), forward[now])[:2]
        # At a start the state is set anew, and a perturbation of it passes through unchanged.
        restarted = jax.tree.map(lambda new, old: new + (old - jax.lax.stop_gradient(old)), cleared, terms)
        return jax.tree.map(lambda *both: jnp.where(first[now], *both), restarted, after), time + 1

    # One pass aligns the tangent vector, and a second measures it. Starts do not stretch it, so do not count.
    growth = lyapunov.largest(step, ((silent, silent), jnp.int32(0)), len(first), len(first))
    return float(growth) * len(first) / max(len(first) - episodes, 1)
