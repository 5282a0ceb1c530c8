//! NATS's own credentials files, for servers in operator mode: a user's JWT and the seed of its NKey.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use neap_messages::{
    ClusterName, Timestamp,
    subject::{Sender, Subjects},
};
use nkeys::{KeyPair, KeyPairType};
use serde::Deserialize;

use crate::Access;

/// NATS's tools read only the first two blocks of a file. So neap's own keys, such as `url`, can follow after this line.
pub const SETTINGS_MARK: &str = "# neap's settings";
const JWT_TITLE: &str = "BEGIN NATS USER JWT";
const SEED_TITLE: &str = "BEGIN USER NKEY SEED";

/// What neap reads of a user's JWT. Only the server checks the signature.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Claims {
    name: String,
    /// The user's public key.
    sub: String,
    /// Seconds since 1970, or 0 for never.
    exp: i64,
    nats: Rights,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rights {
    sub: Allowed,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Allowed {
    allow: Vec<String>,
}

impl Claims {
    fn of(jwt: &str) -> Option<Self> {
        let [_header, claims, _signature] = jwt.split('.').collect::<Vec<_>>()[..] else { return None };
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(claims).ok()?).ok()
    }

    /// Whose login this is. The inbox that it may subscribe to says so, if there is just one. The JWT of a scoped signing
    /// key has no permissions, so otherwise its name does, if that is `neap.CLUSTER.ROLE.NAME`.
    fn identity(&self) -> Option<(ClusterName, Sender)> {
        let mut inboxes = self.nats.sub.allow.iter().filter_map(|subject| owner_of_inbox(subject));
        if let (Some(owner), None) = (inboxes.next(), inboxes.next()) {
            return Some(owner);
        }
        // A rotation adds `+` and a number to the name.
        let name = self.name.split('+').next()?;
        let ["neap", cluster, role, name] = name.splitn(4, '.').collect::<Vec<_>>()[..] else { return None };
        identity(cluster, role, &name.replace('.', "~"))
    }
}

fn owner_of_inbox(subject: &str) -> Option<(ClusterName, Sender)> {
    let ["neap", cluster, "inbox", role, name, ">"] = subject.split('.').collect::<Vec<_>>()[..] else { return None };
    identity(cluster, role, name)
}

/// Reads three tokens of a subject.
fn identity(cluster: &str, role: &str, name: &str) -> Option<(ClusterName, Sender)> {
    let cluster: ClusterName = cluster.replace('~', ".").parse().ok()?;
    let subjects = Subjects::new(&cluster);
    let any_message = subjects.below(&format!("{role}.{name}.admin"));
    let (sender, _verb) = subjects.parse(&any_message)?;
    Some((cluster, sender))
}

fn is_title(line: &str, title: &str) -> bool {
    line.starts_with("---") && line.trim_matches(['-', ' ']) == title
}

/// Whether the text is meant as a file of NATS's, even if it is damaged.
pub(crate) fn is_nats_format(text: &str) -> bool {
    text.lines().any(|line| is_title(line.trim(), JWT_TITLE) || is_title(line.trim(), SEED_TITLE))
}

/// The text between a block's first and last line. A mail program may have wrapped it.
fn block(text: &str, title: &str) -> Result<String, String> {
    let mut lines = text.lines().map(str::trim);
    if !lines.any(|line| is_title(line, title)) {
        return Err(format!("it lacks the line -----{title}-----"));
    }
    let mut content = String::new();
    for line in lines {
        if line.starts_with("---") && line.contains("END ") {
            return Ok(content);
        }
        content += line;
    }
    Err(format!("it is cut short after -----{title}-----"))
}

/// Returns the login, with the cluster, role and name that the JWT gives. No error quotes the file.
pub(crate) fn parse(text: &str) -> Result<Access, String> {
    let jwt = block(text, JWT_TITLE)?;
    let seed = block(text, SEED_TITLE)?;
    let claims = Claims::of(&jwt).ok_or("its JWT is damaged")?;
    let key = user_key(&seed).ok_or("its seed is damaged, or is not a user's")?;
    if key.public_key() != claims.sub {
        return Err("its seed and its JWT belong to different users".into());
    }
    let mut access = Access { user: Some(jwt), password: Some(seed), ..Access::default() };
    if let Some((cluster, sender)) = claims.identity() {
        access.cluster = cluster;
        access.role = Some(sender.role);
        access.name = Some(sender.name);
    }
    Ok(access)
}

fn user_key(seed: &str) -> Option<KeyPair> {
    KeyPair::from_seed(seed).ok().filter(|key| key.key_pair_type() == KeyPairType::User)
}

impl Access {
    /// The JWT, and the key that signs the server's challenge, if this is a login for operator mode.
    pub(crate) fn jwt_and_key(&self) -> Option<(&str, KeyPair)> {
        let jwt = self.user.as_deref()?;
        Claims::of(jwt)?;
        Some((jwt, user_key(self.password.as_deref()?)?))
    }

    /// Whether this is a login for servers in operator mode.
    pub fn has_jwt(&self) -> bool {
        self.jwt_and_key().is_some()
    }

    /// When the JWT expires, if there is one and it does.
    pub fn expires(&self) -> Option<Timestamp> {
        match Claims::of(self.user.as_deref()?)?.exp {
            0 => None,
            seconds => jiff::Timestamp::from_second(seconds).ok().map(Timestamp),
        }
    }
}

#[cfg(test)]
mod tests {
    use neap_messages::subject::Role;
    use serde_json::json;

    use super::*;

    fn file(name: &str, subscribe: &[&str]) -> String {
        let key = KeyPair::new_from_raw(KeyPairType::User, [7; 32]).unwrap();
        let claims = json!({ "name": name, "sub": key.public_key(), "nats": { "sub": { "allow": subscribe } } });
        format!(
            "-----{JWT_TITLE}-----\neyJ0.{}.c2ln\n------END NATS USER JWT------\n\n*** IMPORTANT ***\n\n\
             -----{SEED_TITLE}-----\n{}\n------END USER NKEY SEED------\n",
            URL_SAFE_NO_PAD.encode(claims.to_string()),
            key.seed().unwrap()
        )
    }

    fn identity_of(text: &str) -> String {
        let access = Access::parse(text).unwrap();
        format!("{} of {}", access.sender(), access.cluster)
    }

    #[test]
    fn the_inbox_says_whose_login_it_is_and_otherwise_the_name_does() {
        let inbox = "neap.batch.inbox.node.db1~example.>";
        assert_eq!(identity_of(&file("neap.other.user.ada", &["x", inbox])), "node db1.example of batch");
        assert_eq!(identity_of(&file("neap.batch.operator.ada.l+3", &[])), "operator ada.l of batch");
        assert_eq!(Access::parse(&file("ada", &["neap.*.inbox.*.*.>"])).unwrap().role, None);
    }

    #[test]
    fn settings_after_the_mark_add_to_what_the_jwt_says() {
        let text = file("neap.batch.node.db1", &[]) + SETTINGS_MARK + "\nurl = 'tls://a:1'\nname = 'db2'\n";
        for text in [text.clone(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
            let access = Access::parse(&text).unwrap();
            assert_eq!(identity_of(&text), "node db2 of batch");
            assert_eq!(access.url.as_deref(), Some("tls://a:1"));
            assert!(access.has_jwt());
        }
        assert!(Access::parse(&(text + "ulr = 1\n")).err().unwrap().starts_with("line 13: unknown field"));
    }

    #[test]
    fn a_login_survives_being_handed_to_a_master_as_toml() {
        let access = Access::parse(&file("neap.batch.user.ada", &[])).unwrap();
        let handed = Access::parse(&toml::to_string(&access).unwrap()).unwrap();
        assert!(handed.has_jwt());
        assert_eq!(handed.role, Some(Role::User));
    }

    #[test]
    fn a_damaged_file_never_panics_shows_its_seed_or_yields_another_key() {
        let whole = file("neap.batch.user.ada", &["neap.batch.inbox.user.ada.>"]);
        let seed = Access::parse(&whole).unwrap().password.unwrap();
        let mut random = fastrand::Rng::with_seed(17);
        for _ in 0..400 {
            let mut bytes = whole.clone().into_bytes();
            let place = random.usize(..bytes.len());
            match random.u8(..3) {
                0 => bytes.truncate(place.max(1)),
                1 => bytes[place] = random.u8(..),
                _ => _ = bytes.remove(place),
            }
            match Access::parse(&String::from_utf8_lossy(&bytes)) {
                Ok(access) => assert_eq!(access.password.as_ref(), Some(&seed)),
                Err(problem) => assert!(!problem.contains(&seed[2..12]), "{problem}"),
            }
        }
    }
}
