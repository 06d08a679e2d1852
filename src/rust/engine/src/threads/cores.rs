//! The default number of threads: one for each fast physical core that the process may use.
//!
//! Kernels fill a core's multiply-add units, so a second thread on it gains nothing. Each step waits for its
//! slowest thread, so an efficiency core holds the others up.

use std::num::NonZero;

pub fn default_threads() -> usize {
    // The standard library follows the process's affinity and a container's quota.
    let allowed = std::thread::available_parallelism().map_or(1, NonZero::get);
    fast_cores().filter(|&cores| cores > 0).map_or(allowed, |cores| cores.min(allowed))
}

#[cfg(not(any(target_os = "linux", target_os = "macos", windows)))]
fn fast_cores() -> Option<usize> {
    None
}

#[cfg(target_os = "linux")]
fn fast_cores() -> Option<usize> {
    static PROCESSORS: once_cell::sync::Lazy<Vec<linux::Processor>> =
        once_cell::sync::Lazy::new(|| linux::processors("/sys/devices".as_ref()).unwrap_or_default());
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
    Some(linux::fast_cores(&PROCESSORS, &linux::parse_list(allowed)?))
}

#[cfg(target_os = "linux")]
mod linux {
    use std::collections::BTreeSet;
    use std::path::Path;

    /// A hardware thread.
    pub struct Processor {
        number: usize,
        /// The number of the first thread of its core.
        core: usize,
        /// Its speed, where the fastest has 1024.
        capacity: usize,
    }

    /// Such as `0-3,8`.
    pub fn parse_list(text: &str) -> Option<Vec<usize>> {
        let mut numbers = Vec::new();
        for range in text.trim().split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            numbers.extend(first.parse::<usize>().ok()?..=last.parse().ok()?);
        }
        Some(numbers)
    }

    /// Those that are online, from sysfs's folder of devices.
    pub fn processors(devices: &Path) -> Option<Vec<Processor>> {
        let read = |file: &str| parse_list(&std::fs::read_to_string(devices.join(file)).ok()?);
        let first = |file: String| read(&file)?.first().copied();
        // Intel lists its efficiency cores, and Arm gives each core a capacity.
        let atoms = read("cpu_atom/cpus").unwrap_or_default();
        let describe = |number: usize| {
            let core = first(format!("system/cpu/cpu{number}/topology/thread_siblings_list"))?;
            let capacity = first(format!("system/cpu/cpu{number}/cpu_capacity")).unwrap_or(1024);
            Some(Processor { number, core, capacity: if atoms.contains(&number) { 1 } else { capacity } })
        };
        read("system/cpu/online")?.into_iter().map(describe).collect()
    }

    /// Among the `allowed` processors. A fast core has over two thirds of the best one's speed.
    pub fn fast_cores(processors: &[Processor], allowed: &[usize]) -> usize {
        let usable = || processors.iter().filter(|processor| allowed.contains(&processor.number));
        let best = usable().map(|processor| processor.capacity).max().unwrap_or(0);
        let fast = usable().filter(|processor| 3 * processor.capacity > 2 * best);
        BTreeSet::from_iter(fast.map(|processor| processor.core)).len()
    }

    #[test]
    fn hardware_threads_and_efficiency_cores_are_left_out() {
        // Each processor's siblings, the capacities, the efficiency cores that Intel lists, the affinity, the answer.
        type Case<'a> = (&'a [&'a str], &'a [usize], &'a str, &'a str, usize);
        let hybrid = ["0-1", "0-1", "2-3", "2-3", "4", "5", "6", "7"];
        let cases: [Case; 7] = [
            (&["0,2", "1,3", "0,2", "1,3"], &[], "", "0-3", 2),
            (&["0,2", "1,3", "0,2", "1,3"], &[], "", "0,2", 1),
            (&hybrid, &[], "4-7", "0-7", 2),
            (&hybrid, &[], "4-7", "5-7", 3),
            (&["0", "1", "2", "3", "4"], &[446, 446, 871, 871, 1024], "", "0-4", 3),
            (&["0", "1", "2"], &[1024; 3], "", "0-255", 3),
            (&["0"], &[], "", "7", 0),
        ];
        for (siblings, capacities, atoms, allowed, expected) in cases {
            let devices = tempfile::tempdir().unwrap();
            let write = |file: String, text: String| {
                let path = devices.path().join(file);
                std::fs::create_dir_all(path.parent().unwrap()).unwrap();
                std::fs::write(path, text + "\n").unwrap();
            };
            write("system/cpu/online".into(), format!("0-{}", siblings.len() - 1));
            write("cpu_atom/cpus".into(), atoms.into());
            for (number, list) in siblings.iter().enumerate() {
                write(format!("system/cpu/cpu{number}/topology/thread_siblings_list"), list.to_string());
            }
            for (number, capacity) in capacities.iter().enumerate() {
                write(format!("system/cpu/cpu{number}/cpu_capacity"), capacity.to_string());
            }
            let found = fast_cores(&processors(devices.path()).unwrap(), &parse_list(allowed).unwrap());
            assert_eq!(found, expected, "{siblings:?} with {allowed}");
        }
    }
}

/// Apple's processors have named levels of cores. Intel's Macs have one level, or none.
#[cfg(target_os = "macos")]
fn fast_cores() -> Option<usize> {
    fn read<const BYTES: usize>(name: String) -> Option<[u8; BYTES]> {
        let name = std::ffi::CString::new(name).ok()?;
        let mut value = [0; BYTES];
        let mut len = BYTES;
        // SAFETY: the name ends in a zero, and the call writes at most `len` bytes.
        let status = unsafe {
            libc::sysctlbyname(name.as_ptr(), value.as_mut_ptr().cast(), &mut len, std::ptr::null_mut(), 0)
        };
        (status == 0).then_some(value)
    }
    let count = |name: String| read(name).map(|bytes| u32::from_ne_bytes(bytes) as usize);
    let is_fast = |&level: &usize| {
        let name = read::<64>(format!("hw.perflevel{level}.name"));
        level == 0 || name.is_some_and(|name| !name.starts_with(b"Efficiency"))
    };
    match count("hw.nperflevels".into()) {
        Some(levels) => {
            (0..levels).filter(is_fast).map(|level| count(format!("hw.perflevel{level}.physicalcpu"))).sum()
        }
        None => count("hw.physicalcpu".into()),
    }
}

/// Windows gives its fastest cores the highest "efficiency class".
#[cfg(windows)]
fn fast_cores() -> Option<usize> {
    use std::ptr::null_mut;

    use windows_sys::Win32::System::SystemInformation::{
        GetSystemCpuSetInformation, SYSTEM_CPU_SET_INFORMATION as Entry,
    };

    let mut bytes = 0;
    // SAFETY: with no room, the call only says how much it needs.
    unsafe { GetSystemCpuSetInformation(null_mut(), 0, &mut bytes, null_mut(), 0) };
    let mut entries = vec![Entry::default(); bytes as usize / size_of::<Entry>()];
    let room = size_of_val(&entries[..]) as u32;
    // SAFETY: the entries have that room.
    let status = unsafe { GetSystemCpuSetInformation(entries.as_mut_ptr(), room, &mut bytes, null_mut(), 0) };
    if status == 0 || entries.iter().any(|entry| entry.Size as usize != size_of::<Entry>()) {
        return None;
    }
    // SAFETY: the union has no other member.
    let processors: Vec<_> = entries.iter().map(|entry| unsafe { entry.Anonymous.CpuSet }).collect();
    let best = processors.iter().map(|processor| processor.EfficiencyClass).max()?;
    let fast = processors.iter().filter(|processor| processor.EfficiencyClass == best);
    Some(std::collections::BTreeSet::from_iter(fast.map(|core| (core.Group, core.CoreIndex))).len())
}

#[cfg(any(target_os = "linux", target_os = "macos", windows))]
#[test]
fn this_system_tells_its_cores() {
    assert!(fast_cores().is_some_and(|cores| (default_threads()..=4096).contains(&cores)));
}
