"""The client for programs that are not async."""

import asyncio
import warnings
import weakref
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any, Literal, Self, Unpack

from . import words
from .access import Access
from .client import Client
from .loop_thread import LoopThread
from .options import Command, JobOptions
from .submission import Submission
from .types import Job, JobRef, JobStatus, Node, Queue, Task
from .wire import ANSWER_WITHIN, JobWarning


def _warn_caller(messages: list[str]) -> None:
    """A warning from the event loop's thread would name a line of asyncio, and not the caller's."""
    for message in messages:
        warnings.warn(message, JobWarning, stacklevel=3)


class SyncClient:
    """A connection to the cluster that the `neap` command would use, or to that of `access`.

    Threads may share it, and it works where an event loop runs, as in Jupyter. Every method raises `Refused` if the
    cluster says no. While the cluster is out of reach, a request is repeated for `patience` seconds.
    """

    def __init__(self, access: Access | None = None, *, patience: float = 600) -> None:
        self._thread = LoopThread()
        try:
            self._client = self._thread.run(Client.connect(access, patience=patience))
        except BaseException:
            self._thread.stop()
            raise
        self._close = weakref.finalize(self, self._thread.stop, self._client.close)

    def close(self) -> None:
        """Ends the connection. Jobs go on."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(self, command: Command, **options: Unpack[JobOptions]) -> int:
        """Submits a job as `neap submit` does, and returns its id. The options are named as the flags are."""
        notes: list[str] = []
        job = self._thread.run(self._client.send(Submission(command, options), warn=notes.append))
        _warn_caller(notes)
        return job

    def job(self, job: JobRef) -> Job:
        return self._thread.run(self._client.job(job))

    def tasks(self, job: JobRef) -> list[Task]:
        return self._thread.run(self._client.tasks(job))

    def status(self, job: JobRef) -> JobStatus:
        """The job, with all its tasks under "tasks"."""
        return self._thread.run(self._client.status(job))

    def jobs(self, *, finished: bool = False, name: str | None = None) -> list[Job]:
        """The unfinished jobs, or with `finished` all. `name` is a pattern, like that of `neap ps --name`."""
        return self._thread.run(self._client.jobs(finished=finished, name=name))

    def wait(self, job: JobRef, timeout: float | str | timedelta | None = None) -> Job:
        """Returns the job once it has ended, however it did.

        `timeout` is seconds, or like "90m". When it passes, this raises `TimeoutError`, and the job goes on.
        """
        seconds = words.millis(timeout) / 1000 if isinstance(timeout, str | timedelta) else timeout
        # Even the shortest timeout leaves time for one answer.
        first_look = None if seconds is None else max(seconds, ANSWER_WITHIN)
        try:
            view = self._thread.run(asyncio.wait_for(self._client.job(job), first_look))
            if view["ended"] is None:
                view = self._thread.run(asyncio.wait_for(self._client.wait(view["id"]), seconds))
        except TimeoutError:
            raise TimeoutError(f"job {job} has not ended: `neap why {job}` says more") from None
        return view

    def cancel(self, job: JobRef, tasks: str | Iterable[int] | None = None) -> int:
        """Cancels a job, or some of its tasks, and returns how many tasks had not finished."""
        return self._thread.run(self._client.cancel(job, tasks))

    def retry(self, job: JobRef) -> int:
        """Runs the failed tasks again, and returns how many they are."""
        return self._thread.run(self._client.retry(job))

    def output(self, job: JobRef, index: int | None = None, stream: Literal["stdout", "stderr"] = "stdout") -> str:
        """What one task has printed so far, or all tasks in the order of their indices."""
        notes: list[str] = []
        text = self._thread.run(self._client.output(job, index, stream, warn=notes.append))
        _warn_caller(notes)
        return text

    def logs(self, job: JobRef, index: int = 0, stream: Literal["stdout", "stderr"] = "stdout") -> bytes:
        """One task's output as bytes."""
        return self._thread.run(self._client.logs(job, index, stream))

    def nodes(self) -> list[Node]:
        return self._thread.run(self._client.nodes())

    def queues(self) -> list[Queue]:
        return self._thread.run(self._client.queues())

    def request(self, verb: str, body: Mapping[str, object]) -> Any:
        """Sends any of admin's messages, and returns the reply."""
        return self._thread.run(self._client.request(verb, body))
