"""Chaotic neurons with refractoriness, and the causality trace that trains them.

Equation numbers are those of Sato, Goto and Shibata (doi:10.1007/978-981-13-7780-8_7).
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp


class Neurons(NamedTuple):
    """The state of a layer, each `[hidden]`.

    Attributes:
        drive: The forward and recurrent terms ξ + η, which share a time constant.
        fatigue: The refractory term ζ.
        output: The firing rate o.
    """

    drive: jax.Array
    fatigue: jax.Array
    output: jax.Array


class Dynamics(NamedTuple):
    """Δt / τ, Δt / (κτ), α and g."""

    rate: jax.Array | float
    fatigue_rate: jax.Array | float
    refractoriness: jax.Array | float
    gain: jax.Array | float


def squash(gain: jax.Array | float, u: jax.Array) -> jax.Array:
    """Eq. 7: the logistic function of `gain * u`, less one half."""
    return 0.5 * jnp.tanh(0.5 * gain * u)


def fire(dynamics: Dynamics, drive: jax.Array, fatigue: jax.Array) -> Neurons:
    """Eqs. 4 and 5."""
    return Neurons(drive, fatigue, squash(dynamics.gain, drive + fatigue) + 0.5)


def feedback(neurons: Neurons, recurrent: jax.Array) -> jax.Array:
    """The layer's weighted input from itself. `recurrent[i, j]` leads from neuron i to j."""
    chex.assert_shape(recurrent, (None, len(neurons.output)))
    return neurons.output[: len(recurrent)] @ recurrent  # Padding has columns but no rows.


def advance(dynamics: Dynamics, neurons: Neurons, inputs: jax.Array) -> Neurons:
    """Eqs. 1 to 5. `inputs` is the sum of the weighted forward input and the `feedback`."""
    rate, fatigue_rate, refractoriness, _ = dynamics
    drive = (1 - rate) * neurons.drive + rate * inputs
    fatigue = (1 - fatigue_rate) * neurons.fatigue - fatigue_rate * refractoriness * neurons.output
    return fire(dynamics, drive, fatigue)


def causality_trace(trace: jax.Array, change: jax.Array, source: jax.Array) -> jax.Array:
    """Eq. 11: a connection takes in its `source` as far as its target's output has changed."""
    chex.assert_is_broadcastable(change.shape, trace.shape)
    return (1 - jnp.abs(change)) * trace + change * source
