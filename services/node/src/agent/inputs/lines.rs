//! Fetching the lines of `--each-line` tasks. Each page is fetched once for all its tasks, and none waits for another.

use std::{cell::RefCell, collections::VecDeque, rc::Rc};

use neap_client::Client;
use neap_keeper_core::protocol::StartOrder;
use neap_messages::{Code, JobId, LinePage, Lines, Refusal, TaskIndex, Timestamp, Token, node::FetchLines};
use tokio::sync::OnceCell;

use super::blame;

const PAGES_CACHED: usize = 16;

/// A user chooses an upload's id, and a restored backup can give a job's id out twice, so neither alone names a page.
#[derive(PartialEq)]
struct PageKey {
    job: JobId,
    submitted: Timestamp,
    upload: Token,
    first: Option<TaskIndex>,
}

pub struct LinePages {
    admin: Client,
    /// The pages that were asked for last, newest first.
    pages: RefCell<VecDeque<(PageKey, Rc<OnceCell<LinePage>>)>>,
}

impl LinePages {
    pub fn new(admin: Client) -> Self {
        Self { admin, pages: RefCell::default() }
    }

    pub async fn line(&self, order: &StartOrder, lines: &Lines) -> Result<String, Refusal> {
        let index = order.attempt.index;
        let first = lines.page_of(index);
        let slot =
            self.slot(PageKey { job: order.attempt.job, submitted: order.submitted, upload: lines.upload, first });
        let page = slot.get_or_try_init(|| self.admin.ask(FetchLines { container: order.id })).await.map_err(blame)?;
        page.line(index).cloned().ok_or_else(|| Code::NotFound.because(format!("the job's input has no line {index}")))
    }

    fn slot(&self, key: PageKey) -> Rc<OnceCell<LinePage>> {
        let mut pages = self.pages.borrow_mut();
        if let Some((_, slot)) = pages.iter().find(|(cached, _)| *cached == key) {
            return slot.clone();
        }
        let slot = Rc::new(OnceCell::new());
        pages.push_front((key, slot.clone()));
        pages.truncate(PAGES_CACHED);
        slot
    }
}
