"""Every measurement runs in a process of its own, pinned to its cores, so that peers meet equal conditions."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent


def pinned(cores, command, **options):
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    return subprocess.run(
        list(map(str, command)),
        preexec_fn=lambda: os.sched_setaffinity(0, allowed),
        capture_output=True,
        text=True,
        **{"check": True} | options,
    )


def measured(cores, function, *arguments):
    """The result of `module.function(*arguments)`."""
    module = function.rpartition(".")[0]
    script = f"import json, sys, {module}; print(json.dumps({function}(*json.loads(sys.argv[1]))))"
    done = pinned(cores, [sys.executable, "-c", script, json.dumps(arguments)], cwd=HERE, check=False)
    if done.returncode:
        raise RuntimeError(f"{function} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def seconds(function, *arguments, **keywords):
    start = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - start
