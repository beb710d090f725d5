//! Which process is writing to a SQLite file. Only Linux tells.

use std::path::Path;

/// The byte of the `-shm` file that a writer locks.
#[cfg(target_os = "linux")]
const WRITE_LOCK: u64 = 120;

#[cfg(target_os = "linux")]
pub fn of_write_lock(catalog: &Path) -> Option<String> {
    use std::os::unix::fs::MetadataExt;
    let mut shared = catalog.canonicalize().ok()?.into_os_string();
    shared.push("-shm");
    let file = format!(":{}", Path::new(&shared).metadata().ok()?.ino());
    let in_line = |line: &str| {
        let [_, "POSIX", _, "WRITE", process, place, first, last] = Vec::from_iter(line.split_whitespace())[..] else {
            return None;
        };
        (place.ends_with(&file) && (first.parse().ok()?..=last.parse().ok()?).contains(&WRITE_LOCK)).then(|| {
            let name = std::fs::read_to_string(format!("/proc/{process}/comm")).unwrap_or_default();
            format!("process {process} ({})", name.trim())
        })
    };
    // The list is read by position, so a lock is skipped if one before it is released meanwhile.
    (0..8).find_map(|_| std::fs::read_to_string("/proc/locks").ok()?.lines().find_map(in_line))
}

#[cfg(not(target_os = "linux"))]
pub fn of_write_lock(_: &Path) -> Option<String> {
    None
}
