//! A login to NATS, and the hash by which the servers know its password.

use neap_messages::{ClusterName, Token, subject::Sender};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

/// The lowest cost that bcrypt has. A password of 122 random bits needs no slow hash, and a server checks every
/// connection's password again at each reload.
const BCRYPT_COST: u32 = 4;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Login {
    #[serde(flatten)]
    pub sender: Sender,
    #[serde(flatten)]
    pub secret: Secret,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Secret {
    pub password: Token,
    /// NATS knows one password for each user. So that an old and a new one can work side by side, this number is part of
    /// the user's name.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub generation: u32,
}

pub fn is_zero(number: &u32) -> bool {
    *number == 0
}

impl Login {
    /// The name under which NATS knows this login.
    pub fn user(&self, cluster: &ClusterName) -> String {
        self.secret.user(format!("neap.{cluster}.{}.{}", self.sender.role, self.sender.name))
    }
}

impl Secret {
    pub fn new(generation: u32) -> Self {
        Self { password: Token::random(), generation }
    }

    pub fn user(&self, name: String) -> String {
        if self.generation == 0 { name } else { format!("{name}+{}", self.generation) }
    }

    /// The salt is derived from the password, so a file changes only when a password does.
    pub fn hash(&self) -> String {
        let password = self.password.to_string();
        let digest = digest(&SHA256, format!("salt for {password}").as_bytes());
        let salt = *digest.as_ref().first_chunk().expect("a digest is longer than a salt");
        let hash = bcrypt::hash_with_salt(password, BCRYPT_COST, salt).expect("bcrypt has this cost");
        hash.format_for_version(bcrypt::Version::TwoA)
    }
}
