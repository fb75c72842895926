//! The threads that serve connections, and how callers wait for them.

use std::pin::pin;
use std::sync::OnceLock;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

use crate::error::{Error, Kind, Result};
use tarfeed_base::fork::PerProcess;

/// How long a wait goes on before it asks whether it has been cancelled.
pub(crate) const STOP_POLL: Duration = Duration::from_millis(50);
/// The CPUs for each network thread. One thread decrypts and copies about as much as this many decode.
const CPUS_PER_THREAD: usize = 8;
const MAX_THREADS: usize = 8;

/// Fails if this thread's work has been cancelled.
pub(crate) fn check_cancelled() -> Result<()> {
    tarfeed_base::cancel::check_cancelled()
        .map_err(|_| Error::new(Kind::Stopped, "the wait for the server was stopped", "start it again"))
}

pub(crate) fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: PerProcess<OnceLock<std::io::Result<Runtime>>> = PerProcess::new();
    let start = || {
        let threads = std::thread::available_parallelism().map_or(1, usize::from).div_ceil(CPUS_PER_THREAD);
        let mut builder = Builder::new_multi_thread();
        builder
            .worker_threads(threads.min(MAX_THREADS))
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

/// Waits for `work`, unless it is cancelled. Unlike tokio's own, it may be called from a program's asynchronous code.
pub(crate) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let (_inside, mut work) = (runtime()?.enter(), pin!(work));
    pollster::block_on(tokio::task::unconstrained(async {
        loop {
            match tokio::time::timeout(STOP_POLL, &mut work).await {
                Ok(result) => return result,
                Err(_) => check_cancelled()?,
            }
        }
    }))
}
