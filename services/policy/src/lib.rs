//! neap's policies: the rules that could be tuned or replaced without breaking any guarantee.
//!
//! Each rule is a pure function of plain values. The service that calls a rule gathers the facts, keeps the state and
//! carries out the decision. Arithmetic that node, ledger and admin must do alike, such as a node's capacity, is part
//! of the contract between them, and is in `neap-messages`.

pub mod admission;
pub mod gangs;
pub mod queue_rules;
pub mod retries;
pub mod shares;
pub mod sizes;
pub mod victims;
