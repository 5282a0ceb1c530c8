//! Keystrokes, pipes and many small logs.

use std::{thread::sleep, time::Duration};

use neap_harness::{Cluster, Terminal, wait_until};

use crate::{millis, report, tabulate, time, up};

const KEYSTROKES: usize = 500;
const PIPED_MIB: u32 = 1024;

pub fn streams() {
    let cluster = up("");
    cluster.started(&cluster.submit("", "exec sleep 100000"));
    for (name, words) in [("run", "run -i"), ("exec", "exec -i 1")] {
        tabulate(&format!("a keystroke's echo through {name} -it, ms"), echo_delays(&cluster, words));
        let source = format!("head -c {PIPED_MIB}M /dev/zero");
        for (what, line) in [
            ("into", format!("{source} | neap {words} -- wc -c")),
            ("out of", format!("neap {words} -- {source} | wc -c")),
            ("through", format!("{source} | neap {words} -- cat | wc -c")),
        ] {
            let pipe = || assert_eq!(cluster.shell(&line).ok().trim(), (u64::from(PIPED_MIB) << 20).to_string());
            report(&format!("  a pipe {what} it, MiB/s"), 3, || f64::from(PIPED_MIB) / time(pipe).as_secs_f64());
        }
    }

    let job = cluster.submit("--array 1-1000", "echo $NEAP_INDEX");
    cluster.neap(&format!("wait {job}")).ok();
    let print = || assert_eq!(cluster.neap(&format!("logs {job}")).ok().lines().count(), 1000);
    report("the logs of 1,000 small tasks, ms", 9, || millis(time(print)));
}

/// The task's terminal echoes each key. The keys are as far apart as those of a fast typist.
fn echo_delays(cluster: &Cluster, words: &str) -> Vec<f64> {
    let mut terminal = Terminal::start(cluster.script(&format!("{words} -t"), "echo ready; cat"));
    terminal.see("ready");
    wait_until("keys go to the task", || terminal.passes_signal_keys_on());
    let mut delays = Vec::new();
    for _ in 0..KEYSTROKES {
        sleep(Duration::from_millis(50));
        delays.push(millis(time(|| {
            terminal.press("x");
            terminal.see("x")
        })));
    }
    terminal.press("\r\x04");
    assert!(terminal.wait().success());
    delays
}
