"""When two lanes share a CPU core.

A small network's step mostly waits for its own results, and a second lane's step fills those waits. LLVM may
round a pair's program differently from a lane's own, so it is used only once a trial has found the same bits.
"""

import weakref
from typing import Any

import jax
import numpy as np

from jaxchaos.engine.jobs import Crew, Job
from jaxchaos.engine.loop import Plan
from jaxchaos.engine.programs import Family
from jaxchaos.registry import ENVS
from jaxchaos.settings import MAX_INTEGER

MAX_BYTES = 2**14  # Two such lanes fit in any core's first cache.
STEPS_TO_JUDGE = 5e6  # After this many, a sweep's progress tells how many are still to come.
STEPS_TO_REPAY = 7e7  # Over this many, pairs save the time that their program takes to compile.
TRIAL_STEPS = 100_000

# The families whose program for pairs has been asked for, and whether it has passed its trial.
_VERDICTS: weakref.WeakKeyDictionary[Family, bool | None] = weakref.WeakKeyDictionary()


def worth_trying(job: Job, crew: Crew) -> bool:
    """Whether this lane should take a partner."""
    phase = job.plan.training
    # A trial could miss a rare branch in an environment that is not ours.
    if job.family.bytes > MAX_BYTES or not phase.agent.may_pair() or phase.task.name not in ENVS:
        return False
    if job.family in _VERDICTS:
        return _VERDICTS[job.family] is not False
    if (steps := crew.family_steps[job.family]) < STEPS_TO_JUDGE:
        return False
    done = crew.shares.sum()
    return steps * (len(crew.shares) - done) >= STEPS_TO_REPAY * (done - crew.done_before)


def program(first: Job, second: Job) -> Any:
    """The program for both, or None while they must run alone. The first calls compile it and try it."""
    family = first.family
    if family is not second.family:
        return None
    compiled = family.alone("pair")
    if _VERDICTS.setdefault(family, None) is None and compiled.done():
        _VERDICTS[family] = compiled.exception() is None and agrees(family, first.plan)
    return compiled.result() if _VERDICTS[family] else None


def agrees(family: Family, plan: Plan) -> bool:
    """Whether both lanes of a pair repeat a lane alone."""
    # Settings such as 0, 0.5 and 1 would hide a difference in rounding, so all are shifted by arbitrary amounts.
    plan = jax.tree.map(lambda leaf: 0.987 * leaf + 0.0013 if leaf.dtype == "float32" else leaf, plan)
    endless, seed, steps = np.int32(MAX_INTEGER), np.int32(0), np.int32(TRIAL_STEPS)
    plan = plan._replace(training=plan.training.replace(episodes=endless, steps=endless))
    start, train, pair = (family.alone(stage).result() for stage in ("start", "train", "pair"))
    leaves = start(plan, seed)
    expected, (live, *_) = train(plan, seed, leaves, steps)
    both, _ = pair((plan, plan), (seed, seed), (leaves, leaves), steps)
    return bool(live) and all(all(map(np.array_equal, expected, found)) for found in both)
