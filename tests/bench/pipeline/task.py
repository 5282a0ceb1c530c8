"""Stands in for one step of the pipeline on one sample.

    task.py INPUT OUTPUT PEAK_MIB WAIT_SECONDS LOG

It fills its memory during the first quarter of its wait, keeps it, and reads all of it again for its result.
The work and the wait are both fixed amounts, so a task that is paused or gets no CPU ends that much later.
"""

import sys
import time
import zlib

MIB = 1 << 20
GROWING_SHARE = 0.25
# A sleep runs on while its process is paused, so the wait is made of many short ones.
NAP_SECONDS = 0.05


def block_of(name: str, previous: bytes) -> bytes:
    """One MiB that depends on the task and its input."""
    seed = name.encode() + previous
    return (seed * (MIB // len(seed) + 1))[:MIB]


def result_of(checksums: int) -> bytes:
    return b"%d\n" % checksums


def work(block: bytes, peak_mib: int, wait_seconds: float) -> int:
    naps = max(1, round(wait_seconds / NAP_SECONDS))
    memory: list[bytearray] = []
    for nap in range(1, naps + 1):
        filled_share = min(1, nap / naps / GROWING_SHARE)
        while len(memory) < peak_mib * filled_share:
            memory.append(bytearray(block))
        time.sleep(NAP_SECONDS)
    return sum(zlib.crc32(piece) for piece in memory)


def record(log: str, line: str) -> None:
    with open(log, "a") as file:
        file.write(f"{line}\n")


def main() -> None:
    source, name, peak_mib, wait_seconds, log = sys.argv[1:]
    record(log, f"start {name}")
    began = time.monotonic()
    with open(source, "rb") as file:
        block = block_of(name, file.read())
    checksums = work(block, int(peak_mib), float(wait_seconds))
    with open(name, "wb") as file:
        file.write(result_of(checksums))
    record(log, f"end {name} {time.monotonic() - began} {time.process_time()}")


if __name__ == "__main__":
    main()
