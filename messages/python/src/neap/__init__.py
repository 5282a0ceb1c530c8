"""A client for neap: jobs, admin commands, events, masters and planners.

with neap.SyncClient() as client:
    job = client.submit(["echo", "hello"], cpu=0.5, mem="64M..")
    print(client.wait(job)["state"], client.output(job))
"""

from .access import Access
from .client import Client
from .executor import Executor, RemoteError, RemoteTraceback, WorkerDied
from .master import Master
from .options import JobOptions
from .planner import Planner
from .sync import SyncClient
from .wire import GIB, MIB, OPEN_CPU, OPEN_MEM, JobWarning, Refused

__all__ = [
    "GIB",
    "MIB",
    "OPEN_CPU",
    "OPEN_MEM",
    "Access",
    "Client",
    "Executor",
    "JobOptions",
    "JobWarning",
    "Master",
    "Planner",
    "Refused",
    "RemoteError",
    "RemoteTraceback",
    "SyncClient",
    "WorkerDied",
]
