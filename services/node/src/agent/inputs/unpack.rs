//! Unpacking a task's shipped files, with the rights that the task itself will have.

use std::{
    error::Error,
    fs::{self, File, Permissions},
    io::{self, BufReader, ErrorKind, Seek},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    thread,
};

use neap_keeper::{Fault, RunAs, fault::Doing};
use neap_messages::{Code, Refusal, Token, UserName};
use rustix::io::Errno;
use tokio::sync::oneshot;

use super::{account::Account, bounds, own_fault, remove};

/// tar copies a file in blocks of 8 KiB, which this makes cheaper.
const BUFFER_BYTES: usize = 256 * 1024;
const PRIVATE: u32 = 0o700;
/// Others can pass through such a folder, but cannot list it.
const PASSABLE: u32 = 0o711;

pub struct Unpacking {
    pub archive: File,
    /// The folder to make. It is in the container's private folder of inputs.
    pub folder: PathBuf,
    pub owner: UserName,
    pub run_as: RunAs,
}

impl Unpacking {
    /// This has a thread of its own, so that large archives do not take up the threads on which the agent saves its state.
    pub async fn run(self) -> Result<(), Refusal> {
        let (done, result) = oneshot::channel();
        let unpack = move || _ = done.send(self.unpack());
        thread::Builder::new().spawn(unpack).doing("start a thread").map_err(own_fault)?;
        result.await.expect("unpacking does not panic")
    }

    fn unpack(self) -> Result<(), Refusal> {
        // An agent that was killed may have left it.
        remove(&self.folder);
        let RunAs::Submitter { allow_root } = self.run_as else {
            fs::create_dir(&self.folder).at("create", &self.folder).map_err(own_fault)?;
            return extract(&self.archive, &self.folder);
        };
        let account = Account::find(&self.owner, allow_root);
        let Some(account) = account.doing(&format!("look up the account {}", self.owner)).map_err(own_fault)? else {
            // The keeper refuses the task for the same reason, as it does one that ships nothing.
            return Ok(());
        };

        // The account must get through to the draft. Its other processes must not, because a keeper of 0.1.0 walks the tree
        // as root afterwards. So the draft has a name that they cannot guess, in a folder that they cannot list.
        let inputs = self.folder.with_file_name("");
        let draft = inputs.join(Token::random().to_string());
        create_for(&account, &draft).and_then(|()| set_mode(&inputs, PASSABLE)).map_err(own_fault)?;
        let extracted = extract_as(&account, &self.archive, &draft);
        set_mode(&inputs, PRIVATE).map_err(own_fault)?;
        extracted?;
        fs::rename(&draft, &self.folder).at("create", &self.folder).map_err(own_fault)
    }
}

fn create_for(account: &Account, folder: &Path) -> Result<(), Fault> {
    fs::create_dir(folder).at("create", folder)?;
    rustix::fs::chown(folder, Some(account.uid), Some(account.gid)).at("hand over", folder)
}

fn set_mode(folder: &Path, mode: u32) -> Result<(), Fault> {
    fs::set_permissions(folder, Permissions::from_mode(mode)).at("set the mode of", folder)
}

fn extract_as(account: &Account, archive: &File, folder: &Path) -> Result<(), Refusal> {
    let work = || {
        account.assume_on_this_thread().doing("give up root's rights").map_err(own_fault)?;
        // The node may be of use to other accounts, so this counts as a failed launch and does not set it aside.
        let reached = fs::metadata(folder).at("let the task's account reach", folder);
        reached.map_err(|fault| Code::Invalid.because(fault.to_string()))?;
        extract(archive, folder)
    };
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, work).doing("start a thread").map_err(own_fault)?;
        thread.join().expect("unpacking does not panic")
    })
}

fn extract(mut archive: &File, folder: &Path) -> Result<(), Refusal> {
    let extracted = bounds::check(archive)
        .and_then(|()| archive.rewind())
        .and_then(|()| tar::Archive::new(BufReader::with_capacity(BUFFER_BYTES, archive)).unpack(folder));
    extracted.map_err(|error| {
        let code = if is_fault_of_job(error.kind()) { Code::Invalid } else { Code::Unavailable };
        code.because(format!("cannot unpack the shipped files: {}", first_cause(&error)))
    })
}

/// Whether the error comes of what the archive holds, or of its owner's quota. Any other, such as a full disk, is the node's.
fn is_fault_of_job(kind: ErrorKind) -> bool {
    let of_format = [ErrorKind::Other, ErrorKind::InvalidData, ErrorKind::InvalidInput, ErrorKind::UnexpectedEof];
    let of_paths = [
        Errno::ACCESS,
        Errno::EXIST,
        Errno::ISDIR,
        Errno::LOOP,
        Errno::MLINK,
        Errno::NAMETOOLONG,
        Errno::NOENT,
        Errno::NOTDIR,
        Errno::NOTEMPTY,
    ];
    kind == ErrorKind::QuotaExceeded || of_format.contains(&kind) || of_paths.iter().any(|errno| errno.kind() == kind)
}

/// tar's own errors name only a path, which can be longer than a task's note. So the cause goes first.
fn first_cause(error: &io::Error) -> String {
    let mut cause: &dyn Error = error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    if error.source().is_some() { format!("{cause} ({error})") } else { error.to_string() }
}
