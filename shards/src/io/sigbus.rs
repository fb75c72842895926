//! Keeps the process alive when a mapped file is cut short or its disk fails.
//!
//! A fault in a watched range marks it, and swaps it for zeros so that the reader can finish and see
//! the mark. Every other SIGBUS goes to the handler that was there before.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicUsize};

/// The most ranges that are watched: a quarter of the mappings that Linux allows a process by default.
pub(super) const MAX_WATCHED: usize = 16_384;

struct GuardedRange {
    /// The range's address, or zero while the slot is free.
    start: AtomicUsize,
    len: AtomicUsize,
    faulted: AtomicBool,
}

static SLOTS: [GuardedRange; MAX_WATCHED] = [const {
    GuardedRange { start: AtomicUsize::new(0), len: AtomicUsize::new(0), faulted: AtomicBool::new(false) }
}; MAX_WATCHED];
static NEXT_SLOT: AtomicUsize = AtomicUsize::new(0);
static PREVIOUS: AtomicPtr<libc::sigaction> = AtomicPtr::new(std::ptr::null_mut());
/// The thread that is inside the previous handler.
static PASSING_ON: AtomicI32 = AtomicI32::new(0);

/// A guard over one mapping, which lasts until it is dropped.
pub(super) struct Watch(&'static GuardedRange);

impl Watch {
    /// Watches a mapping, or returns `None` if too many ranges are watched already.
    ///
    /// # Safety
    /// `bytes` must be a whole read-only mapping that outlives the result: a fault replaces it.
    pub(super) unsafe fn new(bytes: &[u8]) -> Option<Self> {
        arm();
        let first = NEXT_SLOT.fetch_add(1, SeqCst) % MAX_WATCHED;
        let claim = |slot: &&GuardedRange| {
            slot.start.compare_exchange(0, bytes.as_ptr() as usize, SeqCst, SeqCst).is_ok()
        };
        let slot = SLOTS[first..].iter().chain(&SLOTS[..first]).find(claim)?;
        slot.faulted.store(false, SeqCst);
        slot.len.store(bytes.len(), SeqCst);
        Some(Self(slot))
    }

    pub(super) fn has_faulted(&self) -> bool {
        self.0.faulted.load(SeqCst)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.len.store(0, SeqCst);
        self.0.start.store(0, SeqCst);
    }
}

/// Puts our handler first. Python's faulthandler and torch's workers install theirs at any time, so
/// this is repeated before each batch.
pub fn arm() {
    let ours = handle as *const () as usize;
    // SAFETY: a zeroed `sigaction` is valid, the pointers are to live values, and `handle` has the
    // signature that SA_SIGINFO asks for.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        if libc::sigaction(libc::SIGBUS, std::ptr::null(), &mut action) != 0 || action.sa_sigaction == ours {
            return;
        }
        // Leaked, since a handler may be reading the one it replaces.
        PREVIOUS.store(Box::into_raw(Box::new(action)), SeqCst);
        action = std::mem::zeroed();
        action.sa_sigaction = ours;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_NODEFER | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
    }
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`, which has an address if the code is positive.
    let address = unsafe { ((*info).si_code > 0).then(|| (*info).si_addr() as usize) };
    if !address.is_some_and(absorb) {
        pass_on(signal, info, context);
    }
}

fn absorb(address: usize) -> bool {
    SLOTS.iter().any(|slot| {
        let (start, len) = (slot.start.load(SeqCst), slot.len.load(SeqCst));
        if start == 0 || address.wrapping_sub(start) >= len || slot.start.load(SeqCst) != start {
            return false;
        }
        slot.faulted.store(true, SeqCst);
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the range is a read-only mapping of ours, which the faulting thread keeps alive.
        unsafe { libc::mmap(start as *mut c_void, len, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED }
    })
}

fn pass_on(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    type Plain = extern "C" fn(c_int);
    type WithInfo = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
    // SAFETY: `PREVIOUS` is null or leaked, and its flags say which signature its handler has. All the
    // calls are safe in a signal handler.
    unsafe {
        let thread = libc::syscall(libc::SYS_gettid) as i32;
        // A handler that was installed over ours passes the signal back, which must not go round for ever.
        let came_back = PASSING_ON.swap(thread, SeqCst) == thread;
        match PREVIOUS.load(SeqCst).as_ref().map(|previous| (previous.sa_sigaction, previous.sa_flags)) {
            Some((libc::SIG_IGN, _)) if (*info).si_code <= 0 => {}
            Some((handler, flags)) if !came_back && handler != libc::SIG_DFL && handler != libc::SIG_IGN => {
                if flags & libc::SA_SIGINFO != 0 {
                    std::mem::transmute::<usize, WithInfo>(handler)(signal, info, context);
                } else {
                    std::mem::transmute::<usize, Plain>(handler)(signal);
                }
            }
            _ => {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
        PASSING_ON.store(0, SeqCst);
    }
}
