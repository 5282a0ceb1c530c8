//! Steering a job that has been submitted.

use neap_messages::{
    Indices, JobRef, Refusal, Signal, Token,
    admin::{Retried, Retry},
    control::{Control, ControlJob, Controlled, RetryWithSize, SignalTasks},
    resize::SizeChange,
};

use crate::client::Client;

impl Client {
    /// Suspends, continues, requeues or changes a job. It does not wait for the job's nodes to follow.
    pub async fn control(&self, job: impl Into<JobRef>, control: Control) -> Result<Controlled, Refusal> {
        self.ask_upgraded(ControlJob::new(Some(Token::random()), job.into(), control)).await
    }

    /// Runs a job's failed tasks again, and brings back what was cancelled because of them. They get what `size` names.
    pub async fn retry(&self, job: impl Into<JobRef>, size: SizeChange) -> Result<Retried, Refusal> {
        let request = Some(Token::random());
        if size == SizeChange::default() {
            return self.ask(Retry { request, job: job.into() }).await;
        }
        self.ask_upgraded(RetryWithSize::new(request, job.into(), size)).await
    }

    /// Signals those of `tasks` that are running, or with `None` all the job's: the first process of each, or every process.
    pub async fn signal(
        &self,
        job: impl Into<JobRef>,
        tasks: Option<Indices>,
        signal: Signal,
        every_process: bool,
    ) -> Result<Controlled, Refusal> {
        let mut request = SignalTasks::new(Some(Token::random()), job.into(), tasks, signal);
        request.every_process = every_process;
        self.ask_upgraded(request).await
    }
}
