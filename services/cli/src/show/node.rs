//! `neap node show`.

use neap_messages::{
    Cpu, Memory, NodeName, Resources,
    admin::ShowNode,
    capacity::Yielding,
    harvest::{Headroom, Ratios, Thresholds, Work},
    protection::{LEFT_BEHIND, ProtectionState},
    view::{NodeView, ReservationView},
};

use crate::{
    failure::{Outcome, exit},
    global::Global,
    print::{json, line, plain, table},
    words::{capabilities, cell, count, counted_share, labels, share},
};

pub async fn node(global: &Global, name: &NodeName) -> Outcome {
    let client = &global.connect().await?;
    let node = client.ask(ShowNode { node: name.clone() }).await?;
    if global.json {
        json(&node);
        return Ok(exit::DONE);
    }
    let tasks = count(node.containers as u64, "task");
    let version = plain(&node.version);
    line(&format!("{name} is {}, with {tasks}; isolation {}, neap {version}", node.state, node.isolation));
    if let Some(why) = &node.set_aside {
        line(&format!("set aside for now: {}", plain(why)));
    }
    if let Some(why) = &node.file_problem {
        line(&format!("its file is broken, so the last good values hold: {}", plain(why)));
    }
    let lists = [
        ("address", cell(node.address.as_ref())),
        ("labels", labels(&node.labels)),
        ("capabilities", plain(&capabilities(&node.capabilities))),
        ("cached images", cell(Some(node.images).filter(|images| *images > 0))),
        ("allocated", counted_share(&node.allocated, &node.capacity)),
    ];
    for (title, list) in lists {
        if !list.is_empty() {
            line(&format!("{title}: {list}"));
        }
    }
    line("");
    table(["", "CPUS", "MEMORY", ""], capacity_rows(&node));
    line("");
    for text in usage_lines(&node) {
        line(&text);
    }
    for text in node.protection.iter().flat_map(protection_lines) {
        line(&text);
    }
    line("");
    match &node.headroom {
        Some(headroom) => table(["FOR OPPORTUNISTIC WORK", "CPUS", "MEMORY", ""], headroom_rows(&node, headroom)),
        None => line("without fresh measurements of both machine and tasks, there is no room for opportunistic work"),
    }
    let work = |work: Work| format!("{} with {} of CPU time", count(work.attempts, "attempt"), work.cpu_time);
    line(&format!("harvested: {}; lost to evictions: {}", work(node.harvest.harvested), work(node.harvest.lost)));
    Ok(exit::DONE)
}

fn row(term: &str, amount: &Resources, note: &str) -> [String; 4] {
    [term.into(), amount.cpu.to_string(), amount.mem.to_string(), note.into()]
}

fn headroom_rows(node: &NodeView, headroom: &Headroom) -> [[String; 4]; 9] {
    let Thresholds { admit, reclaim, warmup } = node.thresholds;
    let ratios =
        |term: &str, Ratios { cpu, mem }, note: &str| [term.into(), cpu.to_string(), mem.to_string(), note.into()];
    let shared =
        if headroom.agents > 1 { format!("; {} nodes split what is left", headroom.agents) } else { String::new() };
    [
        ratios("admit", admit, ""),
        row("admit x capacity", &headroom.capacity_line, ""),
        row("    - tasks' use", &headroom.used, "a recent peak, or its forecast"),
        row("admit x physical", &headroom.machine_line, ""),
        row("    - machine's use", &headroom.machine_use, &format!("a recent peak, or its forecast{shared}")),
        row("- pending launch", &headroom.pending, &format!("size less use, for {warmup} after a start or a growth")),
        row("= room", &headroom.room, "of the two lines, the one that leaves less"),
        row("running", &node.opportunistic, "by size"),
        ratios("reclaim", reclaim, ""),
    ]
}

fn capacity_rows(node: &NodeView) -> Vec<[String; 4]> {
    let mut rows = vec![row("physical", &node.physical, ""), row("offered", &node.offered, "")];
    rows.push(row("- held", &node.held, ""));
    for hold in &node.holds {
        let until = hold.expires.map_or("while its command runs".into(), |time| format!("until {:.0}", time.0));
        let mut note = format!("by {}, {until}", hold.owner);
        if hold.name.as_str() == LEFT_BEHIND {
            note = "files that ended tasks have left in tmpfs, such as /dev/shm".into();
        }
        rows.push(row(&format!("    {}", hold.name), &hold.size, &note));
    }
    if let Some(claimed) = &node.claimed {
        let left = node.physical.minus(claimed).minus(&node.margin).join(&node.floor.minus(&node.held));
        rows.push(row("but at most", &left, "physical less the next two, and no less than the floor less holds"));
        rows.push(row("    claimed", claimed, "by other programs, their hot files, and holds"));
        if let Some(cache) = node.protection.as_ref().and_then(|protection| protection.cache) {
            rows.push(row("        hot files", &Resources::new(Cpu(0), cache), "kept free for them in the page cache"));
        }
        rows.extend([row("    margin", &node.margin, ""), row("    floor", &node.floor, "")]);
    }
    rows.extend([row("= capacity", &node.capacity, ""), row("- allocated", &node.allocated, "")]);
    let free = node.capacity.minus(&node.allocated);
    let over = node.allocated.minus(&node.capacity);
    let cpu = if over.cpu == Cpu(0) { free.cpu.to_string() } else { format!("-{}", over.cpu) };
    let mem = if over.mem == Memory(0) { free.mem.to_string() } else { format!("-{}", over.mem) };
    rows.push(["= free".into(), cpu, mem, String::new()]);
    if let Some(ReservationView { job, index, wants }) = &node.reservation {
        rows.push(row("    reserved", &node.reserved, &format!("for task {job}/{index}, which waits for {wants}")));
    }
    rows
}

fn usage_lines(node: &NodeView) -> [String; 6] {
    let of = |used: Option<&Resources>, whole| used.map_or("not measured".into(), |used| share(used, whole));
    let rate = |used: Option<Memory>, whole: Option<Memory>| match (used, whole) {
        (None, _) => "not measured".into(),
        (Some(used), Some(whole)) => format!("{used} of {whole} a second"),
        (Some(used), None) => format!("{used} a second, of an unknown bandwidth"),
    };
    let traffic = node.machine.as_ref().map(|machine| machine.bandwidth).unwrap_or_default();
    let yields = match node.yielding {
        Yielding::Off => "off",
        Yielding::IdleGroup => "on, in the idle class",
        Yielding::Quota => "on, by a quota that follows foreign use",
        Yielding::IdleTasks => "on, by each process's priority",
        Yielding::Unknown => "on",
    };
    [
        format!("tasks use    {}", of(node.used.as_ref(), &node.capacity)),
        format!("others use   {}", of(node.foreign.as_ref(), &node.physical)),
        format!("machine use  {}", of(node.machine.as_ref().map(|machine| &machine.used), &node.physical)),
        format!("disk         {}", rate(traffic.disk, node.bandwidth.disk)),
        format!("network      {}", rate(traffic.network, node.bandwidth.network)),
        format!(
            "follow is {}; yield is {yields}; the default grace is {}",
            if node.follow { "on" } else { "off" },
            node.default_grace
        ),
    ]
}

fn protection_lines(state: &ProtectionState) -> Vec<String> {
    let mut lines = vec![format!("for its neighbours it has: {}", state.settings)];
    for name in &state.missing {
        lines.push(format!("{name} has no cgroup at present, so it is not protected by name"));
    }
    for back_off in &state.back_offs {
        lines.push(format!("backing off: {back_off}"));
    }
    if state.writes_slowed {
        lines.push("tasks' writes are slowed, to keep commits fast; `--disk-limit` sets a rate of your own".into());
    }
    if state.held_back {
        lines.push(format!("other programs keep the CPUs busy, so tasks are held to {} CPU", state.means.floor_cpu));
    }
    lines
}
