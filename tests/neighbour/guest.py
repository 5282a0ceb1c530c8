"""A Debian guest with 2 GiB, 2 CPUs, systemd and cgroup v2, on which neap is deployed as the docs say."""

import os
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import qemu
from machine import Machine, counter
from package import build_packages
from programs.shell import Result
from waiting import PATIENCE_SECONDS

HERE = Path(__file__).resolve().parent
# This account exists in the image.
USER = "ada"
DEPLOYMENT = "/root/neap-deploy"
INSTALL = f"{DEPLOYMENT}/hosts/db1/install.sh"
PACKAGES = "/usr/local/packages"
ENVIRONMENT = {
    "PATH": "/usr/lib/postgresql/15/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": "/root",
    "LANG": "C.UTF-8",
    "PGDATABASE": "postgres",
    "NEAP_CREDS": f"{DEPLOYMENT}/people/root+operator.creds",
}
# The slice outlives the database's unit, and its counters include the unit's.
DATABASE_CGROUP = "/sys/fs/cgroup/system.slice/system-postgresql.slice"
# A guest that is short of memory can be this late in reporting that a script has run out of time.
LATE_ANSWER_SECONDS = 300


class Guest(Machine):
    node = "db1"
    folder = "/srv/data"
    programs = "/usr/local/lib/neighbour"
    database_name = "postgresql"

    def __init__(self, server: qemu.Channel, monitor: qemu.Monitor) -> None:
        self.server = server
        self.monitor = monitor

    def attempt(self, script: str, timeout: float = PATIENCE_SECONDS) -> Result:
        self.server.send({"script": script, "environment": ENVIRONMENT, "folder": self.folder, "timeout": timeout})
        return Result(**self.server.receive(timeout + LATE_ANSWER_SECONDS))

    def as_submitter(self, command: str) -> str:
        return f"NEAP_CREDS={DEPLOYMENT}/people/{USER}.creds {command}"

    def start_service(self, name: str, command: str) -> None:
        self.run(f"systemd-run --quiet --collect --same-dir --unit {name} --setenv PGDATABASE {command}")

    def stop_service(self, name: str) -> None:
        # This fails if the service has ended by itself, so a load that broke off does not go unnoticed.
        self.run(f"systemctl stop {name}")

    def protected_name(self, service: str) -> str:
        return service

    def restart_database(self) -> None:
        self.run("systemctl reset-failed postgresql@15-main; systemctl restart postgresql@15-main")

    def database_kills(self) -> int:
        return counter(self.run(f"cat {DATABASE_CGROUP}/memory.events"), "oom_kill")

    def available_memory(self) -> int:
        return counter(self.run("cat /proc/meminfo"), "MemAvailable:") * 1024

    def start_neap(self) -> None:
        self.run(INSTALL)

    def stop_neap(self) -> None:
        self.run("systemctl stop 'neap-*'")

    def restart_agent(self) -> None:
        self.run("systemctl restart neap-node")


def start_second_cpu(guest: Guest) -> None:
    """Lets the kernel patch its own code first, since qemu 7.2 can leave another CPU in half-patched code for ever.

    The kernel does that during the boot, at the first TCP connection, and when the first CPU quota or cpuset comes or
    the last one goes. A delegated unit has a cpuset.
    """
    guest.attempt(": </dev/tcp/127.0.0.1/1")
    guest.run("systemd-run --quiet --unit first-quota --slice=-.slice -p CPUQuota=100% -p Delegate=yes sleep infinity")
    guest.run("echo 1 >/sys/devices/system/cpu/cpu1/online")


@contextmanager
def open_guest(with_packages: bool = False) -> Iterator[Guest]:
    """Boots a guest in which the database runs, and neap's files are written but not yet installed."""
    image = Path(subprocess.check_output([HERE / "build-guest.sh"], text=True).strip())
    with tempfile.TemporaryDirectory(prefix="neighbour-", dir="/var/tmp") as folder:
        work = Path(folder)
        archive = work / "programs.tar"
        # Debugging symbols would only take time to unpack.
        subprocess.run(["install", "--strip", os.environ["NEAP_PROGRAM"], work / "neap"], check=True)
        with tarfile.open(archive, "w", dereference=True) as programs:
            programs.add(work / "neap", "bin/neap")
            programs.add(os.environ["NEAP_NATS_SERVER"], "bin/nats-server")
            programs.add(HERE / "programs", "lib/neighbour")
            if with_packages:
                build_packages(work / "neap", work / "packages")
                programs.add(work / "packages", "packages")
        with qemu.boot(image, archive, work) as (server, monitor):
            guest = Guest(server, monitor)
            guest.run("systemctl start multi-user.target", qemu.BOOT_SECONDS)
            start_second_cpu(guest)
            guest.run(f"neap deploy init --dir {DEPLOYMENT} --servers db1 --nodes db1 --users {USER} --operators root")
            yield guest
