"""rejax's TD3 at its best: a small buffer, since its sampler slows as the buffer grows."""

import gymnax
import jax
from gymnax.wrappers import LegacyStepAPIWrapper
from rejax import TD3
from yardstick import timed


class Copyable(LegacyStepAPIWrapper):
    """rejax needs gymnax's old five-value step, and deep-copies the environment, which the wrapper cannot bear."""

    def __deepcopy__(self, memo):
        return self


def td3_rate(seeds, steps):
    env, params = gymnax.make("Pendulum-v1")
    algorithm = TD3.create(
        env=Copyable(env),
        env_params=params,
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        buffer_size=2000,
        fill_buffer=0,
        batch_size=64,
        num_envs=1,
        num_epochs=1,
        policy_delay=2,
    ).replace(eval_callback=lambda *_: ())
    keys = jax.random.split(jax.random.key(0), seeds)
    train, keys = (jax.vmap(algorithm.train), keys) if seeds > 1 else (algorithm.train, keys[0])
    compiled = jax.jit(train).lower(keys).compile()
    return timed(lambda: int(jax.device_get(compiled(keys)[0].global_step).sum()))
