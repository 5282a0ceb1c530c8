"""Submits Snakemake's jobs, reports their ends, and cancels them."""

import time
import warnings
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor

from neap import JobWarning, Refused, SyncClient

from .failure import why_failed
from .job_ends import JobEnds
from .job_options import job_options, rule_names

_LOG_FOLDER = Path(".snakemake/neap")
#: How long Ctrl-C waits for the cancelled jobs to end. A task has 10 s between SIGTERM and SIGKILL.
_CANCEL_SECONDS = 30


class Executor(RemoteExecutor):  # type: ignore[misc]
    """Snakemake calls `check_active_jobs` and `sleep` in turn on one thread, and the rest on the main one."""

    def __init__(self, workflow: Any, logger: Any) -> None:
        if workflow.remote_execution_settings.immediate_submit:
            raise WorkflowError("neap's executor does not support --immediate-submit: jobs would not wait for inputs")
        try:
            self._client = SyncClient()
            self._ends = JobEnds(self._client)
            queues = [queue["name"] for queue in self._client.queues()]
        except (OSError, Refused) as problem:
            raise WorkflowError(f"neap: {problem}") from None
        queue = workflow.executor_settings.queue
        if queue and queue not in queues:
            raise WorkflowError(f"neap has no queue named {queue}: `neap queues` lists them")

        # Ctrl-C interrupts only the main thread. Here it cannot come between a submission and the note of its id.
        self._submitter = ThreadPoolExecutor(max_workers=1)
        self._unfinished: set[int] = set()
        self._is_cancelling = False
        self._warned_of: set[str] = set()
        # This starts the thread that checks the jobs, so it comes last.
        super().__init__(workflow, logger)

    def run_job(self, job: Any) -> None:
        try:
            submitted = self._submitter.submit(self._submit, job).result()
        except (OSError, Refused, ValueError) as problem:
            # Only this job fails. An exception would make Snakemake cancel those that run.
            self.logger.error(f"Job {job.jobid} ({rule_names(job)}) could not be submitted to neap: {problem}")
            self.report_job_error(SubmittedJobInfo(job))
            return
        self.logger.info(
            f"Job {job.jobid} is neap's job {submitted.external_jobid}, with the log {submitted.aux['log']}"
        )
        self.report_job_submission(submitted)

    def _submit(self, job: Any) -> SubmittedJobInfo:
        options = job_options(job, self.workflow, self.executor_settings)
        folder = (_LOG_FOLDER / rule_names(job)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        options["stdout"] = options["stderr"] = folder / "{job}.log"
        # The job's Snakemake reads the Snakefile again, and so follows a `workdir:` again.
        options["cwd"] = self.workflow.workdir_init
        options["env_all"] = True
        options["env"] = self.envvars()
        command = ["sh", "-c", self.format_job_exec(job)]

        with warnings.catch_warnings(record=True, action="always", category=JobWarning) as caught:
            job_id = self._client.submit(command, **options)
        self._unfinished.add(job_id)
        # A warning, such as that no node is large enough, mostly holds for every job of a rule.
        if caught and rule_names(job) not in self._warned_of:
            self._warned_of.add(rule_names(job))
            for warning in caught:
                self.logger.warning(f"neap warns of {rule_names(job)}, {warning.message}")
        return SubmittedJobInfo(job, external_jobid=str(job_id), aux={"log": str(folder / f"{job_id}.log")})

    async def check_active_jobs(self, active_jobs: list[SubmittedJobInfo]) -> AsyncIterator[SubmittedJobInfo]:
        for submitted in active_jobs:
            if not self._report_if_ended(submitted):
                yield submitted

    def _report_if_ended(self, submitted: SubmittedJobInfo) -> bool:
        job_id = int(submitted.external_jobid)
        if self._is_cancelling or not self._ends.may_have_ended(job_id):
            return False
        try:
            view = self._client.job(job_id)
            if view["ended"] is None:
                self._ends.note_unfinished(job_id)
                return False
            failure = None if view["state"] == "succeeded" else why_failed(self._client.tasks(job_id)[0])
        except Refused as refusal:
            if refusal.code != "not_found":
                raise
            failure = "is no longer known to the cluster"

        self._unfinished.discard(job_id)
        if failure is None:
            self.report_job_success(submitted)
        else:
            log = submitted.aux["log"]
            # Snakemake does not print the message that `report_job_error` takes.
            self.logger.error(f"neap's job {job_id} ({rule_names(submitted.job)}) {failure}. Its log is {log}")
            self.report_job_error(submitted, aux_logs=[log])
        return True

    async def sleep(self) -> None:
        """Nothing else runs on this event loop, so this may block it."""
        self._ends.wait()

    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        """`active_jobs` lacks those that are being checked or submitted just now, so this goes by its own list."""
        self._is_cancelling = True
        self._submitter.shutdown()
        jobs = sorted(self._unfinished.copy())
        # The newest go first, or jobs that wait would start in the room of those that were cancelled.
        for job_id in reversed(jobs):
            try:
                self._client.cancel(job_id)
            except Refused as refusal:
                self.logger.error(f"neap's job {job_id} could not be cancelled: {refusal}")

        # A job that is still stopping could write to the outputs of the next run.
        deadline = time.monotonic() + _CANCEL_SECONDS
        for job_id in jobs:
            try:
                with suppress(Refused):
                    self._client.wait(job_id, max(0, deadline - time.monotonic()))
            except TimeoutError:
                self.logger.warning(f"neap's job {job_id} is cancelled, but has not ended yet")

    def shutdown(self) -> None:
        super().shutdown()
        self._submitter.shutdown()
        self._client.close()
