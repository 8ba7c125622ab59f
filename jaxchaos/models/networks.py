"""The one network of the off-policy agents, with the memory branch of Meng, Gorbet and Kulić (arXiv:2102.12344)."""

import flax.linen as nn
import jax
import jax.numpy as jnp


def dense(width: int, name: str, use_bias: bool = True) -> nn.Dense:
    uniform = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")  # As PyTorch's layers start.
    return nn.Dense(width, use_bias, kernel_init=uniform, name=name)


class Memory(nn.Module):
    """A dense layer and an LSTM over a window, `[..., history, values]`, starting afresh each time.

    Flax's own cells multiply once for each gate and step. Here the inputs of all of them take one product.
    """

    hidden: int

    @nn.compact
    def __call__(self, past: jax.Array) -> jax.Array:
        embedded = nn.relu(dense(self.hidden, "embedding")(jnp.moveaxis(past, -2, 0)))
        inputs = dense(4 * self.hidden, "input_gates")(embedded)
        recurrent = dense(4 * self.hidden, "recurrent_gates", use_bias=False)
        cell = output = None
        for gates in jnp.unstack(inputs):
            gates = gates if output is None else gates + recurrent(output)
            write, keep, read, content = jnp.split(gates, 4, axis=-1)
            written = _sigmoid(write) * jnp.tanh(content)
            cell = written if cell is None else _sigmoid(keep) * cell + written
            output = _sigmoid(read) * jnp.tanh(cell)
        return output  # type: ignore[return-value]


class Network(nn.Module):
    """Two dense layers on the present. With a past, these join its `Memory` in one more."""

    hidden: int
    outputs: int

    @nn.compact
    def __call__(self, now: jax.Array, past: jax.Array) -> jax.Array:
        x = nn.relu(dense(self.hidden, "second")(nn.relu(dense(self.hidden, "first")(now))))
        if past.shape[-2] > 0:
            x = nn.relu(
                dense(self.hidden, "joint")(
                    jnp.concatenate([x, Memory(self.hidden, name="memory")(past)], -1)
                )
            )
        return dense(self.outputs, "output")(x)


def _sigmoid(x: jax.Array) -> jax.Array:
    return 0.5 + 0.5 * jnp.tanh(0.5 * x)
