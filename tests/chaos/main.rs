//! `make chaos`: real faults under load, and a checker. Arguments: how many faults, how many timed takeovers, and a seed.
//!
//! It needs root. It runs itself in new network and process namespaces, so nothing of it can reach out or stay behind.

mod check;
mod faults;
mod load;
mod site;
mod usage;

use std::{
    env,
    os::unix::process::CommandExt,
    process::{self, Command},
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use crate::site::Site;

fn main() {
    let args: Vec<String> = env::args().skip(1).collect();
    if process::id() != 1 {
        let mut inside = Command::new("unshare");
        inside.args(["--net", "--pid", "--kill-child", "--mount-proc"]).arg(env::current_exe().expect("it has a path"));
        panic!("cannot run unshare: {}", inside.args(args).exec());
    }
    let number = |position: usize| args.get(position).map(|text| text.parse::<u64>().expect("arguments are numbers"));
    let faults = number(0).unwrap_or(200);
    let takeovers = number(1).unwrap_or(5);
    let seed = number(2).unwrap_or(fastrand::u64(..1 << 32));
    println!("{faults} faults, seed {seed}");

    let site = &Site::build();
    let calm = &AtomicBool::new(false);
    faults::time_takeovers(site, takeovers);
    let (commands, keepers_killed, kernel) = thread::scope(|scope| {
        let kernel = scope.spawn(|| usage::follow_kernel(site, calm));
        let users: Vec<_> = (0..3).map(|user| scope.spawn(move || load::work(site, user, seed, calm))).collect();
        let keepers_killed = scope.spawn(|| faults::inflict(site, faults, seed)).join();
        calm.store(true, Ordering::Relaxed);
        let commands: Vec<_> = users.into_iter().flat_map(|user| user.join().expect("a user does not panic")).collect();
        (commands, keepers_killed.expect("the faults were inflicted"), kernel.join().expect("reading does not panic"))
    });
    check::everything(site, &commands, keepers_killed);
    usage::check(site, kernel);
}
