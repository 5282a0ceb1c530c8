//! Serving the agent's socket, to those whom the node's settings admit.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    time::Duration,
};

use actix::{Message, Recipient};
use neap_keeper::{Fault, dir::listen, fault::Doing, frames};
use neap_messages::{Code, Refusal, Reply, UserName};
use nix::unistd::{Gid, Group, Uid, User};
use procfs::process::Process;
use tokio::{
    net::{UnixStream, unix::UCred},
    time::{sleep, timeout},
};

use super::{Holder, Peer};
use crate::{
    Settings,
    local::{Addressed, Answer},
};

const REQUEST_WITHIN: Duration = Duration::from_secs(5);

pub struct Asked(pub UCred, pub Addressed);

impl Message for Asked {
    type Result = Result<Answer, Refusal>;
}

/// Anyone who can reach the socket may connect, so that those who are not admitted can be told why.
pub fn open(
    Settings { socket: path, dir, .. }: &Settings,
) -> Result<impl AsyncFnOnce(Recipient<Asked>) + use<>, Fault> {
    let usual = dir.agent_socket();
    _ = fs::remove_file(&usual);
    if *path != usual {
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder).at("create the folder of", path)?;
        }
        symlink(path, &usual).at("create", &usual)?;
    }
    let listener = listen(path)?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o666)).at("open up", path)?;
    Ok(async move |agent: Recipient<Asked>| {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => _ = actix::spawn(timeout(REQUEST_WITHIN, answer_request(stream, agent.clone()))),
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    })
}

async fn answer_request(stream: UnixStream, agent: Recipient<Asked>) -> Option<()> {
    let credentials = stream.peer_cred().ok()?;
    let (answers, mut requests) = frames::open(stream);
    let answer = agent.send(Asked(credentials, requests.next().await?)).await.ok()?;
    answers.send(Reply::from(answer)).ok()
}

/// Root, the agent's own user, and the users and groups on the allow-list.
pub fn admit(credentials: UCred, settings: &Settings) -> Result<Peer, Refusal> {
    let uid = Uid::from_raw(credentials.uid());
    let gid = Gid::from_raw(credentials.gid());
    let name = User::from_uid(uid).ok().flatten().map_or(format!("uid-{uid}"), |user| user.name);
    let is_member = |group: Group| group.gid == gid || group.mem.contains(&name);
    let in_group =
        || settings.allow_groups.iter().any(|group| Group::from_name(group).ok().flatten().is_some_and(is_member));
    let privileged = uid.is_root() || uid == Uid::effective();
    if !(privileged || settings.allow_users.contains(&name) || in_group()) {
        return Err(Code::Denied
            .because(format!("{name} is denied: add them to allow-users or allow-groups in the node's file")));
    }
    let user: UserName = name.parse().or_else(|_| format!("uid-{uid}").parse()).expect("digits are valid in a name");
    Ok(Peer { user, privileged, process: credentials.pid().and_then(identify) })
}

/// The process that asks, its ancestors, and the leaders of their sessions. A task's first process leads a session.
pub fn lineage(credentials: UCred) -> Vec<u32> {
    let stat = |pid: i32| Process::new(pid).and_then(|process| process.stat()).ok();
    let line = std::iter::successors(credentials.pid().and_then(stat), |child| stat(child.ppid));
    line.flat_map(|stat| [stat.pid, stat.session]).map(i32::unsigned_abs).collect()
}

/// `None` once the process has ended. A pid alone could be another's by then.
pub fn identify(pid: i32) -> Option<Holder> {
    let stat = Process::new(pid).and_then(|process| process.stat()).ok().filter(|stat| stat.state != 'Z')?;
    Some(Holder { pid, started: stat.starttime })
}
