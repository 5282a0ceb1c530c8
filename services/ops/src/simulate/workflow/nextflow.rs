//! The columns and units of Nextflow's trace file. With `trace.raw` it has plain bytes and milliseconds instead.

use std::time::Duration;

use csv::StringRecord;
use jiff::{civil::DateTime, tz::TimeZone};
use neap_messages::{Memory, Millis};

use super::trace::Row;
use crate::simulate::table::{Column, Table};

/// Nextflow's mark for a figure that it does not have.
const UNKNOWN: &str = "-";
const DEFAULT_CPUS: f64 = 1.0;

pub struct Columns {
    /// `process`, or else `name`, which is the process followed by a tag in brackets.
    process: Column,
    status: Option<Column>,
    submit: Option<Column>,
    realtime: Column,
    cpus: Column,
    memory: Column,
    peak_rss: Column,
}

impl Columns {
    /// `None` if the table is not Nextflow's.
    pub fn find(table: &Table) -> Result<Option<Self>, String> {
        if table.find("realtime")?.is_none() && table.find("peak_rss")?.is_none() && table.find("task_id")?.is_none() {
            return Ok(None);
        }
        let required = |name| {
            table.find(name)?.ok_or_else(|| {
                format!(
                    "there is no column named {name}: in nextflow.config, set trace.fields = \
                     'name,status,submit,realtime,cpus,memory,peak_rss', and run the workflow again, with -resume if you like"
                )
            })
        };
        Ok(Some(Self {
            process: table.find("process")?.map_or_else(|| required("name"), Ok)?,
            status: table.find("status")?,
            submit: table.find("submit")?,
            realtime: required("realtime")?,
            cpus: required("cpus")?,
            memory: required("memory")?,
            peak_rss: required("peak_rss")?,
        }))
    }

    /// `None` for a task that did not complete, or has no run time.
    pub fn read(&self, cells: &StringRecord) -> Result<Option<Row>, String> {
        if let Some(status) = self.status {
            match status.text(cells)?.to_ascii_uppercase().as_str() {
                "COMPLETED" | "CACHED" => {}
                "FAILED" | "ABORTED" | "NEW" | "SUBMITTED" | "RUNNING" => return Ok(None),
                _ => return Err(status.is_not(status.text(cells)?, "a status of Nextflow's")),
            }
        }
        if self.realtime.text(cells)? == UNKNOWN {
            return Ok(None);
        }
        let name = self.process.text(cells)?;
        Ok(Some(Row {
            process: name.split_once(" (").map_or(name, |(process, _)| process).into(),
            submitted: self.submit.map_or(Ok(0.0), |column| moment(column, cells))?,
            cpus: if self.cpus.text(cells)? == UNKNOWN { DEFAULT_CPUS } else { self.cpus.number(cells)? },
            requested: memory(self.memory, cells)?,
            peak: memory(self.peak_rss, cells)?,
            run_time: duration(self.realtime, cells)?,
        }))
    }
}

/// Reads an amount like `1.5 GB`. Nextflow's units are powers of 1,024, as neap's are.
fn memory(column: Column, cells: &StringRecord) -> Result<Option<Memory>, String> {
    let text = column.text(cells)?;
    if text == UNKNOWN {
        return Ok(None);
    }
    let amount = text.parse().map(Memory).or_else(|_| text.parse());
    amount.map(Some).map_err(|_| column.is_not(text, "an amount like 1.5 GB, or a whole number of bytes"))
}

/// Reads a time like `1h 2m 3s`, `2.5s` or `350ms`.
fn duration(column: Column, cells: &StringRecord) -> Result<Duration, String> {
    let text = column.text(cells)?;
    let time = text.parse().map(Millis).or_else(|_| text.parse());
    time.map(Millis::duration)
        .map_err(|_| column.is_not(text, "a time like 1h 2m 3s, or a whole number of milliseconds"))
}

/// Reads a date and time, and returns it in milliseconds.
fn moment(column: Column, cells: &StringRecord) -> Result<f64, String> {
    let text = column.text(cells)?;
    if text == UNKNOWN {
        return Ok(0.0);
    }
    if let Ok(millis) = text.parse::<u64>() {
        return Ok(millis as f64);
    }
    // Only the order matters, so any time zone will do.
    let time = text.parse::<DateTime>().and_then(|time| TimeZone::UTC.to_timestamp(time));
    time.map(|time| time.as_millisecond() as f64)
        .map_err(|_| column.is_not(text, "a time like 2030-01-31 12:00:00.000"))
}
