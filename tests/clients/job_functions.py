"""The functions that the Python tools send to their jobs."""

import os
import time
from pathlib import Path

LINGER_SECONDS = 600


def job_id():
    return os.environ["SLURM_JOB_ID"]


def square(number):
    return number * number


def total(*numbers):
    return sum(numbers)


def same(command):
    return command


def refuse(sample):
    raise ValueError(f"bad sample {sample}")


def crash(exit_code):
    os._exit(exit_code)


def linger(started):
    """Says in the file `started` which job and process this is, and then runs until it is stopped."""
    draft = Path(f"{started}.tmp")
    draft.write_text(f"{job_id()} {os.getpid()}")
    draft.rename(started)
    time.sleep(LINGER_SECONDS)
