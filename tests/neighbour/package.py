"""Builds two revisions of the Debian package, for the guest to install one over the other."""

import os
import subprocess
from pathlib import Path

BUILD_DEB = Path(__file__).resolve().parents[2] / "deploy/build-deb.sh"
REVISIONS = (1, 2)


def build_packages(program: Path, folder: Path) -> None:
    # An emulated CPU would be slow to decompress them.
    environment = {**os.environ, "DPKG_DEB_COMPRESSOR_TYPE": "none"}
    for revision in REVISIONS:
        command = [BUILD_DEB, program, folder, str(revision)]
        subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
