//! Following and finishing an upgrade, in a cluster whose admins may be too old to know of upgrades.
//!
//! The admins share the requests, and NATS picks one of them at random for each. An admin of 0.1.0 announces nothing, so
//! the only way to find one is to ask until it refuses a verb that it does not know.

use futures_util::future::try_join_all;
use neap_messages::{
    Code, Refusal,
    admin::Ping,
    inbox::{Request, is_unknown_verb},
    subject::Role,
    upgrade::{Build, FinishUpgrade, Level, NodeVersions, ServiceVersion, UpgradeReport, UpgradeStatus, Upgraded},
};

use crate::client::Client;

/// How many requests are sent to find an old admin. One of two admins gets none of them once in 65,536 times.
const PROBES: usize = 16;
/// How often a request is sent in search of an admin that knows its verb.
const TRIES_FOR_NEW_ADMIN: usize = 64;

const OLD_ADMIN: &str = "upgrade an admin that runs 0.1.0";
const ONLY_OLD_ADMINS: &str =
    "upgrade each admin, scheduler and planner: every admin runs 0.1.0, which cannot tell the others' versions";

/// What the probes found.
struct Admins {
    /// The first page of the report, if any admin could give one.
    report: Option<UpgradeReport>,
    any_is_old: bool,
}

impl Client {
    /// Reports the cluster's level, the version of each service and node, and what is left to do, with all pages joined.
    /// An admin of 0.1.0 may have no name. If all admins are that old, the report has only admin and the agents.
    pub async fn upgrade_status(&self) -> Result<UpgradeReport, Refusal> {
        let admins = self.probe_admins().await?;
        let Some(mut report) = admins.report else { return self.report_of_old_cluster().await };
        while let Some(from) = report.next.take() {
            let page = self.ask_new_admin(UpgradeStatus::new(Some(from))).await?;
            report.nodes.extend(page.nodes);
            report.node_steps.extend(page.node_steps);
            report.next = page.next;
        }
        // The schedulers know an old admin by name for a while after it has passed a command on.
        let is_listed =
            report.services.iter().any(|service| service.role == Role::Admin && service.level == Level::ONE);
        if admins.any_is_old && !is_listed {
            report.services.push(ServiceVersion::new(Role::Admin, None, &Build::unstated()));
            report.blockers.push(OLD_ADMIN.into());
        }
        Ok(report)
    }

    /// Raises the cluster to the highest level, which cannot be undone. It needs an operator's login, and a repeat changes
    /// nothing. It is refused with `Conflict` while a scheduler, planner or admin is too old, unless the request forces it.
    pub async fn finish_upgrade(&self, request: FinishUpgrade) -> Result<Upgraded, Refusal> {
        let admins = self.probe_admins().await?;
        let refuse = |blocker| Code::Conflict.because(format!("the upgrade cannot be finished yet: {blocker}"));
        let Some(report) = admins.report else { return Err(refuse(ONLY_OLD_ADMINS)) };
        if admins.any_is_old && report.level < report.highest && !request.force {
            return Err(refuse(OLD_ADMIN));
        }
        self.ask_new_admin(request).await
    }

    /// Like [`Self::ask`], but returns `None` if the admin that got the request does not know its verb.
    pub async fn ask_if_known<R: Request + Clone>(&self, request: R) -> Result<Option<R::Reply>, Refusal> {
        match self.ask(request.clone()).await {
            Ok(reply) => Ok(Some(reply)),
            Err(refusal) if is_unknown_verb::<R::Inbox>(&request.into(), &refusal) => Ok(None),
            Err(refusal) => Err(refusal),
        }
    }

    /// Like [`Self::ask`], for a verb that an admin of 0.1.0 does not know.
    pub(crate) async fn ask_upgraded<R: Request + Clone>(&self, request: R) -> Result<R::Reply, Refusal> {
        let too_old = || Code::Conflict.because("an admin runs neap 0.1.0, which cannot do that: upgrade it");
        self.ask_if_known(request).await?.ok_or_else(too_old)
    }

    async fn ask_new_admin<R: Request + Clone>(&self, request: R) -> Result<R::Reply, Refusal> {
        for _ in 0..TRIES_FOR_NEW_ADMIN {
            if let Some(reply) = self.ask_if_known(request.clone()).await? {
                return Ok(reply);
            }
        }
        Err(Code::Conflict.because(ONLY_OLD_ADMINS))
    }

    async fn probe_admins(&self) -> Result<Admins, Refusal> {
        let answers = try_join_all((0..PROBES).map(|_| self.ask_if_known(UpgradeStatus::default()))).await?;
        let any_is_old = answers.iter().any(Option::is_none);
        Ok(Admins { report: answers.into_iter().flatten().next(), any_is_old })
    }

    /// Builds a report from what the verbs of 0.1.0 tell.
    async fn report_of_old_cluster(&self) -> Result<UpgradeReport, Refusal> {
        let mut admin = ServiceVersion::new(Role::Admin, None, &Build::unstated());
        admin.version = self.ask(Ping {}).await?.version;

        let mut report = UpgradeReport::default();
        report.level = Level::ONE;
        report.highest = Level::HIGHEST;
        report.services.push(admin);
        report.blockers.push(ONLY_OLD_ADMINS.into());
        for node in self.nodes().await? {
            report.nodes.push(NodeVersions::new(node.name, node.state, node.version, node.containers));
        }
        let released = Build::unstated().version;
        if report.nodes.iter().any(|node| node.agent == released) {
            report.node_steps.push(format!("upgrade each agent that runs {released}"));
        }
        Ok(report)
    }
}
