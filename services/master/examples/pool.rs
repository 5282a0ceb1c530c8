//! A pool of workers that grows and shrinks with its backlog.
//!
//! ```sh
//! mkdir -p spool/todo spool/doing
//! neap submit --master --cpu 0.1 -- target/debug/examples/pool spool
//! echo 'sleep 1' > spool/item && mv spool/item spool/todo/    # any number of these
//! touch spool/stop                                            # the job ends once the backlog is done
//! ```

use std::{collections::BTreeSet, env, error::Error, fs, path, time::Duration};

use neap_master::{
    Session,
    messages::{Ask, Cpu, Launch, Memory, Resources, TaskIndex, event::What},
};
use tokio::time::timeout;

const ITEMS_PER_WORKER: usize = 4;
const MOST_WORKERS: usize = 8;

/// Renaming claims an item. A worker that is released finishes the one that it has.
const WORKER: &str = r#"
    trap 'released=yes' TERM
    mine=doing/$NEAP_INDEX
    until [ "$released" ]; do
        for item in todo/*; do
            [ "$released" ] || (trap '' TERM; mv "$item" "$mine" 2> /dev/null && { sh "$mine"; rm "$mine"; })
        done
        sleep 0.1
    done"#;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let spool = path::absolute(env::args_os().nth(1).ok_or("name the spool folder")?)?;
    let launch = Launch { cwd: Some(spool.display().to_string()), ..Launch::new(["sh", "-c", WORKER]) };
    let worker = Ask { size: Resources::new(Cpu(250), Memory::mib(64)).into(), ..Ask::new(launch) };

    let mut session = Session::from_env().await?;
    let unfinished = session.found().iter().filter(|task| !task.state.is_final());
    let mut workers: BTreeSet<TaskIndex> = unfinished.map(|task| task.index).collect();
    println!("attached, and found {} workers", workers.len());

    loop {
        let backlog = fs::read_dir(spool.join("todo"))?.count() + fs::read_dir(spool.join("doing"))?.count();
        if backlog == 0 && spool.join("stop").exists() {
            return Ok(session.finish(true).await?);
        }
        let wanted = backlog.div_ceil(ITEMS_PER_WORKER).min(MOST_WORKERS);
        let lacking = wanted.saturating_sub(workers.len());
        workers.extend(session.ask(lacking as u32, worker.clone()).await?.iter());
        if let Some(&first_spare) = workers.iter().nth(wanted) {
            session.release(workers.split_off(&first_spare).into_iter().collect()).await?;
        }
        // neap runs a worker again that was interrupted. One that failed is replaced in the next turn.
        if let Ok(event) = timeout(Duration::from_millis(200), session.next()).await
            && let What::TaskEnded { index, reason, .. } = event?
            && !reason.is_interruption()
        {
            workers.remove(&index);
        }
    }
}
