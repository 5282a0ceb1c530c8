//! The machine's size and its use, as far as this process's cgroup lets it be used.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::Path,
    sync::LazyLock,
    time::{Duration, Instant},
};

use neap_messages::{Cpu, Memory, Resources, capacity::Bandwidth};
use procfs::{Current, CurrentSI, KernelStats, Meminfo, MemoryPressure};
use rustix::thread::sched_getaffinity;
use uuid::Uuid;

use crate::{
    fault::{Doing, Fault},
    isolation::{Home, Sample},
    protocol::Reading,
};

/// Rates are taken over at least this long.
const WINDOW: Duration = Duration::from_secs(1);
const SECTOR_BYTES: u64 = 512;

pub fn physical() -> Result<Resources, Fault> {
    let cores = sched_getaffinity(None).doing("count the CPUs")?.count();
    let memory = Meminfo::current().map_err(io::Error::other).doing("read /proc/meminfo")?.mem_total;
    let (cpu_limit, mem_limit) = Home::find().map_or((Cpu::MAX, Memory::MAX), |home| home.limits());
    Ok(Resources::new(Cpu::cores(cores.into()).min(cpu_limit), Memory(memory).min(mem_limit)))
}

/// Half of the kernel's `boot_id`, which is new at each boot.
pub fn boot_id() -> u64 {
    static BOOT: LazyLock<Option<Uuid>> = LazyLock::new(|| procfs::sys::kernel::random::boot_id().ok()?.parse().ok());
    BOOT.map_or(0, |id| id.as_u64_pair().0)
}

/// The same for all processes that draw on the same `memory`: that of this boot of the machine, or of a limited cgroup.
pub fn identity(memory: Memory) -> u64 {
    let group = Home::find().ok().and_then(|home| home.limited_to(memory)?.metadata().ok());
    boot_id() ^ group.map_or(0, |group| group.ino())
}

/// The speed of the network interfaces together, where their drivers say. No driver says that of a disk.
pub fn network_speed() -> Option<Memory> {
    let interfaces = fs::read_dir("/sys/class/net").ok()?.flatten().map(|entry| entry.path());
    let megabits = interfaces
        .filter(|path| is_hardware(path))
        .filter_map(|path| fs::read_to_string(path.join("speed")).ok()?.trim().parse::<u64>().ok());
    megabits.reduce(|sum, speed| sum + speed).map(|megabits| Memory(megabits * 125_000))
}

/// Partitions, bridges and the like would count the same bytes again.
fn is_hardware(sysfs: &Path) -> bool {
    sysfs.join("device").exists()
}

/// Turns the kernel's counters into use.
#[derive(Default)]
pub(crate) struct Gauge {
    last: Option<(Instant, Counters)>,
    home: Option<Home>,
    physical: Resources,
    reading: Reading,
}

#[derive(Clone, Copy)]
struct Counters {
    idle: Duration,
    containers: Duration,
    disk: u64,
    network: u64,
}

impl Gauge {
    /// `containers` must be sampled at this same moment, or their use would pass for foreign.
    pub fn read(&mut self, containers: Sample) -> Option<Reading> {
        if self.last.is_none_or(|(then, _)| then.elapsed() >= WINDOW) {
            self.physical = physical().ok()?;
            self.home = Home::find().ok();
            self.take_rates(counters(containers.cpu_time)?);
        }
        // Under a cgroup's limit, memory is short when either that group or the whole machine is.
        let available = Meminfo::current().ok()?.mem_available?;
        let within_limit = self.home.as_ref().and_then(|home| home.use_under(self.physical.mem)).unwrap_or_default();
        self.reading.machine.mem =
            Memory(self.physical.mem.0.saturating_sub(available)).max(within_limit).max(containers.mem);
        self.reading.containers.mem = containers.mem;
        self.reading.stalled =
            Duration::from_micros(MemoryPressure::current().map_or(0, |pressure| pressure.some.total));
        Some(self.reading.clone())
    }

    fn take_rates(&mut self, now: Counters) {
        let Some((then, before)) = self.last.replace((Instant::now(), now)) else { return };
        let span = then.elapsed();
        let cpus = |now: Duration, before| Cpu((now.saturating_sub(before).div_duration_f64(span) * 1000.0) as u64);
        let speed = |now: u64, before| Some(Memory((now.saturating_sub(before) as f64 / span.as_secs_f64()) as u64));
        let Reading { machine, containers, bandwidth, .. } = &mut self.reading;
        containers.cpu = cpus(now.containers, before.containers);
        machine.cpu = Cpu(self.physical.cpu.0.saturating_sub(cpus(now.idle, before.idle).0)).max(containers.cpu);
        *bandwidth = Bandwidth { disk: speed(now.disk, before.disk), network: speed(now.network, before.network) };
    }
}

fn counters(containers: Duration) -> Option<Counters> {
    let ours = sched_getaffinity(None).ok()?;
    let cores = KernelStats::current().ok()?.cpu_time;
    let idle = cores.iter().enumerate().filter(|(core, _)| ours.is_set(*core));
    let idle = idle.map(|(_, time)| time.idle_duration() + time.iowait_duration().unwrap_or_default()).sum();
    let disks = procfs::diskstats().unwrap_or_default();
    let disks = disks.iter().filter(|disk| is_hardware(&Path::new("/sys/block").join(&disk.name)));
    let links = procfs::net::dev_status().unwrap_or_default();
    let links = links.values().filter(|link| is_hardware(&Path::new("/sys/class/net").join(&link.name)));
    let disk = disks.map(|disk| (disk.sectors_read + disk.sectors_written) * SECTOR_BYTES).sum();
    Some(Counters { idle, containers, disk, network: links.map(|link| link.recv_bytes + link.sent_bytes).sum() })
}
