"""The options of a job, named as the flags of `neap submit` are."""

import difflib
import os
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Literal, TypedDict

from .environment import Settings
from .lines import Source
from .types import ClassChoice, JobRef

StrPath = str | os.PathLike[str]
#: A program and its arguments. No shell is involved.
Command = Iterable[StrPath | int | float]


class TaskOptions(TypedDict, total=False):
    """How large a job's tasks are, and where and how they run. None stands for an option's default."""

    cpu: str | float | None
    mem: str | int | None
    resource: Mapping[str, int] | str | Iterable[str] | None
    #: The flag `--class`, whose name is a keyword in Python.
    class_: ClassChoice | None
    profile: str | None
    kind: str | None
    cpu_cap: bool | None
    promise_top: bool | None
    name: str | None
    queue: str | None
    priority: int | None
    node: str | None
    node_label: Mapping[str, str] | str | Iterable[str] | None
    require: str | Iterable[str] | None
    on_node_lost: Literal["keep", "stop"] | None
    stop_timeout: str | timedelta | None
    env: Settings | None
    env_all: bool | None
    cwd: StrPath | None
    ship: StrPath | Iterable[StrPath] | None
    private_shm: bool | None
    scratch: bool | None
    requeue: bool | Literal["on", "off"] | None
    retries: int | None
    time_limit: str | timedelta | None
    master_timeout: str | timedelta | None


class JobOptions(TaskOptions, total=False):
    """A flag that may be repeated takes one value or a list."""

    on_resize: str | None
    array: str | Iterable[int] | None
    each_line: Source | None
    max_parallel: int | None
    gang: bool | None
    spread: bool | None
    launcher: bool | None
    port: str | Iterable[str] | None
    after: JobRef | Iterable[JobRef] | None
    after_any: JobRef | Iterable[JobRef] | None
    after_failure: JobRef | Iterable[JobRef] | None
    after_each: JobRef | Iterable[JobRef] | None
    not_before: str | timedelta | datetime | None
    suspended: bool | None
    service: bool | None
    warn: str | None
    #: What each task reads as its standard input.
    stdin: bytes | str | None
    stdout: StrPath | None
    stderr: StrPath | None
    master: bool | None


_IMAGE_ADVICE = "only the command line can run a job in an image"
_ADVICE = {
    "gpu": 'write resource={"gpu": 1}',
    "gpus": 'write resource={"gpu": 1}',
    "memory": "did you mean 'mem'?",
    "time": "did you mean 'time_limit'?",
    "timeout": "did you mean 'time_limit'?",
    "lines": "did you mean 'each_line'?",
    "image": _IMAGE_ADVICE,
    "mount": _IMAGE_ADVICE,
    "entrypoint": _IMAGE_ADVICE,
    "workdir": _IMAGE_ADVICE,
}


def check_names(given: Iterable[str], known: Iterable[str]) -> None:
    """Raises `TypeError` for an option that is not known, as Python does for a keyword."""
    choices = sorted(known)
    for name in given:
        if name in choices:
            continue
        if name in JobOptions.__optional_keys__:
            raise TypeError(f"the option {name!r} cannot be used here")
        nearest = difflib.get_close_matches(name, choices, n=1)
        advice = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(choices)}"
        raise TypeError(f"there is no option {name!r}: {_ADVICE.get(name, advice)}")
