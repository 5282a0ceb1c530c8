"""A client for neap: jobs, admin commands, events, masters and planners.

async with await neap.Client.connect() as client:
    job = await client.submit({"command": ["echo", "hello"]})
    print((await client.wait(job))["state"])
"""

from .access import Access
from .client import Client
from .master import Master
from .planner import Planner
from .wire import GIB, MIB, OPEN_CPU, OPEN_MEM, Refused

__all__ = ["GIB", "MIB", "OPEN_CPU", "OPEN_MEM", "Access", "Client", "Master", "Planner", "Refused"]
