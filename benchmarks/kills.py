"""Kills a sweep at random times until it finishes, and compares it with an unbroken one.

    python benchmarks/kills.py [KILLS]

Saves come twenty times a second, so many of the kills fall in one.
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import jaxchaos as jc

CHANGES = ["seeds=3", "episodes=200000", "steps=4000000", "agent.hidden=24", "figures=none"]


def kill_until_done(directory, chance):
    command = [
        sys.executable,
        "-m",
        "jaxchaos",
        "run",
        "refractoriness-quick",
        "--out",
        directory,
        "--save-every",
        "0.05",
    ]
    command += [f"--set={each}" for each in CHANGES]
    kills = torn = 0
    while True:
        before = set(directory.glob("results/*.npz"))
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and not set(directory.glob("results/*.npz")) - before:
                time.sleep(0.005)
            time.sleep(chance.uniform(0, 0.3))
            process.kill()
        if process.returncode >= 0:
            assert process.returncode == 0
            return kills, torn
        kills += 1
        torn += len(list(directory.glob("checkpoints/*"))) != len(list(directory.glob("results/*.npz")))


if __name__ == "__main__":
    unbroken, chance, total = (
        jc.run("refractoriness-quick", changes=CHANGES),
        random.Random(0),
        np.zeros(2, int),
    )
    while total[0] < int(sys.argv[1] if sys.argv[1:] else 50):
        with tempfile.TemporaryDirectory() as directory:
            total += kill_until_done(Path(directory), chance)
            run = jc.load(directory)
            assert run.lanes.equals(unbroken.lanes) and run.curves.equals(unbroken.curves)
            for number in run.lanes.index:
                np.testing.assert_equal(jc.Lane(run, number).arrays, jc.Lane(unbroken, number).arrays)
        print(
            f"{total[0]} kills, {total[1]} of them in mid-save: the same as unbroken, bit for bit", flush=True
        )
