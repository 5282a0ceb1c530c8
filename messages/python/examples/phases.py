"""A master that gives its workers the size that each phase needs, without restarting them.

neap up --cpu 4
neap run --master --cpu 0.1 -- python phases.py
"""

import asyncio

from neap import MIB, Client, Master
from neap.types import Size, SizeChange

WORKERS = 2
PHASES: dict[str, SizeChange] = {
    "load": {"cpu_millis": 250, "mem_bytes": 256 * MIB},
    "compute": {"cpu_millis": 1000, "mem_bytes": 128 * MIB},
    "write": {"cpu_millis": 100, "mem_bytes": 32 * MIB},
}
# A real worker would read $NEAP_SIZE_FILE as each phase begins, and set its threads and buffers to match.
WORKER = ["sleep", "3600"]


async def until_all(master: Master, workers: set[int], kind: str, size: SizeChange) -> None:
    left = set(workers)
    async for event in master.events():
        if event["kind"] == "task_ended":
            raise RuntimeError(f"task {event['index']} ended too soon: {event['reason']}")
        # A decrease does not wait for an increase that comes with it, so a size may arrive in two steps.
        if event["kind"] == kind and size.items() <= event.get("size", {}).items():
            left.discard(event["index"])
        if not left:
            return


async def main() -> None:
    async with await Client.connect() as client, await Master.attach(client) as master:
        size: Size = {"cpu_millis": 100, "mem_bytes": 16 * MIB}
        workers = set(await master.ask(WORKERS, {"command": WORKER, "size": size}))
        await until_all(master, workers, "task_started", {})
        for phase, wanted in PHASES.items():
            for index in workers:
                await master.resize(index, wanted)
            await until_all(master, workers, "task_resized", wanted)
            print(f"{phase}: each worker has {wanted['mem_bytes'] // MIB} MiB", flush=True)
        await master.finish()


if __name__ == "__main__":
    asyncio.run(main())
