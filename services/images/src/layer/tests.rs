use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
};

use proptest::{prelude::*, test_runner::RngSeed};
use tempfile::TempDir;

use super::*;

/// An entry's type, its path, and its content or its link's target.
type Item<'a> = (EntryType, &'a str, &'a str);

fn file<'a>(path: &'a str, content: &'a str) -> Item<'a> {
    (EntryType::Regular, path, content)
}

/// The paths are written as they are, which the tar crate's own setters would refuse.
fn layer(items: &[Item]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (kind, path, text) in items {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        let content = if *kind == EntryType::Regular { text } else { "" };
        if content.is_empty() {
            header.as_old_mut().linkname[..text.len()].copy_from_slice(text.as_bytes());
        }
        header.set_entry_type(*kind);
        header.set_mode(0o6155);
        header.set_mtime(1234);
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

/// The root is the folder `root`, and beside it is a file `outside`.
struct Site {
    folder: TempDir,
    unpacker: Unpacker,
}

impl Site {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("root")).unwrap();
        fs::write(folder.path().join("outside"), "untouched").unwrap();
        let root = Root(File::open(folder.path().join("root")).unwrap().into());
        Self { folder, unpacker: Unpacker::new(root, Memory::mib(2)) }
    }

    fn apply(&mut self, items: &[Item]) -> Result<(), Refusal> {
        self.unpacker.apply(&layer(items)[..])
    }

    fn path(&self, path: &str) -> PathBuf {
        self.folder.path().join("root").join(path)
    }

    fn list(&self, path: &str) -> Vec<String> {
        let names = fs::read_dir(self.path(path)).unwrap().map(|entry| entry.unwrap().file_name());
        BTreeSet::from_iter(names).into_iter().map(|name| name.into_string().unwrap()).collect()
    }

    fn is_outside_untouched(&self) -> bool {
        let outside = self.path("../outside");
        self.list("..") == ["outside", "root"]
            && fs::read_to_string(&outside).unwrap() == "untouched"
            && outside.metadata().unwrap().nlink() == 1
    }
}

#[test]
fn a_whiteout_hides_only_what_lower_layers_have() {
    let mut site = Site::new();
    site.apply(&[file("a/old", "1"), file("a/deep/old", "1"), file("b/c/old", "1"), file("kept", "1")]).unwrap();
    site.apply(&[file("a/deep/new", "2"), file("a/.wh..wh..opq", ""), file(".wh.b", ""), file("no/.wh.x", "")])
        .unwrap();
    site.apply(&[file("own", "3"), file(".wh.own", "")]).unwrap();
    assert_eq!(site.list(""), ["a", "kept", "own"]);
    assert_eq!(site.list("a"), ["deep"]);
    assert_eq!(site.list("a/deep"), ["new"]);
}

#[test]
fn a_later_layer_replaces_a_file_and_leaves_its_hard_link_as_it_was() {
    let mut site = Site::new();
    site.apply(&[file("a", "old"), (EntryType::Link, "b", "./a"), file("folder/x", "1")]).unwrap();
    site.apply(&[file("a", "new"), file("folder", "now a file")]).unwrap();
    let read = |path| fs::read_to_string(site.path(path)).unwrap();
    assert_eq!([read("a"), read("b"), read("folder")], ["new", "old", "now a file"]);
}

#[test]
fn a_hard_link_to_itself_keeps_the_file() {
    let mut site = Site::new();
    site.apply(&[file("a", "kept"), (EntryType::Link, "a", "./a")]).unwrap();
    assert_eq!(fs::read_to_string(site.path("a")).unwrap(), "kept");
}

#[test]
fn a_sparse_file_in_pax_form_is_refused() {
    let mut builder = tar::Builder::new(Vec::new());
    builder.append_pax_extensions([("GNU.sparse.name", &b"holes"[..])]).unwrap();
    let mut bytes = builder.get_ref().clone();
    bytes.extend(layer(&[file("GNUSparseFile.0/holes", "map")]));
    assert!(Site::new().unpacker.apply(&bytes[..]).unwrap_err().message.contains("sparse file"));
}

#[test]
fn setuid_bits_and_devices_are_left_out_and_the_owner_is_not_locked_out() {
    let mut site = Site::new();
    site.apply(&[file("su", "x"), (EntryType::Char, "null", ""), (EntryType::Directory, "folder", "")]).unwrap();
    assert_eq!(site.list(""), ["folder", "su"]);
    let program = site.path("su").metadata().unwrap();
    assert_eq!(program.mode() & 0o7700, 0o500);
    assert_eq!(program.mtime(), 1234);
    assert_eq!(site.path("folder").metadata().unwrap().mode() & 0o7777, 0o755);
}

#[test]
fn an_absolute_link_leads_to_the_images_own_folder() {
    let mut site = Site::new();
    site.apply(&[file("run/a", "1"), (EntryType::Symlink, "var/run", "/run"), file("var/run/b", "2")]).unwrap();
    assert_eq!(site.list("run"), ["a", "b"]);
}

#[test]
fn a_path_that_would_leave_the_root_is_refused() {
    let refused = |items: &[Item]| {
        let mut site = Site::new();
        let refusal = site.apply(items).unwrap_err();
        assert!(site.is_outside_untouched() && refusal.code == Code::Invalid, "{refusal}");
        refusal.message
    };
    assert!(refused(&[file("../outside", "x")]).contains("could leave the image's root"));
    assert!(refused(&[(EntryType::Link, "a", "../outside")]).contains("could leave the image's root"));
    assert!(refused(&[file(".wh...", "")]).contains("a whiteout must name a file"));
    assert!(refused(&[(EntryType::Symlink, "a", "../root"), file("a/b", "x")]).contains("nothing inside the image"));
}

#[test]
fn layers_are_unpacked_from_gzip_and_from_several_frames_of_zstd() {
    let mut site = Site::new();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&layer(&[file("a", "1")])).unwrap();
    site.unpacker.apply(&gzip.finish().unwrap()[..]).unwrap();
    let tar = layer(&[file("b", "2"), file("c", "3")]);
    let frames: Vec<u8> = tar.chunks(700).flat_map(|part| zstd::encode_all(part, 1).unwrap()).collect();
    site.unpacker.apply(&frames[..]).unwrap();
    assert_eq!(site.list(""), ["a", "b", "c"]);
}

#[test]
fn the_limit_counts_all_layers_and_is_checked_before_a_file_is_written() {
    let mut site = Site::new();
    let large = "x".repeat(1_500_000);
    site.apply(&[file("a", &large)]).unwrap();
    assert_eq!(site.apply(&[file("b", &large)]), Err(past_limit(Memory::mib(2))));
    assert_eq!(site.list(""), ["a"]);
}

#[test]
fn a_huge_name_is_not_read_into_memory() {
    let mut builder = tar::Builder::new(Vec::new());
    builder.append_data(&mut tar::Header::new_gnu(), "x".repeat(2 << 20), io::empty()).unwrap();
    let refusal = Site::new().unpacker.apply(&builder.into_inner().unwrap()[..]).unwrap_err();
    assert!(refusal.message.contains("name and attributes take more than 1M"), "{refusal}");
}

#[test]
fn a_layer_that_ends_inside_a_file_is_refused() {
    let whole = layer(&[file("a", &"x".repeat(2000))]);
    assert!(Site::new().unpacker.apply(&whole[..1024]).unwrap_err().message.contains("cut short"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 300, ..ProptestConfig::default() })]

    #[test]
    fn no_layers_touch_what_is_outside_the_root(
        entries in prop::collection::vec((
            prop::sample::select(vec![EntryType::Regular, EntryType::Directory, EntryType::Symlink, EntryType::Link]),
            r"(a/|b/|\.\./){0,2}(a|b|outside|\.wh\.outside|\.wh\.a|\.wh\.\.wh\.\.opq)",
            r"(SITE|\.\.|\.\./\.\.|a|b)(/outside)?",
        ), 1..12)
    ) {
        let mut site = Site::new();
        for (kind, path, target) in &entries {
            let target = target.replace("SITE", site.folder.path().to_str().unwrap());
            _ = site.apply(&[(*kind, path, &target)]);
        }
        prop_assert!(site.is_outside_untouched());
    }

    #[test]
    fn a_damaged_layer_is_never_the_nodes_fault(position in 0..1600usize, byte: u8, is_packed: bool) {
        let mut bytes = layer(&[file("a/b", "text"), (EntryType::Symlink, "c", "a")]);
        if is_packed {
            bytes = zstd::encode_all(&bytes[..], 1).unwrap();
        }
        let position = position % bytes.len();
        bytes[position] = byte;
        let mut site = Site::new();
        let result = site.unpacker.apply(&bytes[..]);
        prop_assert!(result.err().is_none_or(|refusal| refusal.code != Code::Unavailable));
        prop_assert!(site.is_outside_untouched());
    }
}
