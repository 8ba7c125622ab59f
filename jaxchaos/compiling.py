"""The options with which XLA compiles our programs. Each holds for one compilation, and for no one else's."""

import functools
from typing import Any

from jax._src import compiler

MAP = "xla_backend_extra_options"  # Where XLA takes options for LLVM.

CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_multi_thread_eigen": False,  # Every core runs a lane of its own.
    # This pass splits a long sum into windows, which within one call become scalar code.
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
}
# For a program that is compiled whole. LLVM would otherwise unroll loops of up to about 40 turns into scalar code.
WHOLE = {MAP: (("-unroll-full-max-count", "15"),)}
# For any other, this keeps the runtime off the other cores.
SERIAL = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}


def for_cpu(lowered: Any) -> Any:
    """Compiles what `jax.jit(...).lower(...)` gave."""
    _teach_jax_the_map()
    return lowered.compile(CPU_OPTIONS | (WHOLE if "xla_cpu_small_call" in lowered.as_text() else SERIAL))


@functools.cache
def _teach_jax_the_map() -> None:
    """JAX refuses `MAP` as a compiler option, so this writes it into XLA's message. Other calls pass unchanged."""
    original: Any = compiler.get_compile_options

    def get_compile_options(*arguments: Any, **keywords: Any) -> Any:
        others = dict(keywords.get("env_options_overrides") or {})
        if not (entries := others.pop(MAP, ())):
            return original(*arguments, **keywords)
        options = original(*arguments, **keywords | {"env_options_overrides": others})
        # Joining two protocol buffers merges them. Field 500 is `MAP`, of the debug options of the build options.
        fields = (_field(500, _field(1, key.encode()) + _field(2, value.encode())) for key, value in entries)
        return options.ParseFromString(options.SerializeAsString() + _field(3, _field(3, b"".join(fields))))

    compiler.get_compile_options = get_compile_options


def _field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number // 128)
