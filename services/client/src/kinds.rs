//! What the cluster has learnt about the memory that each kind of job needs.

use neap_messages::{
    Code, KindName, Refusal, Token, UserName,
    kinds::{ForgetKind, KindView, Kinds},
};

use crate::client::Client;

impl Client {
    /// Lists the caller's kinds, or for an operator, everyone's.
    pub async fn kinds(&self) -> Result<Vec<KindView>, Refusal> {
        let mut kinds = Vec::new();
        let mut from = None;
        loop {
            let page = self.ask_if_known(Kinds::new(from)).await?.ok_or_else(too_old)?;
            kinds.extend(page.kinds);
            from = page.next;
            if from.is_none() {
                return Ok(kinds);
            }
        }
    }

    /// Clears what has been learnt about one of the caller's kinds. An operator may name another `owner`.
    pub async fn forget_kind(&self, kind: KindName, owner: Option<UserName>) -> Result<(), Refusal> {
        self.ask_if_known(ForgetKind::new(Some(Token::random()), kind, owner)).await?.ok_or_else(too_old)
    }
}

fn too_old() -> Refusal {
    Code::Conflict.because("an admin runs 0.1.0, which learns no sizes: upgrade it")
}
