//! A PMI-1 server, through which the ranks of MPICH and its relatives find each other.
//!
//! Each request and each reply is one line of `key=value` words. The ranks share a table of keys, and have a barrier.

use std::collections::{BTreeMap, BTreeSet};

pub struct Server {
    size: u32,
    values: BTreeMap<String, String>,
    /// The ranks that are between `init` and `finalize`.
    active: BTreeSet<u32>,
    in_barrier: BTreeSet<u32>,
    exited: BTreeSet<u32>,
}

/// Lines to send, each with its rank. An error says why the step cannot go on.
pub type Replies = Result<Vec<(u32, String)>, String>;

impl Server {
    /// The ranks fill the nodes in order.
    pub fn new(ranks_per_node: &[u32]) -> Self {
        // Each block is a first node, a number of nodes, and the ranks on each of those.
        let mut blocks = Vec::new();
        let mut first_node = 0;
        for run in ranks_per_node.chunk_by(|a, b| a == b) {
            blocks.push(format!("({first_node},{},{})", run.len(), run[0]));
            first_node += run.len();
        }
        Self {
            size: ranks_per_node.iter().sum(),
            values: BTreeMap::from([("PMI_process_mapping".into(), format!("(vector,{})", blocks.join(",")))]),
            active: BTreeSet::new(),
            in_barrier: BTreeSet::new(),
            exited: BTreeSet::new(),
        }
    }

    pub fn handle(&mut self, rank: u32, line: &str) -> Replies {
        let words: BTreeMap<&str, &str> = line.split_whitespace().filter_map(|word| word.split_once('=')).collect();
        let word = |key: &str| words.get(key).copied().unwrap_or_default();
        let reply = match word("cmd") {
            "init" if word("pmi_version") != "1" => {
                return Err(format!("task {rank} needs PMI-2, and neap has PMI-1: use mpirun"));
            }
            "init" => {
                self.active.insert(rank);
                "response_to_init pmi_version=1 pmi_subversion=1 rc=0".into()
            }
            "get_maxes" => "maxes kvsname_max=256 keylen_max=64 vallen_max=1024".into(),
            "get_appnum" => "appnum appnum=0".into(),
            "get_my_kvsname" => "my_kvsname kvsname=step".into(),
            "get_universe_size" => format!("universe_size size={}", self.size),
            "put" => {
                self.values.insert(word("key").into(), word("value").into());
                "put_result rc=0 msg=success".into()
            }
            "get" => match self.values.get(word("key")) {
                Some(value) => format!("get_result rc=0 msg=success value={value}"),
                None => "get_result rc=-1 msg=key_not_found value=unknown".into(),
            },
            "barrier_in" => return self.enter_barrier(rank),
            "finalize" => {
                self.active.remove(&rank);
                "finalize_ack".into()
            }
            "abort" => return Err(format!("task {rank} has called MPI_Abort")),
            _ => {
                return Err(format!(
                    "task {rank} has sent a request that neap's PMI does not have, {line:?}: use mpirun"
                ));
            }
        };
        Ok(vec![(rank, format!("cmd={reply}"))])
    }

    fn enter_barrier(&mut self, rank: u32) -> Replies {
        self.in_barrier.insert(rank);
        self.check_barrier()?;
        if self.in_barrier.len() < self.size as usize {
            return Ok(Vec::new());
        }
        let ranks = std::mem::take(&mut self.in_barrier);
        Ok(ranks.into_iter().map(|rank| (rank, "cmd=barrier_out".into())).collect())
    }

    /// Fails if the other ranks would wait for this one for ever.
    pub fn note_exit(&mut self, rank: u32) -> Result<(), String> {
        self.exited.insert(rank);
        if self.active.remove(&rank) {
            return Err(format!("task {rank} has ended without MPI_Finalize"));
        }
        self.check_barrier()
    }

    fn check_barrier(&self) -> Result<(), String> {
        match self.exited.first() {
            Some(rank) if !self.in_barrier.is_empty() => {
                Err(format!("task {rank} has ended, and the others wait for it"))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_barrier_opens_for_all_once_the_last_rank_is_in() {
        let mut server = Server::new(&[1, 1]);
        server.handle(0, "cmd=put kvsname=step key=address value=a=b").unwrap();
        assert_eq!(server.handle(0, "cmd=barrier_in"), Ok(Vec::new()));
        assert_eq!(server.handle(1, "cmd=barrier_in").unwrap().len(), 2);
        let found = server.handle(1, "cmd=get kvsname=step key=address").unwrap();
        assert_eq!(found, [(1, "cmd=get_result rc=0 msg=success value=a=b".into())]);
    }

    #[test]
    fn ranks_learn_which_of_them_share_a_node() {
        let found = Server::new(&[3, 3, 2]).handle(0, "cmd=get key=PMI_process_mapping").unwrap();
        assert!(found[0].1.ends_with("value=(vector,(0,2,3),(2,1,2))"), "{found:?}");
    }

    #[test]
    fn a_rank_that_never_joins_ends_the_step_only_if_another_waits_for_it() {
        let mut server = Server::new(&[2]);
        assert_eq!(server.note_exit(1), Ok(()));
        assert!(server.handle(0, "cmd=barrier_in").is_err());
    }
}
