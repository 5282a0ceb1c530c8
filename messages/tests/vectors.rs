//! Golden vectors. The Python package's tests hold the same files against its types.
//!
//! After adding a field, `NEAP_BLESS=1` writes them anew from what they decode to.

use std::{env, fs, path::Path};

use neap_messages::{Reply, admin, codec, logs, master, planner, view};
use serde::{Serialize, de::DeserializeOwned};

fn rewrite<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Vec<u8> {
    codec::encode(&codec::decode::<T>(bytes).unwrap())
}

#[test]
fn every_vector_is_written_back_byte_for_byte() {
    let files: Vec<_> = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("vectors")).unwrap().collect();
    assert!(!files.is_empty());
    for path in files.into_iter().map(|file| file.unwrap().path()) {
        let rewrite = match path.file_stem().unwrap().to_str().unwrap() {
            "submit" => rewrite::<admin::Submit>,
            "resize" => rewrite::<admin::Resize>,
            "set_node" => rewrite::<admin::SetNode>,
            "set_queue" => rewrite::<admin::SetQueue>,
            "orders" => rewrite::<master::Orders>,
            "attached" => rewrite::<master::Attached>,
            "proposals" => rewrite::<planner::Proposals>,
            "answer" => rewrite::<planner::Answer>,
            "ask_page" => rewrite::<planner::AskPage>,
            "job" => rewrite::<view::JobView>,
            "task_page" => rewrite::<admin::TaskPage>,
            "node_page" => rewrite::<admin::NodePage>,
            "queue_page" => rewrite::<admin::QueuePage>,
            "event_page" => rewrite::<admin::EventPage>,
            "output" => rewrite::<logs::Output>,
            "refusal" => rewrite::<Reply<()>>,
            other => panic!("{other} has no type"),
        };
        if env::var_os("NEAP_BLESS").is_some() {
            fs::write(&path, rewrite(&fs::read(&path).unwrap())).unwrap();
        }
        let bytes = fs::read(&path).unwrap();
        assert!(rewrite(&bytes) == bytes, "{path:?} differs");
    }
}
