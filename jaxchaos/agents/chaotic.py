"""The actor-critic of Sato, Goto and Shibata (doi:10.1007/978-981-13-7780-8_7), Eqs. 1 to 11.

It explores through the chaos of its own recurrent layer, and draws no random number after `init`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxchaos import lyapunov
from jaxchaos.models import refractory
from jaxchaos.models.refractory import Dynamics, Neurons, causality_trace, squash
from jaxchaos.task import Bounds, Task
from jaxchaos.types import Agent, Observation, Transition, setting

VECTOR = 16  # Floats in a cache line, and in the widest CPU register.


class Layers(NamedTuple):
    """One array for each trained layer of a network. The hidden neurons lie along the last axis."""

    hidden: jax.Array
    output: jax.Array


class ChaoticState(NamedTuple):
    """Weights, traces and activity.

    Attributes:
        recurrent: `[hidden, hidden]`, from row to column. Never trained.
        actor: Weights, `[observed, hidden]` and `[actions, hidden]`.
        traces: The causality trace of each of those weights.
        critic: Weights, `[observed, critic_hidden]` and `[critic_hidden]`.
        output: `[actions]`, the actor's last output, in [-0.5, 0.5].
        bounds: The action box, onto which the output is stretched.
        feedback: None, except inside the CPU's loop. There it is the next step's recurrent input, which the
            processor can then compute while it waits for the action and the critic.
    """

    recurrent: jax.Array
    actor: Layers
    traces: Layers
    critic: Layers
    neurons: Neurons
    output: jax.Array
    bounds: Bounds
    feedback: jax.Array | None = None


class ChaoticActorCritic(Agent):
    """The defaults are the paper's. Having no biases, and starting each episode from zeros, are ours.

    Attributes:
        recurrent_range: Recurrent weights are uniform within plus or minus this. So for the other ranges.
        refractoriness: α of Eq. 3. Zero gives the paper's regular chaotic network.
        step_size, time_constant, refractory_time_scale: Δt, τ and κ of Eqs. 1 to 3.
        gain: g of Eq. 5. The other gains scale the argument of Eq. 7.
        discount: γ of Eq. 8.
        lyapunov_steps: The steps over which `lyapunov` is averaged, after a quarter as many more. Ours.
    """

    hidden: int = setting(100, static=True, low=1, high=16_384)
    critic_hidden: int = setting(10, static=True, low=1, high=16_384)
    recurrent_range: float = setting(2.0, low=0)
    refractoriness: float = setting(3.0, low=0)
    step_size: float = setting(1.0, above=0)
    time_constant: float = setting(1.25, above=0)
    refractory_time_scale: float = setting(8.0, above=0)
    discount: float = setting(0.96, low=0, high=1)
    gain: float = setting(2.0, above=0)
    output_gain: float = setting(1.0, above=0)
    critic_gain: float = setting(1.0, above=0)
    critic_output_gain: float = setting(1.0, above=0)
    input_rate: float = setting(0.01, low=0)
    output_rate: float = setting(0.01, low=0)
    critic_input_rate: float = setting(1.0, low=0)
    critic_output_rate: float = setting(1.0, low=0)
    input_range: float = setting(1.0, low=0)
    output_range: float = setting(1.0, low=0)
    critic_input_range: float = setting(1.0, low=0)
    critic_output_range: float = setting(1.0, low=0)
    lyapunov_steps: int = setting(1000, static=True, low=1, high=10**9)

    @property
    def dynamics(self) -> Dynamics:
        rate = self.step_size / self.time_constant
        return Dynamics(rate, rate / self.refractory_time_scale, self.refractoriness, self.gain)

    def init(self, key: jax.Array, task: Task) -> ChaoticState:
        observed, actions = task.observations.size, task.actions.size
        # One draw compiles faster than five. The recurrent weights lead, so that no task changes them.
        shapes = [(rows, self.hidden) for rows in (self.hidden, observed, actions)]
        shapes += [(rows, self.critic_hidden) for rows in (observed, 1)]
        ends = np.cumsum([rows * columns for rows, columns in shapes])
        draws = jnp.split(jax.random.uniform(key, (ends[-1],), jnp.float32, -1, 1), ends[:-1])
        recurrent, hidden, output, critic_hidden, critic_output = map(jnp.reshape, draws, shapes)
        actor = Layers(self.input_range * hidden, self.output_range * output)
        silent = jnp.zeros(self.hidden, jnp.float32)
        return ChaoticState(
            recurrent=self.recurrent_range * recurrent,
            actor=actor,
            traces=jax.tree.map(jnp.zeros_like, actor),
            critic=Layers(
                self.critic_input_range * critic_hidden, self.critic_output_range * critic_output[0]
            ),
            neurons=Neurons(silent, silent, silent),
            output=jnp.zeros(actions, jnp.float32),
            bounds=task.actions,
        )

    def act(
        self, state: ChaoticState, observation: Observation, key: jax.Array, training: bool
    ) -> tuple[ChaoticState, jax.Array]:
        x = observation.value
        ahead = state.feedback is not None
        state = state if ahead else _fed_back(state)
        before, feedback, output_before, traces = jax.tree.map(
            lambda old: jnp.where(observation.first, 0, old),
            (state.neurons, state.feedback, state.output, state.traces),
        )
        neurons = refractory.advance(self.dynamics, before, feedback + x @ state.actor.hidden)
        # Padding stays silent.
        neurons = neurons._replace(
            output=jnp.where(jnp.arange(len(before.output)) < self.hidden, neurons.output, 0)
        )
        output = squash(self.output_gain, state.actor.output @ neurons.output)
        state = state._replace(neurons=neurons, output=output, feedback=None)
        if training:
            hidden_trace = causality_trace(traces.hidden, neurons.output - before.output, x[:, None])
            output_trace = causality_trace(traces.output, (output - output_before)[:, None], neurons.output)
            state = state._replace(traces=Layers(hidden_trace, output_trace))
        return _fed_back(state) if ahead else state, state.bounds.from_unit(2 * output)

    def learn(self, state: ChaoticState, transition: Transition, key: jax.Array) -> ChaoticState:
        actor, traces, critic = state.actor, state.traces, state.critic
        x = transition.observation.value
        (value, next_value), (hidden, _) = self._criticise(critic, x, transition.next_observation.value)
        error = transition.reward + jnp.where(transition.terminated, 0, self.discount * next_value) - value
        # Backpropagation of error² / 2. Where squash gives y, its slope is 1/4 - y².
        output_delta = error * self.critic_output_gain * (0.25 - value**2)
        hidden_delta = output_delta * critic.output * self.critic_gain * (0.25 - hidden**2)
        return state._replace(
            actor=Layers(  # Eq. 10
                actor.hidden + self.input_rate * error * traces.hidden,
                actor.output + self.output_rate * error * traces.output,
            ),
            critic=Layers(
                critic.hidden + x[:, None] * (self.critic_input_rate * hidden_delta),
                critic.output + self.critic_output_rate * output_delta * hidden,
            ),
        )

    def value(self, state: ChaoticState, x: jax.Array) -> jax.Array:
        """The critic's value of the inputs `x`."""
        return self._criticise(state.critic, x)[0][0]

    def _criticise(self, critic: Layers, *inputs: jax.Array) -> tuple[jax.Array, jax.Array]:
        # Written as sums, which XLA fuses and vectorises. It would do neither for products this small.
        hidden = squash(self.critic_gain, (jnp.stack(inputs)[:, :, None] * critic.hidden).sum(1))
        return squash(self.critic_output_gain, (hidden * critic.output).sum(1)), hidden

    def network(self, state: ChaoticState, terms: tuple, forward: jax.Array | float = 0.0) -> tuple:
        """The hidden layer as a map of `terms`: its drive and its fatigue."""
        neurons = refractory.fire(self.dynamics, *terms)
        inputs = refractory.feedback(neurons, state.recurrent) + forward
        drive, fatigue, _ = refractory.advance(self.dynamics, neurons, inputs)
        # With no refractoriness the idle fatigue would add false exponents, and hide the true ones.
        return drive, jnp.where(self.refractoriness > 0, fatigue, 0)

    def measure(self, state: ChaoticState, key: jax.Array) -> dict[str, jax.Array]:
        """The exponents of the hidden layer with no input, from a drive uniform in [-1, 1]."""
        wide = self.widen(state)
        size = len(wide.neurons.drive)
        draws = jax.random.uniform(key, (2, self.hidden), jnp.float32, -1, 1)
        start, direction = (
            (drive, jnp.zeros_like(drive)) for drive in jnp.pad(draws, ((0, 0), (0, size - self.hidden)))
        )

        def step(terms: tuple) -> tuple:
            return tuple(
                jnp.where(jnp.arange(size) < self.hidden, term, 0) for term in self.network(wide, terms)
            )

        return {
            "lyapunov": lyapunov.largest(step, start, self.lyapunov_steps, self.lyapunov_steps // 4),
            "lyapunov_eq12": lyapunov.eq12(step, start, direction=direction, observe=sum),
        }

    def inspect(self, state: ChaoticState, observation: Observation) -> dict[str, jax.Array]:
        return {"hidden": state.neurons.output, "value": self.value(state, observation.value)}

    def widen(self, state: ChaoticState) -> ChaoticState:
        state = _resized(state, _whole_vectors(self.hidden), _whole_vectors(self.critic_hidden))
        # A subclass may change the neurons or the recurrent weights between two steps.
        return _fed_back(state) if type(self) is ChaoticActorCritic else state

    def narrow(self, state: ChaoticState) -> ChaoticState:
        return _resized(state._replace(feedback=None), self.hidden, self.critic_hidden)

    def may_pair(self) -> bool:
        return type(self) is ChaoticActorCritic  # A subclass may add branches.


def _fed_back(state: ChaoticState) -> ChaoticState:
    return state._replace(feedback=refractory.feedback(state.neurons, state.recurrent))


def _whole_vectors(width: int) -> int:
    return -(-width // VECTOR) * VECTOR


def _resized(state: ChaoticState, hidden: int, critic_hidden: int) -> ChaoticState:
    """Pads both hidden layers with zeros, or cuts them, to these widths."""

    def resize(x: jax.Array, *widths: int) -> jax.Array:
        shape = (*x.shape[: -len(widths)], *widths)
        padding = [(0, new - old, 0) for old, new in zip(x.shape, shape, strict=True)]
        return jax.lax.pad(x, jnp.float32(0), padding)

    actor, traces, neurons = jax.tree.map(
        lambda x: resize(x, hidden), (state.actor, state.traces, state.neurons)
    )
    critic = jax.tree.map(lambda x: resize(x, critic_hidden), state.critic)
    recurrent = resize(state.recurrent, hidden)
    return state._replace(recurrent=recurrent, actor=actor, traces=traces, critic=critic, neurons=neurons)
