//! What the dashboard's script asks for. Each answer is one screenful, however large the cluster. Only that script may rely on it.

mod cluster;
mod events;
mod job;
mod jobs;

use std::ops::Range;

use neap_messages::{Code, Refusal};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

pub use self::{cluster::cluster, events::events, job::job, jobs::jobs};

fn parse<T: DeserializeOwned>(query: &str) -> Result<T, Refusal> {
    serde_urlencoded::from_str(query).map_err(|error| Code::Invalid.because(format!("cannot read the query: {error}")))
}

/// One page of a list.
struct Page {
    /// Pages are numbered from 1.
    number: usize,
    pages: usize,
    /// The places in the list that the page has, from 0.
    places: Range<usize>,
    total: usize,
}

impl Page {
    /// A list may have shrunk since its address was made, so a number past the end gives the last page.
    fn new(number: usize, size: usize, total: usize) -> Self {
        let pages = total.div_ceil(size).max(1);
        let number = number.clamp(1, pages);
        let start = (number - 1) * size;
        Self { number, pages, places: start..total.min(start + size), total }
    }

    fn of<'a, T>(&self, list: &'a [T]) -> &'a [T] {
        &list[self.places.clone()]
    }

    fn with_items(&self, items: &[impl Serialize]) -> Value {
        json!({
            "items": items,
            "number": self.number,
            "pages": self.pages,
            "first": self.places.start + 1,
            "last": self.places.end,
            "total": self.total,
        })
    }
}
