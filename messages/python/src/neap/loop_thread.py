"""An event loop in a thread of its own, on which code that is not async can run coroutines."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

_T = TypeVar("_T")


class LoopThread:
    """Any thread may use it, including one in which another event loop runs."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._stopping = asyncio.Event()
        self._is_stopped = False
        self._clean_up: Callable[[], Coroutine[Any, Any, None]] | None = None
        self._thread = threading.Thread(target=self._serve, name="neap", daemon=True)
        self._thread.start()

    @property
    def is_usable(self) -> bool:
        """A child of `fork` has this object, but not its thread."""
        return not self._is_stopped and os.getpid() == self._pid

    def run(self, coroutine: Coroutine[Any, Any, _T]) -> _T:
        """Waits for the coroutine's result. Ctrl-C cancels the coroutine."""
        if os.getpid() != self._pid:
            coroutine.close()
            raise RuntimeError("this client was made before a fork: make a new one in this process")
        with self._lock:
            if self._is_stopped:
                coroutine.close()
                raise RuntimeError("this client is closed")
            future = asyncio.run_coroutine_threadsafe(coroutine, self.loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def stop(self, clean_up: Callable[[], Coroutine[Any, Any, None]] | None = None) -> None:
        """Runs `clean_up`, cancels whatever else still runs, and ends the thread."""
        if not self.is_usable:
            return
        with self._lock:
            if self._is_stopped:
                return
            self._is_stopped = True
            self._clean_up = clean_up
            self.loop.call_soon_threadsafe(self._stopping.set)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(self._stopping.wait())
            if self._clean_up:
                runner.run(self._clean_up())
