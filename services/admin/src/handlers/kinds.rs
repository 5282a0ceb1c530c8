//! Requests about what has been learnt of each kind of job.

use neap_ledger::Ledger;
use neap_messages::{
    Code, Refusal, Token,
    command::Caller,
    kinds::ForgetKind,
    upgrade::{ExtendedAction, ExtendedCommand, Level},
};

use super::Handlers;

impl Handlers {
    pub(super) async fn forget_kind(&self, caller: &Caller, forget: ForgetKind) -> Result<(), Refusal> {
        // At too low a level the scheduler may be too old to know the verb.
        if self.level().await? < Level::TWO {
            return Err(Code::NotFound.because("no size is learnt before `neap upgrade finish`"));
        }
        let request = forget.request.unwrap_or_else(Token::random);
        let action =
            ExtendedAction::ForgetKind { owner: forget.owner.unwrap_or(caller.name.clone()), name: forget.kind };
        let command = ExtendedCommand::new(request, caller.clone(), action);
        self.pass_on(caller, Ledger::receipt_key(request, caller, "forget_kind"), command).await?;
        Ok(())
    }
}
