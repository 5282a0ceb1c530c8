"""The master of the workers' job: it hands calls out, and asks for as many workers as the backlog needs."""

import asyncio
import warnings
from collections import deque
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Self, cast

from ..access import Access
from ..client import Client
from ..master import Master
from ..submission import Submission
from ..types import Ask, Event
from ..wire import JobWarning, Refused
from .backlog import Backlog
from .calls import Call, Delivery
from .deaths import Death, Fault
from .waiting import why_stuck
from .worker import Launch, State, Worker

#: Seconds between two looks at the size of the pool, and between two questions why no worker starts.
_LOOK_EVERY = 0.1
_ASK_WHY_EVERY = 1
#: A pool whose workers cannot keep up asks for up to this many times as many as are ready.
_GROWTH = 4
#: The pool gives up after this many workers in a row have not started, unless it has others.
_START_FAILURES = 3
#: Seconds before the next worker is asked for, times the failures in a row, and at most.
_PAUSE_FOR_EACH_FAILURE = 0.3
_LONGEST_PAUSE = 30
#: Seconds for which workers may fit nowhere: from the start, and once one has run, since its node may come back.
_WAIT_FOR_FIRST_NODE = 5
_WAIT_FOR_NODE_AGAIN = 600
_WARN_OF_WAITING_AFTER = 30
#: Seconds for the workers to leave in good order, and for the job to be ended. After that the master timeout ends it.
_LEAVE_WITHIN = 3
_FINISH_WITHIN = 5


@dataclass(frozen=True)
class Settings:
    submission: Submission
    launch: Launch
    max_workers: int
    retries: int
    #: Whether a call runs again after an interruption.
    requeue: bool
    #: These are seconds.
    idle_timeout: float
    wait_for_nodes: float | None


class _JobEnded(Exception):
    pass


async def _start_job(client: Client, settings: Settings) -> Master:
    """Warnings are dropped. They say that no node fits, which becomes an error once a call has waited for one."""
    return await Master.attach(client, await client.send(settings.submission, warn=lambda _: None))


class Pool:
    """It lives on one event loop. Other threads may use `backlog`, `delivery`, `job` and `stop`."""

    def __init__(self, client: Client, master: Master, settings: Settings) -> None:
        self.delivery = Delivery()
        self.backlog = Backlog(self.delivery, self._wake)
        self._loop = asyncio.get_running_loop()
        self._client = client
        self._master = master
        self._settings = settings
        self._workers: dict[tuple[int, int], Worker] = {}
        #: The indices of the tasks that wait to start.
        self._pending: set[int] = set()
        #: The pending tasks that were released last. One may have started meanwhile, and is about to be stopped.
        self._released: deque[int] = deque(maxlen=settings.max_workers * 2)
        self._is_woken = False
        self._needs_look = asyncio.Event()
        self._is_stopped = asyncio.Event()
        self._last_look = self._loop.time()
        self._has_had_worker = False
        self._start_failures = 0
        self._next_ask = 0.0

    @classmethod
    async def open(cls, access: Access | None, patience: float, settings: Settings) -> Self:
        client = await Client.connect(access, patience=patience)
        try:
            return cls(client, await _start_job(client, settings), settings)
        except BaseException:
            await client.close()
            raise

    @property
    def job(self) -> int:
        return self._master.job

    def stop(self) -> None:
        """Cancels every call, also those that run."""
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._is_stopped.set)

    async def run(self) -> None:
        """Returns once the backlog is closed and done, or the pool is stopped or broken. Every future is then done."""
        serving = asyncio.create_task(self._serve())
        stopping = asyncio.create_task(self._is_stopped.wait())
        await asyncio.wait([serving, stopping], return_when=asyncio.FIRST_COMPLETED)
        serving.cancel()
        stopping.cancel()
        await asyncio.wait([serving])
        error = None if serving.cancelled() else serving.exception()
        workers = self._forget_workers()
        for worker in workers:
            self.backlog.put_back(list(worker.calls.values()), have_begun=True)
        self.backlog.end(self._as_broken(error) if error else None)

        with suppress(Refused, TimeoutError):
            async with asyncio.timeout(_FINISH_WITHIN):
                if serving.cancelled():
                    await self._client.cancel(self.job)
                else:
                    await self._master.finish(succeeded=error is None)
                await self._client.wait(self.job)
        await asyncio.gather(*(worker.hang_up() for worker in workers))
        await self._client.close()

    def _forget_workers(self) -> list[Worker]:
        workers = list(self._workers.values())
        self._workers.clear()
        self._pending.clear()
        self._released.clear()
        return workers

    def _as_broken(self, error: BaseException) -> BrokenExecutor:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, BrokenExecutor):
            return error
        broken = BrokenExecutor(f"the executor of job {self.job} cannot go on: {error}")
        broken.__cause__ = error
        return broken

    async def _serve(self) -> None:
        while True:
            async with self._master:
                if await self._serve_job():
                    return
            if (await self._client.job(self.job))["state"] != "failed":
                raise BrokenExecutor(f"job {self.job}, which had the executor's workers, has been cancelled")
            # The job has failed because this process was silent, as when it is suspended. Another takes its place.
            death = Death(Fault.NOT_THE_CALL, "cancelled", "was stopped, because the caller had been silent")
            workers = self._forget_workers()
            for worker in workers:
                self._settle(worker, death)
            await asyncio.gather(*(worker.hang_up() for worker in workers))
            self._master = await _start_job(self._client, self._settings)

    async def _serve_job(self) -> bool:
        """Returns whether all is done. Otherwise the job has ended before that."""
        is_done = False
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._follow_events(group))
                group.create_task(self._watch_the_wait())
                await self._keep_size()
                await self._dismiss_workers()
                is_done = True
                # This ends the group's other tasks.
                raise _JobEnded
        except* _JobEnded:
            pass
        except* Refused as refusals:
            # An order can meet the job's end before the event of it has come.
            is_outage = any(cast(Refused, refusal).code == "unavailable" for refusal in refusals.exceptions)
            if is_outage or (await self._client.job(self.job))["ended"] is None:
                raise
        return is_done

    def _wake(self) -> None:
        """Any thread may call this. Many calls in a row wake the loop once."""
        if not self._is_woken:
            self._is_woken = True
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._on_wake)

    def _on_wake(self) -> None:
        self._is_woken = False
        self._hand_out()

    def _on_progress(self, given_back: list[Call]) -> None:
        self._has_had_worker = True
        self.backlog.put_back(given_back, have_begun=False)
        self._hand_out()

    def _hand_out(self) -> None:
        """Each idle worker gets a call before any gets a second. The oldest go first, so that spare ones stay idle."""
        workers = self._workers.values()
        for may_send_ahead in (False, True):
            for worker in workers:
                while (call := self.backlog.first()) and worker.has_room_for(call):
                    if worker.calls and not may_send_ahead:
                        break
                    if self.backlog.take_first():
                        worker.send(call)
        if self._is_done() or (self.backlog and not workers and not self._pending):
            self._needs_look.set()

    def _is_done(self) -> bool:
        return self.backlog.is_closed and not self.backlog and not any(w.calls for w in self._workers.values())

    def _in_state(self, *states: State) -> list[Worker]:
        return [worker for worker in self._workers.values() if worker.state in states]

    async def _keep_size(self) -> None:
        while True:
            self._hand_out()
            if self._is_done():
                return
            self._needs_look.clear()
            await self._grow()
            await self._shrink()
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_EVERY):
                    await self._needs_look.wait()

    async def _grow(self) -> None:
        now = self._loop.time()
        period = now - self._last_look
        ready = self._in_state(State.READY)
        if ready and period < _LOOK_EVERY:
            return
        self._last_look = now
        share = len(self.backlog) / max(1, len(ready))
        need_help = [worker.pace.end_period(period, now, len(worker.calls), share) for worker in ready]
        # The first worker has only just become ready, so its pace is not known yet.
        is_first_look = len(ready) == 1 and now - ready[0].ready_at < period
        would_help = need_help.count(True) >= need_help.count(False) and not is_first_look
        coming = len(self._pending) + len(self._in_state(State.STARTING))
        wanted = min(len(self.backlog), max(1, len(ready) * (_GROWTH - 1)), self._room())
        if would_help and wanted > coming and now >= self._next_ask:
            await self._ask(wanted - coming)

    def _room(self) -> int:
        """How many more workers may make calls."""
        working = [worker for worker in self._workers.values() if worker.state == State.READY or worker.calls]
        return self._settings.max_workers - len(working)

    async def _ask(self, count: int) -> None:
        """A task can start before the answer comes, and must then not be taken for pending."""
        self._pending.update(range(self._master.next_index, self._master.next_index + count))
        await self._master.ask(count, cast(Ask, self._settings.submission.ask))

    async def _shrink(self) -> None:
        now = self._loop.time()
        for worker in self._in_state(State.READY):
            if not worker.calls and now - worker.idle_since >= self._settings.idle_timeout:
                worker.leave()
        if spare := sorted(self._pending)[len(self.backlog) :]:
            self._pending.difference_update(spare)
            self._released.extend(spare)
            await self._master.release(spare)

    async def _dismiss_workers(self) -> None:
        for worker in self._workers.values():
            worker.leave()
        if self._pending:
            await self._master.release(sorted(self._pending))
        if endings := [worker.task_reason for worker in self._workers.values()]:
            await asyncio.wait(endings, timeout=_LEAVE_WITHIN)

    async def _follow_events(self, group: asyncio.TaskGroup) -> None:
        async for event in self._master.events():
            index = event.get("index")
            if index is None:
                continue
            worker = self._workers.get((index, event.get("attempt", 0)))
            match event["kind"]:
                case "task_started":
                    self._pending.discard(index)
                    group.create_task(self._employ(self._add_worker(event)))
                case "task_requeued":
                    self._pending.add(index)
                case "task_warned" if worker:
                    worker.leave()
                case "task_ended" if worker:
                    if not worker.task_reason.done():
                        worker.task_reason.set_result(event["reason"])
                case "task_ended":
                    await self._note_end_without_start(index, event["reason"])
        raise _JobEnded

    def _add_worker(self, started: Event) -> Worker:
        worker = Worker(self._client, started, self._settings.launch, self.delivery)
        # A task that neap runs again may come back after its place has been filled.
        is_spare = len(self._in_state(State.STARTING)) >= self._room()
        if is_spare or worker.index in self._released or self._is_done():
            worker.leave()
        self._workers[worker.index, worker.attempt] = worker
        return worker

    async def _employ(self, worker: Worker) -> None:
        death = await worker.serve(self._on_progress)
        del self._workers[worker.index, worker.attempt]
        self._settle(worker, death)
        if worker.was_ready:
            self._start_failures = 0
        elif death.fault != Fault.NOT_THE_CALL:
            problem = f"{worker.name} {death.phrase}"
            self._note_start_failure(f"{problem}\n{worker.start_problem}".strip(), weight=1)
        self._hand_out()

    def _settle(self, worker: Worker, death: Death) -> None:
        """Fails or repeats the calls that a dead worker has left."""
        calls = list(worker.calls.values())
        # If some of the worker's output is lost, as with its node, any of its calls may have run.
        begun = calls[:1] if worker.is_read_to_end else calls
        self.backlog.put_back(calls[len(begun) :], have_begun=False)
        # When several calls may have caused the death, none is blamed for it.
        fault = death.fault if len(begun) == 1 else Fault.NOT_THE_CALL
        again = []
        for call in begun:
            if self._may_run_again(call, fault):
                again.append(call)
            else:
                self.delivery.put(call.future.set_exception, death.as_error(worker.name))
        self.backlog.put_back(again, have_begun=True)

    def _may_run_again(self, call: Call, fault: Fault) -> bool:
        if self._settings.requeue and fault == Fault.NOT_THE_CALL:
            return True
        if self._settings.requeue and fault == Fault.UNCLEAR and not call.was_killed:
            call.was_killed = True
            return True
        call.failures += 1
        return call.failures <= self._settings.retries

    async def _note_end_without_start(self, index: int, reason: str) -> None:
        self._pending.discard(index)
        if reason == "launch_failed":
            [task] = (await self._client.request("status", {"job": self.job, "tasks": str(index)}))["tasks"]
            if task["state"] == "failed":
                # neap has tried every node by now.
                self._note_start_failure(task["note"], weight=_START_FAILURES)

    def _note_start_failure(self, problem: str, *, weight: int) -> None:
        self._start_failures += weight
        self._next_ask = self._loop.time() + min(self._start_failures * _PAUSE_FOR_EACH_FAILURE, _LONGEST_PAUSE)
        has_others = self._in_state(State.READY, State.STARTING) or any(w.calls for w in self._workers.values())
        if self._start_failures >= _START_FAILURES and self.backlog and not has_others:
            raise BrokenExecutor(f"the workers of job {self.job} cannot start: {problem}")

    async def _watch_the_wait(self) -> None:
        """Gives up if calls wait for workers that fit nowhere, and warns if they wait long for their turn."""
        waited = 0
        stuck_for = 0
        while True:
            await asyncio.sleep(_ASK_WHY_EVERY)
            if self._workers or not self._pending:
                waited = stuck_for = 0
                continue
            job = await self._client.job(self.job)
            # A task that is cancelled while it waits has no event of its own.
            if not job["counts"]["pending"] and not job["counts"]["running"]:
                self._pending.clear()
            cause = why_stuck(job["waiting"])
            waited += _ASK_WHY_EVERY
            stuck_for = stuck_for + _ASK_WHY_EVERY if cause else 0
            limit = self._settings.wait_for_nodes
            if limit is None:
                limit = _WAIT_FOR_NODE_AGAIN if self._has_had_worker else _WAIT_FOR_FIRST_NODE
            if cause and stuck_for >= limit:
                raise BrokenExecutor(f"the workers of job {self.job} fit nowhere: {cause}")
            if waited == _WARN_OF_WAITING_AFTER:
                problem = f"the executor has had no worker for {waited} s: `neap why {self.job}` says why"
                self.delivery.put(warnings.warn, problem, JobWarning)
