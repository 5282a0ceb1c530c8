"""The calls that no worker has. This is what the caller's threads and the pool's event loop share."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import BrokenExecutor

from .calls import Call, Delivery


class Backlog:
    """Any thread may add calls and close it. Only the event loop takes calls out."""

    def __init__(self, delivery: Delivery, on_change: Callable[[], None]) -> None:
        self._delivery = delivery
        self._on_change = on_change
        self._calls: deque[Call] = deque()
        # The garbage collector may close an executor in a thread that holds this lock.
        self._lock = threading.RLock()
        self._broken: BrokenExecutor | None = None
        self._is_cancelled = False
        self.is_closed = False

    def __len__(self) -> int:
        return len(self._calls)

    def check_open(self) -> None:
        if self._broken is not None:
            raise BrokenExecutor(*self._broken.args) from self._broken.__cause__
        if self.is_closed:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def add(self, call: Call) -> None:
        with self._lock:
            self.check_open()
            self._calls.append(call)
        self._on_change()

    def close(self, *, cancel: bool = False) -> None:
        with self._lock:
            self.is_closed = True
            self._is_cancelled |= cancel
        if cancel:
            for call in self._calls.copy():
                call.future.cancel()
        self._on_change()

    def first(self) -> Call | None:
        while self._calls and self._calls[0].future.cancelled():
            self._calls.popleft()
        return self._calls[0] if self._calls else None

    def take_first(self) -> bool:
        """False means that the call has just been cancelled."""
        return self._calls.popleft().future.claim()

    def put_back(self, calls: list[Call], *, have_begun: bool) -> None:
        """They go first. Those that have not begun are cancelled if the rest of the backlog was."""
        for call in reversed(calls):
            call.future.unclaim()
            self._calls.appendleft(call)
            if self._is_cancelled and not have_begun:
                self._calls.popleft()
                self._delivery.put(call.future.cancel)

    def end(self, error: BrokenExecutor | None) -> None:
        """Fails all calls with the error, or without one cancels them."""
        with self._lock:
            self.is_closed = True
            self._broken = error
        while self._calls:
            future = self._calls.popleft().future
            if error is None:
                self._delivery.put(future.cancel)
            elif future.claim():
                self._delivery.put(future.set_exception, error)
