"""Follows the cluster's events, so that only the jobs that have ended need to be asked about."""

import time

from neap import SyncClient

#: The longest that one wait lasts. Snakemake cannot shut down, or look at a job that it has just submitted, meanwhile.
_WAIT_MS = 250
#: Events can be lost, as in a restore from a backup. So every job is asked about this often in any case.
_RECHECK_SECONDS = 30
_PAST_EVERY_EVENT = 1 << 62


class JobEnds:
    def __init__(self, client: SyncClient) -> None:
        self._client = client
        self._next_event = client.request("events", {"from": _PAST_EVERY_EVENT})["latest"] + 1
        self._unfinished: set[int] = set()
        self._recheck_at = time.monotonic() + _RECHECK_SECONDS

    def may_have_ended(self, job: int) -> bool:
        """This is true of a job that is new here, since its event may have passed already."""
        return job not in self._unfinished

    def note_unfinished(self, job: int) -> None:
        self._unfinished.add(job)

    def wait(self) -> None:
        """Returns once some job has ended, or after a short while."""
        page = self._client.request("events", {"kinds": ["job_ended"], "from": self._next_event, "wait_ms": _WAIT_MS})
        for event in page["events"]:
            self._unfinished.discard(event["job"])
        # A cluster that was restored from a backup numbers its events from an earlier point.
        self._next_event = min(page["next"], page["latest"] + 1)

        if time.monotonic() >= self._recheck_at:
            self._unfinished.clear()
            self._recheck_at = time.monotonic() + _RECHECK_SECONDS
