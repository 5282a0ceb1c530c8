"""Sleeps, takes more memory than its size, and prints the milliseconds until its size has grown."""

import json
import os
import time
from pathlib import Path


def size() -> int:
    return int(json.loads(Path(os.environ["NEAP_SIZE_FILE"]).read_text())["mem_bytes"])


time.sleep(3)
before = size()
began = time.monotonic()
ballast = b"x" * before
while size() <= before:
    time.sleep(0.001)
print((time.monotonic() - began) * 1000)
