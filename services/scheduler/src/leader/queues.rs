//! Operators' changes to queues and profiles.

use neap_ledger::Record;
use neap_messages::{
    Code, ProfileName, QueueName, Refusal, UserName,
    command::{Caller, Receipt},
    limits,
    queue::QueueChange,
    queue_rules::RulesChange,
    resize::SizeRange,
};

use super::Leader;

impl Leader {
    pub(super) fn set_queue(
        &self,
        queue: QueueName,
        change: Option<QueueChange>,
        by: UserName,
    ) -> Result<Record, Refusal> {
        let ledger = self.ledger();
        let settings = change.map(|change| ledger.queue(&queue).changed(&change)).transpose()?;
        if settings.is_none() {
            ledger.must_have_queue(&queue)?;
            let has_jobs = ledger.jobs().values().any(|job| job.ended.is_none() && job.spec.queue == queue);
            if has_jobs || ledger.queue_names().iter().any(|name| name.parent().as_ref() == Some(&queue)) {
                return Err(Code::Conflict.because(format!("{queue} has unfinished jobs, or queues below it")));
            }
        } else if ledger.count_queues() + queue.lineage().filter(|name| !ledger.has_queue(name)).count()
            > limits::QUEUES
        {
            return Err(Code::TooLarge.because(format!("a cluster is limited to {} queues", limits::QUEUES)));
        }
        Ok(Record::QueueSet { queue, settings: settings.map(Box::new), by })
    }

    /// Nothing is written unless both the settings and the rules are sound.
    pub(super) fn set_queue_with_rules(
        &mut self,
        caller: Caller,
        queue: QueueName,
        change: QueueChange,
        rules: &RulesChange,
    ) -> Result<Receipt, Refusal> {
        self.ledger().must_be_upgraded()?;
        let rules = self.ledger().own_rules(&queue).changed(rules)?;
        let by = caller.name.clone();
        let receipt = self.operate(caller, |this, by| this.set_queue(queue.clone(), Some(change), by))?;
        self.write(Record::QueueRulesSet { queue, rules: rules.into(), by });
        Ok(receipt)
    }

    pub(super) fn set_profile(&self, profile: ProfileName, size: Option<SizeRange>) -> Result<Record, Refusal> {
        let profiles = self.ledger().profiles();
        let exists = profiles.contains_key(&profile);
        if let Some(size) = &size {
            if !exists && profiles.len() >= limits::PROFILES {
                return Err(Code::TooLarge.because(format!("a cluster is limited to {} profiles", limits::PROFILES)));
            }
            size.validate()?;
        } else if !exists {
            return Err(Code::NotFound.because(format!("there is no profile named {profile}")));
        }
        Ok(Record::ProfileSet { profile, size })
    }
}
