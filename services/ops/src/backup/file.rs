//! The format of a backup: a line that names it, and then records.
//!
//! A record is its length, as 8 big-endian bytes, and a frame of [`neap_messages::stored`]. Each frame has the checksum of
//! the one before, and the last is [`Record::End`]. So no byte can change, move or go missing unnoticed.

use std::io::{self, Read, Write};

use bytes::Bytes;
use neap_messages::{
    Timestamp, codec,
    stored::{Format, Unreadable},
};
use serde::{Deserialize, Serialize};

pub const FIRST_LINE: &[u8] = b"neap backup\n";
const FORMAT: Format = Format(1);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    /// The journal starts again from this snapshot, or from an empty ledger. A backup that has fallen behind the trimming
    /// of the journal has several, and only the last counts.
    Start(Option<Bytes>),
    /// The next batch of the journal.
    Batch(Bytes),
    Input {
        name: String,
        bytes: Bytes,
    },
    /// The next message of the events' stream.
    Events(Bytes),
    End {
        taken: Timestamp,
        lost_inputs: Vec<String>,
    },
}

pub struct Writer<W> {
    output: W,
    previous: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(mut output: W) -> io::Result<Self> {
        output.write_all(FIRST_LINE)?;
        Ok(Self { output, previous: 0 })
    }

    pub fn write(&mut self, record: &Record) -> io::Result<()> {
        let (frame, checksum) = FORMAT.frame(|bytes| codec::append(bytes, &(self.previous, record)));
        self.previous = checksum;
        self.output.write_all(&(frame.len() as u64).to_be_bytes())?;
        self.output.write_all(&frame)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Flaw {
    #[error("it is not a backup of neap")]
    Foreign,
    #[error("it is damaged: it ends too early")]
    Short,
    #[error("it is damaged: its parts are not in the order in which they were written")]
    Disordered,
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct Reader<R> {
    /// Its limit is what is left of the file, so a damaged length cannot make the reader take the memory for more.
    input: io::Take<R>,
    previous: u64,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R, length: u64) -> Result<Self, Flaw> {
        let mut reader = Self { input: input.take(length), previous: 0 };
        if length < FIRST_LINE.len() as u64 || reader.read_bytes(FIRST_LINE.len() as u64)? != FIRST_LINE {
            return Err(Flaw::Foreign);
        }
        Ok(reader)
    }

    /// Call this until it gives [`Record::End`].
    pub fn read(&mut self) -> Result<Record, Flaw> {
        let length = self.read_bytes(size_of::<u64>() as u64)?;
        let frame = self.read_bytes(u64::from_be_bytes(length.try_into().expect("that many bytes were read")))?;
        let (body, checksum) = FORMAT.unframe(&frame)?;
        let (previous, record): (u64, Record) = codec::decode(body).map_err(Unreadable::from)?;
        let goes_on_after_end = matches!(record, Record::End { .. }) && self.input.limit() > 0;
        if previous != self.previous || goes_on_after_end {
            return Err(Flaw::Disordered);
        }
        self.previous = checksum;
        Ok(record)
    }

    /// Stands for all that has been read so far.
    pub fn checksum(&self) -> u64 {
        self.previous
    }

    fn read_bytes(&mut self, count: u64) -> Result<Vec<u8>, Flaw> {
        if count > self.input.limit() {
            return Err(Flaw::Short);
        }
        let mut bytes = vec![0; count as usize];
        self.input.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    const SEEDS: u64 = 20;

    fn some_records(rng: &mut Rng) -> Vec<Record> {
        let mut records = Vec::new();
        for _ in 0..rng.usize(1..6) {
            let bytes: Bytes = (0..rng.usize(..40)).map(|_| rng.u8(..)).collect();
            records.push(match rng.u8(..5) {
                0 => Record::Start(None),
                1 => Record::Start(Some(bytes)),
                2 => Record::Batch(bytes),
                3 => Record::Input { name: "ada/upload/1".into(), bytes },
                _ => Record::Events(bytes),
            });
        }
        records.push(Record::End { taken: Timestamp::default(), lost_inputs: Vec::new() });
        records
    }

    fn encode(records: &[Record]) -> Vec<u8> {
        let mut writer = Writer::new(Vec::new()).unwrap();
        for record in records {
            writer.write(record).unwrap();
        }
        writer.output
    }

    fn decode(file: &[u8]) -> Result<Vec<Record>, Flaw> {
        let mut reader = Reader::new(file, file.len() as u64)?;
        let mut records = Vec::new();
        while !matches!(records.last(), Some(Record::End { .. })) {
            records.push(reader.read()?);
        }
        Ok(records)
    }

    #[test]
    fn records_are_read_as_they_were_written() {
        for seed in 0..SEEDS {
            let records = some_records(&mut Rng::with_seed(seed));
            assert_eq!(decode(&encode(&records)).unwrap(), records, "seed {seed}");
        }
    }

    #[test]
    fn a_file_that_is_changed_cut_or_lengthened_anywhere_is_refused() {
        for seed in 0..SEEDS {
            let mut rng = Rng::with_seed(seed);
            let file = encode(&some_records(&mut rng));
            for position in 0..file.len() {
                let mut changed = file.clone();
                changed[position] ^= rng.u8(1..);
                assert!(decode(&changed).is_err(), "seed {seed}: byte {position} was changed");
                assert!(decode(&file[..position]).is_err(), "seed {seed}: it was cut at byte {position}");
            }
            assert!(decode(&[&file[..], &[0]].concat()).is_err(), "seed {seed}: a byte was added");
        }
    }

    /// The checksums here are right, so the bytes reach the decoder of records.
    #[test]
    fn a_whole_frame_that_holds_a_garbled_record_is_read_or_refused_as_unreadable() {
        let mut refused = 0;
        for seed in 0..100 * SEEDS {
            let mut rng = Rng::with_seed(seed);
            let mut body = codec::encode(&(0u64, &some_records(&mut rng)[0]));
            for _ in 0..rng.usize(1..4) {
                let position = rng.usize(..body.len());
                body[position] = rng.u8(..);
            }
            let (frame, _) = FORMAT.frame(|bytes| bytes.extend(&body));
            let file = [FIRST_LINE, &(frame.len() as u64).to_be_bytes(), &frame].concat();
            match Reader::new(&file[..], file.len() as u64).unwrap().read() {
                Ok(_) => {}
                Err(Flaw::Unreadable(_) | Flaw::Disordered) => refused += 1,
                Err(other) => panic!("seed {seed}: {other}"),
            }
        }
        assert!(refused > 0);
    }

    #[test]
    fn a_file_that_lacks_a_whole_record_is_refused() {
        for seed in 0..SEEDS {
            let records = some_records(&mut Rng::with_seed(seed));
            for missing in 0..records.len() - 1 {
                let before = encode(&records[..missing]);
                let after = encode(&records).split_off(encode(&records[..=missing]).len());
                assert!(matches!(decode(&[before, after].concat()), Err(Flaw::Disordered)), "seed {seed}");
            }
        }
    }
}
