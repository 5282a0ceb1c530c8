//! Telling a task its address and ports, and a gang's member about the others: in neap's own variables, and in those
//! that torchrun, Open MPI and MPICH read.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, DirBuilder, Permissions},
    io,
    net::IpAddr,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::Path,
    sync::Arc,
};

use neap_messages::{Address, PortName, gang::Peers, protection::Private};
use nix::ifaddrs::getifaddrs;
use rustix::process::geteuid;

use super::size_variables::cpus;
use crate::{
    NodeDir,
    fault::{Doing, Fault},
    program,
    protocol::StartOrder,
};

/// A launcher calls this script in place of ssh. It finds it on `PATH`, since neither MPI takes a path that has a space.
const REMOTE_SHELL: &str = "neap-remote-shell";
const OPEN_MPI_HOSTS: &str = "hosts-openmpi";
const MPICH_HOSTS: &str = "hosts-mpich";

/// What a member runs while only the first runs the job's command. Signals that are meant for that command do not end it.
/// A stop does, since that sends SIGTERM to `sleep` too, and not only to the shell.
const KEEP_ROOM: &str = "trap '' HUP INT QUIT ABRT USR1 USR2 PIPE ALRM XCPU XFSZ VTALRM PROF IO PWR SYS; trap : TERM; \
    PATH=/usr/bin:/bin:$PATH sleep 2000000000 & while kill -0 $! 2>/dev/null; do wait $! 2>/dev/null; done; exit 143";

/// Adds the variables to the order of a task that has an endpoint.
pub fn add_variables(order: &mut StartOrder, private: Private, dir: &NodeDir) {
    let Some(endpoint) = &order.endpoint else { return };
    let mut variables = BTreeMap::from([("NEAP_ADDRESS".to_owned(), endpoint.address.to_string())]);
    for (name, port) in &endpoint.ports {
        if *name != PortName::of_gang() {
            variables.insert(name.variable(), port.to_string());
        }
    }
    if let Some(peers) = order.peers.clone()
        && let Some(rank) = peers.rank_of(order.attempt.index)
    {
        for (name, value) in own_variables(&peers, rank) {
            variables.insert(name.into(), value);
        }
        variables.insert("NEAP_REMOTE_SHELL".into(), dir.inputs(order.id).join(REMOTE_SHELL).display().to_string());
        // A job that was submitted from inside a member, with its whole environment, has another gang's variables.
        let are_jobs_own = !order.launch.env.contains_key("NEAP_GANG_SIZE");
        let has_user_namespace = !geteuid().is_root() && (private.shm || order.image.is_some());
        let for_mpi = mpi_variables(&peers, &dir.inputs(order.id), has_user_namespace);
        for (name, value) in torch_variables(order, &peers, rank).into_iter().chain(for_mpi) {
            if !(are_jobs_own && order.launch.env.contains_key(name)) {
                variables.insert(name.into(), value);
            }
        }
        if peers.gang.launcher && rank > 0 {
            Arc::make_mut(&mut order.launch).command = ["/bin/sh", "-c", KEEP_ROOM].map(String::from).to_vec();
        }
    }
    order.inputs.get_or_insert_default().env.extend(variables);
}

fn own_variables(peers: &Peers, rank: usize) -> [(&'static str, String); 5] {
    let hosts: Vec<&str> = peers.members.iter().map(|(_, address)| address.as_str()).collect();
    [
        ("NEAP_RANK", rank.to_string()),
        ("NEAP_GANG_SIZE", hosts.len().to_string()),
        ("NEAP_GANG_HOSTS", hosts.join(",")),
        ("NEAP_GANG_ADDRESS", hosts[0].into()),
        ("NEAP_GANG_PORT", peers.port.to_string()),
    ]
}

/// torchrun takes each of its options from a variable that begins with `PET_`.
fn torch_variables(order: &StartOrder, peers: &Peers, rank: usize) -> Vec<(&'static str, String)> {
    let mut variables = vec![
        ("PET_NNODES", peers.members.len().to_string()),
        ("PET_NODE_RANK", rank.to_string()),
        ("PET_MASTER_ADDR", peers.members[0].1.to_string()),
        ("PET_MASTER_PORT", peers.port.to_string()),
        ("PET_NPROC_PER_NODE", gpus(order).max(1).to_string()),
    ];
    // Gloo would listen at the address of the host's name, which on Debian is one that only this machine can reach.
    if let Some(interface) = interface_with(&peers.members[rank].1) {
        variables.push(("GLOO_SOCKET_IFNAME", interface));
    }
    variables
}

/// Open MPI 4 reads `OMPI_MCA_` variables, Open MPI 5 `PRTE_MCA_`, and MPICH `HYDRA_`.
fn mpi_variables(peers: &Peers, folder: &Path, has_user_namespace: bool) -> Vec<(&'static str, String)> {
    let file = |name: &str| folder.join(name).display().to_string();
    let mut variables = vec![
        ("OMPI_MCA_plm_rsh_agent", REMOTE_SHELL.into()),
        ("PRTE_MCA_plm_ssh_agent", REMOTE_SHELL.into()),
        ("HYDRA_LAUNCHER", "rsh".into()),
        ("HYDRA_LAUNCHER_EXEC", REMOTE_SHELL.into()),
        ("OMPI_MCA_orte_default_hostfile", file(OPEN_MPI_HOSTS)),
        ("PRTE_MCA_prte_default_hostfile", file(OPEN_MPI_HOSTS)),
        ("HYDRA_HOST_FILE", file(MPICH_HOSTS)),
        ("OMPI_MCA_plm_rsh_no_tree_spawn", "1".into()),
        ("PRTE_MCA_plm_ssh_no_tree_spawn", "1".into()),
        // A task has a share of its machine's CPUs, and none of them to itself. Every job would bind to the first few.
        ("OMPI_MCA_hwloc_base_binding_policy", "none".into()),
        ("PRTE_MCA_hwloc_default_binding_policy", "none".into()),
    ];
    // Open MPI 5 finds no route between two members that have the same address.
    let addresses: BTreeSet<&Address> = peers.members.iter().map(|(_, address)| address).collect();
    if addresses.len() == 1 {
        variables.push(("OMPI_MCA_btl_tcp_if_include", "lo".into()));
    } else if addresses.len() < peers.members.len() {
        variables.push(("OMPI_MCA_reachable", "weighted".into()));
    }
    // UCX would try to read the memory of another member's process, which it may not in another user namespace.
    if has_user_namespace && addresses.len() < peers.members.len() {
        // On one machine, System V's shared memory is enough, but UCX would take TCP for large messages.
        let transports = if addresses.len() == 1 { "^posix,cma,tcp" } else { "^posix,cma" };
        variables.push(("UCX_TLS", transports.into()));
    }
    variables
}

fn gpus(order: &StartOrder) -> usize {
    order.gpus.as_ref().map_or(0, Vec::len)
}

/// The network interface that has this address.
fn interface_with(address: &Address) -> Option<String> {
    let wanted: IpAddr = address.as_str().parse().ok()?;
    for interface in getifaddrs().ok()? {
        let Some(found) = interface.address else { continue };
        let v4 = found.as_sockaddr_in().map(|found| IpAddr::V4(found.ip()));
        let v6 = found.as_sockaddr_in6().map(|found| IpAddr::V6(found.ip()));
        if v4.or(v6) == Some(wanted) {
            return Some(interface.interface_name);
        }
    }
    None
}

/// Writes the files that a member's variables name. The folder has not been handed to the task's account yet.
pub fn write_files(order: &StartOrder, dir: &NodeDir) -> Result<(), Fault> {
    let Some(peers) = &order.peers else { return Ok(()) };
    let folder = dir.inputs(order.id);
    DirBuilder::new().recursive(true).mode(0o700).create(&folder).at("create", &folder)?;

    let slots = cpus(&order.grant);
    let mut open_mpi = String::new();
    let mut mpich = String::new();
    for rank in 0..peers.members.len() {
        let host = peers.host_for_launcher(rank);
        open_mpi += &format!("{host} slots={slots}\n");
        mpich += &format!("{host}:{slots}\n");
    }
    let neap = program::path().doing("find neap's program")?.display().to_string().replace('\'', r"'\''");
    let script = format!("#!/bin/sh\nexec '{neap}' remote-shell \"$@\"\n");
    for (name, text) in [(OPEN_MPI_HOSTS, open_mpi), (MPICH_HOSTS, mpich), (REMOTE_SHELL, script)] {
        let path = folder.join(name);
        write_for_all(&path, &text).at("write", &path)?;
    }
    Ok(())
}

/// Only the task's account can get into the folder.
fn write_for_all(path: &Path, text: &str) -> io::Result<()> {
    _ = fs::remove_file(path);
    io::Write::write_all(&mut fs::File::create_new(path)?, text.as_bytes())?;
    fs::set_permissions(path, Permissions::from_mode(0o755))
}
