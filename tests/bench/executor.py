"""Prints how fast `neap.Executor` makes short calls, on the cluster that the environment names.

python executor.py [CALLS]
"""

import os
import statistics
import sys
import time

import neap

DEFAULT_CALLS = 10_000
ROUND_TRIPS = 200
LARGE_MIB = 32


def square(number: int) -> int:
    return number * number


def check(results: list[int], calls: int) -> None:
    if results != [square(number) for number in range(calls)]:
        sys.exit("the results are wrong")


def main(calls: int) -> None:
    began = time.perf_counter()
    with neap.Executor(cpu=0.5, mem="64M..") as pool:
        check([pool.submit(square, 0).result()], 1)
        print(f"executor_first_result {(time.perf_counter() - began) * 1000:.0f} ms")

        began = time.perf_counter()
        check(list(pool.map(square, range(calls))), calls)
        print(f"executor_map {calls / (time.perf_counter() - began):.0f} calls/s")

        began = time.perf_counter()
        futures = [pool.submit(square, number) for number in range(calls)]
        check([future.result() for future in futures], calls)
        print(f"executor_submit {calls / (time.perf_counter() - began):.0f} calls/s")

        round_trips = []
        for number in range(ROUND_TRIPS):
            began = time.perf_counter()
            pool.submit(square, number).result()
            round_trips.append(time.perf_counter() - began)
        print(f"executor_round_trip {statistics.median(round_trips) * 1000:.1f} ms")

        large = os.urandom(LARGE_MIB * neap.MIB)
        began = time.perf_counter()
        if pool.submit(bytes, large).result() != large:
            sys.exit("the large result is wrong")
        print(f"executor_transfer {2 * LARGE_MIB / (time.perf_counter() - began):.0f} MiB/s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_CALLS)
