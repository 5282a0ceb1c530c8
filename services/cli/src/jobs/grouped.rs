//! Keeping each task's output together, for `neap run --group`.

use std::{
    collections::BTreeMap,
    env,
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write},
};

use neap_client::{Gap, Sink};
use neap_messages::{TaskIndex, limits, logs::Streams};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::SpooledTempFile;

/// A stream that is longer than this waits in a temporary file.
const BYTES_IN_MEMORY: usize = 256 * 1024;

/// Holds a task's output back until the task has ended.
pub struct Grouped<S> {
    sink: S,
    held: BTreeMap<TaskIndex, Streams<SpooledTempFile>>,
}

impl<S> Grouped<S> {
    pub fn new(sink: S) -> Self {
        // Each running task can take two files.
        let maximum = getrlimit(Resource::Nofile).maximum;
        _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        Self { sink, held: BTreeMap::new() }
    }
}

impl<S: Sink> Sink for Grouped<S> {
    async fn write(&mut self, index: TaskIndex, bytes: Streams<Vec<u8>>) -> io::Result<()> {
        let spool = || SpooledTempFile::new(BYTES_IN_MEMORY);
        let held = self.held.entry(index).or_insert_with(|| Streams { stdout: spool(), stderr: spool() });
        let cannot_hold =
            |error| io::Error::other(format!("--group keeps it in {}: {error}", env::temp_dir().display()));
        held.stdout.write_all(&bytes.stdout).map_err(cannot_hold)?;
        held.stderr.write_all(&bytes.stderr).map_err(cannot_hold)
    }

    async fn finish(&mut self, index: TaskIndex) -> io::Result<()> {
        let Some(Streams { stdout, stderr }) = self.held.remove(&index) else { return Ok(()) };
        for (mut held, is_stdout) in [(stdout, true), (stderr, false)] {
            held.rewind()?;
            let mut held = BufReader::new(held);
            while let Some(lines) = next_lines(&mut held)? {
                let (stdout, stderr) = if is_stdout { (lines, Vec::new()) } else { (Vec::new(), lines) };
                self.sink.write(index, Streams { stdout, stderr }).await?;
            }
        }
        self.sink.finish(index).await
    }

    fn gap(&mut self, gap: Gap) {
        self.sink.gap(gap);
    }

    fn start_over(&mut self, index: TaskIndex, bytes: u64) -> bool {
        let Some(Streams { stdout, .. }) = self.held.get_mut(&index) else { return false };
        stdout.seek(SeekFrom::End(-(bytes as i64))).and_then(|start| stdout.set_len(start)).is_ok()
    }
}

/// About a page, up to the end of a line. `None` at the end.
fn next_lines(held: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut lines = Vec::new();
    held.take(limits::PAGE_BYTES as u64).read_to_end(&mut lines)?;
    held.take(limits::PAGE_BYTES as u64).read_until(b'\n', &mut lines)?;
    Ok(Some(lines).filter(|lines| !lines.is_empty()))
}
