//! The subjects of a bucket, and the description of an object.
//!
//! | subject | holds |
//! |---|---|
//! | `$O.BUCKET.M.NAME` | A description. The name is in base64 |
//! | `$O.BUCKET.C.NUID` | An object's chunks. The description names the NUID |
//! | `$O.BUCKET.C.NAME` | An empty probe, for a moment |
//!
//! A NUID of 0.1.0 is one random token. One that is made here has a token for each part of the object's name, then its size,
//! and then a random token. So the list of subjects alone says whose each chunk is, even if its object was never finished.

use base64::{Engine, engine::general_purpose::URL_SAFE};
use neap_messages::{Timestamp, Token};
use serde::{Deserialize, Serialize};

#[derive(Clone)]
pub struct Layout {
    pub bucket: String,
}

/// The fields that neap uses of what NATS calls an object's info.
#[derive(Serialize, Deserialize)]
pub struct Description {
    pub name: String,
    bucket: String,
    pub nuid: String,
    pub size: usize,
    pub chunks: usize,
    pub mtime: Timestamp,
    /// 0.1.0 leaves such a marker in the place of an object that it deletes.
    #[serde(default)]
    pub deleted: bool,
    /// The number of the first chunk's message, which spares the server a search. Other programs ignore this field.
    #[serde(default)]
    pub first_chunk: Option<u64>,
}

impl Layout {
    /// The description of an object that has no chunks yet.
    pub fn new_object(&self, name: &str, size: usize, now: Timestamp) -> Description {
        Description {
            name: name.into(),
            bucket: self.bucket.clone(),
            nuid: format!("{}.{size}.{}", tokens(name), Token::random().0.simple()),
            size,
            chunks: 0,
            mtime: now,
            deleted: false,
            first_chunk: None,
        }
    }

    pub fn description(&self, name: &str) -> String {
        format!("$O.{}.M.{}", self.bucket, URL_SAFE.encode(name))
    }

    pub fn descriptions(&self) -> String {
        format!("$O.{}.M.>", self.bucket)
    }

    pub fn chunks(&self, nuid: &str) -> String {
        format!("$O.{}.C.{nuid}", self.bucket)
    }

    pub fn all_chunks(&self) -> String {
        self.chunks(">")
    }

    pub fn chunks_in(&self, folder: &str) -> String {
        self.chunks(&format!("{}.>", tokens(folder)))
    }

    pub fn probe(&self, name: &str) -> String {
        self.chunks(&URL_SAFE.encode(name))
    }

    pub fn description_or_probe(&self, name: &str) -> String {
        format!("$O.{}.*.{}", self.bucket, URL_SAFE.encode(name))
    }

    /// The name of the object that a description's subject is for.
    pub fn parse_description(&self, subject: &str) -> Option<String> {
        decode(subject.rsplit('.').next()?)
    }

    /// The name and the size of the object that a subject of chunks is for, unless 0.1.0 wrote it.
    pub fn parse_chunks(&self, subject: &str) -> Option<(String, u64)> {
        let nuid: Vec<&str> = subject.strip_prefix(&self.chunks(""))?.split('.').collect();
        let [name @ .., size, _random] = &nuid[..] else { return None };
        let parts: Option<Vec<String>> = name.iter().copied().map(decode).collect();
        Some((parts?.join("/"), size.parse().ok()?))
    }
}

/// One token of a subject for each part of a name.
fn tokens(name: &str) -> String {
    name.split('/').map(|part| URL_SAFE.encode(part)).collect::<Vec<_>>().join(".")
}

fn decode(token: &str) -> Option<String> {
    String::from_utf8(URL_SAFE.decode(token).ok()?).ok()
}
