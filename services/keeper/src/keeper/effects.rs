//! Carrying out the core's effects. Nothing here waits for a disk.

use neap_keeper_core::{Effect, Input, Signal, StartFailure};
use neap_messages::{ContainerId, Cpu, Memory};
use tracing::warn;

use super::{Outcome, Shell, container::Progress};
use crate::{
    clock::now,
    fault::Fault,
    protocol::{Kept, Reading},
};

/// To find the containers that want a CPU, the main thread reads the states of at most this many threads.
const THREADS_PER_LOOK: usize = 1024;

impl Shell {
    pub(super) fn perform(&mut self, effect: Effect) {
        if let Some(answer) = self.answer_to(effect) {
            self.answers.push_back(answer);
        }
    }

    /// Returns the answer, if there is one at once. An effect on a container that has been finished does nothing.
    fn answer_to(&mut self, effect: Effect) -> Option<Input> {
        match effect {
            Effect::ToAgent(message) => _ = self.agent.as_ref()?.outgoing.send(message),
            Effect::Spawn(spawn) => {
                let id = spawn.order.id;
                if let Err(fault) = self.spawn(*spawn) {
                    return Some(Input::NotStarted { id, failure: StartFailure::Node { note: fault.to_string() } });
                }
            }
            Effect::Signal { id, signal } => {
                let container = self.containers.get_mut(&id)?;
                if matches!(container.progress, Progress::Spawning { .. }) && container.init.cancel() {
                    container.progress = Progress::Told;
                    return Some(Input::NotStarted { id, failure: StartFailure::GivenUp });
                }
                container.signal(signal);
                if signal == Signal::Terminate {
                    self.sessions.send_sighup_to_shells(id);
                }
            }
            Effect::SendSignal { id, signal, every_process } => self.containers.get(&id)?.send(signal, every_process),
            Effect::CheckEmpty(id) => {
                let container = self.containers.get(&id)?;
                if container.cancel_starting_commands().is_empty() && container.group.members().is_empty() {
                    return Some(Input::Emptied { id, totals: container.totals() });
                }
            }
            Effect::KillLeftovers(id) => {
                let container = self.containers.get(&id)?;
                if !container.kill_leftovers() {
                    return Some(Input::Emptied { id, totals: container.totals() });
                }
            }
            Effect::Finish { record, reusable_with } => self.finish(record, reusable_with),
            Effect::SaveRecord(record) => {
                let container = self.containers.get(&record.id);
                self.disk.save_record(record, container.map(|container| container.meter.counter_of(&*container.group)));
            }
            Effect::DeleteRecord(id) => self.disk.delete_record(id),

            Effect::Sample(id) => {
                let sample = self.containers.get_mut(&id)?.sample(id, &self.events);
                return Some(Input::Sampled { id, sample });
            }
            Effect::SetShare { id, cpu, class } => warn_of(self.containers.get(&id)?.group.set_share(cpu, class)),
            Effect::SetCap { id, cap } => warn_of(self.containers.get(&id)?.group.set_cap(cap)),
            Effect::SetPriority { id, priority } => self.containers.get_mut(&id)?.set_priority(priority),
            Effect::SetPaused { id, paused } => self.containers.get(&id)?.group.set_paused(paused),
            Effect::RaiseLimit { id, limit } => {
                let raised = self.containers.get(&id)?.group.raise_limit(limit);
                let succeeded = raised.is_ok();
                warn_of(raised);
                return Some(Input::LimitRaised { id, limit, succeeded });
            }
            Effect::LowerLimit { id, limit } => {
                let group = self.containers.get(&id)?.group.clone();
                self.on_worker(move || {
                    Outcome::Input(Input::LimitLowered { id, limit, lowering: group.lower_limit(limit) })
                });
            }
            Effect::AnnounceSize { id, size, signal } => {
                let group = self.containers.get(&id)?.group.clone();
                self.disk.announce_size(id, size, signal, group);
            }
            Effect::ReaderSeen { id, consumed } => {
                let reader = self.containers.get(&id)?.reader.as_ref()?;
                reader.send_modify(|reader| reader.advance(consumed, now().mono));
            }

            Effect::ReadMachine(purpose) => return Some(Input::MachineRead { purpose, reading: self.read_machine() }),
            Effect::MeasureCandidates(ids) => {
                let memory = ids.into_iter().map(|id| (id, self.memory_of(id))).collect();
                return Some(Input::CandidatesMeasured { memory, reading: self.read_machine()? });
            }
            Effect::SetQuota(quota) => {
                if !self.set_quota(quota) {
                    return Some(Input::QuotaRefused);
                }
            }
            Effect::SetCpuClass(class) => return Some(Input::CpuClassSet(self.isolator.set_cpu_class(class))),
            Effect::FindWaiting(mut ids) => {
                let each = THREADS_PER_LOOK / ids.len().max(1);
                ids.retain(|id| self.containers.get(id).is_some_and(|container| container.is_runnable(each)));
                return Some(Input::FoundWaiting(ids));
            }
            Effect::RaiseCommonLimit(limit) => warn_of(self.isolator.memory()?.set_limit(limit)),
            Effect::LowerCommonLimit(limit) => {
                let group = self.isolator.memory()?;
                self.on_worker(move || Outcome::Input(Input::CommonLimitLowered(group.lower_limit(limit))));
            }
            Effect::SetDiskLimit { device, limit } => warn_of(self.isolator.set_disk_limit(device, limit)),
        }
        None
    }

    fn finish(&mut self, record: Box<Kept>, reusable_with: Option<Memory>) {
        self.sessions.remove_task(record.attempt, record.id);
        let mut group_to_remove = None;
        // A container has no entry if its group could not be made.
        if let Some(container) = self.containers.remove(&record.id) {
            let has_usual_group = !container.outlives_oom();
            if let Some(oom_watch) = container.oom_watch {
                oom_watch.abort();
            }
            group_to_remove = match reusable_with {
                Some(limit) if has_usual_group => self.spares.offer(container.group, limit),
                Some(_) | None => Some(container.group),
            };
        }
        self.disk.finish(record, group_to_remove);
    }

    fn memory_of(&self, id: ContainerId) -> Memory {
        self.containers.get(&id).map_or(Memory(0), |container| container.group.sample().mem)
    }

    fn read_machine(&mut self) -> Option<Reading> {
        let shmem_of_live =
            || Memory(self.containers.values().map(|container| container.meter.shmem(&*container.group).0).sum());
        self.gauge.read(&*self.isolator, &self.core.limits().protection, shmem_of_live)
    }

    /// Returns whether the kernel took the quota. cgroup v1 refuses one below the cap of a group that was just removed.
    fn set_quota(&mut self, quota: Option<Cpu>) -> bool {
        let Err(fault) = self.isolator.set_quota(quota) else { return true };
        if self.refused_quota.replace(quota) != Some(quota) {
            warn!("{fault}");
        }
        _ = self.isolator.set_quota(None);
        false
    }
}

fn warn_of(result: Result<(), Fault>) {
    if let Err(fault) = result {
        warn!("{fault}");
    }
}
