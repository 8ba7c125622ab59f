"""Two small lanes on one core: it must change no bit, lose no lane, and happen only where it pays."""

import threading
from concurrent.futures import Future

import numpy as np
import pytest
from helpers import CORRIDOR, RANGE, SMALL, assert_same_run, small

import jaxchaos as jc
from jaxchaos.config import Config
from jaxchaos.engine import alone, pairs
from jaxchaos.engine.jobs import Crew, Job, Options
from jaxchaos.engine.programs import Family, family_of, on_host


def job_of(lane=0, **changes):
    plan = Config.read(SMALL | changes).plan({RANGE: 2.0})
    return Job(lane, family_of(plan), plan, lane)


@pytest.fixture
def paired(monkeypatch):
    """Lanes like `SMALL`'s pair from their first step. Gives the lanes of each chunk that a pair has taken."""
    job, chunks, usual = job_of(), [], pairs.program
    if not pairs.agrees(job.family, job.plan):
        pytest.skip("pairs round differently on this CPU, so they are never used")

    def program(first, second):
        if found := usual(first, second):
            chunks.append((first.lane, second.lane))
        return found

    monkeypatch.setattr(pairs, "_VERDICTS", {job.family: None})
    monkeypatch.setattr(pairs, "program", program)
    return chunks


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"steps": 1234, "grid": {RANGE: [1.0, 2.0], "agent.discount": [0.5, 0.9]}},
        {"seeds": 5, "grid": {"agent.hidden": [12, 13]}},
    ],
    ids=["episodes", "steps", "two-families"],
)
@pytest.mark.parametrize("options", [{"workers": 1}, {"workers": 1, "chunk": 7}, {"workers": 2, "chunk": 50}])
def test_pairs_change_no_bit(changes, options, request):
    expected = small(changes=changes)
    chunks = request.getfixturevalue("paired")
    found = small(changes=changes, **options)
    assert chunks
    assert_same_run(found, expected)
    assert found.record["launches"][0]["training_steps"] == found.lanes["steps"].sum()


def drained(crew):
    return {record.job.lane: record for record in crew.records.queue}


def test_a_stop_saves_both_lanes_and_they_resume_at_different_steps(paired, monkeypatch):
    jobs, unbroken = [job_of(0), job_of(1)], Crew(Options(), np.zeros(2))
    alone.work(jobs, unbroken)
    crew, usual = Crew(Options(chunk=100), np.zeros(2)), pairs.program
    with monkeypatch.context() as patch:
        patch.setattr(pairs, "program", lambda *both: crew.stop.set() or usual(*both))
        alone.work(jobs, crew)
    saved = drained(crew)
    assert [(each.steps, each.row) for each in saved.values()] == [(100, None)] * 2

    resumed = Crew(Options(), np.zeros(2))
    alone.work([jobs[0], jobs[1]._replace(saved=saved[1].leaves)], resumed)
    for lane, record in drained(unbroken).items():
        np.testing.assert_equal(drained(resumed)[lane].leaves, record.leaves)
        assert resumed.steps[lane] == record.steps - 100 * lane


def test_an_idle_core_takes_the_second_lane(paired, monkeypatch):
    crew, threads, usual = Crew(Options(chunk=100), np.zeros(2)), {}, alone.Underway.note

    def note(lane, *result):
        threads.setdefault(lane.job.lane, []).append(threading.get_ident())
        if len(threads[lane.job.lane]) == 3 and lane.job.lane == 0:
            alone.work([], crew)
        usual(lane, *result)

    monkeypatch.setattr(alone.Underway, "note", note)
    alone.work([job_of(0), job_of(1)], crew)
    assert paired == [(0, 1)] * 3 and threads[0][-1] != threads[1][-1]
    assert [record.row["episodes"] for record in drained(crew).values()] == [100, 100]


@pytest.mark.parametrize("slot", [0, 1])
def test_a_program_that_differs_in_one_last_bit_is_not_used(slot, paired, monkeypatch):
    job, usual = job_of(), Family.alone
    right, leaf = job.family.alone("pair").result(), job.family.names.index("agent.critic.output")

    def wrong(*arguments):
        both, status = on_host(right(*arguments))
        both[slot][leaf] = np.nextafter(both[slot][leaf], np.float32(9))
        return both, status

    compiled = Future()
    compiled.set_result(wrong)
    monkeypatch.setattr(
        Family, "alone", lambda self, stage: compiled if stage == "pair" else usual(self, stage)
    )
    assert pairs.program(job, job) is None
    assert not pairs.worth_trying(job, Crew(Options(), np.zeros(2)))


def test_lanes_go_on_alone_if_the_program_does_not_compile(monkeypatch):
    expected, usual, failed = small(), Family.alone, Future()
    failed.set_exception(RuntimeError("no"))
    monkeypatch.setattr(pairs, "_VERDICTS", verdicts := {job_of().family: None})
    monkeypatch.setattr(
        Family, "alone", lambda self, stage: failed if stage == "pair" else usual(self, stage)
    )
    assert_same_run(small(workers=1), expected)
    assert list(verdicts.values()) == [False]


@pytest.mark.parametrize("failing", [0, 1])
@pytest.mark.parametrize("idle", [False, True])
def test_an_error_in_one_lane_stops_and_saves_the_other(failing, idle, paired, monkeypatch):
    crew, usual = Crew(Options(chunk=100), np.zeros(2)), alone.Underway.note

    def note(lane, *result):
        usual(lane, *result)
        if lane.job.lane == failing and lane.steps == 100 and idle:
            crew.idle.release()
        if lane.job.lane == failing and lane.steps == 500:
            raise ZeroDivisionError

    monkeypatch.setattr(alone.Underway, "note", note)
    with pytest.raises(ZeroDivisionError):
        alone.work([job_of(lane, episodes=10**6) for lane in range(2)], crew)
    other = drained(crew)[1 - failing]
    assert other.row is None and other.steps == crew.steps[1 - failing] > 0


class Subclass(jc.ChaoticActorCritic):
    pass


def test_only_small_built_in_lanes_of_a_long_sweep_pair(monkeypatch):
    monkeypatch.setattr(pairs, "_VERDICTS", {})

    def worth(steps, before, now, **changes):
        job, crew = job_of(**changes), Crew(Options(), np.array([before]))
        crew.family_steps[job.family], crew.shares[0] = steps, now
        return pairs.worth_trying(job, crew)

    assert worth(10**7, 0.0, 0.1) and worth(10**7, 0.5, 0.55)  # 90 million steps remain.
    assert not worth(10**7, 0.0, 0.2) and not worth(10**7, 0.5, 0.6)  # 40 million.
    assert not worth(1000, 0.0, 0.0)
    for changes in {"agent": "chaotic"}, {"agent": Subclass(hidden=12)}, {"env": CORRIDOR}:
        assert not worth(10**7, 0.0, 0.1, **changes)
