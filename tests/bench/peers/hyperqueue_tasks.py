"""2,000 times `true` on a HyperQueue worker with 8 CPUs. Server and worker share a process, and have no journal.

python hyperqueue_tasks.py array|jobs
"""

import shutil
import sys
import time
from pathlib import Path

from hyperqueue import Job
from hyperqueue.cluster import LocalCluster, WorkerConfig

TASKS = 2000
RUNS = 5
JOBS = {"array": 1, "jobs": TASKS}[sys.argv[1]]


class Unfinished(Exception):
    pass


def look(progress: dict[int, dict[str, int]]) -> None:
    """Left to itself, the client would look only once a second."""
    if not all(job["completed"] for job in progress.values()):
        raise Unfinished


with LocalCluster(str(Path("server").absolute()), WorkerConfig(cores=8)) as cluster:
    client, true = cluster.client(), shutil.which("true")
    for run in range(1 + RUNS):
        jobs = [Job() for _ in range(JOBS)]
        for task in range(TASKS):
            jobs[task % JOBS].program([true], stdout=None, stderr=None)
        began = time.monotonic()
        ids = [client.submit(job).id for job in jobs]
        while True:
            try:
                failures = client.connection.wait_for_jobs(ids, look)
                break
            except Unfinished:
                time.sleep(0.01)
        assert not failures
        if run > 0:
            print("rate", TASKS / (time.monotonic() - began))
