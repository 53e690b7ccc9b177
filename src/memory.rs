//! Asking the system for memory in ways that can fail.
//!
//! Rust aborts the process when an allocation fails, and the kernel kills one that outgrows its
//! container. So each large step first checks that what it will need is there.

use memmap2::MmapMut;

use crate::parallel::n_threads;
use crate::{Error, Result, cgroup};

/// A step that needs less than this is not worth a system call.
const MIN_CHECKED: usize = 1 << 20;
/// Each check asks for this many extra bytes, for the allocator and for the small unchecked steps.
const HEADROOM: usize = 1 << 25;

/// Fails unless a number of bytes equal to the product of `factors` can be allocated now.
pub(crate) fn ensure_memory<const N: usize>(factors: [usize; N]) -> Result<()> {
    let bytes = factors.into_iter().fold(1, usize::saturating_mul);
    if bytes >= MIN_CHECKED {
        map(bytes.saturating_add(HEADROOM))?;
    }
    Ok(())
}

/// How many of `n_tasks` may run at once if each takes `bytes`: as many as there are threads, or
/// fewer if memory is short. It fails only if there is not enough memory for one task.
pub(crate) fn count_workers(n_tasks: usize, bytes: usize) -> Result<usize> {
    let mut n_workers = n_tasks.clamp(1, n_threads());
    while n_workers > 1 && ensure_memory([n_workers, bytes]).is_err() {
        // Dropping a quarter at a time takes few checks and gives up few threads.
        n_workers = n_workers * 3 / 4;
    }
    ensure_memory([n_workers, bytes]).map(|()| n_workers)
}

/// Zeroed memory in huge pages where possible. It is for scattered reads, which in small pages
/// would mostly miss the TLB.
pub(crate) fn huge_pages(size: usize) -> Result<MmapMut> {
    const HUGE_PAGE: usize = 1 << 21;
    // Linux aligns a mapping to huge pages if its size is a whole number of them.
    let memory = map(if size < HUGE_PAGE / 2 { size } else { size.next_multiple_of(HUGE_PAGE) })?;
    #[cfg(target_os = "linux")]
    let _only_a_hint = memory.advise(memmap2::Advice::HugePage);
    Ok(memory)
}

fn map(bytes: usize) -> Result<MmapMut> {
    if bytes >= MIN_CHECKED && cgroup::free_bytes().is_some_and(|free| bytes as u64 > free) {
        return Err(Error::Memory(bytes));
    }
    MmapMut::map_anon(bytes).map_err(|_| Error::Memory(bytes))
}
