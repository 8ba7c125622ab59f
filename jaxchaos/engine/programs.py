"""The programs that take a lane from its seed to its results, compiled for a layout.

Outside the programs, a lane's `Carry` is a flat list of plain arrays.
"""

import functools
import re
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxchaos.compiling import for_cpu
from jaxchaos.engine import loop
from jaxchaos.engine.loop import Carry, Phase, Plan
from jaxchaos.errors import ConfigError
from jaxchaos.settings import MAX_INTEGER
from jaxchaos.types import Shared
from jaxchaos.whole import whole

type Leaves = list[Any]

TICKS = 128  # Steps in one call of a lockstep program. A fixed count lets a GPU run without the host.
STAGES = ("start", "train", "examine", "test", "report")
RUNNING = ("train", "test")


def cpu() -> Any:
    if (platforms := jax.config.values["jax_platforms"]) and "cpu" not in platforms.split(","):
        raise ConfigError(
            f"rollouts, experts and the layout alone need the CPU: set JAX_PLATFORMS={platforms},cpu"
        )
    return jax.local_devices(backend="cpu")[0]


def family_of(plan: Plan) -> "Family":
    leaves, tree = jax.tree.flatten(plan)
    return _family(tree, tuple((leaf.shape, leaf.dtype) for leaf in leaves))


_IN_USE: weakref.WeakValueDictionary[tuple, "Family"] = weakref.WeakValueDictionary()


@functools.lru_cache(maxsize=64)
def _family(tree: Any, kinds: tuple) -> "Family":
    """One that is recent or still in use, or else a new one."""
    family = _IN_USE.get((tree, kinds)) or Family(
        tree.unflatten(jax.ShapeDtypeStruct(*kind) for kind in kinds)
    )
    return _IN_USE.setdefault((tree, kinds), family)


class Family:
    """All plans of the same structure and shapes, which share their programs.

    Attributes:
        names, shapes: Of the leaves of a training carry.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._carry = jax.eval_shape(_begin, plan)
        self._test_carry = jax.eval_shape(loop.begin, plan.evaluation, self._carry.agent)
        self.shapes = jax.eval_shape(pack, self._carry)
        paths = (path for path, _ in jax.tree.leaves_with_path(self._carry))
        self.names = [
            re.sub(r"[^\w.]", "_", jax.tree_util.keystr(each, simple=True, separator=".")) for each in paths
        ]
        self.bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in self.shapes)
        self._programs: dict[tuple, Future] = {}
        self._lock = threading.Lock()

    def carry(self, leaves: Leaves) -> Carry:
        return unpack(self._carry, leaves)

    def alone(self, stage: str) -> Future:
        """One stage's program for a lane alone. It compiles in the background, beside the others.

        The stage `pair` is `train` for two plans, seeds and carries.
        """
        return self._compiled(stage, cpu(), None)

    def in_lockstep(self, stage: str, device: Any, width: int) -> Future:
        """The same for `width` lanes. `train` and `test` consume the carry that they are given."""
        return self._compiled(stage, device, width)

    def staged(self, stage: str, width: int | None) -> tuple[Callable, list]:
        """A stage as a function, and the shapes of its arguments. With no `width` it is for a lane alone."""
        test_shapes = jax.eval_shape(pack, self._test_carry)
        number = jax.ShapeDtypeStruct((), jnp.int32)
        carries = {"start": [], "test": [test_shapes], "report": [self.shapes, test_shapes]}.get(
            stage, [self.shapes]
        )
        arguments = [self.plan, number, *carries]
        function = getattr(self, f"_{stage}")
        if stage == "pair":
            return whole(function), [*((each, each) for each in arguments), number]
        if width is None:
            if stage in RUNNING:
                return whole(functools.partial(function, loop.run_alone)), [*arguments, number]
            return whole(function), arguments
        if stage in RUNNING:
            function = functools.partial(function, _run_together, steps=TICKS)
        axes = [lane_axes(each) for each in arguments]
        batched = jax.vmap(function, in_axes=axes, axis_name="lanes")
        return batched, stacked(
            lambda leaf: jax.ShapeDtypeStruct((width, *leaf.shape), leaf.dtype), arguments
        )

    def _compiled(self, stage: str, device: Any, width: int | None) -> Future:
        def build() -> Any:
            function, arguments = self.staged(stage, width)
            here = jax.sharding.SingleDeviceSharding(device)
            donated = (2,) if width and stage in RUNNING else ()
            jitted = jax.jit(function, in_shardings=here, out_shardings=here, donate_argnums=donated)
            # GPUs and TPUs otherwise multiply float32 matrices at lower precision.
            with jax.default_matmul_precision("highest"):
                lowered = jitted.lower(*arguments)
            return for_cpu(lowered) if device.platform == "cpu" else lowered.compile()

        with self._lock:
            if (key := (stage, device, width)) not in self._programs:
                pool = ThreadPoolExecutor(1)
                self._programs[key] = pool.submit(build)
                pool.shutdown(wait=False)
            return self._programs[key]

    def _start(self, plan: Plan, seed: jax.Array) -> Leaves:
        return pack(_begin(plan.seeded(seed)))

    def _train(self, run: Callable, plan: Plan, seed: jax.Array, leaves: Leaves, steps: Any) -> tuple:
        phase = plan.seeded(seed).training
        return _with_status(phase, run(phase, self.carry(leaves), steps))

    def _pair(self, plans: tuple, seeds: tuple, leaves: tuple, steps: Any) -> tuple:
        phases = [plan.seeded(seed).training for plan, seed in zip(plans, seeds, strict=True)]
        carries = loop.run_abreast(phases, list(map(self.carry, leaves)), steps)
        after, statuses = zip(*map(_with_status, phases, carries), strict=True)
        return after, jnp.stack(statuses)

    def _examine(self, plan: Plan, seed: jax.Array, leaves: Leaves) -> Leaves:
        trained = self.carry(leaves)
        carry = loop.begin(plan.seeded(seed).evaluation, trained.agent)
        diverged = trained.tally.diverged
        for leaf in jax.tree.leaves(trained.agent):
            if jnp.issubdtype(leaf.dtype, jnp.floating):
                diverged |= ~jnp.isfinite(leaf).all()
        return pack(carry._replace(tally=carry.tally._replace(diverged=diverged)))

    def _test(self, run: Callable, plan: Plan, seed: jax.Array, leaves: Leaves, steps: Any) -> tuple:
        phase = plan.seeded(seed).evaluation
        return _with_status(phase, run(phase, unpack(self._test_carry, leaves), steps))

    def _report(self, plan: Plan, seed: jax.Array, leaves: Leaves, test_leaves: Leaves) -> tuple:
        phase, tested = plan.seeded(seed).evaluation, unpack(self._test_carry, test_leaves)
        trained = self.carry(leaves)
        return (
            trained.steps,
            trained.tally,
            tested.tally,
            phase.agent.measure(tested.agent, phase.key(loop.MEASURE)),
        )


@jax.jit
def _begin(plan: Plan) -> Carry:
    return loop.begin(plan.training, loop.initial_state(plan.training))


def _run_together(phase: Phase, carry: Carry, steps: int) -> Carry:
    clock = jax.lax.pmin(jnp.where(loop.is_live(phase, carry), carry.steps, MAX_INTEGER), "lanes")
    return loop.run_in_lockstep(phase, carry, clock, steps)


def _with_status(phase: Phase, carry: Carry) -> tuple[Leaves, jax.Array]:
    """The carry, and its status: whether it is live, its steps and its episodes."""
    return pack(carry), jnp.stack([loop.is_live(phase, carry), carry.steps, carry.tally.episodes])


def pack(tree: Any) -> Leaves:
    return [jax.random.key_data(leaf) if _is_key(leaf) else leaf for leaf in jax.tree.leaves(tree)]


def unpack(template: Any, leaves: Leaves) -> Any:
    models, tree = jax.tree.flatten(template)
    pairs = zip(models, leaves, strict=True)
    return jax.tree.unflatten(
        tree, [jax.random.wrap_key_data(leaf) if _is_key(model) else leaf for model, leaf in pairs]
    )


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def is_shared(node: Any) -> bool:
    return isinstance(node, Shared)


def lane_axes(tree: Any) -> Any:
    return jax.tree.map(lambda node: None if is_shared(node) else 0, tree, is_leaf=is_shared)


def stacked(function: Callable, *trees: Any) -> Any:
    """Maps `function` over the leaves that have a lane axis in lockstep, and keeps the shared ones."""
    return jax.tree.map(
        lambda *nodes: nodes[0] if is_shared(nodes[0]) else function(*nodes), *trees, is_leaf=is_shared
    )


def on_host(tree: Any) -> Any:
    return jax.tree.map(np.asarray, tree)
