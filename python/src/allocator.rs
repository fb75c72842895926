//! The allocator of the native half. Python's own allocations are not affected.
//!
//! Workers allocate the values of samples and the caller frees them. glibc makes both take the same lock
//! for that. jemalloc does not, and it registers handlers that make it safe to fork.

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// jemalloc's settings, which give freed memory back after 2 s. Its own 10 s raise the first epoch's peak, and with
/// much less, the network's buffers are faulted in anew for each round of requests.
// SAFETY: jemalloc reads this symbol as a pointer to a C string, which it is.
#[unsafe(export_name = "_rjem_malloc_conf")]
static SETTINGS: &[u8; 20] = b"dirty_decay_ms:2000\0";
