"""Drives neap on a machine through its command line."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from machine import MIB, Machine, ScriptError
from waiting import wait_for

Json = dict[str, Any]

# A holder is a guaranteed task that really fills its size, but for what Python itself needs.
HOLDER_SIZE_MIB = 150
HOLDER_FILLS_MIB = 138
# Together they want more than either machine has, so some always wait.
HOLDERS = 14
RELEASE_FILE = "release"
TRIES = 5
UNAVAILABLE = '"code":"unavailable"'


class Cluster:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    def start(self) -> None:
        self.machine.start_neap()
        self.wait_until_ready()

    def wait_until_ready(self) -> None:
        def is_ready() -> bool:
            result = self.machine.attempt(f"neap --json node show {self.machine.node}")
            return result.status == 0 and json.loads(result.output)["state"] == "ready"

        wait_for("the node to be ready", is_ready)

    def forget_foreign_use(self) -> None:
        """Restarts the agent, which would otherwise remember the neighbour's last peak for a while."""
        joined = len(self.events("--kind node_joined"))
        self.machine.restart_agent()
        wait_for("the new agent to join", lambda: len(self.events("--kind node_joined")) > joined)

    def ask(self, words: str) -> str:
        """Returns the JSON of a command that is safe to repeat.

        A command gives up after 15 s, which an emulated guest under strain can exceed. So it gets several tries.
        """
        for _ in range(TRIES - 1):
            try:
                return self.machine.run(f"neap --json {words}")
            except ScriptError as error:
                if UNAVAILABLE not in str(error):
                    raise
                print(f"asking again, since {error}", file=sys.stderr)
        return self.machine.run(f"neap --json {words}")

    def node(self) -> Json:
        return dict(json.loads(self.ask(f"node show {self.machine.node}")))

    def set_node(self, options: str) -> None:
        self.ask(f"node set {self.machine.node} {options}")

    @contextmanager
    def protecting(self, name: str | None) -> Iterator[None]:
        """Names a neighbour for a while. With None, the node's settings stay as they are."""
        if name is None:
            yield
            return
        self.set_node(f"--protect {name}")
        try:
            yield
        finally:
            self.set_node("--protect none")

    def events(self, options: str) -> list[Json]:
        return [json.loads(line) for line in self.ask(f"events {options}").splitlines()]

    def endings(self, job: int) -> list[str]:
        """Returns the reason for which each attempt of the job has ended."""
        return [event["reason"] for event in self.events(f"--job {job} --kind task_ended")]

    def status(self, job: int) -> Json:
        return dict(json.loads(self.ask(f"status {job}")))

    def running_tasks(self, job: int) -> list[Json]:
        return [task for task in self.status(job)["tasks"] if task["state"] == "running" and task["pid"]]

    def wait_until_running(self, job: int) -> Json:
        """Returns the job's first running task, once there is one."""
        return wait_for(f"job {job} to run", lambda: self.running_tasks(job))[0]

    def submit(self, options: str, command: str) -> int:
        """Returns the job's id."""
        script = self.machine.as_submitter(f"neap --json submit {options} -- {command}")
        return int(json.loads(self.machine.run(script))["id"])

    @contextmanager
    def job(self, options: str, command: str) -> Iterator[int]:
        """Submits a job, and afterwards sees that it has ended."""
        job = self.submit(options, command)
        try:
            yield job
        finally:
            self.ask(f"cancel {job}")
            self.wait_until_ended(job)

    def wait_until_ended(self, job: int) -> None:
        wait_for(f"job {job} to end", lambda: self.status(job)["ended"])

    @contextmanager
    def holders(self) -> Iterator[int]:
        """Submits more holders than the node has room for."""
        self.machine.run(f"rm -f {RELEASE_FILE}")
        options = f"--array 1-{HOLDERS} --mem {HOLDER_SIZE_MIB}M --cpu 0.05"
        with self.job(options, f"{self.machine.program('hold_memory')} {HOLDER_FILLS_MIB} {RELEASE_FILE}") as job:
            yield job

    def release_holders(self) -> None:
        """Lets the holders succeed, both those that run and those that are yet to."""
        self.machine.run(f"touch {RELEASE_FILE}")

    def is_full(self, holders: int) -> bool:
        """Tells whether the node has no room for another holder, and each one that runs has filled its memory."""
        node = self.node()
        if node["capacity"]["mem_bytes"] - node["allocated"]["mem_bytes"] >= HOLDER_SIZE_MIB * MIB:
            return False
        running = [task for task in self.status(holders)["tasks"] if task["state"] == "running"]
        filled = [task for task in running if task["use"] and task["use"]["mem_bytes"] >= HOLDER_FILLS_MIB * MIB]
        return 0 < len(filled) == len(running)

    def wait_until_full(self, holders: int) -> None:
        wait_for("holders to fill the node", lambda: self.is_full(holders))
