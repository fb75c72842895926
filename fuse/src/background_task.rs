//! Slow work that is done on a pool of threads when it is first wanted, so that waiting for it can be given up.

use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, TryRecvError};
use tarfeed_base::sync::Unpoisoned;

/// The least time for which a failure stands. It also stands for `PAUSE_FACTOR` times what it took to find.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_FACTOR: u32 = 10;
/// How long a thread of the pool waits for more work before it ends.
const MAX_IDLE: Duration = Duration::from_secs(10);

type Work = Box<dyn FnOnce() + Send>;

/// A channel that is disconnected when an attempt ends, in whatever way. Nothing is sent on it.
pub(crate) type Ended = Receiver<()>;

/// The attempts at one piece of work.
#[derive(Default)]
pub(crate) struct Attempts(Mutex<Option<Attempt>>);

struct Attempt {
    ended: Ended,
    /// When the next attempt may begin. It is set by a failure.
    next_allowed: Arc<OnceLock<Instant>>,
}

impl Attempt {
    fn has_just_failed(&self) -> bool {
        self.next_allowed.get().is_some_and(|&next| Instant::now() < next)
    }
}

impl Attempts {
    pub(crate) fn has_just_failed(&self) -> bool {
        self.0.lock().unpoisoned().as_ref().is_some_and(Attempt::has_just_failed)
    }

    /// Runs `succeeds`, unless that is under way or has just failed.
    pub(crate) fn start(&self, succeeds: impl FnOnce() -> bool + Send + 'static) -> Ended {
        let mut attempt = self.0.lock().unpoisoned();
        let stands = |it: &&Attempt| it.ended.try_recv() == Err(TryRecvError::Empty) || it.has_just_failed();
        if let Some(attempt) = attempt.as_ref().filter(stands) {
            return attempt.ended.clone();
        }
        let ((running, ended), next_allowed) = (crossbeam_channel::bounded(0), Arc::new(OnceLock::new()));
        *attempt = Some(Attempt { ended: ended.clone(), next_allowed: next_allowed.clone() });
        spawn(move || {
            let started = Instant::now();
            if !succeeds() {
                _ = next_allowed.set(Instant::now() + MIN_PAUSE.max(started.elapsed() * PAUSE_FACTOR));
            }
            drop(running);
        });
        ended
    }
}

/// Runs `work` on an idle thread, or else on a new one, so that it never waits behind work that is stuck. If there is
/// no thread to be had, `work` is dropped, which fails the request that it was for.
pub(crate) fn spawn(work: impl FnOnce() + Send + 'static) {
    static IDLE: LazyLock<(Sender<Work>, Receiver<Work>)> = LazyLock::new(|| crossbeam_channel::bounded(0));
    let Err(refused) = IDLE.0.try_send(Box::new(work)) else { return };
    let serve = || {
        let later = std::iter::from_fn(|| IDLE.1.recv_timeout(MAX_IDLE).ok());
        std::iter::once(refused.into_inner()).chain(later).for_each(|work| work());
    };
    if let Err(error) = std::thread::Builder::new().name("tarfeed-pool".into()).spawn(serve) {
        tracing::error!("cannot start a thread: {error}; raise the process's limits");
    }
}
