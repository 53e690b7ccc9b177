//! The memory limit of a container or a batch job, which Linux keeps in control groups.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// Version 1 writes "no limit" as a number near 2⁶³.
const NO_LIMIT: u64 = 1 << 60;

/// The names of the files and fields in one version of control groups.
struct Version {
    /// The controller's name in a line of `/proc/self/cgroup`. It is empty in version 2.
    controller: &'static str,
    limit_file: &'static str,
    /// The fields of `memory.stat` that count memory that the kernel cannot reclaim. Cached files
    /// are left out, since it can reclaim those.
    unreclaimable: [&'static str; 2],
}

const VERSIONS: [Version; 2] = [
    Version { controller: "", limit_file: "memory.max", unreclaimable: ["anon", "shmem"] },
    Version {
        controller: "memory",
        limit_file: "memory.limit_in_bytes",
        unreclaimable: ["total_rss", "total_shmem"],
    },
];

/// A group that has a limit.
struct Group {
    folder: PathBuf,
    version: &'static Version,
}

impl Group {
    fn limit(&self) -> Option<u64> {
        let text = read_to_string(self.folder.join(self.version.limit_file)).ok()?;
        text.trim().parse().ok().filter(|&limit| limit < NO_LIMIT)
    }

    fn free_bytes(&self) -> Option<u64> {
        let statistics = read_to_string(self.folder.join("memory.stat")).ok()?;
        let lines = statistics.lines().filter_map(|line| line.split_once(' '));
        let unreclaimable = lines.filter(|(name, _)| self.version.unreclaimable.contains(name));
        let used: u64 = unreclaimable.filter_map(|(_, bytes)| bytes.parse::<u64>().ok()).sum();
        Some(self.limit()?.saturating_sub(used))
    }
}

/// Those of the process's groups and their ancestors that have a limit. `memberships` is the text
/// of `/proc/self/cgroup`. In a container, the topmost folder may be the only one that exists.
fn limited_groups(memberships: &str, mount: &Path) -> Vec<Group> {
    let mut groups = Vec::new();
    for line in memberships.lines() {
        let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        let is_listed =
            |version: &&Version| controllers.split(',').any(|c| c == version.controller);
        for version in VERSIONS.iter().filter(is_listed) {
            let folders = Path::new(path.trim_start_matches('/')).ancestors();
            let group = |path| Group { folder: mount.join(controllers).join(path), version };
            groups.extend(folders.map(group).filter(|group| group.limit().is_some()));
        }
    }
    groups
}

/// How many more bytes this process may use before the kernel would kill it, or `None` if it has no
/// limit.
pub(crate) fn free_bytes() -> Option<u64> {
    static GROUPS: LazyLock<Vec<Group>> = LazyLock::new(|| {
        let memberships = read_to_string("/proc/self/cgroup").unwrap_or_default();
        limited_groups(&memberships, Path::new("/sys/fs/cgroup"))
    });
    GROUPS.iter().filter_map(Group::free_bytes).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_of_either_version_are_found_above_the_process() {
        let mount = std::env::temp_dir().join(format!("forestrs-cgroup-{}", std::process::id()));
        for (path, text) in [
            ("job/memory.max", "1000\n"),
            ("job/memory.stat", "anon 300\nfile 650\nanon_thp 200\nshmem 50\n"),
            ("job/step/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "500\n"),
            ("memory/memory.stat", "rss 1\ntotal_cache 90\ntotal_rss 100\n"),
            ("memory/free/memory.limit_in_bytes", "9223372036854771712\n"),
        ] {
            std::fs::create_dir_all(mount.join(path).parent().unwrap()).unwrap();
            std::fs::write(mount.join(path), text).unwrap();
        }
        let free = |memberships| {
            Vec::from_iter(limited_groups(memberships, &mount).iter().map(Group::free_bytes))
        };
        assert_eq!(free("0::/job/step\n"), [Some(650)]);
        assert_eq!(free("5:cpu,cpuacct:/job\n4:memory:/free/absent\n"), [Some(400)]);
        assert_eq!(free("0::/\n"), []);
        std::fs::remove_dir_all(&mount).unwrap();
    }
}
