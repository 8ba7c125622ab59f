"""A progress bar on standard error: shown in a terminal or a notebook, and silent in a log file."""

import shutil
import sys
import time

import numpy as np
from tqdm import tqdm

INTERVAL = 0.25
FORMAT = "{desc} {percentage:3.0f}%|{bar}| {n:.0f}/{total} lanes{postfix}, {elapsed} gone, {remaining} left"


class Progress:
    """Watches arrays that others update: how much of each lane is done, and the steps that it has taken."""

    def __init__(self, name: str, shares: np.ndarray, steps: np.ndarray, shown: bool) -> None:
        self._shares, self._steps = shares, steps
        self._due, self._mark = 0.0, (time.monotonic(), 0)
        columns, lines = shutil.get_terminal_size()  # tqdm draws nothing on a terminal that reports no size.
        self._bar = tqdm(
            desc=name,
            total=len(shares),
            initial=min(shares.sum(), len(shares)),
            postfix="compiling",
            bar_format=FORMAT,
            smoothing=0,
            ncols=columns - 1,
            nrows=lines,
            disable=not (shown and (sys.stderr.isatty() or "ipykernel" in sys.modules)),
        )

    def refresh(self) -> None:
        now = time.monotonic()
        if self._bar.disable or now < self._due:
            return
        self._due, steps = now + INTERVAL, int(self._steps.sum())
        if self._mark[1] == 0:  # The rate counts from the first steps, after compilation.
            self._mark = now, steps
        elif steps > self._mark[1]:
            rate = tqdm.format_sizeof((steps - self._mark[1]) / (now - self._mark[0]))
            self._bar.set_postfix_str(f"{rate} steps/s", refresh=False)
        self._bar.n = self._shares.sum()
        self._bar.refresh()

    def close(self) -> None:
        self._due = 0
        self.refresh()
        self._bar.close()
