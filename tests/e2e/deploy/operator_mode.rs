//! A NATS that somebody else runs: in operator mode, with logins from the real `nsc`, or with passwords.

use std::{fs, path::Path, process::Command};

use neap_harness::{Ran, free_port, nats_server};

use super::{
    certificates::check,
    machines::{Machines, addresses, deployment, parsed},
};
use crate::*;

/// A server with TLS, whose operator has given neap the account `batch`.
struct Provider {
    _nats: Running,
    host: String,
    port: u16,
    /// Has the server's files, and nsc's home.
    folder: Cluster,
    nsc: String,
}

impl Provider {
    /// `limits` are options of `nsc edit account`.
    fn start(limits: &str) -> Option<Self> {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/get-nats.sh");
        let found = Command::new(script).arg("nsc").output().unwrap();
        if !found.status.success() {
            isolation::skip("nsc is missing, and Go cannot build it");
            return None;
        }
        let nsc = String::from_utf8(found.stdout).unwrap().trim().to_owned();
        let [host] = addresses();
        let port = free_port(&host);
        // This deployment only lends its certificates.
        let folder = deployment(&format!("--servers {host}"));
        let set_up = format!(
            "nsc add operator --name provider --sys
             nsc add account --name batch
             nsc edit account --name batch {limits}
             nsc generate config --nats-resolver --config-file resolver.conf"
        );
        shell(&folder, &nsc, &set_up).ok();
        let config = format!(
            "listen: \"{host}:{port}\"
             tls {{ cert_file: \"site/hosts/{host}/server.pem\", key_file: \"site/hosts/{host}/server.key\", timeout: 10 }}
             jetstream {{ store_dir: store, max_file_store: 1TB }}
             include resolver.conf\n"
        );
        folder.write("nats.conf", config);
        let nats = Running::start(folder.program(nats_server()).args(["-c", "nats.conf", "-l", "nats.log"]));
        wait_until("NATS is ready", || folder.read("nats.log").contains("Server is ready"));
        let provider = Self { _nats: nats, host, port, folder, nsc };
        provider.push();
        Some(provider)
    }

    fn shell(&self, lines: &str) -> Ran {
        shell(&self.folder, &self.nsc, lines)
    }

    /// Gives the server the account's JWT, with its limits and revocations.
    fn push(&self) {
        let push = format!("NATS_CA=site/people/ca.pem nsc push --account batch -u nats://{}:{}", self.host, self.port);
        wait_until("the server has the account", || self.shell(&push).code == Some(0));
    }

    /// Writes a deployment whose one host has the control services and is a node. nsc has issued nothing yet.
    fn deployment(&self) -> Cluster {
        let Self { host, port, .. } = self;
        let cluster = Cluster::new(NEAP);
        cluster.write("ca.pem", self.folder.read("site/people/ca.pem"));
        let servers = format!("--existing tls://{host}:{port} --ca ca.pem --nsc batch");
        let init =
            format!("deploy init --dir site {servers} --control {host} --nodes {host} --users ann --operators ops");
        cluster.neap(&init).exits(0, "run site/nsc.sh");
        cluster
    }

    fn issue(&self, cluster: &Cluster) {
        self.shell(&format!("'{}'", cluster.path("site/nsc.sh").display())).ok();
    }

    fn deploy(&self) -> Machines {
        let cluster = self.deployment();
        self.issue(&cluster);
        Machines::start(cluster)
    }

    fn planners_doctor(&self, cluster: &Cluster, name: &str) -> Value {
        check(&cluster.neap(&format!("--creds site/hosts/{}/planner.creds doctor --json", self.host)).stdout, name)
    }
}

/// Runs shell lines for which nsc is on PATH, and has its home and keys in the folder.
fn shell(folder: &Cluster, nsc: &str, lines: &str) -> Ran {
    let programs = Path::new(nsc).parent().unwrap().display();
    folder.shell(&format!("set -e\nexport HOME=\"$PWD/home\" PATH='{programs}':\"$PATH\"\nmkdir -p home\n{lines}"))
}

#[test]
fn logins_from_nsc_run_jobs_in_an_account_that_requires_stream_limits_and_keep_to_their_roles() {
    let limits = "--js-disk-storage 200M --js-max-bytes-required --js-streams 4";
    let Some(provider) = Provider::start(limits) else { return };
    let machines = provider.deploy();
    let cluster = &machines.cluster;
    cluster.write("lines", "one\n");
    assert_eq!(machines.as_ann("run --each-line lines -- printenv NEAP_LINE").ok(), "one\n");
    assert_eq!(provider.planners_doctor(cluster, "storage")["verdict"], "ok");

    machines.as_ann("queue set mine").exits(1, "denied");
    cluster.neap("--creds site/people/ops+operator.creds queue set mine").ok();
    let anns_file = cluster.read("site/people/ann.creds");
    cluster.write("changed.creds", anns_file.replace("role = \"user\"", "role = \"operator\""));
    cluster.neap("--creds changed.creds queue set mine").exits(1, "denied");
    assert_eq!(check(&machines.as_ann("doctor --json").stdout, "permissions")["verdict"], "ok");

    // nsc's own file has no address, and its JWT says whose it is.
    let plain = provider.shell("nsc generate creds --account batch --name neap.default.user.ann").ok();
    cluster.write("plain.creds", format!("\u{feff}{}", plain.replace('\n', "\r\n")));
    let url = format!("tls://{}:{}", provider.host, provider.port);
    let jobs =
        parsed(cluster.shell(&format!("SSL_CERT_FILE=ca.pem neap --url {url} --creds plain.creds ps --all --json")));
    assert_eq!(jobs["jobs"][0]["owner"], "ann");

    let variables = machines.as_ann("nats-env").ok();
    assert!(variables.contains("NATS_CREDS=") && !variables.contains("NATS_PASSWORD="), "{variables}");
}

#[test]
fn logins_from_nsc_are_rotated_and_revoked_while_a_task_runs() {
    let Some(provider) = Provider::start("--js-disk-storage 1G --js-max-disk-stream 60M --js-max-bytes-required")
    else {
        return;
    };
    let mut machines = provider.deploy();
    machines.cluster.write("task.sh", format!("echo started >>starts; {UNTIL_GO}"));
    machines.as_ann("submit -- sh task.sh").ok();
    wait_until("the task runs", || machines.cluster.path("starts").exists());
    machines.cluster.shell("cp site/people/ann.creds old.creds").ok();
    let next = |machines: &Machines| machines.cluster.neap("deploy rotate --next --dir site");

    machines.deploy("rotate passwords").ok();
    next(&machines).exits(1, "does not take the new login");
    provider.issue(&machines.cluster);
    machines.follow(&machines.next_stage());
    assert_eq!(machines.next_stage()["stage"], "retire");
    provider.issue(&machines.cluster);
    next(&machines).exits(1, "still takes the old login");
    provider.push();
    assert_eq!(machines.next_stage()["stage"], Value::Null);

    machines.cluster.neap("--creds old.creds ps").exits(1, "revoked");
    machines.cluster.write("go", "");
    machines.as_ann("wait 1").ok();
    assert_eq!(machines.cluster.read("starts"), "started\n");

    machines.cluster.shell("cp site/people/ann.creds removed.creds").ok();
    machines.deploy("remove user ann").ok();
    machines.deploy("add user ann").ok();
    provider.issue(&machines.cluster);
    provider.push();
    machines.cluster.neap("--creds removed.creds ps").exits(1, "revoked");
    machines.as_ann("ps").ok();
}

#[test]
fn a_backup_is_taken_and_restored_with_logins_from_nsc_in_an_account_that_requires_stream_limits() {
    let limits = "--js-disk-storage 200M --js-max-bytes-required --js-streams 4";
    let as_admin = |provider: &Provider| format!("--creds site/hosts/{}/admin.creds", provider.host);
    let Some(old_provider) = Provider::start(limits) else { return };
    let old = old_provider.deploy();
    old.as_ann("run --name first -- true").ok();
    old.cluster.neap(&format!("{} backup copy", as_admin(&old_provider))).ok();

    let Some(provider) = Provider::start(limits) else { return };
    let cluster = provider.deployment();
    provider.issue(&cluster);
    fs::copy(old.cluster.path("copy"), cluster.path("copy")).unwrap();
    cluster.neap(&format!("{} restore copy", as_admin(&provider))).ok();
    let restored = Machines::start(cluster);
    assert!(restored.as_ann("ps --all").ok().contains("first"));
}

#[test]
fn the_doctor_finds_an_account_whose_limits_are_too_low_and_a_jwt_that_expires() {
    let Some(provider) = Provider::start("--js-disk-storage 1G --js-streams 3 --payload 64K") else { return };
    let cluster = provider.deployment();
    cluster.neap("deploy import --dir site").exits(1, "nsc has issued nothing");
    provider.issue(&cluster);
    let report = cluster.neap(&format!("--creds site/hosts/{}/planner.creds doctor --json", provider.host)).stdout;
    let messages = check(&report, "messages");
    assert_eq!(messages["verdict"], "failed", "{messages}");
    let found = "the account may have 3 streams, has 0, and needs 4 more";
    assert_fields(&check(&report, "storage"), json!({ "verdict": "failed", "found": found }));

    provider.shell("nsc edit user --account batch --name neap.default.user.ann --expiry 10d").ok();
    fs::remove_file(cluster.path("site/nsc/neap.default.user.ann.creds")).unwrap();
    provider.issue(&cluster);
    let report = cluster.neap("--creds site/people/ann.creds doctor --json").stdout;
    assert_eq!(check(&report, "login")["verdict"], "warning");
}

#[test]
fn passwords_and_authority_are_rotated_on_servers_that_somebody_else_runs() {
    let [host] = addresses();
    let port = free_port(&host);
    // These deployments only lend their certificates.
    let provider = deployment(&format!("--servers {host}"));
    provider.neap(&format!("deploy init --dir renewed --servers {host}")).ok();
    let cluster = Cluster::new(NEAP);
    cluster.write("old.pem", provider.read("site/people/ca.pem"));
    cluster.write("new.pem", provider.read("renewed/people/ca.pem"));
    let layout = format!("--existing tls://{host}:{port} --ca old.pem --control {host} --nodes {host} --users ann");
    cluster.neap(&format!("deploy init --dir site {layout}")).ok();
    let configure = |cluster: &Cluster, certificates: &str| {
        let files = format!("{certificates}/hosts/{host}/server");
        let config = format!(
            "listen: \"{host}:{port}\"
             tls {{ cert_file: \"{files}.pem\", key_file: \"{files}.key\", timeout: 10 }}
             jetstream {{ store_dir: store }}
             accounts {{\n{}}}\n",
            cluster.read("site/accounts.conf")
        );
        provider.write("nats.conf", config);
    };
    configure(&cluster, "site");
    let nats = Running::start(provider.program(nats_server()).args(["-c", "nats.conf"]));
    let mut machines = Machines::start(cluster);
    machines.cluster.neap("deploy rotate certificates --dir site").exits(2, "not this deployment's");

    let mut instructions = parsed(machines.deploy("rotate authority --ca new.pem"));
    for (stage, certificates) in [("accept", "site"), ("switch", "site"), ("retire", "renewed"), ("forget", "renewed")]
    {
        assert_eq!(instructions["stage"], stage);
        configure(&machines.cluster, certificates);
        signal(nats.pid(), Signal::HUP);
        machines.follow(&instructions);
        instructions = machines.next_stage();
    }
    assert_eq!(machines.cluster.read("site/people/ca.pem"), machines.cluster.read("new.pem"));
    machines.as_ann("run -- true").ok();
}

#[test]
fn the_script_neither_reuses_a_strangers_key_nor_claims_a_revocation_that_it_has_not_made() {
    let Some(provider) = Provider::start("--js-disk-storage 1G") else { return };
    let script = |cluster: &Cluster| format!("'{}'", cluster.path("site/nsc.sh").display());
    let cluster = provider.deployment();
    provider.issue(&cluster);
    let namesake = provider.deployment();
    provider.shell(&script(&namesake)).exits(1, "from another deployment");

    cluster.neap("deploy remove user ann --dir site").ok();
    // This folder's nsc does not have the account.
    assert_eq!(shell(&namesake, &provider.nsc, &script(&cluster)).code, Some(1));
    provider.shell(&script(&cluster)).exits(0, "user.ann is revoked");
}

#[test]
fn the_doctor_finds_that_another_cluster_has_reserved_the_accounts_storage() {
    let Some(provider) = Provider::start("--js-disk-storage 200M --js-max-bytes-required") else { return };
    let _first = provider.deploy();
    let Provider { host, port, .. } = &provider;
    let second = Cluster::new(NEAP);
    second.write("ca.pem", provider.folder.read("site/people/ca.pem"));
    let servers = format!("--existing tls://{host}:{port} --ca ca.pem --nsc batch");
    second.neap(&format!("deploy init --cluster other --dir site {servers} --control {host}")).ok();
    provider.issue(&second);
    let storage = provider.planners_doctor(&second, "storage");
    // NATS 2.9 does not say what is reserved.
    let is_told = !provider.folder.read("nats.log").contains("Version:  2.9.");
    assert_eq!(storage["verdict"] == "failed", is_told, "{storage}");
}
