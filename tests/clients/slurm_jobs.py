"""What the tests ask about jobs, through whichever Slurm commands are on PATH."""

import json
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

PATIENCE_SECONDS = 300
POLL_SECONDS = 0.3


@dataclass
class RunningJob:
    id: str
    process: psutil.Process


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=PATIENCE_SECONDS).stdout


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(POLL_SECONDS)


def unfinished_jobs():
    return output_of("squeue", "--noheader", "-r", "--format", "%i").split()


def accounted(job_id, field):
    return output_of("sacct", "-X", "--noheader", "--parsable2", "--format", field, "-j", job_id).strip()


def final_state(job_id):
    """Waits for the job's end. sacct adds the user to a cancelled job's state, and that is cut off."""
    unfinished = {"", "PENDING", "RUNNING", "COMPLETING", "REQUEUED"}
    wait_until(lambda: accounted(job_id, "State") not in unfinished, f"job {job_id} has ended")
    return accounted(job_id, "State").split()[0]


def assert_failed(job_id, exit_code):
    assert final_state(job_id) == "FAILED"
    assert accounted(job_id, "ExitCode") == f"{exit_code}:0"


def await_start(started):
    """Waits for a job to write its id and its process id to the file `started`."""
    wait_until(Path(started).exists, f"a job has written {started}")
    job_id, pid = Path(started).read_text().split()
    return RunningJob(job_id, psutil.Process(int(pid)))


def has_exited(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def assert_cancelled(job):
    assert final_state(job.id) == "CANCELLED"
    wait_until(lambda: has_exited(job.process), f"process {job.process.pid} of job {job.id} is gone")


def learnt_kinds():
    """How many tasks of each kind have succeeded on neap."""
    kinds = json.loads(output_of(os.environ["NEAP_PROGRAM"], "sizes", "--json"))["kinds"]
    return {kind["kind"]: kind["tasks"] for kind in kinds}


def assert_one_kind_for_each(tasks_by_step):
    """On neap, checks that each step's tasks were learnt as one kind, which ends in the step's name."""
    if "NEAP_PROGRAM" not in os.environ:
        return
    kinds = learnt_kinds()
    found = {}
    for step in tasks_by_step:
        found[step] = [tasks for kind, tasks in kinds.items() if kind.endswith(step)]
    assert found == {step: [tasks] for step, tasks in tasks_by_step.items()}, kinds
