"""Compiles a function for the CPU as one native routine.

XLA's CPU runtime dispatches each operation of a loop separately, which costs several times the arithmetic
of a small network, unless the call carries the attribute `xla_cpu_small_call`. That is an XLA internal and
skips XLA's own checks, so it is set only on programs made wholly of operations known to work under it.
"""

import itertools
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend import core

from jaxchaos.compiling import for_cpu

SUPPORTED = frozenset(
    """abs add add_any and argmax argmin atan2 bitcast_convert_type broadcast_in_dim ceil clamp closed_call
    clz concatenate cond convert_element_type copy cos custom_jvp_call custom_vmap_call div dot_general
    dynamic_slice dynamic_update_slice eq erf_inv exp expm1 floor gather ge gt integer_pow iota is_finite jit
    le log log1p logistic lt lt_to max min mul ne neg nextafter not or pad population_count pow random_bits
    random_fold_in random_seed random_split random_unwrap random_wrap reduce_and reduce_max reduce_min
    reduce_or reduce_sum rem reshape rev round rsqrt scan select_n shift_left shift_right_arithmetic
    shift_right_logical sign sin slice split sqrt square squeeze stack stop_gradient sub tanh tile transpose
    unstack while xor""".split()  # noqa: SIM905
)


def cores() -> int:
    """How many this process may use."""
    return os.process_cpu_count() or 1


def whole(function: Callable) -> Callable:
    """`function`, compiled whole if it can be. Call the result under `jit`, on the CPU."""

    def traced(*arguments: Any) -> Any:
        program, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)

        leaves = jax.tree.leaves(arguments)
        results = (
            _in_one_call(program, leaves) if suits(program.jaxpr) else core.jaxpr_as_fun(program)(*leaves)
        )
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return traced


def batched(function: Callable) -> Callable:
    """Like `jax.jit(jax.vmap(function))` over the first axis of every argument, and gives NumPy arrays.

    On a CPU each core takes one element at a time, compiled whole, so that its arrays stay in cache. That is
    several times faster where an element has a matrix of its own and takes many steps.
    """
    together = jax.jit(jax.vmap(function))
    alone = jax.jit(whole(function))

    def run(*arguments: Any) -> Any:
        if jax.default_backend() != "cpu":
            with jax.default_matmul_precision("highest"):
                return jax.device_get(together(*arguments))
        leaves, tree = jax.tree.flatten(jax.device_get(arguments))
        elements = [jax.tree.unflatten(tree, each) for each in zip(*leaves, strict=True)]
        program = for_cpu(alone.lower(*elements[0]))
        with ThreadPoolExecutor(cores()) as pool:
            results = list(pool.map(lambda element: jax.device_get(program(*element)), elements))
        return jax.tree.map(lambda *each: np.stack(each), *results)

    return run


def _in_one_call(program: core.ClosedJaxpr, leaves: list) -> list:
    # XLA aborts the process if optimisation leaves a parameter of such a call unused. So the call also
    # returns an element of each, and arrays that are empty or never read stay outside.
    operands = (operand for equation in program.eqns for operand in equation.invars)
    read = set(map(id, (*operands, *program.jaxpr.outvars)))
    passed = [
        leaf.size > 0 and id(name) in read for leaf, name in zip(leaves, program.jaxpr.invars, strict=True)
    ]

    def call(*filled: jax.Array) -> tuple[list, list]:
        given = iter(filled)
        inputs = (
            next(given) if inside else jnp.zeros_like(leaf)
            for leaf, inside in zip(leaves, passed, strict=True)
        )
        return core.jaxpr_as_fun(program)(*inputs), [
            lax.optimization_barrier(leaf).ravel()[:1] for leaf in filled
        ]

    results, witnesses = jax.jit(call)(*itertools.compress(leaves, passed))
    if not witnesses:
        return results
    witnesses[0] = set_xla_metadata(witnesses[0], xla_cpu_small_call="true", inlineable="false")
    return lax.optimization_barrier((results, witnesses))[0]


def suits(program: core.Jaxpr) -> bool:
    """Whether every operation in `program` compiles under the attribute, and to fast code."""
    return all(
        _suits(equation) and all(map(suits, core.jaxprs_in_params(equation.params)))
        for equation in program.eqns
    )


def _suits(equation: core.JaxprEqn) -> bool:
    if equation.primitive.name != "dot_general":
        return equation.primitive.name in SUPPORTED
    # Only products of a float32 matrix and a vector have a fast form there.
    (summed, _), (batch, _) = equation.params["dimension_numbers"]
    operands: list[Any] = [operand.aval for operand in equation.invars]
    length = math.prod(operands[0].shape[axis] for axis in summed)
    vector = any(operand.size == length for operand in operands)
    return vector and not batch and all(operand.dtype == "float32" for operand in operands)
