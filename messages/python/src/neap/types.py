"""The messages, as typed dictionaries.

Lengths of time are milliseconds, and points in time are microseconds since 1970. Sets of task indices are text, like
"1-100,200". A later release may add keys to what it sends.
"""

from typing import Any, Literal, NotRequired, Required, TypedDict

#: A job's id, or a name, which means your newest job of that name.
JobRef = int | str
State = Literal["pending", "running", "succeeded", "failed", "cancelled"]
Class = Literal["guaranteed", "opportunistic"]
ClassChoice = Literal["guaranteed", "opportunistic", "any"]


class Amount(TypedDict):
    cpu_millis: int
    mem_bytes: int
    resources: dict[str, int]


class Bounds(TypedDict, total=False):
    cpu_millis: int | None
    mem_bytes: int | None
    resources: dict[str, int]


# `class` and `yield` are keywords in Python, so keys of those names need this form of `TypedDict`.
_Classed = TypedDict("_Classed", {"class": ClassChoice}, total=False)
_InClass = TypedDict("_InClass", {"class": Class})


class SizeChange(_Classed, total=False):
    """An axis with a maximum is elastic."""

    cpu_millis: int
    mem_bytes: int
    max_cpu_millis: int | None
    max_mem_bytes: int | None


class Size(SizeChange, total=False):
    """A whole size. `cpu_millis` defaults to 1000. Without `mem_bytes`, memory grows from 256 MiB as needed."""

    resources: dict[str, int]


class Ask(TypedDict, total=False):
    """What to run, how large and where. Paths are absolute."""

    tasks: str
    max_parallel: int | None
    size: Size
    node: str | None
    node_labels: dict[str, str]
    command: list[str]
    env: dict[str, str]
    cwd: str | None
    stdout: str | None
    stderr: str | None
    lines: dict[str, Any] | None
    ship: dict[str, Any] | None
    login: dict[str, str | None] | None
    time_limit_ms: int | None
    stop_timeout_ms: int
    cpu_cap: bool
    on_resize: str | None
    on_node_lost: Literal["keep", "stop"]
    attached: bool


class JobSpec(Ask, total=False):
    name: str | None
    queue: str
    priority: int
    after: list[int]
    master: Literal["builtin", "container", "outside"]
    master_timeout_ms: int
    retries: int
    requeue: bool
    service: bool


class Job(TypedDict):
    id: int
    name: str | None
    owner: str
    queue: str
    priority: int
    state: State
    counts: dict[State, int]
    master: str
    note: str | None
    size: Size
    peak: Amount | None
    enough: Amount | None
    command: str | None
    submitted: int
    ended: int | None
    waiting: dict[str, Any] | None
    cpu_ms: NotRequired[int]


class Task(_InClass):
    index: int
    line: str | None
    state: State
    attempt: int
    node: str | None
    pid: int | None
    size: Amount
    wanted: Amount
    range: Size
    version: int | None
    holdup: dict[str, Any] | None
    use: Amount | None
    peak: Amount | None
    started: int | None
    ended: int | None
    preempt_at: int | None
    exit_code: int | None
    signal: int | None
    reason: str | None
    note: str | None
    log_bytes: int | None
    cpu_ms: NotRequired[int | None]


class JobStatus(Job):
    tasks: list[Task]


class Node(TypedDict):
    """A node's main keys. The dictionary has all the keys of `neap nodes --json`."""

    name: str
    state: str
    version: str
    isolation: str
    labels: dict[str, str]
    physical: Amount
    offered: Amount
    held: Amount
    capacity: Amount
    allocated: Amount
    reserved: Amount
    opportunistic: Amount
    use: Amount | None
    foreign: Amount | None
    containers: int


_Yields = TypedDict("_Yields", {"yield": bool | None}, total=False)


class NodeSettings(_Yields, total=False):
    cpu_millis: int | None
    mem_bytes: int | None
    resources: dict[str, int]
    labels: dict[str, str | None]
    follow: bool | None
    margin_mem_bytes: int | None
    floor_mem_bytes: int | None
    floor_cpu_millis: int | None
    default_grace: str | None
    oversubscription: dict[str, float | None]


class QueueSettings(TypedDict, total=False):
    weight: float | None
    min: Bounds
    max: Bounds
    grace_ms: int | None
    planner: str | None


class Queue(TypedDict):
    name: str
    weight: float
    min: Bounds
    max: Bounds
    grace_ms: int
    planner: str | None
    share: Amount
    allocated: Amount
    opportunistic: Amount
    use: Amount
    demand: Amount
    jobs: int
    recent: NotRequired[float]


class Event(TypedDict, total=False):
    """`kind` says which other keys it has. These are the ones that concern a master."""

    seq: Required[int]
    time: Required[int]
    kind: Required[str]
    job: int
    index: int | None
    attempt: int
    node: str
    pid: int
    reason: str
    exit_code: int | None
    signal: int | None
    deadline: int
    size: dict[str, Any]
    state: State
    generation: int


class WaitingTask(TypedDict):
    job: int
    master: int
    ask: int
    index: int
    turn: int
    owner: str
    priority: int
    size: Size
    only_node: str | None
    node_labels: dict[str, str]
