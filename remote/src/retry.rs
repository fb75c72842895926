//! The one policy for trying again.

use std::time::{Duration, Instant};

use crate::error::{Error, Result, RetryAction};
use crate::health::Health;
use crate::object::Object;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(10);
/// How often the timeout may double. It does so with each failure, so that a slow server gets its chance.
const MAX_DOUBLINGS: u32 = 2;
/// How many failures it takes to warn. Fewer are the everyday noise of a large store.
const FAILURES_BEFORE_WARNING: u32 = 5;
const WARNING_INTERVAL: Duration = Duration::from_secs(30);
/// How long an outage is remembered. After one request has waited out an outage, those that were queued behind it do
/// not wait again.
const OUTAGE_TTL: Duration = Duration::from_secs(1);

/// The attempts at one request since it last got anywhere.
#[derive(Default)]
pub(crate) struct Retry {
    failures: u32,
    /// When the first of the failed attempts began.
    since: Option<Instant>,
}

impl Retry {
    /// Makes one attempt, giving it the time that it may wait for the server at a stretch. Call until the result is
    /// `Some`.
    pub(crate) async fn attempt<T, F: Future<Output = Result<T>>>(
        &mut self,
        object: &Object,
        attempt: impl FnOnce(Duration) -> F,
    ) -> Result<Option<T>> {
        let (started, timeout) = (Instant::now(), object.options().timeout);
        let since = *self.since.get_or_insert(started);
        let server = object.server();
        if let Some((_, error)) =
            server.health.record().outage.as_ref().filter(|(at, _)| *at + OUTAGE_TTL > since)
        {
            return Err(error.clone());
        }
        match attempt(timeout * 2_u32.pow(self.failures.min(MAX_DOUBLINGS))).await {
            Ok(value) => {
                *self = Self::default();
                let mut record = server.health.record();
                (record.last_success, record.outage) = (Some(Instant::now()), None);
                Ok(Some(value))
            }
            Err(error) => {
                tokio::time::sleep(self.pause_after(error, object, &server.health, since)?).await;
                Ok(None)
            }
        }
    }

    /// Returns the pause before the next attempt, or gives the error back if it is final.
    fn pause_after(
        &mut self,
        error: Error,
        object: &Object,
        health: &Health,
        since: Instant,
    ) -> Result<Duration> {
        let RetryAction::Retry(asked) = error.retry_action else { return Err(error) };
        let (options, mut record) = (object.options(), health.record());
        // A server that has never answered is more likely a wrong address than an outage.
        let deadline =
            if record.has_answered { options.deadline } else { options.deadline.min(2 * options.timeout) };
        self.failures += 1;
        let Some(left) = deadline.checked_sub(since.elapsed()) else {
            let (attempts, seconds) = (self.failures, since.elapsed().as_secs_f32());
            let cause = format!("{}, and {attempts} attempts in {seconds:.1} s have failed", error.cause);
            let error = Error { cause, retry_action: RetryAction::None, ..error };
            if record.last_success.is_none_or(|success| success < since) {
                record.outage = Some((Instant::now(), error.clone()));
            }
            return Err(error);
        };
        if self.failures >= FAILURES_BEFORE_WARNING
            && record.last_warning.is_none_or(|at| at.elapsed() > WARNING_INTERVAL)
        {
            record.last_warning = Some(Instant::now());
            tracing::warn!(
                "{:?}: {}; trying again for up to {:.0} s",
                object.name(),
                error.cause,
                left.as_secs_f32()
            );
        }
        let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(self.failures - 1)).min(MAX_PAUSE);
        Ok(pause.mul_f64(0.5 + fastrand::f64() / 2.0).max(asked).min(left))
    }
}

/// Makes a request that shows no progress until it ends. It may take `extra` more than the timeout.
pub(crate) async fn retried<T, F: Future<Output = Result<T>>>(
    object: &Object,
    extra: Duration,
    request: impl Fn() -> F,
) -> Result<T> {
    let mut retry = Retry::default();
    loop {
        if let Some(value) = retry.attempt(object, |timeout| within(timeout + extra, request())).await? {
            return Ok(value);
        }
    }
}

pub(crate) async fn within<T>(timeout: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let silent =
        |_| Err(Error::transient(format!("the server was silent for {:.1} s", timeout.as_secs_f32())));
    tokio::time::timeout(timeout, work).await.unwrap_or_else(silent)
}
