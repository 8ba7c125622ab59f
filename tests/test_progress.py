import sys

import numpy as np

from jaxchaos import progress


def test_a_terminal_shows_lanes_rate_and_time_left(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(progress, "INTERVAL", 0)
    shares, steps = np.zeros(4), np.zeros(4, int)
    bar = progress.Progress("mine", shares, steps, shown=True)
    for lane in range(2):
        shares[lane], steps[lane] = 1, 1000
        bar.refresh()
    bar.close()
    last = capsys.readouterr().err.split("\r")[-1]
    assert all(each in last for each in ("50%", "2/4 lanes", "steps/s", "left"))
