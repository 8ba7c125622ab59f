"""Rewrites a traced function as operations on scalars and on vectors of 128, which a GPU keeps in registers.

An array becomes a NumPy array of places: the number of a register times 128, plus a position in it. Slicing,
joining and broadcasting then only move places about, and cost nothing when the program runs.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

THREADS = 128  # Each holds one element of every vector, and a copy of every scalar.
NARROW = 8  # Rows up to this long are held as scalars.
SHORT_SUM = 16  # Up to this many elements of a vector are added one by one.
CHAINS = 4  # Partial sums, which do not wait for each other.
MAX_OPERATIONS = 4000
DTYPES = ("float32", "int32", "bool")

# By primitive, the kinds of operand for which a kernel is tested to compute what XLA does.
ELEMENTWISE = {
    **dict.fromkeys(("add", "sub", "mul", "neg", "abs", "max", "min", "square"), "fi"),
    **dict.fromkeys(("eq", "ne", "lt", "le", "gt", "ge"), "fi"),
    **dict.fromkeys(("div", "sqrt", "rsqrt", "exp", "log", "tanh", "sin", "cos"), "f"),
    **dict.fromkeys(("and", "or", "xor", "not"), "b"),
}
FOLDS: dict[tuple[str, str], Callable] = {
    **{("reduce_sum", kind): lax.add for kind in "fi"},
    **{("reduce_max", kind): lax.max for kind in "fi"},
    **{("reduce_min", kind): lax.min for kind in "fi"},
    ("reduce_and", "b"): lax.bitwise_and,
    ("reduce_or", "b"): lax.bitwise_or,
}
MOVES: dict[str, Callable] = {
    "copy": lambda x: x,
    "stop_gradient": lambda x: x,
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "rev": lambda x, dimensions: np.flip(x, dimensions),
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "unstack": lambda x, axis: list(np.moveaxis(x, axis, 0)),
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "reshape": lambda x, new_sizes, dimensions, **_: x.transpose(dimensions or range(x.ndim)).reshape(
        new_sizes
    ),
    "slice": lambda x, start_indices, limit_indices, strides: x[
        tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))
    ],
    "broadcast_in_dim": lambda x, shape, broadcast_dimensions, **_: np.broadcast_to(
        np.expand_dims(x, [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]), shape
    ),
}


class Unsuited(Exception):
    """The function cannot run in registers. The message says why."""


def is_wide(shape: tuple[int, ...]) -> bool:
    """Whether such an array is held as a vector for each row. If not, it is a scalar for each element."""
    return bool(shape) and shape[-1] > NARROW


def check(kinds: Iterable) -> None:
    for kind in kinds:
        if str(kind.dtype) not in DTYPES or kind.size == 0 or max(kind.shape, default=1) > THREADS:
            raise Unsuited(f"it has an array of {kind.str_short()}")


def evaluate(
    program: core.ClosedJaxpr, arrays: Sequence[list], threads: jax.Array, share: Callable
) -> list[list]:
    """The program's results for its arguments `arrays`. Each of both is a list of registers.

    Args:
        threads: The vector of 0 to 127.
        share: Takes a vector, and returns a function from a position to that element as a scalar.
    """
    machine = _Machine(threads, share)
    shapes = (each.shape for each in program.in_avals)
    results = machine.run(program, list(map(machine.places, arrays, shapes)))
    return [machine.registers_of(np.asarray(each)) for each in results]


class _Machine:
    def __init__(self, threads: jax.Array, share: Callable) -> None:
        self.threads, self.registers = threads, [threads]  # So the places 0 to 127 hold those numbers.
        self.shared = functools.cache(lambda number: share(self.registers[number]))
        self.scalar = functools.cache(self._scalar)

    def places(self, registers: list, shape: tuple[int, ...]) -> np.ndarray:
        starts = np.array([self._new(each) for each in registers], int)
        return (starts[:, None] + np.arange(shape[-1]) if is_wide(shape) else starts).reshape(shape)

    def registers_of(self, places: np.ndarray) -> list:
        if is_wide(places.shape):
            return [self._gathered(row) for row in places.reshape(-1, places.shape[-1])]
        return [self.scalar(place) for place in places.flat]

    def run(self, closed: core.ClosedJaxpr, arguments: Sequence) -> list:
        program = closed.jaxpr
        known = dict(zip(program.invars, arguments, strict=True))
        constants = dict(zip(program.constvars, closed.consts, strict=True))

        def read(name: Any) -> np.ndarray:
            if isinstance(name, core.Literal):
                return self._constant(name.val, name.aval)
            return known[name] if name in known else self._constant(constants[name], name.aval)

        if program.effects:
            raise Unsuited("it has side effects")
        for equation in program.eqns:
            check(name.aval for name in (*equation.invars, *equation.outvars))
            results = self._apply(equation, *map(read, equation.invars))
            results = results if equation.primitive.multiple_results else [results]
            known.update(zip(equation.outvars, map(np.asarray, results), strict=True))
        return list(map(read, program.outvars))

    def _apply(self, equation: Any, *operands: np.ndarray) -> Any:
        name, params, result = equation.primitive.name, equation.params, equation.outvars[0].aval
        kinds = {each.aval.dtype.kind for each in equation.invars}
        match name:
            case "jit" | "custom_jvp_call":
                return self.run(params["jaxpr" if name == "jit" else "call_jaxpr"], operands)
            case _ if name in MOVES:
                return MOVES[name](*operands, **params)
            case _ if name in ELEMENTWISE and kinds <= set(ELEMENTWISE[name]):
                return self._each(functools.partial(equation.primitive.bind, **params), *operands)
            case "select_n" if equation.invars[0].aval.dtype == "bool" and len(operands) == 3:
                return self._each(_select, *operands)
            case "integer_pow" if params["y"] > 0:
                return functools.reduce(functools.partial(self._each, lax.mul), operands * params["y"])
            case "logistic":
                return self._each(lambda x: 1 / (1 + jnp.exp(-x)), *operands)
            case "is_finite":
                return self._each(lambda x: jnp.abs(x) < jnp.inf, *operands)
            case "convert_element_type" if kinds == {result.dtype.kind}:
                return operands[0]
            case "convert_element_type" if (*kinds, result.dtype.kind) != ("f", "i"):
                return self._each(functools.partial(_converted, dtype=result.dtype), *operands)
            case "iota":
                axis = params["dimension"]
                count = np.arange(result.shape[axis])
                line = count if is_wide(count.shape) else self._constant(count, np.int32(0))
                line = self._each(functools.partial(_converted, dtype=result.dtype), line)
                return MOVES["broadcast_in_dim"](line, result.shape, [axis])
            case _ if (name, *kinds) in FOLDS:
                return self._folded(FOLDS[name, *kinds], operands[0], params["axes"])
            case "dot_general" if kinds == {"f"}:
                return self._product(operands, *params["dimension_numbers"])
        raise Unsuited(f"it uses {name} of {' and '.join(each.aval.str_short() for each in equation.invars)}")

    def _each(self, function: Callable, *operands: np.ndarray) -> np.ndarray:
        """An element-wise function: on vectors if they line up along some axis, and otherwise on scalars."""
        arrays = np.broadcast_arrays(*operands)
        shape = arrays[0].shape
        for axis in reversed(range(len(shape))):
            tables = [np.moveaxis(each, axis, -1).reshape(-1, shape[axis]) for each in arrays]
            rows = [row for table in tables for row in table]
            if any(map(self._is_vector, rows)) and all(self._is_vector(x) or _is_uniform(x) for x in rows):
                results = np.array([self._along(function, each) for each in zip(*tables, strict=True)])
                return np.moveaxis(results.reshape(np.moveaxis(arrays[0], axis, -1).shape), -1, axis)
        once = functools.cache(lambda *places: self._new(function(*map(self.scalar, places))))
        return np.array(list(map(once, *(each.flat for each in arrays))), int).reshape(shape)

    def _along(self, function: Callable, rows: Sequence[np.ndarray]) -> np.ndarray:
        if not any(map(self._is_vector, rows)):
            return self._each(function, *rows)
        vectors = (
            self.registers[row[0] // THREADS]
            if self._is_vector(row)
            else jnp.full(THREADS, self.scalar(row[0]))
            for row in rows
        )
        return self._new(function(*vectors)) + np.arange(len(rows[0]))

    def _folded(self, function: Callable, places: np.ndarray, axes: Sequence[int]) -> np.ndarray:
        kept = [axis for axis in range(places.ndim) if axis not in axes]
        table = places.transpose(*kept, *axes).reshape(*(places.shape[axis] for axis in kept), -1)
        length = table.shape[-1]
        rows = table.reshape(-1, length)
        if function is lax.add and length > SHORT_SUM and all(map(self._is_vector, rows)):
            sums = (jnp.where(self.threads < length, self.registers[row[0] // THREADS], 0) for row in rows)
            return np.array([self._new(lax.reduce_sum(each, [0])) for each in sums]).reshape(table.shape[:-1])
        fold = functools.partial(functools.reduce, functools.partial(self._each, function))
        terms, chains = np.moveaxis(table, -1, 0), CHAINS if length > SHORT_SUM else 1
        return fold([fold(terms[first::chains]) for first in range(chains)])

    def _product(self, operands: Sequence[np.ndarray], summed: tuple, batch: tuple) -> np.ndarray:
        left, right = (
            np.moveaxis(each, (*shared, *inner), (*range(len(shared)), *range(-len(inner), 0)))
            for each, shared, inner in zip(operands, batch, summed, strict=True)
        )
        shared, inner = len(batch[0]), len(summed[0])
        # Both become [shared, the left's own, the right's own, summed].
        middle, extra = left.ndim - inner, right.ndim - shared - inner
        left = np.expand_dims(left, tuple(range(middle, middle + extra)))
        terms = self._each(lax.mul, left, np.expand_dims(right, tuple(range(shared, middle))))
        return self._folded(lax.add, terms, range(terms.ndim - inner, terms.ndim))

    def _gathered(self, row: np.ndarray) -> jax.Array:
        if not self._is_vector(row):
            places = row
            for position in 0, *np.flatnonzero(np.diff(places)) + 1:
                onward = self._each(lax.ge, np.arange(len(row)), self._constant(position, np.int32(0)))
                row = self._each(_select, onward, row if position else places[0], places[position])
        return self.registers[row[0] // THREADS]

    def _constant(self, value: Any, like: Any) -> np.ndarray:
        values = np.asarray(value, like.dtype)
        once = functools.cache(lambda bits: self._new(np.frombuffer(bits, like.dtype)[0]))
        return np.array([once(each.tobytes()) for each in values.flat], int).reshape(values.shape)

    def _scalar(self, place: int) -> Any:
        number, position = divmod(int(place), THREADS)
        return self.shared(number)(position) if self.registers[number].shape else self.registers[number]

    def _is_vector(self, row: np.ndarray) -> bool:
        return len(row) > 1 and np.array_equal(
            row, row[0] // THREADS * THREADS + np.arange(min(len(row), THREADS))
        )

    def _new(self, register: Any) -> int:
        if len(self.registers) > MAX_OPERATIONS:
            raise Unsuited(f"a step has more than {MAX_OPERATIONS:,} operations")
        self.registers.append(register)
        return (len(self.registers) - 1) * THREADS


def _is_uniform(row: np.ndarray) -> bool:
    return bool((row == row[0]).all())


def _select(flag: Any, no: Any, yes: Any) -> jax.Array:
    if yes.dtype != "int32":
        return lax.select_n(flag, no, yes)
    # Mosaic forgets that an integer is signed if it is broadcast and then chosen.
    floats = (lax.bitcast_convert_type(each, "float32") for each in (no, yes))
    return lax.bitcast_convert_type(lax.select_n(flag, *floats), "int32")


def _converted(x: Any, dtype: Any) -> jax.Array:
    return x != 0 if dtype == "bool" else jnp.asarray(x, "int32").astype(dtype)
