"""A Dask cluster whose workers are neap's jobs. It needs the package's extra `dask`.

with NeapCluster(cpu=2, mem="512M..8G") as cluster, cluster.get_client() as client:
    cluster.adapt(maximum=20)
    print(client.submit(sum, [1, 2, 3]).result())
"""

import asyncio
import ipaddress
import itertools
import json
import logging
import math
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Unpack

try:
    from distributed import Nanny, Scheduler, SpecCluster
    from distributed.comm import get_address_host
    from distributed.core import Status
    from distributed.deploy.spec import ProcessInterface
    from distributed.utils import get_ip
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError(f"{missing}: install neap with its extra, as neap[dask]", name=missing.name) from None

from .client import Client
from .options import TaskOptions, check_names
from .submission import Submission
from .sync import SyncClient
from .types import State
from .wire import OPEN_CPU, OPEN_MEM, Refused

logger = logging.getLogger(__name__)

#: A worker that cannot reach its scheduler for this long exits, so none outlives a program that was killed.
_CONNECT_SECONDS = 60
#: How often the jobs of workers that are not connected are looked at.
_CHECK_SECONDS = 0.5
#: How long a cancelled worker is waited for. A task has 10 s between SIGTERM and SIGKILL.
_CANCEL_SECONDS = 30
_LOG_SECONDS = 3
_STDERR_LINES = 10
_NOISE = re.compile(r"[\s^]|$|Traceback|The above exception|During handling|.* - INFO - ")
_MILLIS_PER_CPU = 1000


class WorkerFailed(RuntimeError):
    """A worker's job was refused, or ended before the worker had connected."""


class NeapCluster(SpecCluster):  # type: ignore[misc]
    """Dask's scheduler runs in this process, and each worker is a job.

    `options` are those of each worker's job, named as the flags of `neap submit` are: `cpu`, `mem`, `queue` and so on.
    A worker has a thread for each CPU, and the top of `mem` as Dask's memory limit.

    The scheduler listens on `host`, by default the address by which this machine reaches the nodes.
    `scheduler_options` go to Dask's `Scheduler`, and `worker_options`, which must fit in JSON, to its `Nanny`.
    """

    def __init__(
        self,
        n_workers: int = 0,
        *,
        host: str | None = None,
        scheduler_options: Mapping[str, Any] | None = None,
        worker_options: Mapping[str, Any] | None = None,
        asynchronous: bool = False,
        silence_logs: int = logging.WARNING,
        **options: Unpack[TaskOptions],
    ) -> None:
        check_names(options, TaskOptions.__optional_keys__)
        job_options: dict[str, Any] = {"name": "dask-worker", "env_all": True, **options}
        if not options.get("ship"):
            # Workers that start later have the same folder, even if this program has left it.
            job_options["cwd"] = os.path.abspath(options.get("cwd") or ".")
        # Workers are submitted in the background, where an error would not reach the caller. So check them now.
        Submission([sys.executable], job_options)

        with SyncClient() as neap:
            size = _worker_size(neap, options)
            host = host or _address_towards_nodes(neap)
        nanny = {**size, "death_timeout": _CONNECT_SECONDS, **(worker_options or {})}
        json.dumps(nanny)

        self._jobs = _Jobs(job_options)
        self._worker_names = itertools.count(n_workers)
        self._watcher: asyncio.Task[None] | None = None
        worker = {"cls": _Worker, "options": {"jobs": self._jobs, **nanny}}
        scheduler = {"host": host, "port": 0, "dashboard_address": f"{host}:0", **(scheduler_options or {})}
        super().__init__(
            workers=dict.fromkeys(range(n_workers), worker),
            scheduler={"cls": Scheduler, "options": scheduler},
            worker=worker,
            asynchronous=asynchronous,
            silence_logs=silence_logs,
        )

    def scale(self, n: int = 0, memory: str | None = None, cores: int | None = None) -> Any:
        """Asks for `n` workers, or for as many as have that much `memory` or that many `cores` together.

        Workers that have failed to start are tried again.
        """
        for name, worker in list(self.workers.items()):
            if worker.failure:
                self.worker_spec.pop(name, None)
        return super().scale(n, memory, cores)

    def new_worker_spec(self) -> dict[int, Any]:
        """A name is never used twice, or a new worker could be taken for one that is being retired."""
        return {next(self._worker_names): self.new_spec}

    def _memory_per_worker(self) -> int:
        limit: int = super()._memory_per_worker()
        if not limit:
            raise ValueError('to scale by memory, give `mem` a top, as in mem="512M..8G"')
        return limit

    async def _start(self) -> None:
        if self._watcher is None:
            self._watcher = asyncio.create_task(self._watch())
            await self._jobs.connect()
        await super()._start()

    async def _close(self) -> None:
        watcher, self._watcher = self._watcher, None
        if watcher:
            watcher.cancel()
        await super()._close()
        if watcher:
            await self._jobs.close()

    async def _correct_state_internal(self) -> None:
        """Moves the results off the workers that are to go, which `SpecCluster.scale` does not do."""
        leaving = self.workers.keys() - self.worker_spec.keys()
        if leaving and self.status == Status.running:
            await self.scheduler.retire_workers(names=list(leaving), close_workers=True)
        await super()._correct_state_internal()

    def _update_worker_status(self, op: str, msg: Any) -> None:
        """`SpecCluster` would cancel a worker that stays away for 15 s, as one does that waits after an eviction."""
        if op == "add":
            for joined in msg["workers"].values():
                if joined["name"] in self.workers:
                    self.workers[joined["name"]].has_connected = True
        super(SpecCluster, self)._update_worker_status(op, msg)

    async def _wait_for_workers(self, n_workers: int = 0, timeout: float | None = None) -> None:  # noqa: ASYNC109
        """Raises `WorkerFailed` once too few workers are left that could still connect."""
        waiting = asyncio.create_task(super()._wait_for_workers(n_workers, timeout))
        try:
            while not waiting.done():
                await asyncio.wait([waiting], timeout=_CHECK_SECONDS)
                wanted = [worker for name, worker in self.workers.items() if name in self.worker_spec]
                failures = [worker.failure for worker in wanted if worker.failure]
                if failures and len(self.worker_spec) - len(failures) < n_workers:
                    raise WorkerFailed(failures[0])
            waiting.result()
        finally:
            waiting.cancel()

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            if self.status != Status.running:
                continue
            connected = {worker.name for worker in self.scheduler.workers.values()}
            for name, worker in list(self.workers.items()):
                if name in connected:
                    worker.has_connected = True
                elif worker.status == Status.running and not worker.failure:
                    try:
                        await self._check(name, worker)
                    except Refused as refusal:
                        logger.warning("Cannot look at job %s of a Dask worker: %s", worker.job, refusal)

    async def _check(self, name: object, worker: "_Worker") -> None:
        """Acts on the end of a worker's job. A job that neap restarts by itself has not ended."""
        assert worker.job is not None
        end = await self._jobs.end_of(worker.job)
        if end is None:
            return
        state, description = end
        # The cluster may have been scaled down meanwhile.
        if name not in self.worker_spec or self.workers.get(name) is not worker:
            return
        if state != "cancelled" and not worker.has_connected:
            # Another job would most likely fail in the same way, so this one keeps its place until the next `scale`.
            worker.fail(f"A Dask worker did not start: {description}")
            return
        worker.status = Status.closed
        del self.workers[name]
        if state == "failed":
            logger.warning("A Dask worker is replaced: %s", description)
            self._correct_state()
        else:
            self.worker_spec.pop(name, None)


class _Jobs:
    """The workers' jobs in neap. This works on Dask's own event loop, which still runs when the program exits."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        self._neap: Client
        #: The jobs that have not been seen to end.
        self._unfinished: set[int] = set()

    async def connect(self) -> None:
        self._neap = await Client.connect()

    async def submit(self, command: list[str]) -> int:
        job = await self._neap.send(Submission(command, self._options))
        self._unfinished.add(job)
        return job

    async def cancel(self, job: int) -> None:
        if job in self._unfinished:
            with _unless_forgotten():
                await self._neap.cancel(job)

    async def end_of(self, job: int) -> tuple[State, str] | None:
        """Returns the job's last state and a description of its end, or None if it has not ended."""
        with _unless_forgotten():
            view = await self._neap.job(job)
            if view["ended"] is None:
                return None
            self._unfinished.discard(job)
            return view["state"], await self._describe_end(job)
        self._unfinished.discard(job)
        return "failed", f"job {job} is no longer known to the cluster"

    async def _describe_end(self, job: int) -> str:
        task = (await self._neap.tasks(job))[0]
        text = f"job {job} ended as {task['reason']}"
        if task["reason"] == "exited":
            text = f"job {job} exited with code {task['exit_code']}"
        if task["note"]:
            text += f": {task['note']}"
        # The log is on the job's node, which may be gone.
        with suppress(Refused, TimeoutError):
            async with asyncio.timeout(_LOG_SECONDS):
                stderr = await self._neap.logs(job, stream="stderr")
            # Dask wraps an error in several others. Without the frames of their tracebacks, the first is still in view.
            lines = [line for line in stderr.decode(errors="replace").splitlines() if not _NOISE.match(line)]
            for line in lines[-_STDERR_LINES:]:
                text += f"\n  | {line}"
        return text

    async def close(self) -> None:
        """Waits until the jobs, which have all been cancelled, have ended."""
        try:
            async with asyncio.timeout(_CANCEL_SECONDS):
                for job in sorted(self._unfinished):
                    with _unless_forgotten():
                        await self._neap.wait(job)
                    self._unfinished.discard(job)
        except TimeoutError:
            logger.warning(
                "The jobs %s of Dask workers are cancelled, but may not have ended", sorted(self._unfinished)
            )
        await self._neap.close()


@contextmanager
def _unless_forgotten() -> Iterator[None]:
    """Skips the rest of its block if the job has left the cluster's history."""
    try:
        yield
    except Refused as refusal:
        if refusal.code != "not_found":
            raise


class _Worker(ProcessInterface):  # type: ignore[misc]
    """One worker. `SpecCluster` makes, starts and closes these."""

    def __init__(self, scheduler: str, *, jobs: _Jobs, **nanny: Any) -> None:
        super().__init__()
        self._jobs = jobs
        spec = json.dumps({"cls": f"{__name__}.{_nanny.__name__}", "opts": nanny})
        self._command = [sys.executable, "-m", "distributed.cli.dask_spec", scheduler, "--spec", spec]
        self.job: int | None = None
        self.has_connected = False
        self.failure: str | None = None

    async def start(self) -> None:
        try:
            self.job = await self._jobs.submit(self._command)
        except (OSError, Refused, ValueError) as problem:
            self.fail(f"A Dask worker could not be submitted: {problem}")
        await super().start()

    def fail(self, failure: str) -> None:
        logger.error("%s", failure)
        self.failure = failure

    async def close(self) -> None:
        if self.job is not None:
            await self._jobs.cancel(self.job)
        await super().close()


def _nanny(scheduler: str, **options: Any) -> Any:
    """Runs in a worker's job. Without a host, the worker would listen on every network of its node."""
    if not options.keys() & {"host", "interface", "listen_address"}:
        options["host"] = get_ip(get_address_host(scheduler))
    return Nanny(scheduler, **options)


def _worker_size(neap: SyncClient, options: TaskOptions) -> dict[str, int]:
    """Returns a worker's threads and memory limit. To Dask, a limit of 0 is none."""
    submission = Submission([sys.executable], {"cpu": options.get("cpu"), "mem": options.get("mem")})
    if name := options.get("profile"):
        profiles = neap.request("profiles", {})["profiles"]
        if name not in profiles:
            raise ValueError(f"there is no profile named {name}: `neap profiles` lists them")
        submission.size_from(profiles[name])
    size = submission.ask["size"]
    cpu_millis = size.get("max_cpu_millis") or size["cpu_millis"]
    if cpu_millis == OPEN_CPU:
        cpu_millis = size["cpu_millis"]
    mem_bytes = size.get("max_mem_bytes") or size["mem_bytes"]
    if mem_bytes == OPEN_MEM:
        mem_bytes = 0
    return {"nthreads": math.ceil(cpu_millis / _MILLIS_PER_CPU), "memory_limit": mem_bytes}


def _address_towards_nodes(neap: SyncClient) -> str:
    """This is a loopback address only if every node is on this machine."""
    local = None
    for node_address in sorted({str(address) for node in neap.nodes() if (address := node.get("address"))}):
        local = str(get_ip(node_address))
        if not ipaddress.ip_address(local).is_loopback:
            break
    if local is None:
        raise ValueError(
            "no node has told its address, so give `host`: an address of this machine that nodes can reach"
        )
    return local
