import math
import time

from bendlab.engine.deadline import Deadline


def test_deadline_expires_at_its_time_limit(monkeypatch):
    monkeypatch.setattr(time, "perf_counter", lambda: 10.0)
    deadline = Deadline(2)
    monkeypatch.setattr(time, "perf_counter", lambda: 11.5)
    assert (deadline.expired, deadline.elapsed, deadline.remaining) == (False, 1.5, 0.5)
    monkeypatch.setattr(time, "perf_counter", lambda: 13.0)
    assert (deadline.expired, deadline.elapsed, deadline.remaining) == (True, 3, 0)


def test_zero_and_default_time_limits():
    assert Deadline(0).expired
    assert not Deadline().expired
    assert Deadline().remaining == math.inf
