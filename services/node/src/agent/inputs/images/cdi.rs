//! Reading what a GPU needs in an image from the node's CDI files, which `nvidia-ctk cdi generate` writes.
//!
//! Their hooks are programs that expect a container runtime, so they are not run. What the two that matter achieve is done with
//! symbolic links instead: `create-symlinks`, and `update-ldcache`, which lets programs find the driver's libraries.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use elf::{ElfStream, abi::DT_SONAME, endian::AnyEndian};
use neap_keeper_core::image::{Edits, GpuSpec};
use neap_messages::{Code, Refusal, image::Mount};
use serde::Deserialize;

use super::variables;

const KIND: &str = "nvidia.com/gpu";
/// It gets a link to each of the driver's libraries. With their real folder, `LD_LIBRARY_PATH` would put all of the image's
/// system libraries before those that a program has brought along.
const LIBRARY_FOLDER: &str = "/usr/lib/neap-gpu";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    kind: String,
    #[serde(default)]
    devices: Vec<Device>,
    #[serde(default)]
    container_edits: ContainerEdits,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Device {
    name: String,
    #[serde(default)]
    container_edits: ContainerEdits,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerEdits {
    env: Vec<String>,
    device_nodes: Vec<DeviceNode>,
    mounts: Vec<CdiMount>,
    hooks: Vec<Hook>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeviceNode {
    path: String,
    host_path: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CdiMount {
    host_path: String,
    container_path: String,
    #[serde(default)]
    options: Vec<String>,
}

#[derive(Deserialize)]
struct Hook {
    #[serde(default)]
    args: Vec<String>,
}

/// The files for GPUs, from the one that counts most. A file that cannot be read matters only if no other is for GPUs.
pub fn read(folders: &[PathBuf]) -> Result<Vec<GpuSpec>, Refusal> {
    let mut specs = Vec::new();
    let mut problem = None;
    for folder in folders.iter().rev() {
        let mut files: Vec<PathBuf> =
            fs::read_dir(folder).into_iter().flatten().flatten().map(|file| file.path()).collect();
        files.sort();
        for file in files {
            match parse(&file) {
                Ok(Some(spec)) if spec.kind == KIND => specs.push(GpuSpec {
                    common: spec.container_edits.translate(),
                    devices: spec.devices.into_iter().map(|gpu| (gpu.name, gpu.container_edits.translate())).collect(),
                }),
                Ok(_) => {}
                Err(why) => problem = Some(format!("cannot read the CDI file {}: {why}", file.display())),
            }
        }
    }
    if specs.is_empty() {
        let none = || format!("this node has no CDI file for {KIND}: `nvidia-ctk cdi generate` writes one");
        return Err(Code::NotFound.because(problem.unwrap_or_else(none)));
    }
    Ok(specs)
}

/// `None` if the name is not that of a CDI file.
fn parse(file: &Path) -> Result<Option<Spec>, String> {
    if !file.extension().is_some_and(|extension| extension == "json" || extension == "yaml") {
        return Ok(None);
    }
    let text = fs::read_to_string(file).map_err(|error| error.to_string())?;
    // JSON is YAML too. The further lines of an error quote the file.
    serde_saphyr::from_str(&text).map(Some).map_err(|error| error.to_string().lines().take(1).collect())
}

impl ContainerEdits {
    fn translate(self) -> Edits {
        let mut edits = Edits { env: variables(&self.env), ..Edits::default() };
        for DeviceNode { path, host_path } in self.device_nodes {
            let source = host_path.unwrap_or(path.clone());
            // A task has all of the node's /dev.
            if source != path || !path.starts_with("/dev/") {
                edits.mounts.push(Mount::new(source, path, false));
            }
        }
        for CdiMount { host_path, container_path, options } in self.mounts {
            if let Some(soname) = soname(Path::new(&host_path)) {
                link_library(&mut edits, Path::new(&container_path), &soname);
            }
            edits.mounts.push(Mount::new(host_path, container_path, options.iter().any(|option| option == "ro")));
        }
        for Hook { args } in self.hooks.iter().filter(|hook| hook.args.iter().any(|word| word == "create-symlinks")) {
            // Each is `--link TARGET::LINK`.
            for (target, link) in args.iter().filter_map(|word| word.trim_start_matches("--link=").split_once("::")) {
                edits.links.insert(link.into(), target.into());
                if let Some(name) = Path::new(link).file_name().filter(|name| name.to_string_lossy().contains(".so")) {
                    edits.links.entry(Path::new(LIBRARY_FOLDER).join(name)).or_insert(link.into());
                }
            }
        }
        edits
    }
}

/// Makes the library known by its own name and by its soname, as `ldconfig` would.
fn link_library(edits: &mut Edits, library: &Path, soname: &str) {
    let Some(name) = library.file_name() else { return };
    if name != soname {
        edits.links.insert(library.with_file_name(soname), name.into());
    }
    for name in [name, soname.as_ref()] {
        edits.links.insert(Path::new(LIBRARY_FOLDER).join(name), library.into());
    }
    edits.library_folder = Some(LIBRARY_FOLDER.into());
}

/// The name by which programs ask for a shared library. `None` for any other file, and for a driver's 32-bit libraries.
fn soname(path: &Path) -> Option<String> {
    if !path.is_file() {
        return None;
    }
    let mut elf = ElfStream::<AnyEndian, _>::open_stream(File::open(path).ok()?).ok()?;
    if elf.ehdr.class != elf::file::Class::ELF64 {
        return None;
    }
    let offset = elf.dynamic().ok()??.iter().find(|entry| entry.d_tag == DT_SONAME)?.d_val();
    let (_, strings) = elf.dynamic_symbol_table().ok()??;
    strings.get(offset.try_into().ok()?).ok().map(String::from)
}
