//! The flags that choose jobs.

use clap::Args;
use neap_messages::{BadValue, QueueName, State, Timestamp, UserName, search::JobFilter};

use super::time;

#[derive(Args)]
#[group(id = "filter", multiple = true)]
pub struct FilterArgs {
    /// Only jobs of this user; may be repeated
    #[arg(long, value_delimiter = ',')]
    user: Vec<UserName>,
    /// Only jobs in this queue, or in one below it; may be repeated
    #[arg(long, value_delimiter = ',')]
    queue: Vec<QueueName>,
    /// Only jobs that are pending, running, suspended, succeeded, failed or cancelled; may be repeated
    #[arg(long, value_name = "S", value_delimiter = ',', value_parser = job_state)]
    state: Vec<JobState>,
    /// Only jobs submitted in this last stretch of time (2h), or since this time (08:00, 2030-01-31)
    #[arg(long, value_name = "T", value_parser = time::past)]
    since: Option<Timestamp>,
    /// Only jobs whose name matches, where * is any text and ? one character
    #[arg(long, value_name = "PATTERN")]
    name: Option<String>,
}

impl FilterArgs {
    /// `None` if no flag is given.
    pub fn filter(&self) -> Option<JobFilter> {
        let mut filter = JobFilter::default();
        filter.users.clone_from(&self.user);
        filter.queues.clone_from(&self.queue);
        for state in &self.state {
            match state {
                JobState::Plain(state) => filter.states.push(*state),
                JobState::Suspended => filter.suspended = true,
            }
        }
        filter.since = self.since;
        filter.name.clone_from(&self.name);
        (filter != JobFilter::default()).then_some(filter)
    }
}

pub const UNFINISHED: [State; 2] = [State::Pending, State::Running];

#[derive(Clone)]
enum JobState {
    Plain(State),
    Suspended,
}

fn job_state(text: &str) -> Result<JobState, BadValue> {
    if text.eq_ignore_ascii_case("suspended") { Ok(JobState::Suspended) } else { state(text).map(JobState::Plain) }
}

pub fn state(text: &str) -> Result<State, BadValue> {
    let advice = || format!("choose from {}", State::ALL.map(|state| state.to_string()).join(", "));
    let named = State::ALL.into_iter().find(|state| state.to_string().eq_ignore_ascii_case(text));
    named.ok_or_else(|| BadValue::new(text, "a state", advice()))
}
