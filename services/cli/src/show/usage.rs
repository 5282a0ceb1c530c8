//! `neap usage`.

use std::io::{self, Write};

use clap::Args;
use neap_messages::{
    Memory, Millis, Timestamp,
    usage::{AskUsage, UsageBy, UsageRow},
};
use serde_json::json;

use crate::{
    failure::{Failure, Outcome, exit},
    flags::time,
    global::Global,
    print,
    words::{cell, rounded},
};

const SECONDS_PER_HOUR: f64 = 3600.0;

/// The fields of a [`UsageRow`], in their order.
const CSV_HEADER: [&str; 14] = [
    "key",
    "cpu_seconds",
    "cpu_booked_seconds",
    "mem_booked_byte_seconds",
    "mem_used_byte_seconds",
    "gpu_seconds",
    "run_seconds",
    "harvested_cpu_seconds",
    "lost_cpu_seconds",
    "attempts",
    "jobs",
    "jobs_succeeded",
    "jobs_failed",
    "jobs_cancelled",
];

#[derive(Args)]
pub struct UsageArgs {
    /// What each row stands for: user, queue, kind or node
    #[arg(long, value_name = "KEY", default_value = "user")]
    by: UsageBy,
    /// From this time on: a length of time like 30d, or a time like 2030-01-01 or 08:00 [default: from the beginning]
    #[arg(long, value_name = "T", value_parser = time::past)]
    since: Option<Timestamp>,
    /// Up to this time. A date means the start of that day [default: now]
    #[arg(long, value_name = "T", value_parser = time::past)]
    until: Option<Timestamp>,
    /// Print CSV, for a spreadsheet
    #[arg(long)]
    csv: bool,
}

pub async fn usage(global: &Global, args: &UsageArgs) -> Outcome {
    if args.csv && global.json {
        return Err(Failure::usage("choose either --csv or --json"));
    }
    let client = &global.connect().await?;
    let rows = client.usage(AskUsage::new(args.by, args.since, args.until)).await?;
    if global.json {
        print::json(&json!({ "rows": rows }));
    } else if args.csv {
        if let Err(error) = print_csv(rows) {
            return print::cannot_write(&error);
        }
    } else if rows.is_empty() {
        print::line("nothing was used in that time");
    } else {
        print_table(args.by, &rows);
    }
    Ok(exit::DONE)
}

fn print_csv(rows: Vec<UsageRow>) -> io::Result<()> {
    // The header is written by hand, since the writer would leave it out if there is no row.
    let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
    writer.write_record(CSV_HEADER)?;
    for row in rows {
        writer.serialize(UsageRow { key: as_spreadsheet_text(&row.key), ..row })?;
    }
    writer.flush()?;
    io::stdout().write_all(writer.get_ref())
}

/// A spreadsheet takes a cell for a formula, a number or a date unless it begins with a letter. An apostrophe marks it as text.
fn as_spreadsheet_text(key: &str) -> String {
    let text = print::plain(key);
    if text.starts_with(char::is_alphabetic) || text == UsageRow::OTHER { text } else { format!("'{text}") }
}

fn print_table(by: UsageBy, rows: &[UsageRow]) {
    let time = |seconds: f64| rounded(Millis((seconds * 1000.0).round() as u64));
    let time_if_any = |seconds: f64| if seconds > 0.0 { time(seconds) } else { String::new() };
    let line = |row: &UsageRow| {
        [
            row.key.clone(),
            time(row.cpu_seconds),
            time(row.cpu_booked_seconds),
            memory_over_time(row.mem_used_byte_seconds),
            memory_over_time(row.mem_booked_byte_seconds),
            time_if_any(row.gpu_seconds),
            time_if_any(row.harvested_cpu_seconds),
            time_if_any(row.lost_cpu_seconds),
            row.attempts.to_string(),
            cell(row.jobs),
            cell(row.jobs_succeeded),
            cell(row.jobs_failed),
            cell(row.jobs_cancelled),
        ]
    };
    let key = by.to_string().to_uppercase();
    let header = [
        &key,
        "CPU USED",
        "CPU BOOKED",
        "MEM USED",
        "MEM BOOKED",
        "GPU",
        "HARVESTED",
        "LOST",
        "ATTEMPTS",
        "JOBS",
        "SUCCEEDED",
        "FAILED",
        "CANCELLED",
    ];
    print::table(header, rows.iter().map(line));
}

/// "1.5G·h" is as much as 1.5G for an hour.
fn memory_over_time(byte_seconds: f64) -> String {
    format!("{}·h", Memory((byte_seconds / SECONDS_PER_HOUR).round() as u64))
}
