"""Telling workers that wait for their turn from workers that fit nowhere."""

from collections.abc import Mapping
from typing import Any

#: What keeps a task off a node until somebody changes something, and how to say it.
_LASTING_MISFITS = {
    "excluded": "ruled out by `node` or `node_label`",
    "not_ready": "not ready",
    "draining": "draining",
    "set_aside": "set aside",
    "too_small": "too small in {resource}",
    "lacks": "without the capability {capability}",
}


def why_stuck(waiting: Mapping[str, Any] | None) -> str | None:
    """Explains a job's `waiting`, if it lasts until somebody adds or changes a node or a queue."""
    match waiting:
        case {"kind": "no_nodes"}:
            return "the cluster has no nodes"
        case {"kind": "no_such_node", "node": node}:
            return f"there is no node named {node}"
        case {"kind": "no_such_labels", "labels": labels}:
            return "no node has the labels " + " ".join(f"{key}={value}" for key, value in labels.items())
        case {"kind": "user_task_limit", "limit": 0, "queue": queue}:
            return f"the queue {queue} lets no task run"
        case {"kind": "queue_limit" | "user_limit", "queue": queue, "max": most, "size": size} if _exceeds(size, most):
            return f"one worker is larger than the queue {queue} allows"
        case {"kind": "no_room", "nodes": groups}:
            causes = []
            for group in groups:
                phrase = _LASTING_MISFITS.get(group["misfit"]["kind"])
                if phrase is None:
                    return None
                nodes = "1 node is" if group["count"] == 1 else f"{group['count']} nodes are"
                causes.append(f"{nodes} {phrase.format_map(group['misfit'])}")
            return ", and ".join(causes) or None
    return None


def _exceeds(size: Mapping[str, Any], most: Mapping[str, Any]) -> bool:
    pairs = [(size[axis], most.get(axis)) for axis in ("cpu_millis", "mem_bytes")]
    pairs += [(size["resources"].get(name, 0), limit) for name, limit in most.get("resources", {}).items()]
    return any(limit is not None and amount > limit for amount, limit in pairs)
