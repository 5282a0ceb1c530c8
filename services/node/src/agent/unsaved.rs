//! Holding back whatever tells of a change until that change is on disk.

use neap_messages::inbox::ToScheduler;
use tokio::sync::oneshot;

use super::Saved;

/// Past this many, a message is dropped. The agent repeats it, as it does any that was lost.
const MAX_HELD_MESSAGES: usize = 64;

/// The write that is under way, and the one after it.
#[derive(Default)]
pub struct Unsaved {
    writing: Option<Waiting>,
    /// Only the latest state is written, however many changes come during a write.
    next: Option<(Box<Saved>, Waiting)>,
}

/// What waits for one write.
#[derive(Default)]
pub struct Waiting {
    pub messages: Vec<ToScheduler>,
    /// Dropping one of these lets an answer on the agent's socket go.
    answers: Vec<oneshot::Sender<()>>,
}

impl Unsaved {
    /// Returns the state if the caller is to write it now.
    pub fn add(&mut self, saved: Box<Saved>) -> Option<Box<Saved>> {
        if self.writing.is_none() {
            self.writing = Some(Waiting::default());
            return Some(saved);
        }
        let waiting = self.next.take().map(|(_, waiting)| waiting).unwrap_or_default();
        self.next = Some((saved, waiting));
        None
    }

    /// Ends the write that is under way. Returns what waited for it, and the state to write next.
    pub fn written(&mut self) -> (Waiting, Option<Box<Saved>>) {
        let released = self.writing.take().unwrap_or_default();
        let Some((saved, waiting)) = self.next.take() else { return (released, None) };
        self.writing = Some(waiting);
        (released, Some(saved))
    }

    /// Returns the message if it may be sent now. Leases and assignments depend on blank reports, so those never wait.
    pub fn pass(&mut self, message: ToScheduler) -> Option<ToScheduler> {
        let tells_of_state = match &message {
            ToScheduler::Register(_) => true,
            ToScheduler::Report(report) => report.number > 0,
            _ => false,
        };
        match self.latest() {
            Some(waiting) if tells_of_state => {
                if waiting.messages.len() < MAX_HELD_MESSAGES {
                    waiting.messages.push(message);
                }
                None
            }
            _ => Some(message),
        }
    }

    /// Completes once every change so far is on disk.
    pub fn all_written(&mut self) -> impl Future<Output = ()> + use<> {
        let (answer, released) = oneshot::channel();
        if let Some(waiting) = self.latest() {
            waiting.answers.retain(|earlier| !earlier.is_closed());
            waiting.answers.push(answer);
        }
        async { _ = released.await }
    }

    fn latest(&mut self) -> Option<&mut Waiting> {
        match &mut self.next {
            Some((_, waiting)) => Some(waiting),
            None => self.writing.as_mut(),
        }
    }
}
