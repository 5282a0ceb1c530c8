"""From a command and its options to the job that `neap submit` would send. This needs no cluster."""

import os
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from . import lines, ship, words
from .environment import environment, is_utf8
from .options import Command, JobOptions, StrPath, check_names
from .types import JobRef
from .wire import MIB, OPEN_MEM, PAGE_BYTES, JobWarning, encode

_T = TypeVar("_T")

_DEFAULT_CPU: words.Span = (1000, None)
_DEFAULT_MEM: words.Span = (256 * MIB, OPEN_MEM)
#: The most that a job's command, environment and indices may take, less room for what the cluster fills in.
_JOB_BYTES = 255 * 1024
#: In every member of a gang, one of these would start the whole MPI job once more.
_LAUNCHERS = ("mpirun", "mpiexec", "orterun", "prterun")
_DEPENDENCIES = ("after", "after_any", "after_failure", "after_each")
_CONFLICTS = [("array", "each_line"), ("cwd", "ship")]
#: The capability that a job must require if it has one of these options of `submit_v2`.
_CAPABILITIES = {
    "private": "private-folders",
    "stdin": "standard-input",
    "warn": "job-control",
    "gang": "gangs",
    "ports": "gangs",
}
#: As a job's `login`, this asks the node for a file with the task's own login.
_OWN_LOGIN = {"credentials": 'user = "task-"\n'}


class Submission:
    """A job that is ready to be sent. Its files have been read, and its profile and dependencies are still names."""

    def __init__(self, command: Command, options: Mapping[str, Any]) -> None:
        check_names(options, JobOptions.__optional_keys__)
        self._given = {name: value for name, value in options.items() if value is not None}
        self.profile = self._read("profile", _text)
        self.dependencies: dict[str, list[JobRef]] = {name: self._read(name, _jobs) or [] for name in _DEPENDENCIES}
        self._shipped = self._read("ship", _paths)
        if not self._shipped:
            self._given.pop("ship", None)
        for one, other in _CONFLICTS:
            if one in self._given and other in self._given:
                raise ValueError(f"{one} cannot be used with {other}")

        self._cpu = self._read("cpu", words.cpu_span)
        self._mem = self._read("mem", words.mem_span)
        self._class = self._read("class_", _choice("guaranteed", "opportunistic", "any"))
        self._resources = self._read("resource", _counts) or {}
        #: The fields that only a job has, and those that a master's ask has too.
        self.job = _without_none(self._job())
        self.ask = _without_none(self._ask(_command(command)))
        #: The `options` of `submit_v2`.
        self.options = self._options()
        self.size_from({})

        self._archive = b""
        stdin = self._read("stdin", _bytes)
        if self._shipped or stdin is not None:
            self._archive = ship.pack(self._shipped or [], stdin)
            pieces = len(range(0, len(self._archive), PAGE_BYTES))
            self.ask["ship"] = {"upload": str(uuid.uuid4()), "pieces": pieces}
        self._lines = self._read("each_line", lines.numbered_lines)
        if self._lines:
            self._refer_to_lines(self._lines)

    def size_from(self, profile: Mapping[str, Any]) -> None:
        """Takes the parts of the size that no option names from a profile's size, or else from the default."""
        size = dict(profile)
        if self._cpu or not profile:
            size["cpu_millis"], size["max_cpu_millis"] = self._cpu or _DEFAULT_CPU
        if self._mem or not profile:
            size["mem_bytes"], size["max_mem_bytes"] = self._mem or _DEFAULT_MEM
        if self._class:
            size["class"] = self._class
        resources = size.get("resources", {}) | self._resources
        size["resources"] = {name: count for name, count in resources.items() if count > 0}
        self.ask["size"] = size

    def uploads(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """The verbs and bodies of the requests that must come before the job."""
        if self._lines:
            for page in lines.pages(self._lines):
                yield "upload", {"upload": self.ask["lines"]["upload"], "page": page}
        for number, start in enumerate(range(0, len(self._archive), PAGE_BYTES)):
            piece = self._archive[start : start + PAGE_BYTES]
            yield "ship", {"upload": self.ask["ship"]["upload"], "number": number, "bytes": piece}

    def check_folders(self) -> None:
        """For a cluster on this machine. Another cluster's nodes may have folders that this machine lacks."""
        working = Path(self.ask["cwd"]) if "cwd" in self.ask else None
        needed = [working] if working else []
        for stream in ("stdout", "stderr"):
            if stream in self.ask:
                needed.append(_folder_needed_for(Path(self.ask[stream]), working))
        for folder in needed:
            if not folder.is_dir():
                raise FileNotFoundError(f"there is no folder {str(folder)!r}: create it, or name another")

    def _read(self, name: str, parse: Callable[[Any], _T]) -> _T | None:
        if name not in self._given:
            return None
        try:
            return parse(self._given[name])
        except (ValueError, TypeError) as problem:
            raise ValueError(f"{name}: {problem}") from None

    def _job(self) -> dict[str, Any]:
        return {
            "name": self._read("name", _text),
            "queue": self._read("queue", _text),
            "priority": self._read("priority", _whole_number(least=-(2**31))),
            "retries": self._read("retries", _whole_number(least=0)),
            "requeue": self._read("requeue", _switch),
            "service": self._read("service", _switch),
            "master": "container" if self._read("master", _switch) else None,
            "master_timeout_ms": self._read("master_timeout", words.millis),
        }

    def _ask(self, command: list[str]) -> dict[str, Any]:
        pass_all = bool(self._read("env_all", _switch))
        env = self._read("env", lambda settings: environment(settings, pass_all=pass_all))
        env = env or environment({}, pass_all=pass_all)
        # A job's size does not show that a default was stated, so these variables say it.
        if self._cpu == _DEFAULT_CPU:
            env["NEAP_CPU_IS_STATED"] = "1"
        if self._mem == _DEFAULT_MEM:
            env["NEAP_MEM_IS_STATED"] = "1"
        return {
            "command": command,
            "env": env,
            "cwd": None if self._shipped else self._read("cwd", _absolute) or _absolute("."),
            "tasks": self._read("array", words.indices),
            "max_parallel": self._read("max_parallel", _whole_number(least=1)),
            "node": self._read("node", _text),
            "node_labels": self._read("node_label", _pairs),
            "stdout": self._read("stdout", _absolute),
            "stderr": self._read("stderr", _absolute),
            "time_limit_ms": self._read("time_limit", words.millis),
            "stop_timeout_ms": self._read("stop_timeout", words.millis),
            "cpu_cap": self._read("cpu_cap", _switch),
            "on_resize": self._read("on_resize", _signal),
            "on_node_lost": self._read("on_node_lost", _choice("keep", "stop")),
            "login": _OWN_LOGIN if "master" in self.job else None,
        }

    def _options(self) -> dict[str, Any]:
        private = {"shm": bool(self._read("private_shm", _switch)), "scratch": bool(self._read("scratch", _switch))}
        options = _without_none(
            {
                "kind": self._read("kind", _text),
                "promise_top": self._read("promise_top", _switch) or None,
                "not_before": self._read("not_before", words.future_micros),
                "suspended": self._read("suspended", _switch) or None,
                "warn": self._read("warn", _warning),
                "private": private if any(private.values()) else None,
                "stdin": True if "stdin" in self._given else None,
                "gang": self._gang(),
                "ports": self._read("port", _texts) or None,
            }
        )
        requires = set(self._read("require", _texts) or [])
        requires.update(capability for option, capability in _CAPABILITIES.items() if option in options)
        if "login" in self.ask:
            requires.add("task-login")
        if requires:
            options["requires"] = sorted(requires)
        return options

    def _gang(self) -> dict[str, bool] | None:
        spread = bool(self._read("spread", _switch))
        launcher = bool(self._read("launcher", _switch))
        if self._read("gang", _switch):
            return {"spread": spread, "launcher": launcher or Path(self.ask["command"][0]).stem in _LAUNCHERS}
        if spread or launcher:
            raise ValueError("spread and launcher are for a gang: add gang=True")
        return None

    def _refer_to_lines(self, numbered: dict[int, str]) -> None:
        self.ask["tasks"] = words.indices(numbered)
        self.ask["lines"] = {"upload": str(uuid.uuid4()), "pages": [page["first"] for page in lines.pages(numbered)]}
        has_gaps = max(numbered) > len(numbered)
        if has_gaps and len(encode(self.ask)) > _JOB_BYTES:
            problem = "the input has too many scattered blank lines to number the tasks by their lines"
            warnings.warn(f"{problem}: they are numbered from 1, without the blank lines", JobWarning, stacklevel=2)
            self._lines = dict(enumerate(numbered.values(), start=1))
            self._refer_to_lines(self._lines)


def _folder_needed_for(file: Path, working: Path | None) -> Path:
    """The node makes the folders whose paths have a placeholder, and any that lead to them from the working folder."""
    is_made = False
    for folder in file.parents:
        has_placeholder = any(name in str(folder) for name in ("{job}", "{index}", "{attempt}"))
        is_made = has_placeholder or (is_made and working in folder.parents)
        if not is_made:
            return folder
    return file


def _without_none(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _command(command: Command) -> list[str]:
    if isinstance(command, str | bytes | os.PathLike) or not isinstance(command, Iterable):
        advice = 'write it like ["echo", "hello"], or for a shell ["sh", "-c", "echo hello"]'
        raise TypeError(f"the command {command!r:.80} must be a list: {advice}")
    arguments = []
    for argument in command:
        if not isinstance(argument, str | os.PathLike | int | float):
            raise TypeError(f"the command's argument {argument!r:.80} must be text, a number or a path")
        arguments.append(_text(os.fspath(argument) if isinstance(argument, os.PathLike) else str(argument)))
    if not arguments:
        raise ValueError("the command names no program to run")
    return arguments


def _text(value: object) -> str:
    if not isinstance(value, str) or not is_utf8(value):
        raise ValueError(f"{value!r:.80} is not UTF-8 text")
    return value


def _bytes(value: object) -> bytes:
    if not isinstance(value, str | bytes):
        raise ValueError(f"{value!r:.80} is not the input itself, as text or bytes")
    return value.encode() if isinstance(value, str) else value


def _several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]


def _texts(value: object) -> list[str]:
    return [_text(item) for item in _several(value)]


def _paths(value: object) -> list[str]:
    return [os.fspath(item) for item in _several(value)]


def _jobs(value: object) -> list[JobRef]:
    jobs = _several(value)
    for job in jobs:
        if not isinstance(job, int | str) or isinstance(job, bool):
            raise ValueError(f"{job!r:.80} is not a job: give a job's id or name")
    return jobs


def _absolute(path: StrPath) -> str:
    if path == "":
        raise ValueError("the path is empty")
    return _text(str(Path(path).absolute()))


def _switch(value: object) -> bool:
    if value not in (True, False, "on", "off"):
        raise ValueError(f"{value!r:.80} is not a switch: write True or False")
    return value in (True, "on")


def _choice(*choices: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if value not in choices:
            raise ValueError(f"{value!r:.80} is not one of {', '.join(choices)}")
        return str(value)

    return parse


def _whole_number(*, least: int) -> Callable[[object], int]:
    def parse(value: object) -> int:
        if not str(value).removeprefix("-").isdecimal() or not least <= int(str(value)) < 2**31:
            raise ValueError(f"{value!r:.80} is not a whole number from {least} to {2**31 - 1}")
        return int(str(value))

    return parse


def _pairs(value: object) -> dict[str, str]:
    if isinstance(value, Mapping):
        return {_text(key): str(item) for key, item in value.items()}
    pairs = {}
    for pair in _several(value):
        if not isinstance(pair, str) or "=" not in pair:
            raise ValueError(f'{pair!r:.80} is not a pair: write it like "NAME=VALUE", or give a dict')
        key, _, item = pair.partition("=")
        pairs[key] = item
    return pairs


def _counts(value: object) -> dict[str, int]:
    return {name: _whole_number(least=0)(count) for name, count in _pairs(value).items()}


def _signal(value: object) -> str:
    """Takes a member of `signal.Signals` too."""
    return _text(getattr(value, "name", value))


def _warning(value: object) -> dict[str, Any]:
    signal, has_time, before = _text(value).partition("@")
    if not has_time:
        raise ValueError(f"{value!r:.80} is not a warning: write a signal and a time, like USR1@30s")
    return {"signal": signal, "before_ms": words.millis(before)}
