//! The configuration of the NATS servers.

use std::net::Ipv4Addr;

use neap_bus::{SLOW_CONNECT_TIMEOUT, server};
use neap_messages::permissions::Permissions;
use serde_json::json;

use super::{host::Host, login::Login, plan::Plan};
use crate::error::Error;

pub const ACCOUNTS: &str = "accounts.conf";
pub const ROUTES: &str = "routes.conf";
pub const SETTINGS: &str = "nats.conf";
/// The servers reach each other on a port that is this much above the one for clients.
const ROUTE_PORT_ABOVE: u16 = 2000;

pub fn permissions(plan: &Plan, login: &Login, is_control: bool) -> Permissions {
    let grant = if is_control { Permissions::of_control } else { Permissions::of };
    grant(&plan.cluster, &login.sender)
}

/// Each cluster has an account of its own, which shares no subject and no stream with another.
pub fn accounts(plan: &Plan) -> String {
    let mut users = String::new();
    for (login, is_control) in plan.accepted_logins() {
        let user = json!({
            "user": login.user(&plan.cluster),
            "password": login.secret.hash(),
            "permissions": permissions(plan, login, is_control),
        });
        users += &format!("    {user}\n");
    }
    let mut accounts = format!("neap-{} {{\n  jetstream: enabled\n  users: [\n{users}  ]\n}}\n", plan.cluster);
    if let (Some(secret), Some(access)) = (&plan.system, plan.system_access()) {
        let permissions = json!({ "publish": server::SUBJECTS, "subscribe": ["_INBOX.>"] });
        let user = json!({ "user": access.user, "password": secret.hash(), "permissions": permissions });
        accounts += &format!("\"$SYS\" {{\n  users: [\n    {user}\n  ]\n}}\n");
    }
    accounts
}

fn listen_address(host: &Host) -> Ipv4Addr {
    host.address().unwrap_or(Ipv4Addr::UNSPECIFIED)
}

/// The file that the operator may edit.
pub fn settings(plan: &Plan, host: &Host) -> Result<String, Error> {
    let Plan { port, data_dir, .. } = plan;
    let listen = listen_address(host);
    let name = host.server_name();
    let tls_timeout = SLOW_CONNECT_TIMEOUT.as_secs();
    let mut config = format!(
        r#"server_name: "{name}"
listen: "{listen}:{port}"
# Other servers and clients are given up after three of these.
ping_interval: "2s"
# On a busy machine a handshake can take longer than the default of 2 s. The login gets a second more than this.
tls {{ cert_file: "server.pem", key_file: "server.key", timeout: {tls_timeout} }}

jetstream {{
  store_dir: "{data_dir}/nats-{name}"
  # By default the server keeps to a part of what was free when it started, however much is freed later.
  max_file_store: 1TB
  sync_interval: always
}}

accounts {{
  include "{ACCOUNTS}"
}}
"#
    );
    if plan.setup.servers.len() > 1 {
        config += "\n";
        config += &if plan.is_format_1() { routes(plan, host)? } else { include_routes() };
    }
    Ok(config)
}

fn include_routes() -> String {
    format!("include \"{ROUTES}\"\n")
}

/// Puts the inclusion of the routes in the place of the `cluster` block of format 1. `install.sh` does the same on the host.
pub fn with_routes_included(settings: &str) -> String {
    if settings.contains(&include_routes()) {
        return settings.into();
    }
    let mut kept = String::new();
    let mut is_in_block = false;
    for line in settings.lines() {
        is_in_block |= line.starts_with("cluster {");
        if !is_in_block {
            kept += line;
            kept += "\n";
        } else if line.starts_with('}') {
            is_in_block = false;
        }
    }
    kept + &include_routes()
}

/// How a server reaches the others. NATS cannot take a hash in a route's address. So no password is used: each end
/// of a route must have a certificate of the authority, with one of the pinned keys.
pub fn routes(plan: &Plan, host: &Host) -> Result<String, Error> {
    let route_port = plan.port + ROUTE_PORT_ABOVE;
    let password = plan.route_password(host);
    let login = password.as_ref().map(|password| format!("route:{password}@")).unwrap_or_default();
    let others = plan.running_servers().into_iter().filter(|other| other != host);
    let routes = json!(others.map(|other| format!("nats://{login}{other}:{route_port}")).collect::<Vec<_>>());
    let files = r#"cert_file: "server.pem", key_file: "server.key", ca_file: "ca.pem""#;
    let security = match password {
        Some(password) if plan.is_format_1() => {
            format!("authorization {{ user: \"route\", password: \"{password}\" }}\n  tls {{ {files} }}")
        }
        _ => {
            let pins = plan.pinned_identities().into_iter().map(|identity| identity.fingerprint());
            let pins = json!(pins.collect::<Result<Vec<_>, _>>().map_err(Error::broken)?);
            let timeout = SLOW_CONNECT_TIMEOUT.as_secs();
            format!("tls {{\n    {files}, timeout: {timeout}\n    pinned_certs: {pins}\n  }}")
        }
    };
    Ok(format!(
        r#"cluster {{
  name: "neap-{cluster}"
  listen: "{listen}:{route_port}"
  no_advertise: true
  {security}
  routes: {routes}
}}
"#,
        cluster = plan.cluster,
        listen = listen_address(host),
    ))
}
