//! Requests about upgrades.

use std::time::Duration;

use neap_messages::{
    Code, NodeName, Refusal, Revision, Token,
    command::Caller,
    inbox::{SchedulerInbox, is_unknown_verb},
    upgrade::{AskRoster, ExtendedAction, ExtendedCommand, FinishUpgrade, Level, UpgradeReport, Upgraded},
};
use tokio::time::timeout;

use super::{Handlers, SERVICE_TIMEOUT};
use crate::{Fit, views::Rosters};

/// How long to collect the schedulers' answers. Nothing says how many schedulers there are.
const ANSWER_WINDOW: Duration = Duration::from_millis(400);

impl Handlers {
    pub(super) async fn upgrade_status(&self, from: Option<NodeName>) -> Result<UpgradeReport, Refusal> {
        let (nodes, next) = self.read(|views| Ok(views.node_names(from.as_ref()))).await?;
        let mut report = self.upgrade_report(nodes).await;
        report.next = next;
        Ok(report.fitted())
    }

    async fn upgrade_report(&self, nodes: Vec<NodeName>) -> UpgradeReport {
        let question = AskRoster::new(nodes);
        let mut rosters = Rosters::default();
        for answer in self.bus.request_all(question.clone(), ANSWER_WINDOW).await {
            match answer {
                Ok(roster) => rosters.answers.push(roster),
                Err(refusal) if is_unknown_verb(&SchedulerInbox::from(AskRoster::default()), &refusal) => {
                    rosters.old_schedulers += 1;
                }
                Err(refusal) => tracing::warn!("a scheduler would not give its roster: {refusal}"),
            }
        }
        self.views.borrow().upgrade_report(&self.bus.me().name, &rosters, &question.nodes)
    }

    pub(super) async fn finish_upgrade(&self, caller: &Caller, finish: FinishUpgrade) -> Result<Upgraded, Refusal> {
        let before = self.level().await?;
        if before == Level::HIGHEST {
            return Ok(Upgraded::new(before, before));
        }
        if !finish.force {
            let blockers = self.upgrade_report(Vec::new()).await.blockers;
            if !blockers.is_empty() {
                return Err(
                    Code::Conflict.because(format!("the upgrade cannot be finished yet: {}", blockers.join("; ")))
                );
            }
        }
        let raise = ExtendedAction::RaiseLevel { level: Level::HIGHEST };
        let raise = ExtendedCommand::new(Token::random(), caller.clone(), raise);
        // A standby of 0.1.0 refuses the verb sooner than the leader can answer, so the first answer is not enough.
        let answers = self.bus.request_all(raise.clone(), ANSWER_WINDOW).await;
        let is_raised = |_: &Revision| self.views.borrow().ledger().level() > before;
        _ = timeout(SERVICE_TIMEOUT, self.revision.subscribe().wait_for(is_raised)).await;
        let level = self.level().await?;
        if level > before {
            return Ok(Upgraded::new(before, level));
        }
        Err(match answers.into_iter().find_map(Result::err) {
            Some(refusal) if is_unknown_verb(&SchedulerInbox::from(raise), &refusal) => Code::Conflict.because(
                "no upgraded scheduler has confirmed the new level: upgrade or stop those of 0.1.0, and try again",
            ),
            Some(refusal) => refusal,
            None => Code::Unavailable.because("the scheduler does not answer"),
        })
    }

    pub(super) async fn level(&self) -> Result<Level, Refusal> {
        self.read(|views| Ok(views.ledger().level())).await
    }
}
