//! The one policy for trying again.

use std::time::{Duration, Instant};

use crate::answer::Attempt;
use crate::error::{Error, Kind, Result, RetryAction, SPARE_QUOTA};
use crate::health::Health;
use crate::object::Object;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(10);
/// How often the timeout may double. It does so with each failure, so that a slow server gets its chance.
const MAX_DOUBLINGS: u32 = 2;
/// How many failures it takes to warn. Fewer are the everyday noise of a large store.
const FAILURES_BEFORE_WARNING: u32 = 5;
/// How long an outage is remembered. After one request has waited out an outage, those that were queued behind it do
/// not wait again.
const OUTAGE_TTL: Duration = Duration::from_secs(1);

/// How many times one request waits for a quota, which other machines may use up as soon as it returns.
const MAX_QUOTA_WAITS: u32 = 3;
/// The failures after which a redirect is asked for again.
const FAILURES_BEFORE_RESOLVING: u32 = 2;

/// The attempts at one request since it last got anywhere.
#[derive(Default)]
pub(crate) struct Retry {
    failures: u32,
    /// When the first of the failed attempts began.
    since: Option<Instant>,
    /// When the last of them began.
    last: Option<Instant>,
    quota_waits: u32,
}

impl Retry {
    /// Makes one attempt. Call until the result is `Some`.
    pub(crate) async fn attempt<T, F: Future<Output = Result<T>>>(
        &mut self,
        object: &Object,
        attempt: impl FnOnce(Attempt) -> F,
    ) -> Result<Option<T>> {
        let server = object.server();
        self.wait_for_quota(object, &server.health).await?;
        let (started, timeout) = (Instant::now(), object.options().timeout);
        let since = *self.since.get_or_insert(started);
        let distrusts_before =
            self.last.replace(started).filter(|_| self.failures >= FAILURES_BEFORE_RESOLVING);
        if let Some((_, error)) =
            server.health.record().outage.as_ref().filter(|(at, _)| *at + OUTAGE_TTL > since)
        {
            return Err(error.clone());
        }
        match attempt(Attempt {
            timeout: timeout * 2_u32.pow(self.failures.min(MAX_DOUBLINGS)),
            distrusts_before,
        })
        .await
        {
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

    /// Waits until the server takes requests again, if it has said when. That time does not count towards the deadline.
    async fn wait_for_quota(&mut self, object: &Object, health: &Health) -> Result<()> {
        let returns = health.record().quota_returns;
        let Some(pause) = returns.and_then(|returns| returns.checked_duration_since(Instant::now())) else {
            return Ok(());
        };
        let cause =
            format!("the server's quota of requests is spent for the next {:.0} s", pause.as_secs_f32());
        if pause > object.options().deadline || self.quota_waits == MAX_QUOTA_WAITS {
            return Err(Error::new(Kind::Failed, cause, SPARE_QUOTA));
        }
        if health.record().may_warn() {
            tracing::warn!("{:?}: {cause}; waiting", object.name());
        }
        (self.since, self.quota_waits) = (None, self.quota_waits + 1);
        tokio::time::sleep(pause).await;
        Ok(())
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
        if self.failures >= FAILURES_BEFORE_WARNING && record.may_warn() {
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
        if let Some(value) =
            retry.attempt(object, |attempt| within(attempt.timeout + extra, request())).await?
        {
            return Ok(value);
        }
    }
}

pub(crate) async fn within<T>(timeout: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let silent =
        |_| Err(Error::transient(format!("the server was silent for {:.1} s", timeout.as_secs_f32())));
    tokio::time::timeout(timeout, work).await.unwrap_or_else(silent)
}
