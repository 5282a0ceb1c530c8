//! Reading a trace: a CSV file with a row for each sample of each VM.

use std::{collections::BTreeMap, path::Path, time::Duration};

use csv::StringRecord;
use neap_messages::{Cpu, Memory, Refusal, Resources, resize::SizeRange, shorten};
use neap_sim::replay::Resident;

use crate::simulate::table::{self, Column, Table};

const COLUMNS: [&str; 6] = ["vm", "second", "cpu_size_millis", "cpu_use_millis", "mem_size_mib", "mem_use_mib"];

/// The most samples of all VMs together, once the gaps are filled.
const SAMPLES: u64 = 10_000_000;
const LONGEST: Duration = Duration::from_secs(366 * 86_400);

#[derive(Debug, PartialEq)]
pub struct Trace {
    pub step: Duration,
    /// The VMs, in the order of their names. Names that are numbers are ordered by value.
    pub residents: Vec<Resident>,
    /// What looks like a mistake in the file, but need not be one.
    pub warnings: Vec<String>,
}

#[derive(Clone, PartialEq)]
struct Sample {
    size: Resources,
    used: Resources,
}

/// One VM's samples, by second.
type Samples = BTreeMap<u64, Sample>;

pub fn read(path: &Path) -> Result<Trace, Refusal> {
    table::read_file(path, parse)
}

fn parse(text: &str) -> Result<Trace, String> {
    let table = Table::new(text)?;
    let columns = table.columns(COLUMNS)?;
    let mut vms = BTreeMap::<(Option<u64>, String), Samples>::new();
    table.for_each_row(|row| {
        let (vm, second, sample) = sample(row, columns)?;
        let earlier = vms.entry((vm.parse().ok(), vm.into())).or_default().insert(second, sample.clone());
        if earlier.is_some_and(|earlier| earlier != sample) {
            return Err(format!("VM {:?} has another sample for second {second}", shorten(vm, 60)));
        }
        Ok(())
    })?;
    let mut warnings = Vec::new();
    let sampled_once: Vec<&str> =
        vms.iter().filter(|(_, samples)| samples.len() == 1).map(|((_, vm), _)| vm.as_str()).collect();
    if let Some(first) = sampled_once.first() {
        warnings.push(format!(
            "VMs with only one sample: {}, such as {:?}. Each counts as a VM that lived for one step, so remove any row \
             that is a total",
            sampled_once.len(),
            shorten(first, 60)
        ));
    }
    Ok(Trace { warnings, ..resample(&vms.into_values().collect::<Vec<_>>())? })
}

fn sample(row: &StringRecord, columns: [Column; 6]) -> Result<(&str, u64, Sample), String> {
    let [vm, second, cpu_size, cpu_use, mem_size, mem_use] = columns;
    let amount =
        |cpu: f64, mib: f64| Resources::new(Cpu(cpu.round() as u64), Memory((mib * Memory::mib(1).0 as f64) as u64));
    let size = amount(cpu_size.number(row)?, mem_size.number(row)?);
    let used = amount(cpu_use.number(row)?, mem_use.number(row)?).meet(&size);
    size.validate().map_err(|refusal| refusal.message)?;
    Ok((vm.text(row)?, second.number(row)?.round() as u64, Sample { size, used }))
}

/// Puts all VMs on one time axis, whose step is the most common time between samples. A VM's size is its largest.
fn resample(vms: &[Samples]) -> Result<Trace, String> {
    let step = most_common_gap(vms).ok_or("no VM has more than one sample")?;
    let seconds = || vms.iter().flat_map(Samples::keys).copied();
    let first = seconds().min().unwrap_or(0);
    let last = seconds().max().unwrap_or(0);
    let steps = (last - first) / step + 1;
    if last - first > LONGEST.as_secs() || steps.saturating_mul(vms.len() as u64) > SAMPLES {
        return Err(format!("it runs from second {first} to {last}, and the limit is a year and {SAMPLES} samples"));
    }
    let resident = |samples: &Samples| Resident {
        size: samples.values().fold(SizeRange::SMALLEST, |largest, sample| largest.join(&sample.size)),
        uses: (first..=last).step_by(step as usize).map(|second| use_at(samples, second, step)).collect(),
    };
    Ok(Trace { step: Duration::from_secs(step), residents: vms.iter().map(resident).collect(), warnings: Vec::new() })
}

/// Of gaps that are equally common, it returns the shortest.
fn most_common_gap(vms: &[Samples]) -> Option<u64> {
    let mut counts = BTreeMap::<u64, usize>::new();
    for samples in vms {
        for (earlier, later) in samples.keys().zip(samples.keys().skip(1)) {
            *counts.entry(later - earlier).or_default() += 1;
        }
    }
    let (gap, _) = counts.into_iter().rev().max_by_key(|(_, count)| *count)?;
    Some(gap)
}

/// Returns the largest use in the step that ends at `second`. A step without a sample repeats the sample before it,
/// unless that was the VM's last: the VM has then been deleted, and uses nothing.
fn use_at(samples: &Samples, second: u64, step: u64) -> Resources {
    if samples.last_key_value().is_some_and(|(last, _)| last + step <= second) {
        return Resources::default();
    }
    let mut newest_first = samples.range(..=second).rev();
    let Some((_, newest)) = newest_first.next() else { return Resources::default() };
    let mut largest = newest.used.clone();
    for (time, sample) in newest_first {
        if time + step <= second {
            break;
        }
        largest = largest.join(&sample.used);
    }
    largest
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "vm,second,cpu_size_millis,cpu_use_millis,mem_size_mib,mem_use_mib
2,0,1000,100,64,8
2,60,1000,200,64,16
2,180,2000,300,64,99
10,60,500,50,32,4
10,120,500,60,32,4
";

    #[test]
    fn gaps_repeat_the_sample_before_and_use_is_clipped_to_size() {
        let Trace { step, residents, .. } = parse(CLEAN).unwrap();
        let uses = |vm: usize| residents[vm].uses.iter().map(|used| (used.cpu.0, used.mem.0 >> 20)).collect::<Vec<_>>();
        assert_eq!(step.as_secs(), 60);
        assert_eq!(residents[0].size.cpu, Cpu(2000));
        assert_eq!(uses(0), [(100, 8), (200, 16), (200, 16), (300, 64)]);
        assert_eq!(uses(1), [(0, 0), (50, 4), (60, 4), (0, 0)]);
    }

    #[test]
    fn a_vm_with_one_sample_lives_for_one_step_and_is_named_in_a_warning() {
        let trace = parse(&format!("{CLEAN}1,70,1000,700,64,8\n")).unwrap();
        let cpu_use: Vec<u64> = trace.residents[0].uses.iter().map(|used| used.cpu.0).collect();
        assert_eq!(cpu_use, [0, 0, 700, 0]);
        assert!(trace.warnings[0].contains("only one sample: 1, such as \"1\""), "{:?}", trace.warnings);
        assert_eq!(parse(CLEAN).unwrap().warnings, [""; 0]);
    }

    #[test]
    fn the_order_of_rows_and_columns_and_the_way_of_saving_make_no_difference() {
        let mut random = fastrand::Rng::with_seed(1);
        for ending in ["\n", "\r\n", "\r", ",,\n,,,\n", " \n\n"] {
            let mut lines: Vec<&str> = CLEAN.lines().collect();
            let mut order = [0, 1, 2, 3, 4, 5];
            random.shuffle(&mut lines[1..]);
            random.shuffle(&mut order);
            let rewrite = |line: &&str| order.map(|at| line.split(',').nth(at).unwrap().to_uppercase()).join(", ");
            assert_eq!(parse(&lines.iter().map(rewrite).collect::<Vec<_>>().join(ending)), parse(CLEAN), "{ending:?}");
        }
    }

    #[test]
    fn a_spike_between_two_steps_is_kept_and_semicolons_will_do() {
        let spiky = format!("{CLEAN}2,75,1000,900,64,1\n2,240,1000,1,64,1\n").replace(',', ";");
        assert_eq!(parse(&spiky).unwrap().residents[0].uses[2].cpu, Cpu(900));
    }

    #[test]
    fn a_problem_is_named_with_its_line() {
        for (from, to, problem) in [
            (",", "|", "the first line must name"),
            ("200,", "2,00,", "line 3: it has more cells"),
            ("200,", "-1,", "line 3: cpu_use_millis is \"-1\""),
            ("200,", ",", "line 3: cpu_use_millis is empty"),
            ("2,180", "2,60", "line 4: VM \"2\" has another sample"),
            ("2,180", "2,99999999999", "the limit is a year"),
        ] {
            let said = parse(&CLEAN.replace(from, to).replace('\n', "\r\n")).unwrap_err();
            assert!(said.contains(problem), "{said}");
        }
    }
}
