"""Real processes, stopped and killed."""

import json
import signal
import socket
import subprocess
import sys
import time

import pytest
from helpers import SMALL, TINY_NETWORK, assert_same_run, flip_a_bit

import jaxchaos as jc
from jaxchaos.engine import jobs

LONG = SMALL | {"episodes": 60_000, "seeds": 2}
SCRIPT = """
import json, sys
import jax
import jaxchaos as jc

tables, directory, options, rank = json.loads(sys.argv[1])
if options.get("distributed"):
    address = options.pop("address")
    jax.config.update("jax_cpu_collectives_implementation", None)  # None are needed, and gloo would open a port.
    jax.distributed.initialize(
        address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    from jaxchaos.engine import alone

    def work(*arguments, usual=alone.work):
        open(f"{directory}/training-{rank}", "w").close()
        usual(*arguments)

    alone.work = work
jc.run(tables, directory, **options)
"""


def start(tables, directory, rank=0, **options):
    arguments = json.dumps([tables, str(directory), {"save_every": 0.05} | options, rank])
    return subprocess.Popen([sys.executable, "-c", SCRIPT, arguments], stderr=subprocess.DEVNULL)


def wait_for_a_save(process, directory):
    before, deadline = set(directory.glob("results/*.npz")), time.monotonic() + 200
    while not set(directory.glob("results/*.npz")) - before:
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.01)


def test_killed_and_stopped_runs_end_as_an_unbroken_one(tmp_path):
    saved = 0
    for number, delay in (
        (signal.SIGKILL, 0.03),
        (signal.SIGTERM, 0),
        (signal.SIGKILL, 0.11),
        (signal.SIGINT, 0),
    ):
        process = start(LONG, tmp_path, workers=1)
        try:
            wait_for_a_save(process, tmp_path)
            time.sleep(delay)
            process.send_signal(number)
            assert process.wait(60) == -number
        finally:
            process.kill()
        assert saved < (saved := jc.load(tmp_path).index.shares.mean()) < 1
    resumed = jc.run(LONG, tmp_path)
    assert resumed.record["launches"][-1]["training_steps"] < resumed.lanes["steps"].sum()
    assert_same_run(resumed, jc.run(LONG))
    assert all(piece.columns for piece in resumed.index.pieces)


@pytest.mark.parametrize("layout", ["alone", "lockstep"])
@pytest.mark.parametrize("agent", [{"name": "td3", **TINY_NETWORK}, {"name": "acla"}], ids=["td3", "acla"])
def test_optimisers_replay_and_synapses_resume_exactly(tmp_path, monkeypatch, agent, layout):
    tables = {
        "agent": agent,
        "env": "mountain-car",
        "sensors": {"missing": 0.3},
        "steps": 1500,
        "seeds": 2,
        "figures": "none",
    }
    tables |= {"evaluation": {"episodes": 2, "max_steps": 100}} | (
        {"demonstrations": {"episodes": 9}} if agent["name"] == "acla" else {}
    )
    options, timing = {"layout": layout, "workers": 1, "chunk": 411}, jobs.Crew.timing

    def interrupted(crew, activity):
        if activity == "training":
            signal.raise_signal(signal.SIGINT)
            crew.stop.wait()
        return timing(crew, activity)

    with monkeypatch.context() as patch:
        patch.setattr(jobs.Crew, "timing", interrupted)
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                jc.run(tables, tmp_path, **options)
    assert 0 < jc.load(tmp_path).index.steps.max() < 1500
    assert_same_run(jc.run(tables, tmp_path, **options), jc.run(tables, **options))


def pair(tables, directory, **options):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    return [
        start(tables, directory, rank, distributed=True, address=address, workers=1, **options)
        for rank in (0, 1)
    ]


def test_two_processes_give_what_one_does_even_after_a_kill(tmp_path):
    processes = pair(LONG, tmp_path)
    try:
        wait_for_a_save(processes[1], tmp_path)
        for process in reversed(processes):
            process.kill()
            process.wait()
        assert not jc.load(tmp_path).finished
        flip_a_bit(next(tmp_path.glob(f"checkpoints/{jc.load(tmp_path).index.pieces[0].name}/_METADATA")))
        processes = pair(LONG, tmp_path)
        assert [process.wait(200) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    run = jc.load(tmp_path)
    assert run.record["launches"][-1]["processes"] == 2
    assert (tmp_path / "lanes.csv").exists()
    assert_same_run(run, jc.run(LONG))


def test_both_processes_save_when_told_to_stop(tmp_path):
    processes = pair(LONG | {"episodes": 10**8}, tmp_path, save_every=1000)
    try:
        while not (tmp_path / "training-0").exists() or not (tmp_path / "training-1").exists():
            assert all(process.poll() is None for process in processes)
            time.sleep(0.05)
        for process in processes:
            process.terminate()
        assert [process.wait(60) for process in processes] == [-signal.SIGTERM] * 2
    finally:
        for process in processes:
            process.kill()
    assert (jc.load(tmp_path).index.steps > 0).tolist() == [True, True, False, False]
