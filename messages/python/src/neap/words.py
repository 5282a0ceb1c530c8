"""Sizes, times and task indices, as the command line spells them. A bad word raises `ValueError`."""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime, time, timedelta
from fractions import Fraction

from .wire import MIB, OPEN_CPU, OPEN_MEM

#: An axis of a size: its low end, and its top unless it is fixed.
Span = tuple[int, int | None]

_MILLIS_PER_CPU = 1000
_MEMORY = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*(?:([kmgtpe])(?:i?b|i)?|(b))?", re.ASCII | re.IGNORECASE)
_MEMORY_PREFIXES = "kmgtpe"
_HOUR_MS = 3_600_000
#: The spellings of each unit of time, and its milliseconds. A length of time names its units in this order.
_TIME_UNITS = [
    ("w wk wks week weeks", 7 * 24 * _HOUR_MS),
    ("d day days", 24 * _HOUR_MS),
    ("h hr hrs hour hours", _HOUR_MS),
    ("m min mins minute minutes", 60_000),
    ("s sec secs second seconds", 1000),
    ("ms msec msecs milli millis millisecond milliseconds", 1),
]
_TIME_PART = re.compile(r"(\d+(?:\.\d+)?)\s*([a-z]+)(?:,\s+(?=\d)|\s*)", re.ASCII)
_CLOCK_LENGTH = re.compile(r"(\d+):(\d\d):(\d\d)", re.ASCII)


def _bad(value: object, what: str, advice: str) -> ValueError:
    return ValueError(f"{value!r:.80} is not {what}: {advice}")


def cpu_millis(value: str | float) -> int:
    """Reads CPUs, like 2, 0.5 or "500m"."""
    text = str(value).strip()
    try:
        millis = float(text[:-1]) if text.endswith("m") else float(text) * _MILLIS_PER_CPU
    except ValueError:
        raise _bad(value, "an amount of CPU", "write it like 2, 0.5 or 500m") from None
    if not 1 <= millis <= OPEN_CPU:
        raise _bad(value, "an amount of CPU", "it must be between 0.001 and a million")
    return math.floor(millis + 0.5)


def mem_bytes(value: str | int) -> int:
    """Reads memory, like "512M" or "1.5G". An int is bytes, unless it is so small that a unit must be missing."""
    text = f"{value}B" if isinstance(value, int) and value >= MIB else str(value).strip()
    found = _MEMORY.fullmatch(text)
    if not found:
        raise _bad(value, "an amount of memory", "write it like 512M or 1.5G")
    number, prefix, plain_bytes = found.groups()
    if not (prefix or plain_bytes):
        raise _bad(value, "an amount of memory", f"add a unit, as in {number}M or {number}G")
    power = _MEMORY_PREFIXES.index(prefix.lower()) + 1 if prefix else 0
    amount = math.floor(Fraction(number) * (1 << 10 * power) + Fraction(1, 2))
    if amount > OPEN_MEM:
        raise _bad(value, "an amount of memory", "it must be at most 256T")
    return amount


def cpu_span(value: str | float) -> Span:
    """Reads a fixed size or a range, like 2, "0.5..4" or "0.5.."."""
    return _span(value, cpu_millis, OPEN_CPU) if isinstance(value, str) else (cpu_millis(value), None)


def mem_span(value: str | int) -> Span:
    """Reads a fixed size or a range, like "1G", "64M..4G" or "64M.."."""
    return _span(value, mem_bytes, OPEN_MEM) if isinstance(value, str) else (mem_bytes(value), None)


def _span(text: str, amount: Callable[[str], int], open_top: int) -> Span:
    low, is_range, high = text.partition("..")
    if not is_range:
        return amount(text), None
    if not low.strip() or high.startswith("."):
        raise _bad(text, "a range", "write it as LOW..HIGH, or as LOW.. for an open top")
    least = amount(low)
    top = amount(high) if high.strip() else open_top
    if top < least:
        raise _bad(text, "a range", "its low end comes first")
    return least, top


def millis(value: str | timedelta) -> int:
    """Reads a length of time, like "30s", "1h30m" or "2d"."""
    bad = _bad(value, "a length of time", "write it like 500ms, 30s, 1h30m or 2d")
    if isinstance(value, timedelta):
        if value < timedelta(0):
            raise bad
        return value // timedelta(milliseconds=1)
    text = str(value).strip()
    if text == "0":
        return 0
    if clock := _CLOCK_LENGTH.fullmatch(text):
        text = "{}h{}m{}s".format(*clock.groups())
    if not text or _TIME_PART.sub("", text):
        raise bad

    total = Fraction(0)
    parts = _TIME_PART.findall(text)
    smaller_units = iter(_TIME_UNITS)
    for position, (number, unit) in enumerate(parts, start=1):
        unit_ms = next((length for names, length in smaller_units if unit in names.split()), None)
        if unit_ms is None:
            raise bad
        # Only the last part may have a fraction, and not if it counts days or weeks.
        if "." in number and (position < len(parts) or unit_ms > _HOUR_MS):
            raise bad
        total += Fraction(number) * unit_ms
    return math.floor(total)


def future_micros(value: str | timedelta | datetime) -> int:
    """Reads a point in time. A length of time is that long from now, and a time of day is the next such time."""
    try:
        return round(_future(value).timestamp() * 1e6)
    except (ValueError, OverflowError):
        advice = 'write a length of time like 2h, or a time like 22:00, 2030-01-31 or "2030-01-31 22:00"'
        raise _bad(value, "a time", advice) from None


def _future(value: str | timedelta | datetime) -> datetime:
    if isinstance(value, datetime):
        return value
    now = datetime.now()
    if isinstance(value, str):
        text = value.strip()
        with suppress(ValueError):
            return datetime.fromisoformat(text)
        if ":" in text:
            today = datetime.combine(now, time.fromisoformat(text))
            return today if today.timestamp() >= now.timestamp() else today + timedelta(days=1)
    return now.astimezone() + timedelta(milliseconds=millis(value))


def indices(value: str | Iterable[int]) -> str:
    """Writes task indices as text, like "1-100,200". Text is left for the cluster to check."""
    if isinstance(value, str):
        return value
    advice = 'write it like "1-100", range(100) or [1, 5, 9]'
    if not isinstance(value, Iterable):
        raise _bad(value, "a set of task indices", advice)
    if isinstance(value, range) and value and value.start >= 0 and value.step > 0:
        return f"{value[0]}-{value[-1]}:{value.step}"
    numbers = list(value)
    if not numbers or not all(hasattr(number, "__index__") and number >= 0 for number in numbers):
        raise _bad(value, "a set of task indices", advice)

    runs: list[list[int]] = []
    for number in sorted(set(map(int, numbers))):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
