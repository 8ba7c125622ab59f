"""The chaotic actor-critic as a NumPy loop, and the largest exponent of many networks in batched NumPy."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from yardstick import timed


def squash(u):
    return 0.5 * np.tanh(0.5 * u)


def observe(position, goal):
    distance = np.hypot(*(goal - position))
    walls = np.exp(-np.concatenate([10 + position, 10 - position]) / 2)
    return np.concatenate([[1 - distance / 28.284], (goal - position) / distance, walls]).astype(np.float32)


def loop_rate(steps):
    return timed(lambda: loop(steps))


def loop(steps):
    random = np.random.default_rng(0)
    shapes = (100, 100), (7, 100), (2, 100), (7, 10), 10
    recurrent, w_in, w_out, v_in, v_out = (
        random.uniform(-1, 1, shape).astype(np.float32) for shape in shapes
    )
    recurrent *= 2
    over = True
    for _ in range(steps):
        if over:
            position, goal = random.uniform(-9, 9, (2, 2))
            drive = fatigue = out = np.zeros(100, np.float32)
            x, action, c_in, c_out, age = observe(position, goal), np.zeros(2, np.float32), 0, 0, 0
        drive, fatigue = 0.2 * drive + 0.8 * (out @ recurrent + x @ w_in), 0.9 * fatigue - 0.3 * out
        change = squash(2 * (drive + fatigue)) + 0.5 - out
        out = out + change
        turn = (squash(w_out @ out) - action)[:, None]
        action = action + turn[:, 0]
        c_in, c_out = (1 - abs(change)) * c_in + change * x[:, None], (1 - abs(turn)) * c_out + turn * out
        moved = position + action * abs(action).max() / (np.hypot(*action) + 1e-12)
        position, age = moved.clip(-9.5, 9.5), age + 1
        reached, following = np.hypot(*(goal - position)) < 1.5, observe(position, goal)
        hidden = squash(x @ v_in)
        value = squash(v_out @ hidden)
        target = (
            0.4
            if reached
            else 0.96 * squash(v_out @ squash(following @ v_in)) - 0.01 * (abs(moved) > 9.5).any()
        )
        error = np.float32(target - value)
        delta = error * (0.25 - value**2)
        v_in += x[:, None] * (delta * v_out * (0.25 - hidden**2))
        v_out += delta * hidden
        w_in += 0.01 * error * c_in
        w_out += 0.01 * error * c_out
        x, over = following, reached or age == 1000
    return steps


def largest(recurrent, steps):
    """The state and its tangent share one product."""
    drive = np.random.default_rng(0).uniform(-1, 1, (len(recurrent), 2, 100)).astype(np.float32)
    fatigue, out, total = np.zeros_like(drive), np.empty_like(drive), 0
    for _ in range(steps):
        u = drive + fatigue
        out[:, 0] = 0.5 + 0.5 * np.tanh(u[:, 0])
        out[:, 1] = 2 * out[:, 0] * (1 - out[:, 0]) * u[:, 1]
        drive, fatigue = 0.2 * drive + 0.8 * (out @ recurrent), 0.9 * fatigue - 0.3 * out
        length = np.sqrt((drive[:, 1] ** 2 + fatigue[:, 1] ** 2).sum(1, keepdims=True))
        drive[:, 1] /= length
        fatigue[:, 1] /= length
        total += np.log(length)
    return total / steps


def exponents(batch):
    """Seconds for 1,000 networks of 1,000 steps, in batches that are spread over the cores."""
    recurrent = np.random.default_rng(0).uniform(-2, 2, (1000 // batch, batch, 100, 100)).astype(np.float32)
    began = time.perf_counter()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda each: largest(each, 1000), recurrent))
    return time.perf_counter() - began


def peak_flops():
    """Of a large float32 product in NumPy's BLAS."""
    matrix, times = np.ones((1024, 1024), np.float32), []
    for _ in range(10):
        began = time.perf_counter()
        matrix @ matrix
        times.append(time.perf_counter() - began)
    return 2 * 1024**3 / min(times)
