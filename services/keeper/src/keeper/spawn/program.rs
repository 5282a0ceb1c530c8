//! A task's command and environment, made ready for exec.

use std::{
    collections::BTreeMap,
    ffi::{CString, OsStr, OsString, c_char},
    fs, io,
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::MetadataExt,
    },
    path::{Path, PathBuf},
    ptr,
};

use neap_keeper_core::StartFailure;
use neap_messages::inherited;
use nix::unistd::{Uid, User};
use rustix::io::Errno;

use super::{c_path, image::TaskImage, parent::last_error, size_variables::size_variables, working_folder};
use crate::{
    Settings,
    fault::{Doing, Fault},
    protocol::StartOrder,
};

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// What Docker gives an image that sets none.
const DEFAULT_PATH_IN_IMAGE: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Variables of a job that are for the node, or that the job has taken along from the task that submitted it.
const NOT_PASSED_ON: [&str; 16] = [
    "NEAP_ADDRESS",
    "NEAP_CWD",
    "NEAP_GANG_ADDRESS",
    "NEAP_GANG_HOSTS",
    "NEAP_GANG_PORT",
    "NEAP_GANG_SIZE",
    "NEAP_RANK",
    "NEAP_REMOTE_SHELL",
    "NEAP_LINE",
    "NEAP_MEM_LIMIT_MIB",
    "NEAP_SCRATCH",
    "NEAP_SHIPPED",
    inherited::CPU_IS_STATED,
    inherited::MEM_IS_STATED,
    inherited::TMPDIR,
    inherited::UMASK,
];

pub struct Program {
    name: String,
    folder: PathBuf,
    is_in_image: bool,
    /// The paths at which the program may be, in the order of the task's own PATH. Each has a slash, so exec searches no further.
    places: Vec<CString>,
    arguments: Strings,
    environment: Strings,
}

/// A list of strings as `execve` takes it, such as `argv`.
struct Strings {
    pointers: Vec<*const c_char>,
    _owned: Vec<CString>,
}

// SAFETY: the pointers are only to what it owns.
unsafe impl Send for Strings {}

impl Strings {
    fn new(texts: impl Iterator<Item = impl Into<Vec<u8>>>) -> Result<Self, Fault> {
        let owned = texts.map(CString::new).collect::<Result<Vec<_>, _>>().doing("pass text to the task")?;
        Ok(Self { pointers: owned.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect(), _owned: owned })
    }
}

impl Program {
    pub fn new(
        order: &StartOrder,
        settings: &Settings,
        user: Option<&User>,
        folder: &Path,
        has_scratch: bool,
        image: Option<&TaskImage>,
    ) -> Result<Self, Fault> {
        let name = &order.launch.command[0];
        let mut environment = environment(order, settings, user, folder, image);
        // That is a folder of the node, which an image does not have.
        let submitters_tmpdir = order.launch.env.get(inherited::TMPDIR).filter(|_| image.is_none());
        if let Some(tmpdir) = submitters_tmpdir.filter(|folder| is_usable(folder, user)) {
            environment.entry("TMPDIR").or_insert(tmpdir.into());
        }
        if has_scratch {
            let scratch = OsString::from(settings.dir.scratch(order.id));
            // A job that names a `TMPDIR` keeps it, unless the job itself has asked for a scratch folder.
            if order.private.scratch || !environment.contains_key("TMPDIR") {
                environment.insert("TMPDIR", scratch.clone());
            }
            environment.insert("NEAP_SCRATCH", scratch);
        }
        let mut places = Vec::new();
        if name.contains('/') {
            places.push(c_path(name.as_ref())?);
        } else {
            for entry in environment["PATH"].as_bytes().split(|byte| *byte == b':') {
                // An empty entry of PATH means the current folder.
                let entry = if entry.is_empty() { OsStr::new(".") } else { OsStr::from_bytes(entry) };
                places.push(c_path(&Path::new(entry).join(name))?);
            }
        }
        let variables = environment.into_iter().map(|(key, value)| [key.as_bytes(), b"=", &value.into_vec()].concat());
        Ok(Self {
            name: name.clone(),
            folder: folder.into(),
            is_in_image: image.is_some(),
            places,
            arguments: Strings::new(order.launch.command.iter().map(String::as_str))?,
            environment: Strings::new(variables)?,
        })
    }

    /// The stack that exec takes beyond its own, to pass a script without a `#!` line to the shell.
    pub fn stack_bytes(&self) -> usize {
        size_of_val(&self.arguments.pointers[..])
    }

    /// Runs in the child, and returns only if it has failed.
    pub fn exec(&self) -> Errno {
        let mut error_so_far = Errno::NOENT;
        for place in &self.places {
            // SAFETY: both lists end with a null pointer, and all that they point to outlives the call.
            unsafe {
                libc::execvpe(place.as_ptr(), self.arguments.pointers.as_ptr(), self.environment.pointers.as_ptr())
            };
            match last_error() {
                error if self.name.contains('/') => return error,
                Errno::NOENT | Errno::NOTDIR | Errno::STALE | Errno::NODEV | Errno::TIMEDOUT => {}
                Errno::ACCESS => error_so_far = Errno::ACCESS,
                other => return other,
            }
        }
        error_so_far
    }

    pub fn failure(&self, error: Errno) -> StartFailure {
        let Self { name, folder, is_in_image, .. } = self;
        let missing = error == Errno::NOENT;
        let cause = if missing && *is_in_image {
            "the image has no such program, or lacks the interpreter or the C library for it".into()
        } else if missing && !name.contains('/') {
            "no such program is on PATH".into()
        } else if missing && folder.join(name).exists() {
            "the interpreter in its #! line is not found; does the file have Windows line endings?".into()
        } else {
            io::Error::from(error).to_string()
        };
        StartFailure::Task {
            code: Some(if missing { 127 } else { 126 }),
            note: format!("cannot run {name:?}: {cause}"),
        }
    }
}

/// Whether the node has this folder, and it is not another account's private one.
fn is_usable(folder: &str, user: Option<&User>) -> bool {
    const WRITABLE_BY_OTHERS: u32 = 0o022;
    match fs::metadata(folder) {
        Ok(found) => {
            let is_own = user.is_none_or(|user| user.uid.as_raw() == found.uid());
            found.is_dir() && (is_own || found.mode() & WRITABLE_BY_OTHERS != 0)
        }
        // A file server may deny root what it allows the task's account.
        Err(error) => error.kind() == io::ErrorKind::PermissionDenied && Uid::effective().is_root(),
    }
}

/// The task's environment. A later variable replaces an earlier one of the same name.
fn environment<'a>(
    order: &'a StartOrder,
    settings: &Settings,
    user: Option<&User>,
    folder: &Path,
    image: Option<&'a TaskImage>,
) -> BTreeMap<&'a str, OsString> {
    let StartOrder { id, attempt, grant, launch, inputs, gpus, gpu_devices, .. } = order;
    let borrow = |(key, value): (&'a String, &String)| (key.as_str(), value.into());
    let mut all = BTreeMap::from([("PATH", OsString::from(DEFAULT_PATH)), ("HOME", "/".into())]);
    if let Some(user) = user {
        all.insert("HOME", (&user.dir).into());
        all.insert("USER", (&user.name).into());
        all.insert("LOGNAME", (&user.name).into());
    }
    if let Some(image) = image {
        all.insert("PATH", DEFAULT_PATH_IN_IMAGE.into());
        all.extend(image.unpacked.env.iter().chain(&image.edits.env).map(borrow));
        all.extend(working_folder(order).map(|folder| ("NEAP_CWD", folder.into())));
    }
    if let Some(devices) = gpu_devices {
        all.insert("CUDA_VISIBLE_DEVICES", devices.join(",").into());
    }
    all.extend(launch.env.iter().map(borrow).filter(|(key, _)| !NOT_PASSED_ON.contains(key)));
    all.extend([
        ("PWD", folder.into()),
        ("NEAP_JOB", attempt.job.to_string().into()),
        ("NEAP_INDEX", attempt.index.to_string().into()),
        ("NEAP_ATTEMPT", attempt.number.to_string().into()),
        ("NEAP_NODE", settings.name.as_str().into()),
        ("NEAP_SIZE_FILE", settings.dir.size_file(*id).into()),
        ("NEAP_NODE_SOCKET", settings.dir.agent_socket().into()),
    ]);
    for (name, number) in size_variables(grant, &launch.env) {
        all.insert(name, number.to_string().into());
    }
    if let Some(inputs) = inputs {
        all.extend(inputs.env.iter().map(borrow));
        all.extend(inputs.folder.as_ref().map(|folder| ("NEAP_SHIPPED", folder.into())));
    }
    if let Some(library_folder) = image.and_then(|image| image.edits.library_folder.as_ref()) {
        add_folder(all.entry("LD_LIBRARY_PATH").or_default(), library_folder);
    }
    if order.peers.is_some() {
        // That folder has the gang's remote shell.
        add_folder(all.entry("PATH").or_default(), settings.dir.inputs(*id));
    }
    if gpus.is_some() {
        all.insert("CUDA_VISIBLE_DEVICES", gpu_ids(order).join(",").into());
        // CUDA's own order puts the fastest card first. All tasks must count alike, and as nvidia-smi does.
        all.insert("CUDA_DEVICE_ORDER", "PCI_BUS_ID".into());
    }
    all
}

/// Adds a folder to the end of a list such as `PATH`.
fn add_folder(folders: &mut OsString, folder: impl AsRef<OsStr>) {
    if !folders.is_empty() {
        folders.push(":");
    }
    folders.push(folder);
}

/// The task's GPUs, each by its index or its UUID.
pub fn gpu_ids(StartOrder { gpus, gpu_devices, .. }: &StartOrder) -> Vec<String> {
    let listed = |number: &u32| gpu_devices.as_ref()?.get(*number as usize).cloned();
    gpus.iter().flatten().map(|number| listed(number).unwrap_or(number.to_string())).collect()
}
