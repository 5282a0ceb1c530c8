"""Checks neap beside a real PostgreSQL, in one guest with systemd and cgroup v2. It counts, and never times."""

import json
import time
import unittest
from collections import Counter
from functools import partial

from cases import hot_cache, slow_disk, sudden_query
from cluster import Cluster
from database import Database
from guest import INSTALL, PACKAGES, USER, Guest, open_guest
from programs.shell import Result
from waiting import wait_for

QUERY_ROUNDS = 2
# Under emulation on a slow host, the services can take longer to start than install.sh waits for them.
INSTALL_SECONDS = 300
TASKS_SLICE = "/sys/fs/cgroup/neap.slice"
# systemd logs a message with this id whenever it has started a unit.
UNIT_STARTED = "39f53479d3a045ac8e11786248231fbf"
# No condition shows that something will not happen, so a stopped unit is watched for many times its RestartSec.
STAYS_STOPPED_SECONDS = 12
# With this as kernel.threads-max, a task can exhaust the guest's processes in seconds.
FEW_THREADS = 1000

guest: Guest
cluster: Cluster
database: Database
first_answer: Result
first_starts: Counter[str]


def setUpModule() -> None:
    global guest, cluster, database, first_answer, first_starts
    guest = unittest.enterModuleContext(open_guest(with_packages=True))
    cluster = Cluster(guest)
    database = Database(guest)
    # There is only one first install, so what it did is kept for the tests of it.
    guest.run(f"sed --in-place 's/^patience=.*/patience={INSTALL_SECONDS}/' {INSTALL}")
    first_answer = guest.attempt(f"{INSTALL} >&2; neap --json node show {guest.node}", 2 * INSTALL_SECONDS)
    cluster.wait_until_ready()
    messages = guest.run(f"journalctl --sync; journalctl --output json MESSAGE_ID={UNIT_STARTED}").splitlines()
    first_starts = Counter(json.loads(message).get("UNIT", "") for message in messages)


def main_pid(unit: str) -> int:
    return int(guest.run(f"systemctl show --value --property MainPID {unit}"))


def is_alive(pid: int) -> bool:
    return guest.succeeds(f"kill -0 {pid}")


class WithRunningTask(unittest.TestCase):
    def setUp(self) -> None:
        self.job = self.enterContext(cluster.job("--mem 32M --cpu 0.1", "sleep infinity"))
        self.pid = cluster.wait_until_running(self.job)["pid"]

    def assert_task_ran_on(self) -> None:
        # Once another task has run, the node has caught up with whatever was done to it.
        guest.run(guest.as_submitter("neap run --mem 32M --cpu 0.1 -- true"))
        self.assertTrue(is_alive(self.pid))
        self.assertEqual([task["pid"] for task in cluster.running_tasks(self.job)], [self.pid])


class FirstInstall(unittest.TestCase):
    def test_the_cluster_answers_at_once(self) -> None:
        self.assertEqual(first_answer.status, 0, first_answer.errors)
        self.assertEqual(json.loads(first_answer.output)["state"], "ready")

    def test_no_unit_is_started_twice(self) -> None:
        self.assertEqual(first_starts["neap-node.service"], 1)
        repeated = {unit: count for unit, count in first_starts.items() if unit.startswith("neap") and count > 1}
        self.assertEqual(repeated, {})


class GangsAndImages(unittest.TestCase):
    def test_a_launcher_in_an_image_reaches_another_member_under_the_submitters_account(self) -> None:
        # The C library and libgcc, which apt needs too, let neap itself run in the image.
        programs = "/bin/sh /bin/sleep /bin/id /bin/uname /usr/bin/apt"
        guest.run(f"python3 {guest.programs}/make_image.py /var/tmp/image.tar {programs}")
        gang = "--gang --launcher --array 0-1 --cpu 0.1 --mem 128M --image oci-archive:/var/tmp/image.tar"
        # Open MPI's helper, `orted`, gets a host name of its own where members share a machine.
        in_member = ": orted ; echo \\$NEAP_RANK \\$(id -un) \\$(uname -n); test ! -e /usr/bin/python3"
        run = f"""neap run {gang} -- sh -c '"$NEAP_REMOTE_SHELL" neap-member-1 "{in_member}"'"""
        self.assertEqual(guest.run(guest.as_submitter(run), INSTALL_SECONDS), f"1 {USER} neap-member-1")


class Units(WithRunningTask):
    def test_a_second_install_leaves_tasks_running(self) -> None:
        guest.run(INSTALL, 2 * INSTALL_SECONDS)
        cluster.wait_until_ready()
        self.assert_task_ran_on()

    def test_a_stopped_keeper_stops_its_tasks_and_stays_stopped_until_it_is_started(self) -> None:
        guest.run("systemctl stop neap-keeper")
        try:
            self.assertFalse(is_alive(self.pid))
            time.sleep(STAYS_STOPPED_SECONDS)
            self.assertEqual(guest.attempt("systemctl is-active neap-keeper").output, "inactive")
            self.assertFalse(guest.succeeds(f"pgrep --uid {USER} --exact sleep"))
        finally:
            guest.run("systemctl start neap-keeper")

        again = wait_for(
            "the task to run again", lambda: [task for task in cluster.running_tasks(self.job) if task["attempt"] > 1]
        )
        self.assertTrue(is_alive(again[0]["pid"]))

    def test_tasks_run_on_when_the_holder_of_their_cgroup_is_killed_and_it_comes_back_after_them(self) -> None:
        guest.run(f"kill -KILL {main_pid('neap-tasks')}")
        wait_for("systemd to notice", lambda: main_pid("neap-tasks") == 0)
        self.assert_task_ran_on()

        guest.run(f"neap cancel {self.job}")
        wait_for("a new holder", lambda: main_pid("neap-tasks"))
        cgroup = guest.run(guest.as_submitter("neap run --mem 32M --cpu 0.1 -- cat /proc/self/cgroup"))
        self.assertRegex(cgroup, r"^0::/neap\.slice/neap-tasks\.service/")

    def test_the_databases_account_can_take_a_hold_once_it_is_allowed(self) -> None:
        hold = "runuser --user postgres -- env --unset NEAP_CREDS neap hold --mem 1M -- true"
        self.assertFalse(guest.succeeds(hold))
        guest.run(r"""sed --in-place '/^\[node\]/a allow-users = ["postgres"]' /etc/neap/node.toml""")
        self.addCleanup(guest.run, "sed --in-place '/^allow-users/d' /etc/neap/node.toml")
        wait_for("the hold to be granted", lambda: guest.succeeds(hold))

    def test_a_restart_of_the_agent_leaves_tasks_running(self) -> None:
        agent = main_pid("neap-node")
        guest.run("systemctl restart neap-node")
        self.assertNotEqual(main_pid("neap-node"), agent)
        self.assert_task_ran_on()

    def test_a_reload_hands_tasks_over_to_a_new_program(self) -> None:
        keeper = main_pid("neap-keeper")
        runs_installed_program = f"test /proc/{keeper}/exe -ef /usr/local/bin/neap"
        guest.run("cp /usr/local/bin/neap new-neap; install new-neap /usr/local/bin/neap; rm new-neap")
        self.assertFalse(guest.succeeds(runs_installed_program))

        guest.run("systemctl reload neap-keeper")
        wait_for("the keeper to run the new program", lambda: guest.succeeds(runs_installed_program))
        self.assert_task_ran_on()

    def test_a_daemon_reload_keeps_the_memory_limit_of_the_tasks(self) -> None:
        read_limit = f"cat {TASKS_SLICE}/neap-tasks.service/neap-{guest.node}-*/memory.max"
        # The limit follows capacity, so its value may change. Without one, the file says "max".
        self.assertRegex(guest.run(read_limit), r"^\d+$")
        self.assertRegex(guest.run(f"systemctl daemon-reload; {read_limit}"), r"^\d+$")
        self.assert_task_ran_on()

    def test_tasks_are_in_the_idle_slice_and_the_keeper_is_not(self) -> None:
        self.assertRegex(guest.run(f"cat /proc/{self.pid}/cgroup"), r"^0::/neap\.slice/")
        self.assertRegex(guest.run(f"cat /proc/{main_pid('neap-keeper')}/cgroup"), r"^0::/system\.slice/")

    def test_yield_decides_whether_the_slice_is_idle(self) -> None:
        def is_idle() -> bool:
            return guest.run(f"cat {TASKS_SLICE}/cpu.idle") == "1"

        wait_for("the slice to be idle by default", is_idle)
        cluster.set_node("--yield off")
        try:
            wait_for("the slice not to be idle", lambda: not is_idle())
        finally:
            cluster.set_node("--yield on")
        wait_for("the slice to be idle again", is_idle)


class Memory(unittest.TestCase):
    def test_a_sudden_query_on_a_full_node_interrupts_tasks_and_never_the_database(self) -> None:
        database.make_cold()
        for _ in range(QUERY_ROUNDS):
            result = sudden_query.run_round(cluster, database)
            self.assertEqual(result.query.database_kills, 0, result)
            self.assertTrue(result.query.succeeded, result)
            self.assertTrue(result.job_succeeded, result)
            self.assertGreater(result.tasks_interrupted, 0, result)


class Cache(unittest.TestCase):
    def assert_tasks_worked(self, outcome: hot_cache.Outcome) -> None:
        self.assertGreaterEqual(outcome.read_bytes, hot_cache.ENOUGH_READ_BYTES, outcome)
        self.assertGreater(outcome.most_holders, 0, outcome)

    def test_the_files_of_an_unnamed_database_stay_cached(self) -> None:
        outcome = hot_cache.run_warm(cluster, hot_cache.Selects(database), named=False)
        self.assertGreaterEqual(outcome.lowest_share, hot_cache.TARGET_SHARE, outcome)
        self.assert_tasks_worked(outcome)

    def test_the_files_of_a_named_database_stay_cached(self) -> None:
        outcome = hot_cache.run_warm(cluster, hot_cache.Selects(database), named=True)
        self.assertGreaterEqual(outcome.lowest_share, hot_cache.TARGET_SHARE, outcome)
        self.assert_tasks_worked(outcome)

    def test_a_cold_database_gets_its_files_cached(self) -> None:
        # On a slow host, an emulated database would take a quarter of an hour to warm up by selects.
        outcome = hot_cache.run_cold(cluster, hot_cache.Scans(database), named=False)
        self.assertLess(outcome.lowest_share, hot_cache.TARGET_SHARE, outcome)
        self.assertGreaterEqual(outcome.last_share, hot_cache.TARGET_SHARE, outcome)
        self.assert_tasks_worked(outcome)


class Disk(unittest.TestCase):
    def test_the_node_backs_off_when_a_writer_stalls_the_named_database(self) -> None:
        def back_offs() -> int:
            return sum(event["resource"] == "disk" for event in cluster.events("--kind backed_off"))

        database.make_cold()
        cluster.forget_foreign_use()
        # On a slow host the load alone fills the guest's CPUs, and the writer would not be admitted.
        cluster.set_node("--admit-cpu 10")
        self.addCleanup(cluster.set_node, "--admit-cpu 1")
        commits = f"--rate {slow_disk.COMMITS_PER_SECOND} {database.script(slow_disk.COMMIT)}"
        with cluster.protecting(guest.database_name), database.load(commits):
            before = back_offs()
            with slow_disk.writer_on_slow_disk(guest, cluster):
                wait_for("the node to back off from the disk", lambda: back_offs() > before)


class Bounds(unittest.TestCase):
    def set_threads_max(self, count: int) -> None:
        """Changes how many processes the machine can have, and lets neap find that at its start."""
        guest.run(f"sysctl kernel.threads-max={count}; systemctl restart neap-keeper")
        cluster.forget_foreign_use()

    def test_endless_forks_leave_room_for_the_database_and_a_forced_cancel_ends_them(self) -> None:
        database.make_cold()
        self.addCleanup(self.set_threads_max, int(guest.run("sysctl --values kernel.threads-max")))
        self.set_threads_max(FEW_THREADS)
        # With this stop timeout, only a forced cancel ends the task.
        options = "--mem 900M --cpu 0.5 --stop-timeout 30d"
        with cluster.job(options, guest.program("fork_forever")) as job:
            wait_for("a fork to be refused", lambda: guest.run("find . -name refused"))
            self.assertTrue(database.is_up())
            self.assertEqual(cluster.status(job)["state"], "running")

            guest.run(f"neap cancel --force {job}")
            cluster.wait_until_ended(job)
            self.assertEqual(cluster.endings(job), ["cancelled"])
            wait_for("the children to be gone", lambda: not guest.succeeds(f"pgrep --uid {USER} --exact python3"))

    def test_a_task_has_its_own_shared_memory_and_scratch_folder_which_go_with_it(self) -> None:
        guest.run("touch /dev/shm/of-the-host")
        script = 'touch /dev/shm/of-the-task "$TMPDIR/file" && echo $TMPDIR $NEAP_SCRATCH $(ls /dev/shm)'
        output = guest.run(guest.as_submitter(f"neap run --mem 32M -- sh -euc '{script}'"))

        tmpdir, scratch, *shared_memory = output.split()
        self.assertEqual(tmpdir, scratch)
        self.assertEqual(shared_memory, ["of-the-task"])
        self.assertFalse(guest.succeeds("test -e /dev/shm/of-the-task"))
        wait_for("the scratch folder to be gone", lambda: not guest.succeeds(f"test -e {scratch}"))


class OrdinaryUser(unittest.TestCase):
    def log_in(self, script: str) -> str:
        return guest.run(f"runuser --login {USER} --command '{script}'")

    def test_a_plain_up_gets_cgroups_and_outlives_the_login(self) -> None:
        guest.run(f"loginctl enable-linger {USER}")
        self.addCleanup(guest.run, f"loginctl disable-linger {USER}; loginctl terminate-user {USER} || true")
        self.addCleanup(self.log_in, "neap down")
        session = self.log_in("neap up >&2 && echo $XDG_SESSION_ID")
        self.assertNotEqual(session, "", "logind made no session")

        # This kills whatever is left in the session. If nothing is, the session has ended by itself.
        guest.attempt(f"loginctl kill-session --signal KILL {session}")
        wait_for("the session to end", lambda: not guest.succeeds(f"loginctl show-session {session}"))

        node = json.loads(self.log_in("neap run --mem 32M -- true && neap --json node show node-1"))
        self.assertEqual(node["isolation"], "cgroup2")


class Store(unittest.TestCase):
    def test_admin_finds_the_stores_disk_by_itself(self) -> None:
        request = r"GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n"
        scrape = f"exec 3<>/dev/tcp/127.0.0.1/7327; printf '{request}' >&3; cat <&3"
        size = guest.run("df --block-size 1 --output=size /var/lib/neap").split()[-1]
        wait_for("the disk's size", lambda: f"neap_store_disk_size_bytes{{}} {size}" in guest.run(scrape).splitlines())

    def test_a_backup_is_taken_with_the_installed_admins_login(self) -> None:
        guest.run("neap --creds /etc/neap/admin.creds backup /root/neap.backup", INSTALL_SECONDS)
        self.assertIn("checked", guest.run("neap restore --check /root/neap.backup"))


class Package(unittest.TestCase):
    def setUp(self) -> None:
        """Takes away the program that was installed by hand, and afterwards brings it back."""
        self.addCleanup(cluster.ask, f"cancel --user {USER}")
        self.addCleanup(cluster.wait_until_ready)
        self.addCleanup(guest.run, f"dpkg --purge neap; mv /root/neap /usr/local/bin/; {INSTALL}", 2 * INSTALL_SECONDS)
        guest.run("systemctl stop neap-keeper neap-node 'neap-control@*'; mv /usr/local/bin/neap /root/")

    def install(self, revision: int) -> None:
        guest.run(f"dpkg --install {PACKAGES}/neap_*-{revision}_*.deb", INSTALL_SECONDS)

    def runs_packaged_program(self, unit: str) -> bool:
        return guest.succeeds(f"test /proc/{main_pid(unit)}/exe -ef /usr/bin/neap")

    def assert_has_man_pages_and_completions(self) -> None:
        self.assertIn("Submit a job", guest.run("zcat /usr/share/man/man1/neap-submit.1.gz"))
        complete = "COMP_WORDS=(neap bac) COMP_CWORD=1; _neap neap bac neap; echo $COMPREPLY"
        self.assertEqual(guest.run(f"source /usr/share/bash-completion/completions/neap; {complete}"), "backup")

    def test_it_installs_upgrades_under_a_running_task_and_uninstalls(self) -> None:
        self.install(revision=1)
        self.assert_has_man_pages_and_completions()
        self.assertEqual(main_pid("neap-node"), 0, "the package has started a service by itself")
        guest.run(INSTALL, 2 * INSTALL_SECONDS)
        # Without the copies that install.sh has made, the package's own units count.
        guest.run("rm -f /etc/systemd/system/neap*.service /etc/systemd/system/neap.slice; systemctl daemon-reload")
        self.assertRegex(guest.run("systemctl show --value --property FragmentPath neap-node"), "/lib/systemd/system/")
        cluster.wait_until_ready()
        job = cluster.submit("--mem 32M --cpu 0.1", "sleep infinity")
        task = cluster.wait_until_running(job)["pid"]
        keeper = main_pid("neap-keeper")

        self.install(revision=2)
        for unit in ["neap-control@scheduler", "neap-control@admin", "neap-node", "neap-keeper"]:
            wait_for(f"{unit} to run the new program", partial(self.runs_packaged_program, unit))
        guest.run(guest.as_submitter("neap run --mem 32M --cpu 0.1 -- true"))
        self.assertEqual(main_pid("neap-keeper"), keeper)
        self.assertEqual([running["pid"] for running in cluster.running_tasks(job)], [task])
        self.assertTrue(is_alive(task))

        files = guest.run("dpkg --listfiles neap | grep neap").split()
        guest.run("dpkg --purge neap", INSTALL_SECONDS)
        self.assertFalse(is_alive(task))
        self.assertEqual(guest.attempt("pgrep --list-full --exact 'neap|nats-server'").output, "")
        self.assertEqual(guest.attempt(f"ls -d {' '.join(files)}").output, "")
        self.assertEqual(guest.run("find /etc/systemd/system/multi-user.target.wants -name 'neap*'"), "")
        self.assertTrue(guest.succeeds("test -e /etc/neap/node.creds -a -d /var/lib/neap/nats-db1/jetstream"))


if __name__ == "__main__":
    unittest.main()
