//! Shells in tasks, driven through a real terminal.

use std::os::unix::process::ExitStatusExt;

use super::*;

const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const CTRL_Z: &str = "\x1a";
const CTRL_BACKSLASH: &str = "\x1c";
const PROMPT: &str = "ready> ";

/// `neap WORDS -- bash`, at its first prompt.
fn shell(cluster: &Cluster, words: &str) -> Terminal {
    let mut command = cluster.command(words);
    command.args(["--", "env", &format!("PS1={PROMPT}"), "HISTFILE=/dev/null", "bash", "--norc"]);
    let mut terminal = Terminal::start(command);
    terminal.see(PROMPT);
    wait_until("keys go to the task", || terminal.passes_signal_keys_on());
    terminal
}

/// Types a line, and returns what is printed until the next prompt.
fn enter(terminal: &mut Terminal, line: &str) -> String {
    terminal.press(&format!("{line}\r"));
    terminal.see("\n");
    terminal.see(PROMPT)
}

fn behaves_like_a_local_shell(cluster: &Cluster, mut terminal: Terminal) {
    assert!(enter(&mut terminal, "stty size; echo $TERM").contains("30 100\r\nxterm\r\n"));
    terminal.resize(40, 120);
    wait_until("the task's terminal has the new size", || enter(&mut terminal, "stty size").contains("40 120"));

    // The shell has given the terminal to a command once that can print.
    terminal.press("sh -c 'echo $((6*7)); exec sleep 1000'\r");
    terminal.see("42");
    terminal.press(CTRL_Z);
    terminal.see("Stopped");
    terminal.see(PROMPT);
    enter(&mut terminal, "bg");
    assert!(enter(&mut terminal, "jobs; kill %1; wait").contains("Running"));
    terminal.press("sh -c 'echo $((7*8)); exec sleep 1000'\r");
    terminal.see("56");
    terminal.press(CTRL_C);
    terminal.see(PROMPT);
    assert!(enter(&mut terminal, "echo status $?").contains("status 130"));

    cluster.kill("nats");
    cluster.kill("node-1");
    crate::keeper::hand_over(cluster);
    assert!(enter(&mut terminal, "echo still $((1+1))").contains("still 2"));

    terminal.press("exit 7\r");
    assert_eq!(terminal.wait().code(), Some(7));
    assert!(terminal.is_cooked());
}

#[test]
fn a_task_with_a_terminal_behaves_like_a_local_shell() {
    let cluster = up("");
    cluster.neap("node set node-1 --resource gpu=2").ok();
    let mut terminal = shell(&cluster, "run -it --resource gpu=1");
    assert!(enter(&mut terminal, "echo card $CUDA_VISIBLE_DEVICES").contains("card 0"));
    behaves_like_a_local_shell(&cluster, terminal);
    assert!(cluster.neap("logs 1").ok().contains("still 2"));
    cluster.neap("retry 1").exits(1, "run it again");
}

#[test]
fn a_shell_inside_a_task_behaves_like_a_local_one_and_leaves_the_task_alone() {
    let cluster = up("");
    let pid = cluster.started(&cluster.submit("", UNTIL_GO));
    behaves_like_a_local_shell(&cluster, shell(&cluster, "exec -it 1"));
    assert_eq!(cluster.started("1"), pid);
    assert_eq!(cluster.neap("logs 1").ok(), "");
}

#[test]
fn ctrl_d_ends_a_shell_and_a_cancel_hangs_up_on_every_shell_in_the_task() {
    let cluster = up("");
    let mut first = shell(&cluster, "run -it --stop-timeout 1h");
    let mut left = shell(&cluster, "exec -it 1");
    left.press(CTRL_D);
    assert_eq!(left.wait().code(), Some(0));

    let mut second = shell(&cluster, "exec -it 1");
    cluster.neap("cancel 1").ok();
    first.see("was cancelled");
    for terminal in [&mut first, &mut second] {
        assert_eq!(terminal.wait().code(), Some(128 + libc::SIGHUP));
        assert!(terminal.is_cooked());
    }
}

#[test]
fn ctrl_c_cancels_a_shell_that_still_waits_for_room() {
    let cluster = up("");
    let mut terminal = Terminal::start(cluster.command("run -it --cpu 64 -- bash"));
    assert!(terminal.see("is waiting").contains("\r\n"));
    terminal.press(&format!("{CTRL_BACKSLASH}{CTRL_Z}{CTRL_C}"));
    assert_eq!(terminal.wait().signal(), Some(libc::SIGINT));
    assert!(terminal.is_cooked());
    assert_eq!(cluster.task("1")["state"], "cancelled");
}

#[test]
fn tilde_and_dot_leave_a_task_that_takes_no_keys() {
    let cluster = up("");
    let mut terminal = shell(&cluster, "run -it");
    cluster.neap("suspend 1").ok();
    terminal.press("\r~.");
    assert_eq!(terminal.wait().code(), Some(128 + libc::SIGTERM));
    assert!(terminal.is_cooked());
    assert_eq!(cluster.task("1")["state"], "cancelled");
}

#[test]
fn tilde_and_dot_leave_a_node_that_does_not_answer_however_many_keys_wait() {
    let cluster = up("");
    cluster.started(&cluster.submit("", UNTIL_GO));
    let mut terminal = shell(&cluster, "exec -it 1");
    signal(cluster.pid("run/node-1.pid"), Signal::STOP);
    for _ in 0..30 {
        terminal.press(CTRL_C);
        // Each key is to be a read of its own.
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    terminal.press("\r~.");
    let status = terminal.wait();
    signal(cluster.pid("run/node-1.pid"), Signal::CONT);
    assert_eq!(status.code(), Some(128 + libc::SIGTERM));
    assert!(terminal.is_cooked());
}

#[test]
fn a_program_with_a_terminal_has_its_stop_timeout_to_save_its_work() {
    let cluster = up("");
    let script = "trap 'sleep 0.3; echo saved; exit 1' TERM; echo working; while :; do sleep 0.05; done";
    let mut terminal = Terminal::start(cluster.script("run -it", script));
    terminal.see("working");
    cluster.neap("cancel 1").ok();
    terminal.see("saved");
    assert_eq!(terminal.wait().code(), Some(1));
}

#[test]
fn a_terminal_gets_little_ahead_of_a_slow_reader_so_that_ctrl_c_soon_shows() {
    let cluster = up("");
    cluster.write("flood", "head -c 4M /dev/zero; touch flooded");
    // The reader takes nothing for a while, which is less than a task waits for one.
    let line = "neap run -t -- sh flood | { head -c 1 >/dev/null; sleep 3; ls flooded 2>/dev/null; cat >/dev/null; }";
    assert_eq!(cluster.shell(line).ok(), "");
    assert!(cluster.path("flooded").exists());
}

#[test]
fn a_task_whose_log_cannot_be_stored_does_not_wait_for_its_reader() {
    let cluster = up("");
    // A file stands where the node would make the folder for the job's logs.
    std::fs::create_dir_all(cluster.state("nodes/node-1/logs")).unwrap();
    std::fs::write(cluster.state("nodes/node-1/logs/1"), "").unwrap();
    let _run = Running::start(&mut cluster.script("run -t", "yes | head -c 1M; touch done"));
    wait_until("it has written all", || cluster.path("done").exists());
    assert!(cluster.neap("logs 1").stdout.is_empty());
}

#[test]
fn a_terminal_can_be_had_without_one_and_only_for_one_task() {
    let cluster = up("");
    assert_eq!(cluster.run("-t", "test -t 0 && test -t 2 && stty size >&2").ok(), "24 80\r\n");
    assert!(cluster.shell("printf 'b\\na' | neap run -it -- sort").ok().ends_with("a\r\nb\r\n"));
    cluster.run("-t --array 1-2", "true").exits(125, "for one task");
}

#[test]
fn states_have_colours_only_on_a_terminal_that_wants_them() {
    let cluster = up("");
    cluster.run("", "exit 1").exits(1, "");
    assert!(!cluster.neap("ps --all").ok().contains('\x1b'));
    for (no_color, has_colour) in [("", true), ("1", false)] {
        let mut command = cluster.command("ps --all");
        command.env("NO_COLOR", no_color);
        assert_eq!(Terminal::start(command).see("1 failed").contains("\x1b["), has_colour);
    }
}
