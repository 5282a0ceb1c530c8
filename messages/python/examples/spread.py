"""A planner that spreads the tasks of one queue out: each goes to the node that runs the fewest.

neap queue set web --planner spread
python spread.py web
"""

import asyncio
import sys

from neap import Planner
from neap.types import Node, WaitingTask

PROPOSALS_PER_BATCH = 500


def suits(node: Node, task: WaitingTask) -> bool:
    size = task["size"]
    capacity = node["capacity"]
    allocated = node["allocated"]
    return (
        node["state"] == "ready"
        and task["only_node"] in (None, node["name"])
        and task["node_labels"].items() <= node["labels"].items()
        and allocated["cpu_millis"] + size["cpu_millis"] <= capacity["cpu_millis"]
        and allocated["mem_bytes"] + size["mem_bytes"] <= capacity["mem_bytes"]
    )


async def main(queue: str) -> None:
    async with await Planner.connect("spread") as planner:
        while True:
            tasks = await planner.waiting(queue)
            nodes = await planner.nodes()
            placements = []
            for task in tasks[:PROPOSALS_PER_BATCH]:
                if choices := [node for node in nodes if suits(node, task)]:
                    node = min(choices, key=lambda node: node["containers"])
                    node["containers"] += 1
                    node["allocated"]["cpu_millis"] += task["size"]["cpu_millis"]
                    node["allocated"]["mem_bytes"] += task["size"]["mem_bytes"]
                    placements.append((task, node["name"]))
            if placements and (rejected := await planner.propose(placements)):
                print(f"rejected: {rejected}", file=sys.stderr)
                await asyncio.sleep(1)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
