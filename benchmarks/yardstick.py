"""The C loop as a measure of the machine's speed, which on a shared machine drifts by the minute.

`timed` therefore pauses the work every second, times the C loop on the same cores, and leaves the pauses out.
"""

import json
import os
import select
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

SOURCE = Path(__file__).parent / "peers" / "chaos_loop.c"


def build(program, hidden=100):
    text = SOURCE.read_text().replace(
        "HIDDEN = 100, PADDED = 104", f"HIDDEN = {hidden}, PADDED = {-(-hidden // 8) * 8}"
    )
    command = ["gcc", "-O3", "-march=native", "-ffast-math", "-x", "c", "-", "-o", program, "-lm"]
    subprocess.run(command, input=text, text=True, check=True)


def rate(program, steps=50_000):
    """Steps a second on a core, with a copy running on each core that this process may use."""
    copies = [
        subprocess.Popen(
            [program, "2", "3", "50000", str(steps), "1"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            preexec_fn=lambda core=core: os.sched_setaffinity(0, [core]),
        )
        for core in os.sched_getaffinity(0)
    ]
    return statistics.mean(float(each.communicate()[1].split()[0]) for each in copies)


def timed(work):
    """`work` returns how much it did. Gives that amount a second, and the C loop's `yardstick` rate meanwhile."""
    command = [sys.executable, __file__, os.environ["YARDSTICK"]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as sampler:
        sampler.stdout.readline()
        began = time.monotonic()
        amount = work()
        ended = time.monotonic()
        pauses, rates = json.loads(sampler.communicate()[0])
    paused = sum(max(min(end, ended) - start, 0) for start, end in pauses)
    return {"rate": amount / (ended - began - paused), "yardstick": statistics.mean(rates)}


def sample(program):
    parent, pauses, rates = os.getppid(), [], [rate(program)]
    print(flush=True)
    while not select.select([sys.stdin], [], [], 1)[0]:
        os.kill(parent, signal.SIGSTOP)
        try:
            start = time.monotonic()
            rates.append(rate(program))
            pauses.append((start, time.monotonic()))
        finally:
            os.kill(parent, signal.SIGCONT)
    print(json.dumps([pauses, [*rates, rate(program)]]))


if __name__ == "__main__":
    sample(sys.argv[1])
