//! The account to which an image's files belong.

use neap_images::puller;
use neap_keeper::{Fault, RunAs, fault::Doing};
use neap_messages::UserName;
use nix::unistd::{Gid, Uid, User};

use crate::agent::inputs::account::Account;

/// The account that the owner's tasks get. `None` if they may not run here.
pub fn of(owner: &UserName, run_as: RunAs) -> Result<Option<puller::Account>, Fault> {
    let RunAs::Submitter { allow_root } = run_as else {
        let (uid, gid) = (Uid::effective(), Gid::effective());
        // In a container, the agent's own account may have no entry.
        let user = User::from_uid(uid).ok().flatten();
        let (name, home) = user.map_or(("neap".into(), "/".into()), |user| (user.name, user.dir.display().to_string()));
        return Ok(Some(puller::Account { name, home, uid: uid.as_raw(), gid: gid.as_raw(), groups: None }));
    };
    let account = Account::find(owner, allow_root).doing(&format!("look up the account {owner}"))?;
    Ok(account.map(|Account { uid, gid, groups, home }| puller::Account {
        name: owner.to_string(),
        home: home.display().to_string(),
        uid: uid.as_raw(),
        gid: gid.as_raw(),
        groups: Some(groups.iter().map(|group| group.as_raw()).collect()),
    }))
}
