//! Serving the agent's socket, to those whom the node's settings admit.

use std::{
    convert::Infallible,
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    time::Duration,
};

use actix::{Message, Recipient};
use neap_keeper::{Fault, NodeDir, dir::listen, fault::Doing, frames};
use neap_messages::{Code, Refusal, Reply, UserName};
use nix::unistd::{Gid, Group, Uid, User};
use procfs::process::Process;
use tokio::{
    net::{UnixListener, UnixStream, unix::UCred},
    select,
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::{
    Holder, Peer,
    quota::{Place, Quota},
};
use crate::{
    Settings,
    local::{Addressed, Answer},
};

const REQUEST_WITHIN: Duration = Duration::from_secs(5);
/// The largest real request, a change of a node's settings, takes a few KiB.
const REQUEST_BYTES: u32 = 64 << 10;
/// A connection beyond these is closed at once, and its client tries again. Root is held only to the first.
const CONNECTIONS_PER_USER: usize = 64;
const CONNECTIONS: usize = 512;
const CHECK_SOCKET_EVERY: Duration = Duration::from_secs(2);

pub struct Asked {
    pub credentials: UCred,
    pub request: Addressed,
    /// To be kept for as long as any work for the request goes on.
    pub place: Place,
}

impl Message for Asked {
    type Result = Result<Answer, Refusal>;
}

/// Anyone who can reach the socket may connect, so that those who are not admitted can be told why.
pub fn open(Settings { socket: path, dir, .. }: &Settings) -> Result<UnixListener, Fault> {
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
    Ok(listener)
}

/// Never returns.
pub async fn serve(mut listener: UnixListener, settings: Settings, agent: Recipient<Asked>) {
    let mut quota = Quota::new(CONNECTIONS_PER_USER);
    loop {
        listener = select! {
            never = accept(&listener, &mut quota, &agent) => match never {},
            reopened = reopen_once_deleted(&settings) => reopened,
        };
    }
}

async fn accept(listener: &UnixListener, quota: &mut Quota<u32>, agent: &Recipient<Asked>) -> Infallible {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        if let Ok(credentials) = stream.peer_cred()
            && (credentials.uid() == 0 || quota.total() < CONNECTIONS)
            && let Some(place) = quota.take(credentials.uid())
        {
            actix::spawn(timeout(REQUEST_WITHIN, answer_request(stream, credentials, place, agent.clone())));
        }
    }
}

/// A cleaner of old files may delete the socket, and then nobody could take a hold.
async fn reopen_once_deleted(settings: &Settings) -> UnixListener {
    loop {
        sleep(CHECK_SOCKET_EVERY).await;
        let settings = settings.clone();
        let is_deleted = |dir: &NodeDir| dir.0.exists() && !dir.agent_socket().exists();
        if let Ok(Some(Ok(listener))) = spawn_blocking(move || is_deleted(&settings.dir).then(|| open(&settings))).await
        {
            return listener;
        }
    }
}

async fn answer_request(stream: UnixStream, credentials: UCred, place: Place, agent: Recipient<Asked>) -> Option<()> {
    let (answers, mut requests) = frames::open(stream);
    let answer = match requests.next_untrusted(REQUEST_BYTES).await? {
        Ok(request) => agent.send(Asked { credentials, request, place }).await.ok()?,
        Err(error) => Err(Code::Invalid.because(format!("the node's agent cannot read the request: {error}"))),
    };
    answers.send(Reply::from(answer)).ok()
}

/// Root, the agent's own user, and the users and groups on the allow-list. This may wait for a directory service.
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
