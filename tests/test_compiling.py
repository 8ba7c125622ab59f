"""Our LLVM options go through a JAX internal: they must arrive, and reach no one else's compilation."""

import jax
import numpy as np
from jax._src import config

from jaxchaos import compiling
from jaxchaos.whole import whole

OPTION = b"-unroll-full-max-count"


def test_xla_gets_the_options_with_our_programs_alone(monkeypatch):
    messages, usual = [], compiling.compiler.compile_or_get_cached

    def watched(backend, computation, devices, options, *others, **keywords):
        messages.append(options.SerializeAsString())
        return usual(backend, computation, devices, options, *others, **keywords)

    monkeypatch.setattr(compiling.compiler, "compile_or_get_cached", watched)
    x = np.arange(3, dtype=np.float32)
    np.testing.assert_equal(
        np.asarray(compiling.for_cpu(jax.jit(whole(lambda x: x + 1)).lower(x))(x)), [1, 2, 3]
    )
    np.testing.assert_equal(np.asarray(jax.jit(lambda x: x + 2)(x)), [2, 3, 4])
    assert [OPTION in message for message in messages] == [True, False]


def machine_code(directory, options):
    """The bytes of a loop of 32 turns, which LLVM unrolls unless it is told not to."""
    lowered = jax.jit(whole(lambda x: jax.lax.fori_loop(0, 99, lambda _, x: jax.numpy.tanh(x), x))).lower(
        np.ones(32, "f")
    )
    lowered.compile(compiling.CPU_OPTIONS | options | {"xla_dump_to": str(directory)})
    return sum(path.stat().st_size for path in directory.glob("*.o"))


def test_llvm_obeys_them_and_then_forgets_them(tmp_path):
    compiling._teach_jax_the_map()
    with config.persistent_cache_min_compile_time_secs(1e9):
        before, ours, after = (
            machine_code(tmp_path / str(number), options)
            for number, options in enumerate(({}, compiling.WHOLE, {}))
        )
    assert 0 < 2 * ours < min(before, after)
