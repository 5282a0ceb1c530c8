"""From a Snakemake job's resources to the options of a neap job.

A job here is one of a single rule, or a group of those.
"""

from pathlib import Path
from typing import Any

from neap import JobOptions

from .settings import ExecutorSettings

#: Where a promised range starts, until the rule's size has been learnt. Snakemake itself needs about this much.
_FIRST_MIB = 128
#: The most that a job's name or kind may take.
_NAME_BYTES = 200


def rule_names(job: Any) -> str:
    """A group's own name will not do: for rules that a pipe joins, it has a new UUID in each run."""
    return _cut("+".join(sorted(job.rules)).replace("/", "_"))


def job_options(job: Any, workflow: Any, settings: ExecutorSettings) -> JobOptions:
    """Raises `ValueError` for a resource that has a bad value."""
    job_class: Any = job.resources.get("neap_class") or settings.job_class
    options: JobOptions = {
        "name": _cut(f"snakemake-{rule_names(job)}"),
        "kind": _cut(f"{_workflow_name(Path(workflow.main_snakefile))}:{rule_names(job)}"),
        "cpu": job.threads or None,
        "queue": job.resources.get("neap_queue") or settings.queue,
        "class_": job_class,
        "resource": {"gpu": _number(job, "gpu")},
    }

    # A group's total counts 0 for a member that states nothing, so it is a limit only if every member states one.
    members = list(job.jobs) if job.is_group() else [job]
    if all(_number(member, "runtime") for member in members):
        options["time_limit"] = f"{_number(job, 'runtime')}m"
    if all(_states_memory(member, workflow) for member in members):
        # Rules hand `mem_mb` to programs that read it as MiB, as in `java -Xmx{resources.mem_mb}m`.
        top_mib = _number(job, "mem_mb")
        options["mem"] = f"{min(_FIRST_MIB, top_mib)}M..{top_mib}M"
        options["promise_top"] = True
    return options


def _states_memory(job: Any, workflow: Any) -> bool:
    """Snakemake fills in a `mem_mb` of 1000 to 8000 for a rule that has none. That guess must not become a limit."""
    default = workflow.resource_settings.default_resources.get("mem_mb")
    # A default that the user has given keeps its text in `raw`.
    is_guess = default.raw is None and job.rule.resources.get("mem_mb") == default
    # A function of input files that do not exist yet, as inside a group, gives text in place of a number.
    amount = job.resources.get("mem_mb")
    return not is_guess and isinstance(amount, int) and amount > 0


def _number(job: Any, resource: str) -> int:
    value = job.resources.get(resource, 0)
    if not str(value).isdecimal():
        raise ValueError(f"the resource {resource} is {value!r}, and must be a whole number")
    return int(value)


def _workflow_name(snakefile: Path) -> str:
    """The project's folder, followed by the Snakefile's name if that is not the usual one."""
    folder = snakefile.absolute().parent
    if folder.name == "workflow":
        folder = folder.parent
    return folder.name if snakefile.name == "Snakefile" else f"{folder.name}/{snakefile.name}"


def _cut(text: str) -> str:
    return text.encode(errors="replace")[:_NAME_BYTES].decode(errors="ignore")
