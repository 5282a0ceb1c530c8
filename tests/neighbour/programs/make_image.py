"""make_image.py ARCHIVE PROGRAM...: writes an OCI archive whose one layer has the programs and their libraries."""

import hashlib
import io
import json
import re
import subprocess
import sys
import tarfile

archive_path, *programs = sys.argv[1:]
libraries = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *programs], text=True))
layer = io.BytesIO()
with tarfile.open(fileobj=layer, mode="w", dereference=True) as files:
    for path in sorted({*programs, *libraries}):
        files.add(path)

with tarfile.open(archive_path, "w") as archive:

    def add_file(name, content):
        entry = tarfile.TarInfo(name)
        entry.size = len(content)
        archive.addfile(entry, io.BytesIO(content))

    def add_blob(kind, content):
        digest = hashlib.sha256(content).hexdigest()
        add_file(f"blobs/sha256/{digest}", content)
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": f"sha256:{digest}", "size": len(content)}

    layers = [add_blob("layer.v1.tar", layer.getvalue())]
    config = {"architecture": "amd64", "os": "linux", "rootfs": {"type": "layers", "diff_ids": [layers[0]["digest"]]}}
    manifest = {"schemaVersion": 2, "config": add_blob("config.v1+json", json.dumps(config).encode()), "layers": layers}
    index = {"schemaVersion": 2, "manifests": [add_blob("manifest.v1+json", json.dumps(manifest).encode())]}
    add_file("index.json", json.dumps(index).encode())
    add_file("oci-layout", b'{"imageLayoutVersion": "1.0.0"}')
