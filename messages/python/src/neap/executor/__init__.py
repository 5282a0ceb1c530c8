"""`concurrent.futures` on a neap cluster."""

import asyncio
import atexit
import concurrent.futures
import itertools
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from datetime import timedelta
from types import TracebackType
from typing import Any, ParamSpec, TypeVar, Unpack

from .. import words
from ..access import Access
from ..loop_thread import LoopThread
from ..options import StrPath, TaskOptions, check_names
from ..submission import Submission
from . import pickling
from .calls import Call, CallFuture
from .deaths import WorkerDied
from .pickling import Pickled, RemoteError, RemoteTraceback
from .pool import Pool, Settings
from .worker import Launch

__all__ = ["Executor", "RemoteError", "RemoteTraceback", "WorkerDied"]

_P = ParamSpec("_P")
_T = TypeVar("_T")

_DEFAULT_WORKERS = 100
#: Each worker has a request open at all times, and admin serves 512 of those for one user.
_MOST_WORKERS = 400

#: The pools that have not ended, with the process that each belongs to.
_live_pools: dict[Pool, int] = {}


class Executor(concurrent.futures.Executor):
    """Runs calls in a pool of worker tasks, which grows with the backlog and shrinks when idle.

    The options are those of `neap submit`, and give each worker's size and place. But `time_limit`, `retries` and
    `requeue` are for each call, and `env_all` is on by default.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        idle_timeout: str | timedelta = "10s",
        wait_for_nodes: str | timedelta | None = None,
        python: StrPath | None = None,
        access: Access | None = None,
        patience: float = 600,
        **options: Unpack[TaskOptions],
    ) -> None:
        check_names(options, TaskOptions.__optional_keys__)
        if max_workers is None:
            max_workers = _DEFAULT_WORKERS
        if not isinstance(max_workers, int) or not 1 <= max_workers <= _MOST_WORKERS:
            raise ValueError(f"max_workers is {max_workers!r}, and must be from 1 to {_MOST_WORKERS}")
        time_limit = _seconds("time_limit", options.pop("time_limit", None))
        if time_limit == 0:
            raise ValueError("a time limit of 0 would stop each call as it starts: leave it out for no limit")
        is_shipped = bool(options.get("ship"))
        launch = Launch(os.fspath(python or sys.executable), is_shipped=is_shipped, time_limit=time_limit)
        stated = {name: value for name, value in options.items() if value is not None}
        submission = Submission(launch.placeholder, {"name": "executor", "env_all": True, **stated})
        submission.job["master"] = "outside"
        settings = Settings(
            submission,
            launch,
            max_workers,
            retries=submission.job.pop("retries", 0),
            requeue=submission.job.get("requeue", True),
            idle_timeout=_seconds("idle_timeout", idle_timeout) or 0,
            wait_for_nodes=_seconds("wait_for_nodes", wait_for_nodes),
        )

        # Libraries such as Dask read this attribute of the standard executors.
        self._max_workers = max_workers
        self._pid = os.getpid()
        self._call_ids = itertools.count()
        self._last_function = Pickled(b"", {})
        self._pool = _start_pool(access, patience, settings)
        weakref.finalize(self, self._pool.backlog.close).atexit = False

    @property
    def job(self) -> int:
        """The id of the job whose tasks are the workers."""
        return self._pool.job

    def submit(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]:
        """The function and its arguments are pickled at once. If that fails, the future has the exception."""
        if os.getpid() != self._pid:
            raise RuntimeError("this executor was made before a fork: make a new one in this process")
        self._pool.backlog.check_open()
        future = CallFuture()
        try:
            function = fn if isinstance(fn, Pickled) else self._pickle_function(fn)
            arguments = pickling.dump((args, kwargs), "the arguments")
        except Exception as error:
            future.claim()
            future.set_exception(error)
            return future
        self._pool.backlog.add(Call(next(self._call_ids), future, function, arguments))
        return future

    def map(self, fn: Callable[..., _T], *iterables: Iterable[Any], **options: Any) -> Iterator[_T]:
        """The function is pickled once. `chunksize` has no effect, since short calls travel together anyway."""
        function: Any = self._pickle_function(fn)
        return super().map(function, *iterables, **options)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls, and ends the job once the others are done. Ctrl-C during the wait stops them."""
        if os.getpid() != self._pid:
            return
        self._pool.backlog.close(cancel=cancel_futures)
        if wait:
            _wait_for(self._pool)

    def terminate_workers(self) -> None:
        """Cancels every call, also those that run, and ends the job."""
        if os.getpid() == self._pid:
            self._pool.stop()
            self.shutdown()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, KeyboardInterrupt):
            self.terminate_workers()
        else:
            self.shutdown()

    def __reduce__(self) -> Any:
        raise TypeError("an executor cannot be pickled: a call that needs one must make its own")

    def _pickle_function(self, function: object) -> Pickled:
        """Calls in a row that have the same function share one copy of it, which each worker is sent once."""
        pickled = pickling.dump(function, "the function")
        last = self._last_function
        if pickled.content == last.content:
            return last
        self._last_function = pickled
        return pickled


def _seconds(name: str, value: str | timedelta | None) -> float | None:
    try:
        return None if value is None else words.millis(value) / 1000
    except ValueError as problem:
        raise ValueError(f"{name}: {problem}") from None


def _start_pool(access: Access | None, patience: float, settings: Settings) -> Pool:
    thread = LoopThread()
    try:
        pool = thread.run(Pool.open(access, patience, settings))
    except BaseException:
        thread.stop()
        raise

    async def run() -> None:
        try:
            await pool.run()
        finally:
            pool.delivery.put(_live_pools.pop, pool)
            pool.delivery.end()
            thread.stop()

    _live_pools[pool] = os.getpid()
    pool.delivery.start()
    asyncio.run_coroutine_threadsafe(run(), thread.loop)
    return pool


def _wait_for(pool: Pool) -> None:
    try:
        pool.delivery.wait()
    except KeyboardInterrupt:
        pool.stop()
        pool.delivery.wait()
        raise


@atexit.register
def _finish_at_exit() -> None:
    """As with the standard executors, a program does not end before its calls, unless Ctrl-C has ended it."""
    pools = [pool for pool, pid in _live_pools.copy().items() if pid == os.getpid()]
    # In an interactive session, the last exception may be long past.
    was_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt) and not hasattr(sys, "ps1")
    for pool in pools:
        pool.backlog.close()
        if was_interrupted:
            pool.stop()
    for pool in pools:
        _wait_for(pool)
