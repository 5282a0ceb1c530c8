//! Requests about what has been learnt of each kind of job.

use neap_messages::{
    Code, Refusal,
    command::Caller,
    kinds::ForgetKind,
    upgrade::{ExtendedAction, Level},
};

use super::Handlers;

impl Handlers {
    pub(super) async fn forget_kind(&self, caller: &Caller, forget: ForgetKind) -> Result<(), Refusal> {
        // At too low a level the scheduler may be too old to know the verb.
        if self.level().await? < Level::TWO {
            return Err(Code::NotFound.because("no size is learnt before `neap upgrade finish`"));
        }
        let action =
            ExtendedAction::ForgetKind { owner: forget.owner.unwrap_or(caller.name.clone()), name: forget.kind };
        self.extended_command(caller, forget.request, action).await?;
        Ok(())
    }
}
