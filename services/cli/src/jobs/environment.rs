//! A job's variables, from the shell that submits it and from `--env`.

use std::{collections::BTreeMap, env};

use neap_client::{Inherit, shell_environment};
use neap_messages::{Code, Refusal};

use crate::print;

/// `settings` are those of `--env`, and `all` is `--env-all`.
pub fn environment(settings: &[String], all: bool, has_image: bool) -> Result<BTreeMap<String, String>, Refusal> {
    let inherit = match (all, has_image) {
        (false, true) => Inherit::Nothing,
        (false, false) => Inherit::Usual,
        (true, true) => Inherit::AllButPath,
        (true, false) => Inherit::All,
    };
    let mut environment = shell_environment(inherit, print::warning);
    for setting in settings {
        if let Some((key, value)) = setting.split_once('=') {
            environment.insert(key.into(), value.into());
        } else {
            let value = env::var(setting).map_err(|error| {
                Code::Invalid.because(format!("cannot pass {setting:?} on ({error}): write --env {setting}=VALUE"))
            })?;
            environment.insert(setting.clone(), value);
        }
    }
    Ok(environment)
}
