//! Ranges that are fetched while their caller does other things.

use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;
use tokio::task::AbortHandle;

use crate::answer::Version;
use crate::buffer_pool::BufferPool;
use crate::download::Download;
use crate::error::Result;
use crate::object::Object;
use crate::runtime::{STOP_POLL, check_cancelled, runtime};
use tarfeed_base::budget::open_file_limit;
use tarfeed_base::fork::PerProcess;
use tarfeed_base::sync::Unpoisoned;

/// The most permits of a limiter, which lets this many small requests run at once, or fewer large ones.
const MAX_PERMITS: u64 = 256;
const BYTES_PER_PERMIT: u64 = 512 << 10;
/// How long a failed fetch stands. An older failure may be of an outage that has ended since.
const FAILURE_TTL: Duration = Duration::from_secs(5);

type Fetched = Result<Arc<Vec<u8>>>;

/// A queue that starts requests in the order in which they were asked for, and not too many at once.
pub struct RequestLimiter {
    permits: Arc<Semaphore>,
    width: u64,
    buffers: Arc<BufferPool>,
}

/// Returns the permits for the requests of all limiters. There are more than one limiter can take, so that a server
/// that has stalled does not hold up the others.
fn sockets() -> &'static Semaphore {
    static SOCKETS: PerProcess<Semaphore> = PerProcess::new();
    SOCKETS.get(|| Semaphore::new((open_file_limit() / 3).clamp(1, 16 * MAX_PERMITS) as usize))
}

impl Default for RequestLimiter {
    fn default() -> Self {
        // Each request holds a socket.
        let width = (open_file_limit() / 4).clamp(1, MAX_PERMITS);
        Self { permits: Arc::new(Semaphore::new(width as usize)), width, buffers: Arc::default() }
    }
}

#[derive(Default)]
struct Outcome {
    /// The result, with when it came.
    result: Mutex<Option<(Fetched, Instant)>>,
    arrived: Condvar,
}

/// A range that is on its way. Dropping it ends the request.
pub struct Fetch {
    outcome: Arc<Outcome>,
    task: Option<AbortHandle>,
    buffers: Weak<BufferPool>,
}

impl RequestLimiter {
    /// Begins to [read](Object::read) a range.
    pub fn fetch(&self, object: &Object, range: Range<u64>, version: Option<&Version>) -> Fetch {
        let (permits, outcome) = (self.permits.clone(), Arc::<Outcome>::default());
        let (buffers, len) = (self.buffers.clone(), range.end - range.start);
        let (object, version, shared) = (object.clone(), version.cloned(), outcome.clone());
        let needed = len.div_ceil(BYTES_PER_PERMIT).clamp(1, self.width) as u32;
        let work = async move {
            let _permits = permits.acquire_many(needed).await;
            let _socket = sockets().acquire().await;
            // Boxed, so that the many that are only waiting stay small.
            let result =
                Box::pin(Download::range(&object, range, version.as_ref(), buffers.take(len as usize)))
                    .await
                    .map(Arc::new);
            *shared.result.lock().unpoisoned() = Some((result, Instant::now()));
            shared.arrived.notify_all();
        };
        let task = runtime().ok().map(|runtime| runtime.spawn(work).abort_handle());
        Fetch { outcome, task, buffers: Arc::downgrade(&self.buffers) }
    }
}

impl Fetch {
    /// Returns the bytes, if they are here already.
    pub fn arrived(&self) -> Option<Arc<Vec<u8>>> {
        self.outcome.result.lock().unpoisoned().as_ref()?.0.as_ref().ok().cloned()
    }

    /// Waits for the bytes or the failure, and returns `None` if the range is better asked for again.
    pub fn wait(&self) -> Option<Fetched> {
        // A thread that has been cancelled may have many of these before it.
        let mut patience = Duration::ZERO;
        loop {
            let has_ended = self.task.as_ref().is_none_or(AbortHandle::is_finished);
            let result = self.outcome.result.lock().unpoisoned();
            let waited = self
                .outcome
                .arrived
                .wait_timeout_while(result, patience, |result| result.is_none() && !has_ended);
            let result = waited.unpoisoned().0.clone();
            match result {
                Some((result, at)) => {
                    return Some(result).filter(|result| result.is_ok() || at.elapsed() < FAILURE_TTL);
                }
                None if has_ended => return None,
                None => {}
            }
            if let Err(stopped) = check_cancelled() {
                return Some(Err(stopped));
            }
            patience = STOP_POLL;
        }
    }
}

impl Drop for Fetch {
    fn drop(&mut self) {
        self.task.iter().for_each(AbortHandle::abort);
        if let Ok(Some((Ok(bytes), _))) = self.outcome.result.try_lock().map(|mut result| result.take())
            && let Some((bytes, buffers)) = Arc::into_inner(bytes).zip(self.buffers.upgrade())
        {
            buffers.give_back(bytes);
        }
    }
}
