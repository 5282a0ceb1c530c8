"""What the tests ask a cluster. They use the command line, so that they do not rely on the package that they test."""

import json
import os
import subprocess
import time
from pathlib import Path

PROJECT = Path(__file__).parents[3]
PATIENCE_SECONDS = 120
POLL_SECONDS = 0.2
MIB = 1 << 20


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(POLL_SECONDS)


class Cluster:
    def __init__(self, program, folder):
        self.program = program
        self.folder = folder
        self._last_earlier_job = 0

    def run(self, words):
        environment = {name: value for name, value in os.environ.items() if name not in ("NEAP_URL", "NEAP_CREDS")}
        environment["NEAP_DIR"] = str(self.folder)
        command = [self.program, *words.split()]
        return subprocess.check_output(command, env=environment, text=True, timeout=PATIENCE_SECONDS)

    def json(self, words):
        return json.loads(self.run(f"{words} --json"))

    def jobs(self):
        """This test's jobs, oldest first."""
        jobs = [job for job in self.json("ps --all")["jobs"] if job["id"] > self._last_earlier_job]
        return sorted(jobs, key=lambda job: job["id"])

    def unfinished_jobs(self):
        return [job for job in self.jobs() if job["ended"] is None]

    def forget_earlier_jobs(self):
        for job in self.jobs():
            self._last_earlier_job = job["id"]
