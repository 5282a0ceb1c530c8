"""What the plugin tells Snakemake about itself, and the flags that it adds."""

from dataclasses import dataclass, field
from typing import Optional

from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

CLASSES = ("guaranteed", "opportunistic", "any")

common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    # Variables go into the job's environment. In its command, `ps` would show them to every user of the node.
    pass_envvar_declarations_to_cmd=False,
    auto_deploy_default_storage_provider=False,
)


@dataclass
class ExecutorSettings(ExecutorSettingsBase):  # type: ignore[misc]
    """Snakemake makes a flag of each field, and understands `Optional[str]` but not `str | None`."""

    queue: Optional[str] = field(  # noqa: UP045
        default=None,
        metadata={"help": "The queue of each job whose rule has no resource neap_queue.", "metavar": "QUEUE"},
    )
    job_class: Optional[str] = field(  # noqa: UP045
        default=None,
        metadata={
            "help": "The class of each job whose rule has no resource neap_class: guaranteed, opportunistic or any.",
            "choices": CLASSES,
            "metavar": "CLASS",
        },
    )
