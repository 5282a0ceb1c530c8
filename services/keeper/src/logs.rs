//! Capped logs.
//!
//! A stream is a few segment files, each named for the offset at which it begins. The oldest is deleted to make room, so
//! the end of the output is what is kept, and a reader can tell from the names exactly how much it has missed.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use neap_messages::{
    Memory, limits,
    logs::{self, Chunk, Cursor, Output, Outputs, ReadLogs, Streams},
};
use serde::{Deserialize, Serialize};

use crate::NodeDir;

const SEGMENTS: u64 = 4;
/// The logs of an attempt that wrote this recently are not swept.
const RECENT: Duration = Duration::from_secs(600);

pub struct LogWriter {
    folder: PathBuf,
    stream: &'static str,
    segment_bytes: u64,
    written: u64,
    /// Opened at the first write, so that a silent task costs no files.
    file: Option<File>,
    /// Where each kept segment begins.
    starts: Vec<u64>,
    has_failed: bool,
}

/// How far a [`LogWriter`] has got.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Position {
    written: u64,
    starts: Vec<u64>,
    /// Whether the next byte goes into the last segment.
    is_mid_segment: bool,
    #[serde(default)]
    has_failed: bool,
}

impl LogWriter {
    pub fn new(folder: PathBuf, stream: &'static str, cap: Memory) -> Self {
        Self::resume(folder, stream, cap, Position::default())
    }

    /// Carries on where another writer stopped.
    pub fn resume(folder: PathBuf, stream: &'static str, cap: Memory, position: Position) -> Self {
        let Position { written, starts, is_mid_segment, has_failed } = position;
        let mut file = None;
        if is_mid_segment && let Some(start) = starts.last() {
            file = File::options().append(true).open(segment(&folder, stream, *start)).ok();
        }
        Self { folder, stream, segment_bytes: (cap.0 / SEGMENTS).max(1), written, file, starts, has_failed }
    }

    pub fn position(&self) -> Position {
        Position {
            written: self.written,
            starts: self.starts.clone(),
            is_mid_segment: self.file.is_some(),
            has_failed: self.has_failed,
        }
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    /// Whether the last bytes could not be stored.
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// How far a reader may lag and still miss nothing, even if half as much again is written at once.
    pub fn safe_lag(&self) -> u64 {
        2 * self.segment_bytes
    }

    /// What cannot be stored, on a full disk say, is counted all the same, so that readers see the gap.
    pub fn write(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let room = self.segment_bytes - self.written % self.segment_bytes;
            let (now, later) = bytes.split_at(bytes.len().min(room as usize));
            self.has_failed = self.store(now).is_err();
            if self.has_failed || now.len() as u64 == room {
                self.file = None;
            }
            self.written += now.len() as u64;
            bytes = later;
        }
    }

    fn store(&mut self, bytes: &[u8]) -> io::Result<()> {
        if let Some(file) = &mut self.file {
            return file.write_all(bytes);
        }
        if self.starts.len() as u64 == SEGMENTS {
            _ = fs::remove_file(segment(&self.folder, self.stream, self.starts.remove(0)));
        }
        fs::create_dir_all(&self.folder)?;
        let file = self.file.insert(File::create(segment(&self.folder, self.stream, self.written))?);
        self.starts.push(self.written);
        file.write_all(bytes)
    }
}

fn segment(folder: &Path, stream: &str, start: u64) -> PathBuf {
    folder.join(format!("{stream}.{start}"))
}

pub fn read(folder: &Path, cursor: Cursor) -> io::Result<Output> {
    read_at_most(folder, cursor, Streams { stdout: limits::PAGE_BYTES, stderr: limits::PAGE_BYTES })
}

/// Reads the logs in turn, until they have `max_bytes` together. One that cannot be read is left out.
pub fn read_many(dir: &NodeDir, reads: &[logs::Read], max_bytes: usize) -> Outputs {
    let mut outputs = Outputs::default();
    let mut room = max_bytes.min(ReadLogs::REPLY_BYTES);
    for logs::Read { attempt, cursor } in reads {
        // Each stream gets a part of the room, so that a chunk is empty only if there is nothing to read.
        let most = Streams { stdout: room - room / 3, stderr: room / 3 };
        if most.stderr == 0 {
            break;
        }
        if let Ok(output) = read_at_most(&dir.logs(*attempt), *cursor, most) {
            room -= output.stdout.bytes.len() + output.stderr.bytes.len();
            let is_cut = output.stdout.next < output.stdout.end && output.stdout.bytes.len() == most.stdout;
            outputs.tasks.push((attempt.index, output));
            // The rest would get ever smaller pieces, each of which costs its reader another request.
            if is_cut && room < limits::PAGE_BYTES / 8 {
                break;
            }
        }
    }
    outputs
}

fn read_at_most(folder: &Path, cursor: Cursor, most: Streams<usize>) -> io::Result<Output> {
    let stdout = read_stream(folder, "stdout", cursor.from.stdout, cursor.tail, most.stdout)?;
    let stderr = read_stream(folder, "stderr", cursor.from.stderr, cursor.tail, most.stderr)?;
    Ok(Output { stdout, stderr })
}

fn read_stream(folder: &Path, stream: &str, from: u64, tail: Option<u64>, most: usize) -> io::Result<Chunk> {
    let segments = open_segments(folder, stream)?;
    let end = segments.last().map_or(0, |last| last.end);
    let from = from.max(end.saturating_sub(tail.unwrap_or(u64::MAX)));
    let mut chunk = Chunk { offset: from, next: from, end, bytes: Vec::new() };
    for Segment { start, end, mut file } in segments.into_iter().filter(|segment| segment.end > from) {
        if chunk.bytes.is_empty() {
            chunk.offset = from.max(start);
            chunk.next = chunk.offset;
        } else if start != chunk.next {
            break;
        }
        file.seek(SeekFrom::Start(chunk.next - start))?;
        let wanted = (end - chunk.next).min((most - chunk.bytes.len()) as u64);
        chunk.bytes.reserve_exact(wanted as usize);
        chunk.next += file.take(wanted).read_to_end(&mut chunk.bytes)? as u64;
    }
    Ok(chunk)
}

struct Segment {
    start: u64,
    end: u64,
    file: File,
}

/// The writer may delete a segment at any moment, but one that is open can still be read.
fn open_segments(folder: &Path, stream: &str) -> io::Result<Vec<Segment>> {
    let mut segments = Vec::new();
    for path in entries(folder)?.into_iter().filter(|path| path.file_stem().is_some_and(|stem| stem == stream)) {
        let start = path.extension().and_then(|start| start.to_str()?.parse::<u64>().ok());
        match (start, File::open(&path)) {
            (Some(start), Ok(file)) => segments.push(Segment { start, end: start + file.metadata()?.len(), file }),
            (_, Err(error)) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    segments.sort_by_key(|segment| segment.start);
    Ok(segments)
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(folder) {
        Ok(entries) => entries.map(|entry| Ok(entry?.path())).collect(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

/// Deletes the logs that were written longest ago, other than those in `spare`, until the rest take at most `total`.
pub fn sweep(root: &Path, total: Memory, spare: &[PathBuf], now: SystemTime) -> io::Result<()> {
    let mut attempts = Vec::new();
    for job in entries(root)? {
        for attempt in entries(&job)?.into_iter().filter(|attempt| !spare.contains(attempt)) {
            let files: Vec<fs::Metadata> = entries(&attempt)?.iter().filter_map(|file| file.metadata().ok()).collect();
            let written = files.iter().filter_map(|file| file.modified().ok()).max().unwrap_or(now);
            let bytes: u64 = files.iter().chain(&attempt.metadata()).map(|file| file.blocks() * 512).sum();
            attempts.push((written, bytes, attempt));
        }
    }
    attempts.sort();
    let mut held: u64 = attempts.iter().map(|(_, bytes, _)| bytes).sum();
    for (written, bytes, attempt) in attempts {
        if held <= total.0 || written + RECENT > now {
            break;
        }
        fs::remove_dir_all(&attempt)?;
        if let Some(job) = attempt.parent() {
            // This fails while the job's folder holds another attempt.
            _ = fs::remove_dir(job);
        }
        held -= bytes;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn stdout(folder: &Path, from: u64, tail: Option<u64>) -> Chunk {
        read(folder, Cursor { from: Streams { stdout: from, stderr: 0 }, tail, consume: false }).unwrap().stdout
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_end_of_the_output_is_kept_within_the_cap(
            writes in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..300), 0..12),
            tail in 0..50u64,
        ) {
            let folder = tempfile::tempdir().unwrap();
            let mut log = LogWriter::new(folder.path().into(), "stdout", Memory(400));
            for (number, bytes) in writes.iter().enumerate() {
                if number % 3 == 2 {
                    log = LogWriter::resume(folder.path().into(), "stdout", Memory(400), log.position());
                }
                log.write(bytes);
            }
            let all = writes.concat();

            let kept = stdout(folder.path(), 0, None);
            prop_assert_eq!(&kept.bytes, &all[kept.offset as usize..]);
            prop_assert!((all.len().min(300)..=400).contains(&kept.bytes.len()));
            prop_assert_eq!((kept.next, kept.end), (all.len() as u64, all.len() as u64));
            prop_assert_eq!(stdout(folder.path(), 0, Some(tail)).bytes, &all[all.len().saturating_sub(tail as usize)..]);
        }
    }

    #[test]
    fn a_sweep_deletes_the_oldest_logs_but_not_those_of_running_tasks() {
        let root = tempfile::tempdir().unwrap();
        let folders = ["1/0.1", "2/0.1", "3/0.1"].map(|name| root.path().join(name));
        let start = SystemTime::now();
        for (age, folder) in (0..).zip(&folders) {
            LogWriter::new(folder.clone(), "stdout", Memory::mib(8)).write(&[b'x'; 1 << 20]);
            File::open(folder.join("stdout.0")).unwrap().set_modified(start + Duration::from_secs(age)).unwrap();
        }
        let limit = Memory(3 << 19);

        sweep(root.path(), limit, &folders[..1], start).unwrap();
        assert_eq!(folders.each_ref().map(|folder| folder.exists()), [true, true, true]);

        sweep(root.path(), limit, &folders[..1], start + 2 * RECENT).unwrap();
        assert_eq!(folders.each_ref().map(|folder| folder.exists()), [true, false, true]);
    }
}
