//! What a simulated task does. It is written in its command and environment, so it travels as a real one would.

use std::time::Duration;

use neap_keeper_core::protocol::StartOrder;
use neap_messages::{Cpu, JobSpec, Launch, Memory, Resources, resize::SizeRange};

const COURSE: &str = "COURSE";
const STEADY: &str = "STEADY";
/// A member that only keeps room for a launcher outlasts any run.
const KEEPING_ROOM: Duration = Duration::from_secs(2_000_000_000);

/// A job whose tasks each run for `time`, and exit with the code for their attempt. The last code repeats.
pub fn task(size: impl Into<SizeRange>, time: Duration, codes: &[i32]) -> JobSpec {
    let words = [time.as_millis().to_string()].into_iter().chain(codes.iter().map(i32::to_string));
    let mut job = JobSpec::new(Launch::new(words));
    job.work.size = size.into();
    job
}

/// A task whose memory goes from nothing through these points, in straight lines, and which succeeds at the last.
/// Time does not count while it is paused.
pub fn hungry_task(size: impl Into<SizeRange>, course: &[(Duration, Memory)]) -> JobSpec {
    let mut job = task(size, course.last().map(|(time, _)| *time).unwrap_or_default(), &[0]);
    let points: Vec<String> = course.iter().map(|(time, used)| format!("{} {}", time.as_millis(), used.0)).collect();
    std::sync::Arc::make_mut(&mut job.work.launch).env.insert(COURSE.into(), points.join(" "));
    job
}

/// A task that uses the same from its start to its end, unless that is changed with `Sim::set_use`.
pub fn steady_task(size: impl Into<SizeRange>, used: &Resources, time: Duration) -> JobSpec {
    let mut job = task(size, time, &[0]);
    std::sync::Arc::make_mut(&mut job.work.launch).env.insert(STEADY.into(), format!("{} {}", used.cpu.0, used.mem.0));
    job
}

pub(crate) struct Program {
    pub steady: Resources,
    pub time: Duration,
    pub code: Option<i32>,
    course: Vec<(Duration, f64)>,
}

impl Program {
    pub fn of(StartOrder { launch, attempt, peers, .. }: &StartOrder) -> Self {
        if peers.as_ref().is_some_and(|peers| peers.gang.launcher && peers.rank_of(attempt.index) > Some(0)) {
            return Self { steady: Resources::default(), time: KEEPING_ROOM, code: Some(1), course: Vec::new() };
        }
        let number = |word: &str| word.parse::<u64>().expect("the job is from `task`");
        let code = launch.command[1..].iter().take(attempt.number as usize).next_back();
        let numbers = |key| launch.env.get(key).into_iter().flat_map(|text| text.split(' ')).map(number).collect();
        let [points, steady]: [Vec<u64>; 2] = [COURSE, STEADY].map(numbers);
        Self {
            steady: steady.first_chunk().map(|[cpu, mem]| Resources::new(Cpu(*cpu), Memory(*mem))).unwrap_or_default(),
            time: Duration::from_millis(number(&launch.command[0])),
            code: code.map(|code| number(code) as i32),
            course: points.chunks(2).map(|point| (Duration::from_millis(point[0]), point[1] as f64)).collect(),
        }
    }

    pub fn varies(&self) -> bool {
        !self.course.is_empty()
    }

    /// The bytes a second by which its memory is rising, if it is.
    pub fn rise_at(&self, progress: Duration) -> Option<f64> {
        let next = self.course.partition_point(|(time, _)| *time <= progress);
        let (then, before) = self.course[..next].last().copied().unwrap_or_default();
        let (time, after) = *self.course.get(next).filter(|(_, after)| *after > before)?;
        Some((after - before) / (time - then).as_secs_f64())
    }

    pub fn use_at(&self, progress: Duration) -> Resources {
        let next = self.course.partition_point(|(time, _)| *time <= progress);
        let (then, before) = self.course[..next].last().copied().unwrap_or_default();
        let change =
            |(time, after): &(Duration, f64)| (after - before) * (progress - then).div_duration_f64(*time - then);
        self.steady.plus(&Resources::new(Cpu(0), Memory((before + self.course.get(next).map_or(0.0, change)) as u64)))
    }
}
