"""Where a cluster is, and who we are there."""

import getpass
import os
import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from . import nats_creds


@dataclass(frozen=True)
class Access:
    """The keys of a credentials file. For servers in operator mode, `user` is the JWT and `password` is the seed."""

    url: str | None = None
    cluster: str = "default"
    role: str = "user"
    name: str = field(default_factory=getpass.getuser)
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    ca: str | None = field(default=None, repr=False)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Reads a credentials file, in neap's format or in that of NATS."""
        text = path.read_text(encoding="utf-8-sig")
        if not nats_creds.is_nats_format(text):
            return cls(**tomllib.loads(text))
        try:
            return cls(**nats_creds.parse(text))
        except ValueError as problem:
            raise ValueError(f"{path} is not a credentials file: {problem}") from None

    @staticmethod
    def is_env_local() -> bool:
        """Whether `from_env` stands for a cluster of `neap up`, whose nodes are all on this machine."""
        is_in_task = os.getenv("NEAP_TASK_LOGIN") and not os.getenv("NEAP_DIR")
        return not (os.getenv("NEAP_URL") or os.getenv("NEAP_CREDS") or is_in_task)

    @classmethod
    def from_env(cls) -> Self:
        """The cluster that the `neap` command would use.

        That is the one of NEAP_URL, NEAP_CREDS and NEAP_CLUSTER, or else a task's own, or else the local one.
        """
        url = os.getenv("NEAP_URL")
        creds = os.getenv("NEAP_CREDS")
        task_login = os.getenv("NEAP_TASK_LOGIN")
        if task_login and not (url or creds or os.getenv("NEAP_DIR")):
            login = urlsplit(task_login)
            _, cluster, owner = login.path.split("/")
            address = f"nats://{login.hostname}:{login.port}"
            return cls(url=address, cluster=cluster, name=owner, user=login.username, password=login.password)
        if not (url or creds):
            state = Path(os.getenv("XDG_STATE_HOME") or Path.home() / ".local/state")
            local = Path(os.getenv("NEAP_DIR") or state / "neap") / "run/local.creds"
            if not local.exists():
                raise ConnectionError(f"no cluster is running in {local.parents[1]}: run `neap up`, or set NEAP_URL")
            return cls.load(local)
        access = cls.load(Path(creds)) if creds else cls()
        return replace(access, url=url or access.url, cluster=os.getenv("NEAP_CLUSTER") or access.cluster)
