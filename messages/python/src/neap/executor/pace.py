"""How fast a worker gets through its calls. That says how many to send ahead, and whether more workers would help."""

import statistics
from collections import deque

from .program import GIVE_BACK_AFTER

#: Short calls are sent ahead, so that a worker does not wait for the network between them. These are the limits.
_AHEAD_SECONDS = GIVE_BACK_AFTER / 4
_AHEAD_CALLS = 500
#: The typical call is the median of this many. A long one among short ones does no harm, since it gives them back.
_SAMPLES = 7
_SHORT_CALL_SECONDS = 0.01
_LONG_CALL_SECONDS = 0.5
#: A backlog that takes less than this is gone before further workers would pay for their start.
_BACKLOG_SECONDS = 1
#: A worker that spends less than this share of its time in short calls is waiting for the caller.
_BUSY_SHARE = 0.5
#: The weight of the latest period in that share.
_LATEST_WEIGHT = 0.3


class Pace:
    def __init__(self) -> None:
        #: How many calls the worker may have at once.
        self.window = 1
        self._samples: deque[float] = deque(maxlen=_SAMPLES)
        self._typical_seconds: float | None = None
        self._has_given_back = False
        self._call_began = 0.0
        self._seconds_in_period = 0.0
        self._busy_share = 0.0

    def note_first_call(self, now: float) -> None:
        """The worker was idle, and has been sent a call."""
        self._call_began = now

    def note_answer(self, seconds: float, now: float) -> None:
        self._samples.append(seconds)
        self._typical_seconds = statistics.median_high(self._samples)
        self._has_given_back = False
        self._call_began = now
        self._seconds_in_period += seconds
        self.window = 1 + int(_AHEAD_SECONDS / max(self._typical_seconds, _AHEAD_SECONDS / _AHEAD_CALLS))

    def note_given_back(self) -> None:
        self._has_given_back = True
        self.window = 1

    def end_period(self, period: float, now: float, calls: int, backlog: float) -> bool | None:
        """Returns whether the worker needs help, or None if it is too soon to tell.

        It has `calls` now, and `backlog` is its share of those that wait.
        """
        self._busy_share += (self._seconds_in_period / period - self._busy_share) * _LATEST_WEIGHT
        self._seconds_in_period = 0
        # A worker that has further calls shows a long one by giving those back.
        if self._has_given_back or (calls == 1 and now - self._call_began > _LONG_CALL_SECONDS):
            return True
        if self._typical_seconds is None:
            return None
        if backlog * self._typical_seconds < _BACKLOG_SECONDS:
            return False
        return self._typical_seconds >= _SHORT_CALL_SECONDS or self._busy_share >= _BUSY_SHARE
