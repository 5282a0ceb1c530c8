//! Logins for servers in operator mode. A script has `nsc` issue them, so neap never sees the account's signing key.

use std::{fs, io, path::Path};

use neap_bus::{Access, SETTINGS_MARK};
use neap_messages::Code;

use super::{login::Login, nats, plan::Plan};
use crate::{error::Error, shell::quoted};

pub const SCRIPT: &str = "nsc.sh";
/// The folders in which the script leaves what `nsc` has issued, and what it has revoked.
const ISSUED: [&str; 2] = ["nsc", "nsc/revoked"];
/// The line of the template that the account and the logins replace.
const PLACEHOLDER: &str = "account=ACCOUNT\n";

pub fn script(plan: &Plan, account: &str) -> String {
    let mut lines = format!("account={}\n", quoted(account));
    for (login, is_control) in plan.accepted_logins() {
        let permissions = nats::permissions(plan, login, is_control);
        lines += &format!(
            "issue {} --allow-pub {} --allow-sub {}{}\n",
            quoted(&login.user(&plan.cluster)),
            quoted(&permissions.publish.join(",")),
            quoted(&permissions.subscribe.join(",")),
            if permissions.allow_responses { " --allow-pub-response" } else { "" },
        );
    }
    include_str!("../../../../deploy/host/nsc.sh").replace(PLACEHOLDER, &lines)
}

/// The file that `nsc` has issued for a login, followed by the cluster's address and authority. `None` means that the
/// script has not issued it yet.
pub fn credentials(dir: &Path, plan: &Plan, login: &Login) -> Result<Option<String>, Error> {
    for folder in ISSUED {
        let path = dir.join(folder).join(format!("{}.creds", login.user(&plan.cluster)));
        let issued = match fs::read_to_string(&path) {
            Ok(text) => text,
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            Err(error) => return Err(Error::io("read", &path)(error)),
        };
        let refusal = |problem: String| Code::Invalid.because(format!("cannot use {}: {problem}", path.display()));
        let access = Access::parse(&issued).map_err(refusal)?;
        if !access.has_jwt() || access.cluster != plan.cluster || access.sender() != login.sender {
            return Err(refusal(format!("it is not what nsc issues for the {}", login.sender)).into());
        }
        let settings = toml::to_string(&Access { user: None, password: None, ..plan.access(login) });
        return Ok(Some(format!("{}\n\n{SETTINGS_MARK}\n{}", issued.trim_end(), settings.map_err(Error::broken)?)));
    }
    Ok(None)
}
