//! What a test can send to the scheduler, as admin, as a planner or as anyone.

use std::time::Duration;

use neap_messages::{
    Indices, JobId, JobSpec, KindName, NodeName, QueueName, Refusal,
    codec::Format,
    command::{Action, Command, Receipt},
    control,
    inbox::{Inbox, ReplyTo, SchedulerInbox, ToScheduler},
    planner::{Place, Proposal, Proposals, Rejection},
    queue_rules::RulesChange,
    resize::SizeChange,
    subject::Role,
    upgrade::{ExtendedAction, ExtendedCommand, JobOptions, Level},
};

use super::{PATIENCE, Sim};
use crate::network::{Address, address};

impl Sim {
    pub fn submit(&mut self, job: JobSpec) -> JobId {
        self.command(Action::Submit { job }).expect("the job is valid").job.expect("a submit makes a job")
    }

    pub fn cancel(&mut self, job: JobId, tasks: Option<Indices>) -> Result<Receipt, Refusal> {
        self.command(Action::Cancel { job, tasks })
    }

    /// Sends the command until it is answered, as the command line does.
    pub fn command(&mut self, action: Action) -> Result<Receipt, Refusal> {
        let request = self.network.token();
        self.send_command(&ToScheduler::from(Command { request, caller: self.caller.clone(), action }))
    }

    pub fn submit_with(&mut self, job: JobSpec, options: JobOptions) -> Result<JobId, Refusal> {
        let receipt = self.extended_command(ExtendedAction::Submit { job: job.into(), options })?;
        Ok(receipt.job.expect("a submit makes a job"))
    }

    pub fn control(&mut self, job: JobId, control: control::Control) -> Result<Receipt, Refusal> {
        self.extended_command(ExtendedAction::Control { job, control })
    }

    pub fn retry_with(&mut self, job: JobId, size: SizeChange) -> Result<Receipt, Refusal> {
        self.extended_command(ExtendedAction::Retry { job, size })
    }

    pub fn forget_node(&mut self, node: &NodeName) -> Result<Receipt, Refusal> {
        self.extended_command(ExtendedAction::ForgetNode { node: node.clone() })
    }

    /// Clears one of the caller's kinds.
    pub fn forget_kind(&mut self, name: KindName) -> Result<Receipt, Refusal> {
        self.extended_command(ExtendedAction::ForgetKind { owner: self.caller.name.clone(), name })
    }

    pub fn set_rules(&mut self, queue: QueueName, rules: RulesChange) -> Result<Receipt, Refusal> {
        self.extended_command(ExtendedAction::SetQueue { queue, change: Box::default(), rules: rules.into() })
    }

    pub fn raise_level(&mut self, level: Level) -> Result<Receipt, Refusal> {
        self.extended_command(ExtendedAction::RaiseLevel { level })
    }

    fn extended_command(&mut self, action: ExtendedAction) -> Result<Receipt, Refusal> {
        let command = ExtendedCommand::new(self.network.token(), self.caller.clone(), action);
        self.send_command(&SchedulerInbox::from(command))
    }

    fn send_command(&mut self, command: &impl Inbox) -> Result<Receipt, Refusal> {
        let reply = ReplyTo { subject: self.network.token().to_string(), format: Format::MessagePack };
        self.repeat(&address(Role::Admin, "admin"), command, Some(&reply), |sim| {
            sim.control.replies.contains_key(&reply.subject)
        });
        self.control.replies.remove(&reply.subject).expect("it has been answered")
    }

    /// Acts as a planner, and returns the verdict on each proposal.
    pub fn propose(&mut self, places: &[Place]) -> Vec<Result<(), Rejection>> {
        self.propose_any(places.iter().cloned().map(Proposal::Place).collect())
    }

    pub fn propose_any(&mut self, proposals: Vec<Proposal>) -> Vec<Result<(), Rejection>> {
        let mut verdicts = vec![Ok(()); proposals.len()];
        let proposals = ToScheduler::from(Proposals { batch: self.network.token(), proposals });
        self.repeat(&address(Role::Planner, "test"), &proposals, None, |sim| !sim.control.answers.is_empty());
        for rejected in self.control.answers.drain(..).flat_map(|answer| answer.rejected) {
            verdicts[rejected.proposal] = Err(rejected.reason);
        }
        verdicts
    }

    /// Sends one message to the scheduler, as anyone.
    pub fn inject(&mut self, from: &Address, message: impl Into<ToScheduler>) {
        self.network.send(from, None, &message.into(), None);
    }

    /// As [`Self::inject`], for a verb that 0.1.0 does not have.
    pub fn inject_extended(&mut self, from: &Address, message: impl Into<SchedulerInbox>) {
        self.network.send(from, None, &message.into(), None);
    }

    fn repeat(
        &mut self,
        from: &Address,
        message: &impl Inbox,
        reply: Option<&ReplyTo>,
        answered: impl Fn(&Self) -> bool,
    ) {
        let deadline = self.elapsed() + PATIENCE;
        while !answered(self) {
            assert!(self.elapsed() < deadline, "the scheduler never answered");
            self.network.send(from, None, message, reply.cloned());
            self.run(Duration::from_millis(200), &answered);
        }
    }
}
