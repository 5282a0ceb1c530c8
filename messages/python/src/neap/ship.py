"""Packing the files that a job ships to its tasks."""

import io
import tarfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .wire import MIB, Refused

_SHIPMENT_BYTES = 256 * MIB
#: A job with the option `stdin` gives its tasks this shipped file as their standard input.
_STDIN_FILE = ".neap-stdin"


class _Archive(io.BytesIO):
    """Refuses to grow past the limit, so that a huge folder is not read to its end."""

    def write(self, content: Any) -> int:
        if self.tell() + len(content) > _SHIPMENT_BYTES:
            raise Refused("too_large", "shipped files are limited to 256M")
        return super().write(content)


def pack(paths: Iterable[str], stdin: bytes | None) -> bytes:
    """A tar archive with each path under its last name. A path that ends in `.` stands for what is in that folder."""
    archive = _Archive()
    names = set()
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT, dereference=True) as tar:
        for path in paths:
            is_content = path.endswith("/.") or Path(path).name in ("", "..")
            name = "." if is_content else Path(path).name
            if name in names and not is_content:
                raise ValueError(f"two shipped paths would both arrive as {name!r}")
            names.add(name)
            tar.add(path, name)
        if stdin is not None:
            entry = tarfile.TarInfo(_STDIN_FILE)
            entry.size = len(stdin)
            tar.addfile(entry, io.BytesIO(stdin))
    return archive.getvalue()
