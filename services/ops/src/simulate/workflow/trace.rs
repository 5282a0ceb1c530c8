//! Reading the tasks of a workflow, from Nextflow's trace file or from a plain table.

use std::{path::Path, time::Duration};

use csv::StringRecord;
use neap_messages::{Cpu, KindName, Memory, Millis, Refusal, Resources, resize::SizeRange, shorten};
use neap_sim::workflow::Task;

use super::nextflow;
use crate::simulate::table::{self, Column, Table};

const PLAIN_COLUMNS: [&str; 5] = ["task", "run_s", "cpus", "requested_mib", "peak_rss_mib"];
const MOST_TASKS: usize = 50_000;
/// The run times of all tasks together.
const LONGEST: Duration = Duration::from_secs(10 * 366 * 86_400);
/// Only a task that is shorter than this can really have had a peak of 0.
const SURELY_MEASURED_AFTER: Duration = Duration::from_secs(10);
const KIND_BYTES: usize = 200;

#[derive(Debug, PartialEq)]
pub struct Trace {
    /// In the order in which they were submitted.
    pub tasks: Vec<Task>,
    pub warnings: Vec<String>,
}

/// One task, as the file has it.
pub struct Row {
    pub process: String,
    /// When it was submitted, in any unit. Zero if the file does not say.
    pub submitted: f64,
    pub cpus: f64,
    pub requested: Option<Memory>,
    pub peak: Option<Memory>,
    pub run_time: Duration,
}

pub fn read(path: &Path) -> Result<Trace, Refusal> {
    table::read_file(path, parse)
}

fn parse(text: &str) -> Result<Trace, String> {
    let table = Table::new(text)?;
    let nextflow = nextflow::Columns::find(&table)?;
    let plain = if nextflow.is_none() { Some((table.columns(PLAIN_COLUMNS)?, table.find("submit_s")?)) } else { None };
    let mut tasks = Vec::new();
    let mut counts = Counts::default();
    table.for_each_row(|cells| {
        let row = match (&nextflow, plain) {
            (Some(columns), _) => columns.read(cells)?,
            (None, Some((columns, submitted))) => Some(read_plain(cells, columns, submitted)?),
            (None, None) => unreachable!("a table that is not Nextflow's is plain"),
        };
        match row {
            Some(row) => tasks.push((row.submitted, task_of(&row, &mut counts)?)),
            None => counts.unfinished += 1,
        }
        if tasks.len() > MOST_TASKS {
            return Err(format!("the limit is {MOST_TASKS} tasks"));
        }
        Ok(())
    })?;
    if tasks.is_empty() {
        return Err("it has no task that has completed".into());
    }
    if counts.without_peak == tasks.len() {
        return Err("no task has a peak_rss, so nothing is known of the memory that they use".into());
    }
    if tasks.iter().map(|(_, task)| task.run_time.min(2 * LONGEST)).sum::<Duration>() > LONGEST {
        return Err(format!("the limit for the run times of all tasks together is {}", Millis::from(LONGEST)));
    }
    tasks.sort_by(|(one, _), (other, _)| one.total_cmp(other));
    Ok(Trace { tasks: tasks.into_iter().map(|(_, task)| task).collect(), warnings: counts.warnings() })
}

fn read_plain(cells: &StringRecord, columns: [Column; 5], submitted: Option<Column>) -> Result<Row, String> {
    let [task, run_s, cpus, requested_mib, peak_rss_mib] = columns;
    let memory = |mib: f64| Some(Memory((mib * Memory::mib(1).0 as f64) as u64));
    Ok(Row {
        process: task.text(cells)?.into(),
        submitted: submitted.map_or(Ok(0.0), |column| column.number(cells))?,
        cpus: cpus.number(cells)?,
        requested: memory(requested_mib.number(cells)?),
        peak: memory(peak_rss_mib.number(cells)?),
        run_time: Duration::from_secs_f64(run_s.number(cells)?),
    })
}

/// The tasks that could not be taken as they are.
#[derive(Default)]
struct Counts {
    unfinished: usize,
    without_request: usize,
    without_peak: usize,
    above_request: usize,
}

fn task_of(row: &Row, counts: &mut Counts) -> Result<Task, String> {
    let requested = row.requested.filter(|requested| *requested > Memory(0));
    let measured = row.peak.filter(|peak| *peak > Memory(0) || row.run_time < SURELY_MEASURED_AFTER);
    // A task whose peak is not known may have used all that it asked for.
    let peak = measured.or(requested).unwrap_or_default();
    counts.without_peak += usize::from(measured.is_none());
    counts.without_request += usize::from(requested.is_none());
    counts.above_request += usize::from(requested.is_some_and(|requested| peak > requested));

    let cpu = Cpu((row.cpus * Cpu::cores(1).0 as f64).round() as u64);
    let requested = Resources::new(cpu, requested.unwrap_or_default().max(peak)).join(&SizeRange::SMALLEST);
    requested.validate().map_err(|refusal| refusal.message)?;
    let kind: KindName = shorten(&row.process, KIND_BYTES).parse().map_err(|bad| format!("{bad}"))?;
    Ok(Task { kind, requested, peak, run_time: row.run_time })
}

impl Counts {
    fn warnings(&self) -> Vec<String> {
        let all = [
            (self.unfinished, "tasks that did not complete, or have no run time", "They are left out"),
            (self.without_request, "tasks that requested no memory", "Each counts as having requested its peak"),
            (
                self.above_request,
                "tasks that used more than they requested",
                "Each counts as having requested its peak",
            ),
            (self.without_peak, "tasks without a peak", "Each counts as having used all that it requested"),
        ];
        let found = all.into_iter().filter(|(count, ..)| *count > 0);
        found.map(|(count, which, consequence)| format!("{which}: {count}. {consequence}")).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &str = "task,submit_s,run_s,cpus,requested_mib,peak_rss_mib
QC:FASTQC,0,0.35,1,512,0.5
ALIGN,60,3723,12,73728,1536
";
    const NEXTFLOW: &str = "task_id\tname\tstatus\tsubmit\trealtime\tcpus\tmemory\tpeak_rss
2\tALIGN (sample (1), x)\tCOMPLETED\t2024-05-01 10:01:00.000\t1h 2m 3s\t12\t72 GB\t1.5 GB
1\tQC:FASTQC\tCACHED\t2024-05-01 10:00:00.000\t350ms\t1\t512 MB\t512 KB
";
    const NEXTFLOW_RAW: &str = "process,status,submit,realtime,cpus,memory,peak_rss
ALIGN,COMPLETED,1714557660000,3723000,12,77309411328,1610612736
QC:FASTQC,COMPLETED,1714557600000,350,1,536870912,524288
";

    #[test]
    fn nextflow_s_units_and_its_raw_numbers_give_the_same_tasks_as_a_plain_table() {
        let plain = parse(PLAIN).unwrap();
        assert_eq!(plain.tasks[1].requested, Resources::new(Cpu::cores(12), Memory::gib(72)));
        assert_eq!(plain.tasks[1].peak, Memory::mib(1536));
        assert_eq!(plain.warnings, [""; 0]);
        assert_eq!(parse(NEXTFLOW).unwrap(), plain);
        assert_eq!(parse(NEXTFLOW_RAW).unwrap(), plain);
        assert_eq!(parse(&NEXTFLOW.replace('\n', "\r\n")).unwrap(), plain);
    }

    #[test]
    fn what_is_left_out_or_changed_is_counted_in_a_warning() {
        let odd = "3\tA\tFAILED\t-\t-\t1\t1 GB\t-
4\tB\tCOMPLETED\t2024-05-01 11:00:00.000\t1s\t1\t-\t2 GB
5\tC\tCOMPLETED\t2024-05-01 12:00:00.000\t1d 1.5s\t1\t1 GB\t3 GB
6\tD\tCOMPLETED\t2024-05-01 13:00:00.000\t0ms\t1\t4 GB\t-
7\tE\tCOMPLETED\t2024-05-01 14:00:00.000\t1m\t-\t5 GB\t0
8\tF\tCOMPLETED\t-\t-\t1\t1 GB\t-
";
        let trace = parse(&format!("{NEXTFLOW}{odd}")).unwrap();
        for (task, gib) in trace.tasks[2..].iter().zip([2, 3, 4, 5]) {
            assert_eq!(task.requested.mem, Memory::gib(gib));
            assert_eq!(task.peak, Memory::gib(gib));
        }
        assert_eq!(trace.tasks.len(), 6);
        assert_eq!(trace.warnings.len(), 4, "{:?}", trace.warnings);
    }

    #[test]
    fn a_problem_is_named_with_its_line() {
        for (text, from, to, problem) in [
            (NEXTFLOW, "\tmemory", "\trss", "trace.fields"),
            (NEXTFLOW, "1.5 GB", "1,5 GB", "line 2: peak_rss is \"1,5 GB\""),
            (NEXTFLOW, "350ms", "soon", "line 3: realtime is \"soon\""),
            (NEXTFLOW, "2024-05-01 10:01", "01/05/24 10:01", "line 2: submit is"),
            (NEXTFLOW, "CACHED", "done", "line 3: status is \"done\""),
            (PLAIN, "run_s", "time", "there is no column named run_s"),
            (PLAIN, "3723", "-1", "line 3: run_s is \"-1\""),
            (PLAIN, "3723", "999999999999", "the limit for the run times"),
        ] {
            let said = parse(&text.replace(from, to)).unwrap_err();
            assert!(said.contains(problem), "{said}");
        }
    }
}
