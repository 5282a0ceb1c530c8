"""A call, its future, and the thread that completes futures."""

import queue
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from . import pickling
from .pickling import Pickled


class CallFuture(Future[Any]):
    """A call can come back from a worker and wait again, which the states of a plain `Future` do not allow.

    So this one counts as pending until it is done, and it runs for as long as the pool has a claim on it.
    """

    def __init__(self) -> None:
        super().__init__()
        self._claim_lock = threading.Lock()
        self._is_claimed = False
        self._is_withdrawn = False

    def claim(self) -> bool:
        """Keeps the future from being cancelled. False means that it has been already."""
        with self._claim_lock:
            self._is_claimed = not self._is_withdrawn
            return self._is_claimed

    def unclaim(self) -> None:
        self._is_claimed = False

    def running(self) -> bool:
        return self._is_claimed and not self.done()

    def cancel(self) -> bool:
        with self._claim_lock:
            if self._is_claimed:
                return False
            is_first = not self._is_withdrawn
            self._is_withdrawn = True
        super().cancel()
        if is_first:
            # This wakes `wait` and `as_completed`.
            self.set_running_or_notify_cancel()
        return True


@dataclass(slots=True)
class Call:
    id: int
    future: CallFuture
    function: Pickled
    arguments: Pickled
    #: How often it has been the cause of its worker's death.
    failures: int = 0
    #: Whether a signal that may have come from outside has ended it before.
    was_killed: bool = False

    def return_result(self, content: bytes) -> None:
        try:
            result = pickling.load(content, self.function.classes | self.arguments.classes)
        except BaseException as error:
            error.add_note("The call has returned, but the caller cannot unpickle its result.")
            self.future.set_exception(error)
        else:
            self.future.set_result(result)

    def raise_exception(self, content: bytes, worker: str) -> None:
        classes = self.function.classes | self.arguments.classes
        self.future.set_exception(pickling.load_exception(content, classes, worker))


class Delivery:
    """A thread for whatever runs the caller's code or may block: unpickling, futures' callbacks, and printing.

    On the event loop, those could keep the master from showing that it is alive.
    """

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[tuple[Callable[..., object], tuple[object, ...]] | None] = queue.SimpleQueue()
        self._has_ended = threading.Event()
        self._thread = threading.Thread(target=self._run, name="neap-results", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def put(self, action: Callable[..., object], *arguments: object) -> None:
        self._queue.put((action, arguments))

    def print(self, stream: str, text: str) -> None:
        self.put(_print, stream, text)

    def end(self) -> None:
        self._queue.put(None)

    def wait(self) -> None:
        """Returns once all has been delivered. A future's callback cannot wait for that."""
        if threading.current_thread() is not self._thread:
            self._has_ended.wait()

    def _run(self) -> None:
        while (item := self._queue.get()) is not None:
            try:
                item[0](*item[1])
            except BaseException:
                # A callback that raises SystemExit must not leave the other futures waiting.
                _print("stderr", traceback.format_exc())
            del item
        self._has_ended.set()


def _print(stream: str, text: str) -> None:
    """The stream is looked up each time, since programs and notebooks replace it."""
    file = getattr(sys, stream)
    with suppress(OSError, ValueError, AttributeError):
        try:
            file.write(text)
        except UnicodeEncodeError:
            file.write(text.encode("ascii", "backslashreplace").decode())
        file.flush()
