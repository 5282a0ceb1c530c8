"""The environment that a job takes along from the program that submits it."""

import os
import re
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path

from .wire import JobWarning

#: These are always passed on, as are the locale's `LC_` variables.
_ALWAYS_PASSED_ON = ("PATH", "LANG", "LANGUAGE", "TZ")
#: A node sets these to its task's CPUs.
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "GOMAXPROCS")

#: Variables and their values, or words like those of `--env`: "K=V" sets a variable, and "K" passes one on.
Settings = Mapping[str, str | int | float | os.PathLike[str]] | str | Iterable[str]


def environment(settings: Settings, *, pass_all: bool) -> dict[str, str]:
    """`settings` is like `--env`, and `pass_all` like `--env-all`."""
    variables = {}
    for key, value in os.environ.copy().items():
        is_wanted = pass_all or key in _ALWAYS_PASSED_ON or key.startswith("LC_")
        if not is_wanted or key == "NEAP_TASK_LOGIN":
            continue
        # Inside a task, a thread count that the node has set is right only for that task.
        if key in _THREAD_COUNTS and value == os.getenv("NEAP_CPUS"):
            continue
        if is_utf8(key + value):
            variables[key] = value
        else:
            warnings.warn(f"the variable {key!r} is not UTF-8 text, and is left out", JobWarning, stacklevel=2)
    variables["NEAP_UMASK"] = f"{_umask():03o}"

    # Inside a task, TMPDIR may be that task's scratch folder, which goes when it ends.
    temporary = os.getenv("TMPDIR")
    if temporary == os.getenv("NEAP_SCRATCH"):
        variables.pop("TMPDIR", None)
    elif temporary and is_utf8(temporary):
        variables["NEAP_TMPDIR"] = str(Path(temporary).absolute())
    return variables | _stated(settings)


def is_utf8(text: str) -> bool:
    """Python stands surrogates in for the bytes of a name or a variable that are not UTF-8."""
    return not re.search("[\ud800-\udfff]", text)


def _stated(settings: Settings) -> dict[str, str]:
    variables = {}
    if isinstance(settings, Mapping):
        for key, value in settings.items():
            if not isinstance(value, str | int | float | os.PathLike):
                raise ValueError(f"the value of {key} is {value!r:.80}, and must be text, a number or a path")
            variables[key] = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
        return variables
    for setting in [settings] if isinstance(settings, str) else settings:
        key, has_value, value = str(setting).partition("=")
        if not has_value and key not in os.environ:
            raise ValueError(f"cannot pass {key!r} on, since it is not set: write {key}=VALUE")
        variables[key] = value if has_value else os.environ[key]
    return variables


def _umask() -> int:
    """The system call tells the mask only by setting another, which other threads would see. Linux also shows it."""
    status = Path("/proc/self/status")
    if status.exists() and (shown := re.search(rb"^Umask:\s*(\d+)", status.read_bytes(), re.MULTILINE)):
        return int(shown[1], 8)
    mask = os.umask(0o077)
    os.umask(mask)
    return mask
