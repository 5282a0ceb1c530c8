//! A storm's faults, and their repair.

use super::*;

impl Storm {
    /// Causes one fault. A fault that would keep the next command from ever being answered is mended before this returns.
    pub(super) fn fail(&mut self) {
        let node = self.node();
        let number = self.random.usize(..2);
        let skew = self.random.i64(-86_400..86_400);
        let scheduler = format!("scheduler-{number}");
        let sim = &mut self.sim;
        match self.random.u32(..19) {
            0 => sim.start_scheduler(number),
            1 => sim.start_planner(number),
            2 => sim.kill_agent(&node),
            3 => sim.start_agent(&node),
            4 => sim.kill_keeper(&node),
            5 => sim.reboot(&node),
            6 => sim.cut_off(Role::Node, node.as_str()),
            7 => _ = sim.faults().unheard.insert(Sender { role: Role::Node, name: node.into() }),
            8 => sim.cut_off(Role::Planner, &format!("planner-{number}")),
            9 => {
                let whose_clock = if skew % 2 == 0 { node.into() } else { scheduler.parse().unwrap() };
                sim.faults().skews.insert(whose_clock, skew);
            }
            10 => {
                sim.cut_off(Role::Scheduler, &scheduler);
                self.wait(8000);
                self.sim.faults().cut_off.retain(|address| address.role != Role::Scheduler);
            }
            11 => {
                sim.pause_scheduler(number, self.random.usize(..50));
                self.wait(8000);
                self.sim.resume_scheduler(number);
            }
            12 => {
                sim.faults().outage = true;
                self.wait(25_000);
                self.sim.faults().outage = false;
            }
            13 => sim.set_broken(&node, true),
            14 => sim.set_lacks_mount(&FORGETFUL.parse().unwrap(), true),
            15 => sim.freeze_keeper(&node),
            16 => _ = sim.forget_node(&node),
            17 => sim.check_health(&node, Err("its health check failed".into())),
            _ => self.wait(25_000),
        }
    }

    pub(super) fn heal(&mut self) {
        self.sim.faults().cut_off.clear();
        self.sim.faults().unheard.clear();
        self.sim.thaw_keepers();
        let node = self.node();
        self.sim.set_broken(&node, false);
        self.sim.check_health(&node, Ok(()));
        self.sim.set_lacks_mount(&node, false);
    }
}
