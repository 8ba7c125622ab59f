"""DDPG, TD3 and SAC, each with or without memory, over one replay ring and one network.

The second paper's settings for these are lost, so every default here is ours.
"""

import functools
import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxchaos.errors import ConfigError
from jaxchaos.models.networks import Network
from jaxchaos.models.replay import Batch, Inputs, Ring
from jaxchaos.task import Bounds, Task
from jaxchaos.types import Agent, Observation, Transition, setting

ADAM = optax.scale_by_adam()


class Learner(NamedTuple):
    """Trained parameters, their slowly moving copy for targets, and Adam's state."""

    params: Any
    target: Any
    moments: Any

    @classmethod
    def of(cls, params: Any) -> "Learner":
        return cls(params, params, ADAM.init(params))

    def descended(self, gradient: Any, rate: Any) -> "Learner":
        direction, moments = ADAM.update(gradient, self.moments)
        return Learner(optax.tree.add_scale(self.params, -rate, direction), self.target, moments)

    def followed(self, polyak: Any) -> "Learner":
        return self._replace(target=optax.incremental_update(self.params, self.target, 1 - polyak))


class Weights(NamedTuple):
    """All that an update changes. `log_temperature` is SAC's, and None for the others."""

    actor: Learner
    critics: Learner
    log_temperature: Learner | None


class OffPolicyState(NamedTuple):
    """Networks see observations scaled to [-1, 1], and actions in [-1, 1].

    Attributes:
        inputs, action: Of the latest step.
        noise: The state of the exploration process.
        steps: Training steps so far.
    """

    weights: Weights
    replay: Ring
    inputs: Inputs
    action: jax.Array
    noise: jax.Array
    steps: jax.Array
    observations: Bounds
    actions: Bounds


class OffPolicy(Agent):
    """What the six share. They make one update a step.

    Attributes:
        hidden: The width of every layer.
        history: The (observation, action) pairs that the LSTM sees. 0 means no LSTM.
        see_mask: Whether the networks are told which values are missing. Otherwise these read as zero.
        warmup: Steps of exploration noise alone, before any update.
        polyak: The share of a target network that an update keeps.
        noise, noise_decay: σ and θ of the Ornstein-Uhlenbeck exploration, with a time step of 1. White noise,
            θ = 1, never finds a mountain car's goal.
    """

    critics: ClassVar[int] = 2
    hidden: int = setting(64, static=True, low=1, high=8192)
    history: int = setting(0, static=True, low=0, high=200)
    see_mask: bool = setting(False, static=True)
    batch_size: int = setting(64, static=True, low=1, high=65_536)
    buffer_size: int = setting(100_000, static=True, low=1, high=100_000_000)
    warmup: int = setting(5000, static=True, low=0)
    policy_delay: int = setting(1, static=True, low=1)
    actor_rate: float = setting(1e-3, low=0)
    critic_rate: float = setting(1e-3, low=0)
    discount: float = setting(0.99, low=0, high=1)
    polyak: float = setting(0.995, low=0, high=1)
    noise: float = setting(0.5, low=0)
    noise_decay: float = setting(0.15, above=0, high=1)

    def check(self, task: Task) -> None:
        super().check(task)
        if self.buffer_size <= self.history:
            raise ConfigError(f"agent.buffer_size must be more than agent.history, {self.history}")

    def init(self, key: jax.Array, task: Task) -> OffPolicyState:
        features, actions = task.observations.size * (1 + self.see_mask), task.actions.size
        inputs = Inputs(
            jnp.zeros(features, jnp.float32), jnp.zeros((self.history, features + actions), jnp.float32)
        )
        action = jnp.zeros(actions, jnp.float32)
        actor_key, *critic_keys = jax.random.split(key, 1 + self.critics)
        actor = self._actor(actions).init(actor_key, *inputs)
        critics = [
            Network(self.hidden, 1).init(each, jnp.append(inputs.now, action), inputs.past)
            for each in critic_keys
        ]
        return OffPolicyState(
            weights=Weights(Learner.of(actor), Learner.of(critics), self._first_temperature()),
            replay=Ring.empty(self.buffer_size, features, actions),
            inputs=inputs,
            action=action,
            noise=action,
            steps=jnp.int32(0),
            observations=task.observations,
            actions=task.actions,
        )

    def act(
        self, state: OffPolicyState, observation: Observation, key: jax.Array, training: bool
    ) -> tuple[OffPolicyState, jax.Array]:
        inputs = state.inputs.then(state.action, self._features(state, observation))
        past, noise = (jnp.where(observation.first, 0, each) for each in (inputs.past, state.noise))
        inputs, actor = Inputs(inputs.now, past), state.weights.actor.params
        if training:
            noise = (1 - self.noise_decay) * noise + jax.random.normal(key, noise.shape, jnp.float32)
            action = jnp.where(
                state.steps < self.warmup, self.noise * noise, self._exploring(actor, inputs, noise)
            )
            action = jnp.clip(action, -1, 1)
        else:
            action, _ = self._policy(actor, inputs, jnp.zeros_like(noise))
        return state._replace(inputs=inputs, action=action, noise=noise), state.actions.from_unit(action)

    def learn(self, state: OffPolicyState, transition: Transition, key: jax.Array) -> OffPolicyState:
        step, actions = transition.step, len(state.action)
        replay = state.replay.added(
            step,
            transition.live,
            self._features(state, transition.observation),
            state.actions.to_unit(transition.action),
            self._features(state, transition.next_observation),
            transition.reward,
            transition.terminated,
            transition.observation.first,
        )
        sample_key, noise_key = jax.random.split(key)
        batch = replay.sample(
            jax.random.bits(sample_key, (self.batch_size,), jnp.uint32), step, actions, self.history
        )
        noise = jax.random.normal(noise_key, (2, self.batch_size, actions), jnp.float32)
        weights = jax.lax.cond(
            step >= self.warmup, self.update, lambda weights, *_: weights, state.weights, batch, noise, step
        )
        return state._replace(weights=weights, replay=replay, steps=state.steps + 1)

    def update(self, weights: Weights, batch: Batch, noise: jax.Array, step: jax.Array) -> Weights:
        """One step for the critics and, every `policy_delay` steps, for the actor and the targets."""
        target = self.target(weights, batch, noise[0])

        def critic_loss(critics: list) -> jax.Array:
            return sum(
                ((self.value(each, batch.inputs, batch.action) - target) ** 2).mean() for each in critics
            )  # type: ignore[return-value]

        def delayed(weights: Weights) -> Weights:
            weights = self._improved(weights, batch.inputs, noise[1])
            return weights._replace(critics=weights.critics.followed(self.polyak))

        critics = weights.critics.descended(jax.grad(critic_loss)(weights.critics.params), self.critic_rate)
        weights = weights._replace(critics=critics)
        if self.policy_delay == 1:
            return delayed(weights)
        return jax.lax.cond(step % self.policy_delay == 0, delayed, lambda weights: weights, weights)

    def target(self, weights: Weights, batch: Batch, noise: jax.Array) -> jax.Array:
        """What the critics learn. A time limit is no termination, so it bootstraps."""
        action, bonus = self._next_action(weights, batch.next_inputs, noise)
        following = self._least_value(weights.critics.target, batch.next_inputs, action) + bonus
        return batch.reward + self.discount * (1 - batch.terminated) * following

    def value(self, critic: Any, inputs: Inputs, action: jax.Array) -> jax.Array:
        now = jnp.concatenate([inputs.now, action], -1)
        return Network(self.hidden, 1).apply(critic, now, inputs.past)[..., 0]  # type: ignore[call-overload, return-value]

    def inspect(self, state: OffPolicyState, observation: Observation) -> dict[str, jax.Array]:
        return {"value": self._least_value(state.weights.critics.params, state.inputs, state.action)}

    def _least_value(self, critics: list, inputs: Inputs, action: jax.Array) -> jax.Array:
        return functools.reduce(jnp.minimum, (self.value(each, inputs, action) for each in critics))

    def _features(self, state: OffPolicyState, observation: Observation) -> jax.Array:
        scaled = state.observations.to_unit(observation.value)
        return jnp.append(scaled, observation.present) if self.see_mask else scaled

    def _first_temperature(self) -> Learner | None:
        return None

    def _actor(self, actions: int) -> Network:
        raise NotImplementedError

    def _policy(self, actor: Any, inputs: Inputs, noise: jax.Array) -> tuple[jax.Array, Any]:
        """An action for the standard normal `noise`, and its log-probability."""
        raise NotImplementedError

    def _exploring(self, actor: Any, inputs: Inputs, noise: jax.Array) -> jax.Array:
        """An action for the exploration process `noise`, whose kicks have unit variance."""
        raise NotImplementedError

    def _next_action(self, weights: Weights, inputs: Inputs, noise: jax.Array) -> tuple[jax.Array, Any]:
        """The action that a target assumes, and what its entropy is worth."""
        raise NotImplementedError

    def _improved(self, weights: Weights, inputs: Inputs, noise: jax.Array) -> Weights:
        """After one step for the actor."""
        raise NotImplementedError


class TD3(OffPolicy):
    """Twin critics, a delayed actor, and Gaussian `target_noise` on target actions, within `target_clip`."""

    policy_delay: int = setting(2, static=True, low=1)
    target_noise: float = setting(0.2, low=0)
    target_clip: float = setting(0.5, low=0)

    def _actor(self, actions: int) -> Network:
        return Network(self.hidden, actions)

    def _policy(self, actor: Any, inputs: Inputs, noise: jax.Array) -> tuple[jax.Array, Any]:
        return jnp.tanh(self._actor(noise.shape[-1]).apply(actor, *inputs)), None  # type: ignore[arg-type]

    def _exploring(self, actor: Any, inputs: Inputs, noise: jax.Array) -> jax.Array:
        return self._policy(actor, inputs, noise)[0] + self.noise * noise

    def _next_action(self, weights: Weights, inputs: Inputs, noise: jax.Array) -> tuple[jax.Array, Any]:
        smoothing = jnp.clip(self.target_noise * noise, -self.target_clip, self.target_clip)
        return jnp.clip(self._policy(weights.actor.target, inputs, noise)[0] + smoothing, -1, 1), 0.0

    def _improved(self, weights: Weights, inputs: Inputs, noise: jax.Array) -> Weights:
        def loss(actor: Any) -> jax.Array:
            return -self.value(
                weights.critics.params[0], inputs, self._policy(actor, inputs, noise)[0]
            ).mean()

        actor = weights.actor.descended(jax.grad(loss)(weights.actor.params), self.actor_rate)
        return weights._replace(actor=actor.followed(self.polyak))


class DDPG(TD3):
    """TD3 without its three additions: one critic, no delay and no target noise."""

    critics: ClassVar[int] = 1
    policy_delay: int = setting(1, static=True, low=1)
    target_noise: float = setting(0.0, low=0)


class SAC(OffPolicy):
    """A tanh-squashed Gaussian policy, with a learned temperature. It is evaluated at its mean.

    While it explores, its standard normal draws are correlated in time, as `noise_decay` sets.

    Attributes:
        temperature: Its first value.
        target_entropy: For each action value.
    """

    temperature: float = setting(0.1, above=0)
    temperature_rate: float = setting(1e-3, low=0)
    target_entropy: float = setting(-1.0)

    def _first_temperature(self) -> Learner:
        return Learner.of(jnp.log(jnp.float32(self.temperature)))

    def _actor(self, actions: int) -> Network:
        return Network(self.hidden, 2 * actions)

    def _policy(self, actor: Any, inputs: Inputs, noise: jax.Array) -> tuple[jax.Array, Any]:
        mean, log_deviation = jnp.split(self._actor(noise.shape[-1]).apply(actor, *inputs), 2, -1)  # type: ignore[arg-type]
        log_deviation = jnp.clip(log_deviation, -20, 2)
        raw = mean + jnp.exp(log_deviation) * noise
        log_slope = 2 * (math.log(2) - raw - jax.nn.softplus(-2 * raw))  # Of tanh, without its rounding to 0.
        return jnp.tanh(raw), (-(noise**2) / 2 - math.log(2 * math.pi) / 2 - log_deviation - log_slope).sum(
            -1
        )

    def _exploring(self, actor: Any, inputs: Inputs, noise: jax.Array) -> jax.Array:
        return self._policy(actor, inputs, noise * jnp.sqrt(1 - (1 - self.noise_decay) ** 2))[0]

    def _next_action(self, weights: Weights, inputs: Inputs, noise: jax.Array) -> tuple[jax.Array, Any]:
        assert weights.log_temperature is not None
        action, log_probability = self._policy(weights.actor.params, inputs, noise)
        return action, -jnp.exp(weights.log_temperature.params) * log_probability

    def _improved(self, weights: Weights, inputs: Inputs, noise: jax.Array) -> Weights:
        assert weights.log_temperature is not None
        temperature = jnp.exp(weights.log_temperature.params)

        def loss(actor: Any) -> tuple[jax.Array, jax.Array]:
            action, log_probability = self._policy(actor, inputs, noise)
            value = self._least_value(weights.critics.params, inputs, action)
            return (temperature * log_probability - value).mean(), -log_probability.mean()

        gradient, entropy = jax.grad(loss, has_aux=True)(weights.actor.params)
        surplus = entropy - self.target_entropy * noise.shape[-1]
        log_temperature = weights.log_temperature.descended(surplus, self.temperature_rate)
        return Weights(weights.actor.descended(gradient, self.actor_rate), weights.critics, log_temperature)


class LSTMDDPG(DDPG):
    hidden: int = setting(32, static=True, low=1, high=8192)
    history: int = setting(5, static=True, low=1, high=200)


class LSTMTD3(TD3):
    hidden: int = setting(32, static=True, low=1, high=8192)
    history: int = setting(5, static=True, low=1, high=200)


class LSTMSAC(SAC):
    hidden: int = setting(32, static=True, low=1, high=8192)
    history: int = setting(5, static=True, low=1, high=200)
