"""Plays episodes with frozen weights and keeps every step, through the same `loop.step` as a sweep."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxchaos.engine import loop
from jaxchaos.engine.loop import Carry, Phase
from jaxchaos.engine.programs import cpu

TICKS = 128


def episodes(
    phase: Phase, state: Any, starts: Sequence[Any] | None = None
) -> Iterator[dict[str, np.ndarray]]:
    """One episode after another, without end unless `starts` are given.

    Each is a dictionary of arrays with a row per step. `observation`, `present` and the environment's state
    have one more row, for where the last step led.
    """
    phase, state = jax.device_put((phase, state), cpu())
    steps = np.int32(0)
    for number, start in enumerate(itertools.repeat(None) if starts is None else starts):
        carry, first = _begin(phase, state, steps, np.int32(number), start)
        chunks = []
        while not carry.episode.over:
            carry, chunk = _play(phase, carry)
            chunks.append(chunk)
        length, state, steps = int(carry.episode.length), carry.agent, carry.steps
        played = {name: np.concatenate([chunk[name] for chunk in chunks])[:length] for name in chunks[0]}
        yield played | {
            name: np.concatenate([np.asarray(row)[None], played[name]]) for name, row in first.items()
        }


@jax.jit
def _begin(phase: Phase, state: Any, steps: jax.Array, number: jax.Array, start: Any) -> tuple[Carry, dict]:
    carry = loop.begin(phase, state)._replace(steps=steps, episode=loop.new_episode(phase, number, start))
    return carry, _situation(carry.episode)


@jax.jit
def _play(phase: Phase, carry: Carry) -> tuple[Carry, dict]:
    def tick(carry: Carry, _: None) -> tuple[Carry, dict]:
        after, transition = loop.step(phase, carry, carry.steps, jnp.bool(True))
        row = {"action": transition.action, "reward": transition.reward, "terminated": transition.terminated}
        row |= _situation(after.episode) | phase.agent.inspect(after.agent, transition.observation)
        return loop.select(~carry.episode.over, after, carry), row

    return jax.lax.scan(tick, carry, length=TICKS)


def _situation(episode: loop.Episode) -> dict[str, jax.Array]:
    leaves = jax.tree.leaves_with_path(episode.state)
    named = {jax.tree_util.keystr(path, simple=True, separator="_"): leaf for path, leaf in leaves}
    world = {f"env_{name}": leaf for name, leaf in named.items() if name != "time"}
    return {"observation": episode.observation.value, "present": episode.observation.present, **world}
