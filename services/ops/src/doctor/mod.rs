//! Checks that find what is wrong with this machine's place in the cluster, and how to mend it.

mod expiry;
mod host;
mod neighbours;
mod storage;

use std::{fs, path::Path, time::Duration};

use neap_bus::wall;
use neap_client::Client;
use neap_keeper::isolation::Home;
use neap_messages::{
    Code, Memory, Millis,
    admin::{Ping, Pong},
    node::{Isolation, NodeState},
    subject::Role,
    view::NodeView,
};
use serde::Serialize;

use crate::{
    local_dir::{DEPLOYED_SETTINGS, LocalDir},
    target::Target,
};

/// A clock that differs from admin's by this much gets a warning.
const WORRYING_SKEW: Duration = Duration::from_secs(1);
const OLDEST_NATS: &[u32] = &[2, 9, 10];
const OLDEST_NATS_FOR_CLUSTERS: &[u32] = &[2, 10, 23];
/// With this many copies, the journal survives the loss of a server.
const SAFE_REPLICAS: usize = 3;
/// NATS's default. Batches, pages of events and replies are sized to fit in it.
const LEAST_MAX_PAYLOAD: Memory = Memory::mib(1);

/// From best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    Unknown,
    Warning,
    Failed,
}

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub verdict: Verdict,
    pub found: String,
    /// What to do, unless all is well.
    pub fix: Option<&'static str>,
}

impl Check {
    fn new(name: &'static str, found: impl ToString) -> Self {
        Self { name, verdict: Verdict::Ok, found: found.to_string(), fix: None }
    }

    fn but(self, verdict: Verdict, fix: &'static str) -> Self {
        Self { verdict, fix: Some(fix), ..self }
    }
}

/// Runs every check that can be run. `nats_config` is the NATS server's configuration, if it is not in its usual place.
pub async fn examine(target: &Target, nats_config: Option<&Path>) -> Vec<Check> {
    let mut checks = match target.connect().await {
        Ok(client) => examine_cluster(&client, target.is_local(), nats_config).await,
        Err(error) => {
            let fix = if error.to_string().contains("certificate expired") {
                expiry::FIX_FOR_EXPIRED
            } else if !target.is_local() {
                "check that NATS runs and its port is open, and that --url and --creds, or NEAP_URL and NEAP_CREDS, are right"
            } else if Path::new(DEPLOYED_SETTINGS).is_dir() {
                "give --creds with your file from the deployment's `people` folder, or as root with /etc/neap/node.creds \
                 or /etc/neap/planner.creds"
            } else {
                "check NEAP_DIR for a local cluster, or name another with --url and --creds"
            };
            vec![Check::new("connection", error).but(Verdict::Failed, fix)]
        }
    };
    checks.push(cgroups());
    checks.extend(host::examine());
    checks
}

async fn examine_cluster(client: &Client, is_local: bool, nats_config: Option<&Path>) -> Vec<Check> {
    let bus = client.bus();
    let mut checks = vec![Check::new("connection", format!("{}, as the {}", bus.url(), bus.me()))];
    let asked = wall();
    let pong = client.ask_once(Ping {}).await;
    let round_trip = wall().since(asked);
    // Nothing listens on this subject of the store's.
    let is_unrestricted = is_local || bus.may_publish(bus.subjects().store("doctor")).await;
    checks.push(match &pong {
        Err(refusal) if refusal.code == Code::Denied => Check::new("permissions", format!("denied, since {refusal}"))
            .but(
                Verdict::Failed,
                "use a person's or a node's credentials as `neap deploy` wrote them, and reload NATS after adding one",
            ),
        _ => permissions(is_unrestricted, is_local),
    });
    checks.push(server(&bus.server_version(), is_local));
    checks.push(message_size(Memory(bus.max_payload() as u64)));
    checks.extend(expiry::examine(bus).await);
    if is_unrestricted || matches!(bus.me().role, Role::Scheduler | Role::Planner | Role::Admin) {
        checks.push(storage::examine(bus).await);
    } else if bus.me().role == Role::Operator {
        checks.push(storage::out_of_reach());
    }
    let config = match LocalDir::find() {
        Ok(dir) if is_local => dir.run_file("nats.conf"),
        _ => "/etc/neap/nats.conf".into(),
    };
    checks.push(syncing(nats_config.unwrap_or(&config)));
    match pong {
        Ok(pong) => {
            let dashboard = pong.dashboard.as_ref().map(|address| format!(", with a dashboard at {address}"));
            checks.push(Check::new("control", format!("neap {} leads{}", pong.version, dashboard.unwrap_or_default())));
            checks.push(copies(&pong, is_local));
            let behind = pong.time.since(asked).saturating_sub(round_trip);
            let ahead = asked.since(pong.time);
            checks.push(clock(behind.max(ahead)));
            if bus.me().role != Role::Node {
                let all = client.nodes().await.unwrap_or_default();
                let present: Vec<&NodeView> = all.iter().filter(|node| node.state.is_present()).collect();
                checks.push(nodes(&present, all.len() - present.len()));
                checks.extend(set_aside(&all));
                checks.extend(neighbours::examine(&present));
            }
        }
        Err(refusal) if refusal.code == Code::Denied => {}
        Err(refusal) => checks.push(
            Check::new("control", refusal).but(Verdict::Failed, "start the scheduler and admin, and read their logs"),
        ),
    }
    checks
}

fn permissions(is_unrestricted: bool, is_local: bool) -> Check {
    if is_local {
        Check::new("permissions", "one login, which only this account can read")
    } else if is_unrestricted {
        Check::new("permissions", "this login can speak for anyone, and write the journal")
            .but(Verdict::Warning, "give each person and service a login of its own, with `neap deploy init`")
    } else {
        Check::new("permissions", "this login is kept out of the store")
    }
}

fn server(version: &str, is_local: bool) -> Check {
    let numbers: Vec<u32> = version.split(['.', '-']).map_while(|number| number.parse().ok()).collect();
    let check = Check::new("nats", format!("release {version}"));
    let fix = "install nats-server 2.10.23 or later";
    match &numbers[..] {
        old if old < OLDEST_NATS => check.but(Verdict::Failed, fix),
        [2, 10, 20..=22] => {
            Check::new("nats", format!("release {version} can lose a stream")).but(Verdict::Failed, fix)
        }
        old if old < OLDEST_NATS_FOR_CLUSTERS && !is_local => check.but(Verdict::Warning, fix),
        _ => check,
    }
}

fn message_size(max_payload: Memory) -> Check {
    let check = Check::new("messages", format!("NATS takes messages of up to {max_payload}"));
    if max_payload >= LEAST_MAX_PAYLOAD {
        return check;
    }
    check.but(
        Verdict::Failed,
        "set `max_payload` to 1MB or more on every NATS server, and any payload limit of the account or user too, or a large batch stops the scheduler",
    )
}

/// Whether a line of a NATS configuration says `sync_interval: always`, outside a comment.
fn sets_sync_always(line: &str) -> bool {
    let before_comment = line.split('#').next().unwrap_or_default();
    let Some((before_key, value)) = before_comment.split_once("sync_interval") else { return false };
    !before_key.contains("//") && value.trim_start_matches([':', '=', ' ', '\t', '"', '\'']).starts_with("always")
}

fn syncing(config: &Path) -> Check {
    match fs::read_to_string(config) {
        Ok(text) if text.lines().any(sets_sync_always) => Check::new("durability", "each write is synced to disk"),
        Ok(_) => Check::new("durability", format!("{} does not sync each write, so a power cut can lose two minutes", config.display()))
            .but(Verdict::Warning, "for work that must survive one, run a NATS server with `sync_interval: always`, as `neap deploy init` sets up"),
        Err(error) => Check::new("durability", format!("cannot read {}: {error}", config.display()))
            .but(Verdict::Unknown, "run this on a NATS server's machine, with --nats-config FILE"),
    }
}

fn copies(pong: &Pong, is_local: bool) -> Check {
    let servers = if pong.replicas == 1 { "server" } else { "servers" };
    let check = Check::new("copies", format!("the journal is on {} {servers}", pong.replicas));
    if pong.replicas >= SAFE_REPLICAS || is_local {
        return check;
    }
    check.but(Verdict::Warning, "to survive the loss of one, deploy three servers")
}

fn clock(skew: Duration) -> Check {
    let check = Check::new("clock", format!("{} from the admin service's", Millis::from(skew)));
    if skew < WORRYING_SKEW {
        return check;
    }
    check.but(
        Verdict::Warning,
        "run a time service, as by `timedatectl set-ntp true`: times that are shown will be off until then",
    )
}

fn nodes(present: &[&NodeView], away: usize) -> Check {
    if present.is_empty() {
        return Check::new("nodes", "none is present")
            .but(Verdict::Failed, "start `neap serve node` on a machine, and read its log");
    }
    match present.iter().find(|node| node.isolation == Isolation::None) {
        Some(node) => Check::new("nodes", format!("{} has no cgroups", node.name)).but(
            Verdict::Warning,
            "give its keeper a delegated cgroup, as the units of `neap deploy` do; the keeper's log says what it lacks",
        ),
        None => Check::new("nodes", format!("{} present, all with cgroups; {away} away", present.len())),
    }
}

/// Gives no check unless a node is set aside. It names the first such node. Lost nodes count too, since a node whose
/// keeper stays frozen is soon lost.
fn set_aside(nodes: &[NodeView]) -> Option<Check> {
    let not_stopped = nodes.iter().filter(|node| node.state != NodeState::Stopped);
    let mut set_aside = not_stopped.filter_map(|node| Some((&node.name, node.set_aside.as_ref()?)));
    let (name, reason) = set_aside.next()?;
    let mut found = format!("{name} is set aside, and gets no work: {reason}");
    let others = set_aside.count();
    if others > 0 {
        found += &format!("; `neap nodes` shows {others} more");
    }
    let fix = "mend that cause on the node, where `keeper.log` or the keeper's unit has more; the node is tried again by itself";
    Some(Check::new("set-aside", found).but(Verdict::Warning, fix))
}

fn cgroups() -> Check {
    let fix = "to run tasks here, mount the cpu and memory controllers, and have systemd delegate both";
    match Home::find() {
        Ok(Home::V1(_)) => Check::new("cgroups", "this machine has v1, with cpu and memory"),
        Ok(Home::V2(home)) => {
            // The root cgroup has every controller that systemd can delegate.
            let offered = home
                .ancestors()
                .filter_map(|group| fs::read_to_string(group.join("cgroup.controllers")).ok())
                .last()
                .unwrap_or_default();
            let check = Check::new("cgroups", format!("this machine has v2, with {}", offered.trim()));
            let has = |wanted: &str| offered.split_whitespace().any(|name| name == wanted);
            if has("cpu") && has("memory") { check } else { check.but(Verdict::Warning, fix) }
        }
        Err(fault) => Check::new("cgroups", fault).but(Verdict::Warning, fix),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn releases_of_nats_are_judged_by_what_they_can_lose() {
        let verdicts = ["2.8.4", "2.9.10", "2.10.21", "2.10.23", "2.15.1-RC.2"]
            .map(|release| json!(server(release, false).verdict));
        assert_eq!(verdicts, ["failed", "warning", "failed", "ok", "ok"]);
    }
}
