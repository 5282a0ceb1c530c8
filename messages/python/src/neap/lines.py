"""One task for each line of a text, and the pages in which the lines are uploaded."""

import codecs
import gzip
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from .wire import MIB, PAGE_BYTES, Refused

_LINE_BYTES = 64 * 1024
_TEXT_BYTES = 128 * MIB
_TASKS_PER_JOB = 2_000_000
_LINE_ENDING = re.compile(r"\r*\n|\r")

#: A file's path, or the lines themselves.
Source = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def numbered_lines(source: Source) -> dict[int, str]:
    """The lines that are not blank, by their numbers, which count from 1."""
    lines = _read(os.fspath(source)) if isinstance(source, str | os.PathLike) else map(_one_line, source)
    numbered: dict[int, str] = {}
    total_bytes = 0
    for number, line in enumerate(lines, start=1):
        line_bytes = len(line.encode())
        total_bytes += line_bytes + 1
        if total_bytes > _TEXT_BYTES + 1:
            raise Refused("too_large", "the lines are larger than the limit of 128M")
        if not line.strip():
            continue
        if "\0" in line:
            raise ValueError(f"line {number} holds a NUL byte, which cannot be passed to a process")
        if line_bytes > _LINE_BYTES:
            raise Refused("too_large", f"line {number} is longer than the limit of 64K")
        if len(numbered) == _TASKS_PER_JOB:
            raise Refused("too_large", f"there are more than the limit of {_TASKS_PER_JOB} lines")
        numbered[number] = line
    if not numbered:
        raise ValueError("there are no lines, so there is nothing to run")
    return numbered


def pages(numbered: dict[int, str]) -> Iterator[dict[str, Any]]:
    """A blank line holds its place within a page, but begins none."""
    first = 0
    lines: list[str] = []
    room = 0
    for number, line in numbered.items():
        blanks = number - first - len(lines)
        line_bytes = len(line.encode()) + 1
        if blanks + line_bytes <= room:
            lines += [""] * blanks + [line]
            room -= blanks + line_bytes
            continue
        if lines:
            yield {"first": first, "lines": lines}
        first = number
        lines = [line]
        room = PAGE_BYTES - line_bytes
    yield {"first": first, "lines": lines}


def _one_line(item: str | os.PathLike[str]) -> str:
    """The lines of an open file come with their endings."""
    if not isinstance(item, str | os.PathLike):
        raise ValueError(f"the line {item!r:.80} must be text or a path")
    line = os.fspath(item).removesuffix("\n").rstrip("\r")
    if _LINE_ENDING.search(line):
        raise ValueError(f"{line!r:.80} is more than one line")
    return line


def _read(path: str) -> list[str]:
    """Reads UTF-8, or UTF-16 with a byte order mark. "-" is standard input, and a `.gz` file is unpacked."""
    if path == "-":
        content = sys.stdin.buffer.read(_TEXT_BYTES + 1)
    else:
        with gzip.open(path) if path.endswith(".gz") else open(path, "rb") as file:
            content = file.read(_TEXT_BYTES + 1)
    if len(content) > _TEXT_BYTES:
        raise Refused("too_large", f"{path} is larger than the limit of 128M")
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return _LINE_ENDING.split(content.decode("utf-16" if is_utf16 else "utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text: save the file as UTF-8") from None
