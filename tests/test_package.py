"""Imports point one way, and change nothing global."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import jaxchaos as jc

# A module may import from its own layer and from earlier ones.
LAYERS = [
    "errors settings grid configfile registry progress compiling whole",
    "types sensors task lyapunov",
    "models engine",
    "envs cla",
    "agents config analysis",
    "runs experiments",
    "experts testing figures",
    "launch sweeps",
    "bench cli __main__ __init__",
]
RANK = {name: number for number, layer in enumerate(LAYERS) for name in layer.split()}
ROOT = Path(jc.__file__).parent


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxchaos"):
            yield from node.module.split(".")[1:2] or (alias.name for alias in node.names)


def test_imports_point_one_way():
    for path in ROOT.rglob("*.py"):
        home = path.relative_to(ROOT).parts[0].removesuffix(".py")
        for name in imported(path):
            assert RANK[name] <= RANK[home], f"{path} imports {name}"
            assert (home, name) not in (("engine", "models"), ("models", "engine"))


def test_importing_everything_changes_no_setting():
    script = (
        "import os, jax, jaxchaos; before = dict(jax.config.values), dict(os.environ)\n"
        "from jaxchaos import *\n"
        "assert all(jax.config.values[key] == value for key, value in before[0].items())\n"
        "assert not [key for key in set(os.environ) - set(before[1]) if key.startswith(('XLA', 'JAX'))]"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="swep"):
        jc.swep  # noqa: B018
