import os
import signal

# Several devices for the lockstep layout. This must come before JAX starts.
os.environ["JAX_NUM_CPU_DEVICES"] = "3"
# Many tests expect the CPU's exact repeats. If a GPU is asked for, the tests' processes share it.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import pytest
from hypothesis import settings

# A shell ignores Ctrl-C in its background jobs, and the tests that send it would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """One cache for all of this test run's processes, in place of the user's own."""
    path = str(
        tmp_path_factory.getbasetemp().parent
        / f"cache-{os.environ.get('PYTEST_XDIST_TESTRUNUID', os.getpid())}"
    )
    os.environ["JAX_COMPILATION_CACHE_DIR"] = path
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.05"
    jax.config.update("jax_compilation_cache_dir", path)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
