//! The memory that this process may use.

use std::fs;
use std::path::Path;

/// The bytes of memory that this process may use: the machine's, or the limit of a container or of a scheduler's job if
/// that is less.
pub(crate) fn available() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits =
        [Some(system.total_memory()).filter(|&total| total > 0), cgroup_limit(Path::new("/sys/fs/cgroup"), &groups)];
    limits.into_iter().flatten().min().unwrap_or(u64::MAX)
}

/// The MiB that past steps may take, if `limits.replay_mb` is `replay_mb`, and words for whose limit that is.
pub(crate) fn limit_mb(replay_mb: u64) -> (u64, &'static str) {
    (available() >> 20, "this machine has").min((replay_mb, "`limits.replay_mb` allows"))
}

/// The least limit on any of a process's control groups or of their ancestors. Slurm sets it on the job, and puts the
/// process some levels below. Each line of `groups` has a number, its controllers and a path.
fn cgroup_limit(root: &Path, groups: &str) -> Option<u64> {
    let of_line = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (mount, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let limit = |group: &Path| fs::read_to_string(mount.join(group).join(file)).ok()?.trim().parse::<u64>().ok();
        Path::new(path.trim_start_matches('/')).ancestors().filter_map(limit).min()
    };
    groups.lines().filter_map(of_line).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jobs_limit_is_found_above_the_process_in_both_versions_of_cgroups() {
        let root = std::env::temp_dir().join(format!("sandlot-cgroups-{}", std::process::id()));
        for (file, limit) in [
            ("slurm/job_7/memory.max", "4000\n"),
            ("slurm/job_7/step_0/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/slurm/job_7/memory.limit_in_bytes", "3000\n"),
        ] {
            fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
            fs::write(root.join(file), limit).unwrap();
        }
        assert_eq!(cgroup_limit(&root, "0::/slurm/job_7/step_0/task_0\n"), Some(4000));
        assert_eq!(cgroup_limit(&root, "3:cpu:/slurm\n2:memory:/slurm/job_7/step_0\n"), Some(3000));
        assert_eq!(cgroup_limit(&root, "0::/\n"), None);
        fs::remove_dir_all(root).unwrap();
    }
}
