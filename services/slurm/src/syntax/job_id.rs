//! The ids of jobs, of an array's tasks and of steps.

use std::str::FromStr;

use neap_messages::{Indices, JobId, TaskIndex};

use super::{array::Array, digits, split_list};

/// Slurm gives each task of an array a plain id of its own. Here that is the job's id times this, plus the index. It is more
/// than any index, and more than the id of any job.
const TASK_IDS_PER_JOB: u64 = 10_000_000_000;

pub fn task_id(job: JobId, index: TaskIndex) -> u64 {
    job.0.saturating_mul(TASK_IDS_PER_JOB).saturating_add(index.0.into())
}

/// What a command's argument names: `29`, `29_1`, `29_[1-3]`, a task's plain id, or any of those with a step, as in `29.0`.
#[derive(Clone, Debug, PartialEq)]
pub struct Selection {
    pub job: JobId,
    /// `None` stands for all its tasks.
    pub tasks: Option<Indices>,
    pub step: Option<String>,
}

impl FromStr for Selection {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bad = || format!("Invalid job id {text}");
        let (rest, step) = match text.split_once('.') {
            Some((rest, step)) => (rest, Some(step.to_owned())),
            None => (text, None),
        };
        let (id, tasks) = rest.split_once('_').unwrap_or((rest, "*"));
        let id: u64 = digits(id).ok_or_else(bad)?;
        if tasks != "*" {
            let array: Array = tasks.trim_end_matches(']').parse().map_err(|_| bad())?;
            return Ok(Self { job: JobId(id), tasks: Some(array.indices), step });
        }
        if id < TASK_IDS_PER_JOB {
            return Ok(Self { job: JobId(id), tasks: None, step });
        }
        let index = TaskIndex((id % TASK_IDS_PER_JOB).try_into().map_err(|_| bad())?);
        Ok(Self { job: JobId(id / TASK_IDS_PER_JOB), tasks: Some(Indices::single(index)), step })
    }
}

/// Reads arguments that each hold a list of ids. An empty one, as from a variable that is not set, must not come to mean all jobs.
pub fn selections(lists: &[String]) -> Result<Vec<Selection>, String> {
    if let Some(empty) = lists.iter().find(|list| split_list(list).is_empty()) {
        return Err(format!("Invalid job id {empty:?}"));
    }
    lists.iter().flat_map(|list| split_list(list)).map(str::parse).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tasks_plain_id_names_the_same_task_as_its_job_and_index() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1_000 {
            let (job, index) = (random.u64(1..1_000_000_000), random.u32(..));
            let plain = task_id(JobId(job), TaskIndex(index)).to_string();
            assert_eq!(plain.parse::<Selection>().unwrap(), format!("{job}_{index}").parse().unwrap());
        }
    }

    #[test]
    fn a_list_keeps_the_commas_of_an_arrays_rest() {
        let listed = selections(&["7,29_[2,4-5%1]".into(), "8.batch".into()]).unwrap();
        let jobs: Vec<u64> = listed.iter().map(|selection| selection.job.0).collect();
        assert_eq!(jobs, [7, 29, 8]);
        assert_eq!(listed[1].tasks, Some("2,4,5".parse().unwrap()));
        assert_eq!(listed[2].step.as_deref(), Some("batch"));
    }
}
