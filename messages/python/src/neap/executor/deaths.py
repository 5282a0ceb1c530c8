"""Whose fault the death of a worker is."""

import signal
from dataclasses import dataclass
from enum import Enum, auto

#: The ends of a task that are neap's or somebody's decision, and how to say each.
_INTERRUPTIONS = {
    "evicted": "was evicted",
    "preempted": "was preempted",
    "node_lost": "was lost with its node",
    "requeued": "was requeued",
    "cancelled": "was cancelled",
}
#: People and other programs send these. A program that crashes dies of another signal.
_SIGNALS_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


class WorkerDied(Exception):
    """The process that ran the call has died, or was stopped.

    `reason` is as in `neap status`, such as "exited", "signalled", "oom" or "time_limit".
    """

    def __init__(self, message: str, reason: str, exit_code: int | None = None, signal: int | None = None) -> None:
        super().__init__(message)
        self.reason = reason
        self.exit_code = exit_code
        self.signal = signal

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (str(self), self.reason, self.exit_code, self.signal)


class Fault(Enum):
    CALL = auto()
    #: Somebody may have killed the worker, or else the call did that itself.
    UNCLEAR = auto()
    NOT_THE_CALL = auto()


@dataclass(frozen=True)
class Death:
    fault: Fault
    reason: str
    #: The rest of a sentence that begins with the worker's name, like "was evicted".
    phrase: str
    exit_code: int | None = None
    signal: int | None = None

    def as_error(self, worker: str) -> WorkerDied:
        return WorkerDied(f"{worker} {self.phrase}", self.reason, self.exit_code, self.signal)


def explain(task_reason: str, status: int | None, *, has_timed_out: bool, was_first_call: bool) -> Death:
    """`task_reason` is why the task has ended. `status` is the process's exit code, or its signal with a minus."""
    if has_timed_out:
        return Death(Fault.CALL, "time_limit", "was stopped, because the call had passed its time limit")
    if task_reason in _INTERRUPTIONS:
        return Death(Fault.NOT_THE_CALL, task_reason, _INTERRUPTIONS[task_reason])
    if task_reason == "oom":
        return Death(Fault.CALL, "oom", "ran out of memory: give the executor a larger `mem`")
    if task_reason == "time_limit":
        # The queue limits the worker's whole life, of which earlier calls have had a part.
        fault = Fault.CALL if was_first_call else Fault.NOT_THE_CALL
        return Death(fault, "time_limit", "passed the time limit of its queue")
    if status is None:
        return Death(Fault.UNCLEAR, task_reason, "was cut off from the caller")
    if status >= 0:
        return Death(Fault.CALL, "exited", f"exited with code {status}", exit_code=status)
    fault = Fault.UNCLEAR if -status in _SIGNALS_FROM_OUTSIDE else Fault.CALL
    name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
    return Death(fault, "signalled", f"was killed by {name}", signal=-status)
