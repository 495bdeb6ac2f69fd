//! The allocator, which the library leaves to its host.

use landfall::Project;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Under this budget, what the allocator keeps would be a large part of a run's memory.
const SMALL_MIB: usize = 128;

/// Sets how long freed memory is kept. Keeping it spares the next stage its page faults, which are a tenth of a load.
#[expect(unsafe_code, reason = "mimalloc's options have no safe wrapper")]
pub(crate) fn suit(project: &Project) {
    let is_tight = project.specs().iter().any(|spec| spec.memory_mib().is_some_and(|budget| budget < SMALL_MIB));
    let milliseconds = if is_tight { 0 } else { 5000 };
    // SAFETY: it stores a number, and is called before any run has started other threads.
    unsafe { libmimalloc_sys::mi_option_set(libmimalloc_sys::mi_option_purge_delay, milliseconds) }
}
