//! The process that fetches and unpacks one image for a node's agent.
//!
//! A user chooses the registry and the image, so what comes from there is not trusted. In a process of its own it is handled
//! without root's rights, and can neither crash the agent nor use up its memory. The agent writes an [`Order`] to the
//! standard input, and reads [`Report`]s from the standard output, each as a line of JSON. The process ends when its input does.

mod furnish;
mod rights;

use std::{
    fs::{self, File},
    io::{self, Seek, Write},
    path::{Path, PathBuf},
    process, thread,
    time::{Duration, Instant},
};

use neap_messages::{Code, Memory, Refusal, image::Digest, limits, shorten};
use serde::{Deserialize, Serialize};

use crate::{
    ImageName, RegistryLogin,
    layer::{self, Root, Unpacker},
    manifest::{self, Architecture, Contents},
    store::{Blob, Store, cannot_store},
};

/// The folder in [`Order::folder`] that gets the image's files.
pub const ROOT_FOLDER: &str = "root";
const REPORT_EVERY: Duration = Duration::from_millis(200);
/// The pauses before a download is tried again, from a registry that is busy or out of reach.
const RETRY_PAUSES: [Duration; 3] = [Duration::from_millis(200), Duration::from_secs(2), Duration::from_secs(10)];

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub reference: String,
    pub digest: Digest,
    pub login: Option<RegistryLogin>,
    /// An empty folder, which the account need not be able to reach.
    pub folder: PathBuf,
    pub account: Account,
    /// The most that the image may take, packed or unpacked.
    pub limit: Memory,
}

/// The account that runs the image's tasks, and gets its files.
#[derive(Clone, Serialize, Deserialize)]
pub struct Account {
    pub name: String,
    pub home: String,
    pub uid: u32,
    pub gid: u32,
    /// `None` if this is the agent's own account, which the process has already.
    pub groups: Option<Vec<u32>>,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// Both count the layers as they are packed.
    Progress {
        done: Memory,
        total: Memory,
    },
    Ended(Result<Pulled, Refusal>),
}

/// An image whose files are all on the disk.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pulled {
    pub size: Memory,
    /// Each is `NAME=VALUE`.
    pub env: Vec<String>,
}

/// The whole life of the process. It must have no other thread.
pub fn run() -> io::Result<()> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    // The parser's own message could quote the password.
    let order = serde_json::from_str(&line).map_err(|_| io::Error::other("only a node's agent runs this"))?;
    // A registry chooses some of the words, and the agent keeps the whole line in memory.
    let cut_short = |refusal: Refusal| refusal.code.because(shorten(&refusal.message, limits::NOTE_BYTES));
    report(&Report::Ended(pull(&order).map_err(cut_short)));
    Ok(())
}

fn report(report: &Report) {
    _ = writeln!(io::stdout(), "{}", serde_json::to_string(report).expect("a report has only text and numbers"));
}

fn node_fault(action: &str) -> impl Fn(io::Error) -> Refusal {
    move |error| Code::Unavailable.because(format!("cannot {action}: {error}"))
}

fn pull(order: &Order) -> Result<Pulled, Refusal> {
    let name = ImageName::of_job(&order.reference).map_err(|bad| Code::Invalid.because(bad.to_string()))?;
    let (root, mut download) = create_files(&order.folder, &order.account).map_err(node_fault("write to the cache"))?;
    rights::confine_to(&order.account).map_err(node_fault("give up root's rights"))?;
    thread::Builder::new().spawn(exit_when_input_ends).map_err(node_fault("start a thread"))?;

    let (Contents { defaults, layers }, store) = with_retries(|| {
        let mut store = Store::open(&name, order.login.as_ref())?;
        let document = store.manifest(&order.digest)?;
        Ok((manifest::read(&mut store, document, Architecture::Own)?, store))
    })?;
    let total = Memory(layers.iter().map(|layer| layer.size).fold(0, u64::saturating_add));
    if total > order.limit {
        return Err(layer::past_limit(order.limit));
    }
    let mut unpacker = Unpacker::new(root, order.limit);
    let mut done = 0;
    for layer in &layers {
        // Nothing of a layer is unpacked before all of it has matched its digest.
        with_retries(|| fetch(&store, layer, &mut download, done, total))?;
        done += layer.size;
        report(&Report::Progress { done: Memory(done), total });
        unpacker.apply(&download)?;
    }
    drop(download);

    let (root, size) = unpacker.finish();
    furnish::furnish(&root, &order.account).map_err(|error| {
        layer::blame(&error).because(format!("cannot prepare its /etc, /tmp and the like: {error}"))
    })?;
    rustix::fs::syncfs(&root.0).map_err(io::Error::from).map_err(node_fault("write the image to the disk"))?;
    Ok(Pulled { size, env: defaults.env })
}

/// Returns the image's root, and a file without a name for one layer at a time.
fn create_files(folder: &Path, account: &Account) -> io::Result<(Root, File)> {
    let root = folder.join(ROOT_FOLDER);
    fs::create_dir(&root)?;
    if account.groups.is_some() {
        std::os::unix::fs::chown(&root, Some(account.uid), Some(account.gid))?;
    }
    let path = folder.join("layer");
    let download = File::options().read(true).write(true).create_new(true).open(&path)?;
    fs::remove_file(path)?;
    Ok((Root(File::open(root)?.into()), download))
}

fn exit_when_input_ends() {
    _ = io::copy(&mut io::stdin(), &mut io::sink());
    process::exit(1);
}

fn with_retries<T>(mut download: impl FnMut() -> Result<T, Refusal>) -> Result<T, Refusal> {
    for pause in RETRY_PAUSES {
        match download() {
            Err(refusal) if refusal.code == Code::Conflict => thread::sleep(pause),
            result => return result,
        }
    }
    download()
}

/// Replaces the content of `file` with the layer, and rewinds it. `done` counts the layers before this one.
fn fetch(store: &Store, layer: &Blob, file: &mut File, done: u64, total: Memory) -> Result<(), Refusal> {
    file.set_len(0).and_then(|()| file.rewind()).map_err(cannot_store)?;
    report(&Report::Progress { done: Memory(done), total });
    store.copy_blob(layer, Reporting { file, done, total, reported: Instant::now() })?;
    file.rewind().map_err(cannot_store)
}

/// Writes to a file, and now and then tells the agent how far that has got.
struct Reporting<'a> {
    file: &'a File,
    done: u64,
    total: Memory,
    reported: Instant,
}

impl Write for Reporting<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.done += written as u64;
        if self.reported.elapsed() >= REPORT_EVERY {
            report(&Report::Progress { done: Memory(self.done), total: self.total });
            self.reported = Instant::now();
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
