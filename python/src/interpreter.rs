//! How the loader's threads get into Python, and stay out once it is shutting down.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use pyo3::ffi;
use pyo3::prelude::*;

use crate::logging;

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

static IS_CLOSED: AtomicBool = AtomicBool::new(false);
/// The number of threads of ours that are in Python or waiting to be.
static VISITORS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static KEPT: OnceCell<KeptState> = const { OnceCell::new() };
    static IS_OURS: Cell<Option<bool>> = const { Cell::new(None) };
}

/// Keeps a thread's Python state between visits, so that `threading.local` works in users' functions.
struct KeptState;

impl KeptState {
    fn new(_: Python<'_>) -> Self {
        // SAFETY: the thread is attached, so this only counts one more use of its state.
        unsafe { ffi::PyGILState_Ensure() };
        Self
    }
}

impl Drop for KeptState {
    fn drop(&mut self) {
        // SAFETY: Python is running, since it waits for visitors. The first release undoes `new`, while
        // attached; the second undoes the call just before, and frees the state.
        visit(|| unsafe {
            let outer = ffi::PyGILState_Ensure();
            ffi::PyGILState_Release(ffi::PyGILState_STATE::PyGILState_LOCKED);
            ffi::PyGILState_Release(outer);
        });
    }
}

fn visit<T>(work: impl FnOnce() -> T) -> Option<T> {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            _ = VISITORS.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
        }
    }
    VISITORS.fetch_add(1, SeqCst);
    let _leave = Leave;
    (!IS_CLOSED.load(SeqCst)).then(work)
}

/// Runs `work` in Python. Returns `None` if this is a thread of ours and the program is ending.
pub(crate) fn attach<T>(work: impl FnOnce(Python<'_>) -> T) -> Option<T> {
    // SAFETY: may be called without being attached.
    let is_ours = IS_OURS.get().unwrap_or_else(|| unsafe { ffi::PyGILState_GetThisThreadState() }.is_null());
    IS_OURS.set(Some(is_ours));
    if !is_ours {
        return Python::try_attach(work);
    }
    let kept = |py: Python<'_>| {
        KEPT.with(|kept| _ = kept.get_or_init(|| KeptState::new(py)));
        work(py)
    };
    visit(|| Python::try_attach(kept)).flatten()
}

/// Runs `work` without the GIL. While it waits for a server, the log is passed on and Ctrl-C is heard.
pub(crate) fn interruptibly<T: Send>(py: Python<'_>, work: impl FnOnce() -> T + Send) -> PyResult<T> {
    let (result, raised) = py.detach(|| {
        let raised = Rc::new(RefCell::new(None));
        let noted = raised.clone();
        let _watch = tarfeed::internal::cancel_when(move || {
            if noted.borrow().is_none() {
                noted.replace(
                    attach(|py| py.check_signals().and_then(|()| logging::flush(py)).err()).flatten(),
                );
            }
            noted.borrow().is_some()
        });
        (work(), raised.take())
    });
    raised.map_or_else(|| logging::flush(py), Err).map(|()| result)
}

/// Connects the log and foreign values to Python. This is not done on import, because the command calls no Python
/// and must not wait for it.
pub(crate) fn start() {
    logging::start();
    tarfeed::foreign::set_runtime(|work| _ = attach(|_| work()));
}

/// For `atexit`: Python must not be torn down under a thread that is running a user's function.
#[pyfunction]
pub(crate) fn shut_down(py: Python<'_>) {
    IS_CLOSED.store(true, SeqCst);
    let started = Instant::now();
    py.detach(|| {
        while VISITORS.load(SeqCst) > 0 && started.elapsed() < SHUTDOWN_TIMEOUT {
            std::thread::sleep(Duration::from_millis(1));
        }
    });
}

/// For the child of a fork, which has none of its parent's threads.
#[pyfunction]
pub(crate) fn forget_threads() {
    VISITORS.store(0, SeqCst);
}
