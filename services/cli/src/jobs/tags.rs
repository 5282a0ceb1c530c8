//! Beginning each line of output with its task, for `--tag`.

use neap_messages::{JobId, TaskIndex, limits};

/// Tags one stream. It is given whole lines, except that a line which is longer than a page comes in pieces.
#[derive(Clone)]
pub struct Tagger {
    job: JobId,
    /// The task of whose long line only a part has come.
    in_mid_line: Option<TaskIndex>,
}

impl Tagger {
    pub fn new(job: JobId) -> Self {
        Self { job, in_mid_line: None }
    }

    /// A last line that has no end is given one, or the next task's tag would follow it.
    pub fn tag(&mut self, index: TaskIndex, lines: &[u8]) -> Vec<u8> {
        let tag = format!("{}/{index}\t", self.job);
        let mut tagged = Vec::new();
        for line in lines.split_inclusive(|byte| *byte == b'\n') {
            match self.in_mid_line.take() {
                Some(task) if task == index => {}
                Some(_) => tagged.extend(format!("\n{tag}").as_bytes()),
                None => tagged.extend(tag.as_bytes()),
            }
            tagged.extend(line);
            if line.ends_with(b"\n") {
                continue;
            }
            if line.len() >= limits::PAGE_BYTES {
                self.in_mid_line = Some(index);
            } else {
                tagged.push(b'\n');
            }
        }
        tagged
    }

    /// What is left to print of a task that has ended.
    pub fn finish(&mut self, index: TaskIndex) -> Vec<u8> {
        if self.in_mid_line != Some(index) {
            return Vec::new();
        }
        self.in_mid_line = None;
        b"\n".to_vec()
    }
}
