"""Says in words why a job did not succeed."""

from neap import MIB
from neap.types import Task


def why_failed(task: Task) -> str:
    """Returns the rest of a sentence that begins with the job."""
    if task["state"] == "cancelled":
        return "was cancelled"
    match task["reason"]:
        case "exited":
            return f"exited with code {task['exit_code']}"
        case "signalled":
            return f"was killed by signal {task['signal']}"
        case "time_limit":
            return "reached its time limit, which the resource runtime sets"
        case "oom" if task["peak"]:
            peak_mib = task["peak"]["mem_bytes"] // MIB
            return f"ran out of memory at {peak_mib}M, which counts Snakemake's own process in the job"
        case "oom":
            return "ran out of memory"
    if task["note"]:
        return f"ended as {task['reason']}: {task['note']}"
    return f"ended as {task['reason']}"
