//! How queues and users share the cluster.
//!
//! There are two rules, and they do not always agree:
//!
//! | | [`turns`] | [`division`] |
//! |---|---|---|
//! | Says | Who is served next | What each queue is due |
//! | Used by | The planner, which enforces it | Admin, which only shows it in `neap queues` |
//! | Method | Dominant resource fairness: the least share of its scarcest resource goes first | Water-filling, for each resource by itself |
//! | Based on | What each has now | What each has and waits for |
//! | Among | Queues, and the users of a queue | Queues |
//! | A minimum | Goes first until one of its figures is reached | Is set aside first, for each of its figures |
//! | A maximum | Is left to the ledger | Caps the share |
//!
//! The two can differ by far when tasks differ in shape, because the division ignores that a
//! task needs its CPU and its memory together. Take 12 CPUs and 24G, one queue with many tasks of 1 CPU and 4G, and
//! another with many of 2 CPUs and 1G. Turns give each queue 4 tasks: 4 CPUs and 16G to the first, and 8 CPUs and 4G to
//! the second. The division shows each queue as due 6 CPUs and 12G.

pub mod division;
pub mod turns;
