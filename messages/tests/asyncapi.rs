//! After a change to the messages, `NEAP_BLESS=1` writes the document anew.

use std::{env, fs, path::Path};

use neap_messages::{asyncapi, event::What};

#[test]
fn the_published_document_is_what_the_types_give() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/asyncapi.json");
    let document = format!("{:#}\n", asyncapi::document());
    if env::var_os("NEAP_BLESS").is_some() {
        fs::write(&path, &document).unwrap();
    }
    assert!(fs::read_to_string(&path).unwrap() == document, "{path:?} is out of date");
}

#[test]
fn the_manual_names_every_kind_of_event() {
    let manual = include_str!("../../docs/reference/commands.md");
    let kinds = What::kinds();
    assert!(kinds.contains(&"task_evicted".into()));
    assert_eq!(kinds.iter().find(|kind| !manual.contains(&format!("`{kind}`"))), None);
}
