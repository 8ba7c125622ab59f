"""Runs a lane's steps in one Pallas kernel, which keeps its weights in the GPU's registers from step to step.

Under `vmap` alone, each step reads every lane's weights from memory again, in some thirty kernels. Here a
block of 128 threads loads a lane once, takes many steps, and stores what has changed.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core
from jax.interpreters import partial_eval

from jaxchaos.engine import registers
from jaxchaos.engine.registers import THREADS, Unsuited, is_wide

ROUNDS, STEPS = 64, 64
MAX_REGISTERS = 300  # A thread has 255, and the rest spill to cached memory.
MAX_SHARED = 32  # Vectors that the threads show each other in a step.
OLDEST_JAX = (0, 11, 2)


def runs_on(device: Any) -> bool:
    """Hopper is the one generation on which the kernel has been checked."""
    return getattr(device, "compute_capability", None) == "9.0" and jax.__version_info__ >= OLDEST_JAX


def repeat(going: Callable, step: Callable, between: Callable, fixed: Any, carry: Any) -> Any:
    """In each of `ROUNDS` rounds: up to `STEPS` of `step` in the kernel while `going`, and `between` outside it.

    All three take `fixed` and the carry, and close over no traced value. Raises `Unsuited` if the step does not fit.
    """
    leaves, tree = jax.tree.flatten((jnp.int32(0), fixed, carry))

    def counted(left: jax.Array, fixed: Any, carry: Any) -> tuple:
        carry = step(fixed, carry)
        return jnp.where(going(fixed, carry), left - 1, 0), fixed, carry

    def renewed(fixed: Any, carry: Any) -> tuple:
        return jnp.where(going(fixed, carry), np.int32(STEPS), 0), fixed, carry

    kernel = _Kernel(jax.make_jaxpr(counted)(*jax.tree.unflatten(tree, leaves)))

    def stow(leaf: jax.Array, used: bool) -> jax.Array:
        return _stowed(leaf) if used else leaf

    def unstow(leaf: jax.Array, used: bool, like: jax.Array) -> jax.Array:
        return _unstowed(leaf, like) if used else leaf

    def play(held: list, _: None) -> tuple[list, None]:
        held = _replaced(held, kernel.changed, kernel(list(compress(held, kernel.used))))
        before = list(map(unstow, held, kernel.used, leaves))
        _, fixed, carry = jax.tree.unflatten(tree, before)
        after = jax.tree.leaves(renewed(fixed, between(fixed, carry)))
        # The weights, which `between` leaves alone, stay in the kernel's form.
        touched = [new is not old for new, old in zip(after, before, strict=True)]
        return _replaced(held, touched, list(compress(map(stow, after, kernel.used), touched))), None

    held = list(map(stow, jax.tree.leaves(renewed(fixed, carry)), kernel.used))
    # With two rounds an iteration, XLA need not copy the kernel's results into the carry.
    held = lax.scan(play, held, length=ROUNDS, unroll=2)[0]
    return jax.tree.unflatten(tree, map(unstow, held, kernel.used, leaves))[2]


class _Kernel:
    """Repeats a traced step until its first argument is 0. It takes those that are `used`, and gives the `changed`."""

    def __init__(self, step: core.ClosedJaxpr) -> None:
        self.changed = [
            new is not old for new, old in zip(step.jaxpr.outvars, step.jaxpr.invars, strict=True)
        ]
        program, self.used = partial_eval.dce_jaxpr(step.jaxpr, self.changed, self.changed)
        self._program = core.ClosedJaxpr(program, step.consts)
        self._changing, self._kinds = list(compress(self.changed, self.used)), self._program.in_avals
        registers.check(self._kinds)
        if sum(map(_count, self._kinds)) > MAX_REGISTERS:
            raise Unsuited("its state does not fit in the registers")

    def __call__(self, arguments: list[jax.Array]) -> list[jax.Array]:
        old = list(compress(arguments, self._changing))
        joined, *tables = launch(
            self._body, [jnp.arange(THREADS, dtype="int32"), *_joined(arguments)], _joined(old)
        )
        scalars = jnp.split(joined, np.cumsum([len(each) for each in old if each.ndim == 1])[:-1])
        return [(scalars if each.ndim == 1 else tables).pop(0) for each in old]

    def _body(self, inputs: Sequence, outputs: Sequence, shared: Any) -> None:
        threads = inputs[0][...]
        arrays = [
            [_of_bits(ref[index], kind.dtype) for ref, index in addresses]
            for kind, addresses in zip(self._kinds, _addresses(inputs[1:], self._kinds), strict=True)
        ]

        def advance(state: list) -> list:
            slots = itertools.count()

            def share(vector: jax.Array) -> Callable:
                if (slot := next(slots)) == MAX_SHARED:
                    raise Unsuited("its threads exchange too much")
                shared[slot] = _bits(vector)
                return lambda position: _of_bits(shared[slot, position], vector.dtype)

            return registers.evaluate(self._program, _replaced(arrays, self._changing, state), threads, share)

        state = lax.while_loop(lambda state: state[0][0] > 0, advance, list(compress(arrays, self._changing)))
        addresses = _addresses(outputs, list(compress(self._kinds, self._changing)))
        for value, (ref, index) in zip(itertools.chain(*state), itertools.chain(*addresses), strict=True):
            ref[index] = _bits(value)


def launch(body: Callable, inputs: list, outputs: list) -> Sequence[jax.Array]:
    """Calls `body` with references to `inputs`, to results shaped like `outputs`, and to shared memory."""
    from jax.experimental.pallas import mosaic_gpu

    return mosaic_gpu.kernel(
        lambda *refs: body(refs[: len(inputs)], refs[len(inputs) : -1], refs[-1]),
        out_type=tuple(jax.ShapeDtypeStruct(each.shape, each.dtype) for each in outputs),
        scratch_types=[mosaic_gpu.SMEM((MAX_SHARED, THREADS), jnp.int32)],
        compiler_params=mosaic_gpu.CompilerParams(lowering_semantics=mosaic_gpu.LoweringSemantics.Lane),
    )(*inputs)


def _replaced(old: list, where: list[bool], new: list) -> list:
    following = iter(new)
    return [next(following) if flag else each for each, flag in zip(old, where, strict=True)]


def _stowed(x: Any) -> jax.Array:
    """An array as the kernel takes it: its bits, as a table of whole vectors or a row of scalars."""
    x = _bits(x)
    if is_wide(x.shape):
        return jnp.pad(x.reshape(-1, x.shape[-1]), ((0, 0), (0, THREADS - x.shape[-1])))
    return x.ravel()


def _unstowed(x: jax.Array, like: jax.Array) -> jax.Array:
    return _of_bits(x[:, : like.shape[-1]] if is_wide(like.shape) else x, like.dtype).reshape(like.shape)


def _joined(stowed: list[jax.Array]) -> list[jax.Array]:
    """All scalars in one array, and then each table."""
    scalars, tables = ([each for each in stowed if each.ndim == rank] for rank in (1, 2))
    return [jnp.concatenate(scalars), *tables]


def _addresses(joined: Sequence, kinds: Sequence) -> list[list[tuple]]:
    """For each array, the reference and the index of each of its registers."""
    scalars, tables = zip(itertools.repeat(joined[0]), itertools.count()), iter(joined[1:])
    return [
        list(
            itertools.islice(
                zip(itertools.repeat(next(tables)), itertools.count()) if is_wide(kind.shape) else scalars,
                _count(kind),
            )
        )
        for kind in kinds
    ]


def _count(kind: Any) -> int:
    return math.prod(kind.shape[:-1] if is_wide(kind.shape) else kind.shape)


def _bits(x: Any) -> jax.Array:
    return (lax.convert_element_type if x.dtype == "bool" else lax.bitcast_convert_type)(x, "int32")


def _of_bits(x: jax.Array, dtype: Any) -> jax.Array:
    return x != 0 if dtype == "bool" else lax.bitcast_convert_type(x, dtype)
