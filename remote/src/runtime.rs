//! The threads that serve connections, and how callers wait for them.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::pin::pin;
use std::rc::Rc;
use std::sync::OnceLock;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

use crate::error::{Error, Kind, Result};
use crate::per_process::PerProcess;

/// How long a wait goes on before it asks whether it should stop.
pub(crate) const STOP_POLL: Duration = Duration::from_millis(50);
/// One thread decrypts and copies about as much as this many decode.
const CPUS_PER_THREAD: usize = 8;
const MOST_THREADS: usize = 8;

thread_local! {
    static STOPS: RefCell<Vec<Rc<dyn Fn() -> bool>>> = const { RefCell::new(Vec::new()) };
}

/// While the result lives, this thread's waits ask `should_stop` several times a second.
pub fn stop_when(should_stop: impl Fn() -> bool + 'static) -> Watch {
    STOPS.with_borrow_mut(|stops| stops.push(Rc::new(should_stop)));
    Watch(PhantomData)
}

/// From [`stop_when`].
#[must_use]
pub struct Watch(PhantomData<Rc<()>>);

impl Drop for Watch {
    fn drop(&mut self) {
        STOPS.with_borrow_mut(Vec::pop);
    }
}

/// Fails if [`stop_when`] says that this thread should stop waiting.
pub fn check_stop() -> Result<()> {
    // They are called with nothing borrowed, since a signal handler of Python's may come back here.
    if STOPS.with_borrow(Vec::clone).iter().any(|should_stop| should_stop()) {
        return Err(Error::new(Kind::Stopped, "the wait for the server was stopped", "start it again"));
    }
    Ok(())
}

pub(crate) fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: PerProcess<OnceLock<std::io::Result<Runtime>>> = PerProcess::new();
    let start = || {
        let threads = std::thread::available_parallelism().map_or(1, usize::from).div_ceil(CPUS_PER_THREAD);
        let mut builder = Builder::new_multi_thread();
        builder
            .worker_threads(threads.min(MOST_THREADS))
            .thread_name("tarfeed-net")
            .enable_io()
            .enable_time()
            .build()
    };
    RUNTIME.get(OnceLock::new).get_or_init(start).as_ref().map_err(|error| {
        Error::new(
            Kind::Failed,
            format!("cannot start the network's threads: {error}"),
            "raise the process's limits",
        )
    })
}

/// Unlike tokio's own, it may be called from a program's asynchronous code.
pub(crate) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let (_inside, mut work) = (runtime()?.enter(), pin!(work));
    pollster::block_on(tokio::task::unconstrained(async {
        loop {
            match tokio::time::timeout(STOP_POLL, &mut work).await {
                Ok(result) => return result,
                Err(_) => check_stop()?,
            }
        }
    }))
}
