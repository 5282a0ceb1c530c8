//! Keeping a task's standard output whole when the task is interrupted and runs again.
//!
//! The sink cannot give back what it has got. But most programs write the same bytes each time, so the new attempt's
//! output is passed on only from where the old one's ended. A hash shows whether the two were the same up to there.

use xxhash_rust::xxh3::Xxh3;

#[derive(Default)]
pub struct Repeats {
    /// What the present attempt has written so far, whether it was passed on or skipped.
    bytes: u64,
    hash: Xxh3,
    /// The length and the hash of what an earlier attempt has passed on, until this one has got as far.
    expected: Option<(u64, u128)>,
}

/// The present attempt has not repeated what an earlier one passed on.
#[derive(Debug, PartialEq)]
pub struct Diverged;

impl Repeats {
    /// How much of this task's output the sink has, since the last attempt that failed.
    pub fn passed_on(&self) -> u64 {
        self.expected.map_or(self.bytes, |(bytes, _)| bytes)
    }

    /// Whether the present attempt has yet to catch up with an earlier one.
    pub fn is_behind(&self) -> bool {
        self.expected.is_some()
    }

    /// The state for the attempt that repeats this one.
    pub fn for_rerun(&self) -> Self {
        let expected = self.expected.unwrap_or((self.bytes, self.hash.digest128()));
        Self { expected: Some(expected).filter(|(bytes, _)| *bytes > 0), ..Self::default() }
    }

    /// Takes the attempt's next bytes, and returns those that the sink does not have.
    pub fn skip_known(&mut self, mut bytes: Vec<u8>) -> Result<Vec<u8>, Diverged> {
        if let Some((length, digest)) = self.expected {
            let known = bytes.len().min((length - self.bytes) as usize);
            self.add(&bytes[..known]);
            bytes.drain(..known);
            if self.bytes == length {
                if self.hash.digest128() != digest {
                    return Err(Diverged);
                }
                self.expected = None;
            }
        }
        self.add(&bytes);
        Ok(bytes)
    }

    fn add(&mut self, bytes: &[u8]) {
        self.hash.update(bytes);
        self.bytes += bytes.len() as u64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attempts_that_agree_add_up_to_one_output_however_they_are_cut() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..500 {
            let whole: Vec<u8> = (0..random.usize(0..200)).map(|_| random.u8(..)).collect();
            let mut repeats = Repeats::default();
            let mut passed = Vec::new();
            for end in [random.usize(..=whole.len()), random.usize(..=whole.len()), whole.len()] {
                repeats = repeats.for_rerun();
                for chunk in whole[..end].chunks(random.usize(1..50)) {
                    passed.extend(repeats.skip_known(chunk.to_vec()).unwrap());
                }
            }
            assert_eq!(passed, whole);
            assert!(!repeats.is_behind());
        }
    }

    #[test]
    fn a_rerun_that_differs_in_one_byte_is_noticed() {
        let mut first = Repeats::default();
        first.skip_known(b"started at 10:01\n".to_vec()).unwrap();
        assert_eq!(first.for_rerun().skip_known(b"started at 10:02\nresult\n".to_vec()), Err(Diverged));
    }
}
