"""Compiles a function for the CPU as one native routine.

XLA's CPU runtime dispatches each operation of a loop separately, which costs several times the arithmetic
of a small network, unless the call carries the attribute `xla_cpu_small_call`. That is an XLA internal and
skips XLA's own checks, so it is set only on programs made wholly of operations known to work under it.
"""

import math
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend import core

# Every core runs a lane of its own, so no operation is to be spread over threads.
CPU_OPTIONS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512, "xla_cpu_multi_thread_eigen": False}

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
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def whole(function: Callable) -> Callable:
    """`function`, compiled whole if it can be. Call the result under `jit`, on the CPU."""

    def traced(*arguments: Any) -> Any:
        program, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)

        run, leaves = core.jaxpr_as_fun(program), jax.tree.leaves(arguments)
        results = _in_one_call(run, leaves) if suits(program.jaxpr) else run(*leaves)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return traced


def _in_one_call(run: Callable, leaves: list) -> list:
    # XLA aborts the process if optimisation leaves a parameter of such a call unused. So the call also
    # returns an element of each, and empty arrays stay outside.
    def call(*filled: jax.Array) -> tuple[list, list]:
        given = iter(filled)
        results = run(*(next(given) if leaf.size else jnp.zeros_like(leaf) for leaf in leaves))
        return results, [lax.optimization_barrier(leaf).ravel()[:1] for leaf in filled]

    results, witnesses = jax.jit(call)(*(leaf for leaf in leaves if leaf.size))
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
