//! Objects on a web server.

use std::time::Instant;

use futures_util::StreamExt;
use http::StatusCode;
use http::header::{ACCEPT_ENCODING, CONTENT_RANGE, ETAG, LAST_MODIFIED, RANGE};
use reqwest::{RequestBuilder, Response, Url};
use tokio::sync::Mutex;

use crate::answer::{Answer, Attempt, Part, Version};
use crate::error::{Error, Result, broken};
use crate::health::Health;
use crate::transport::{Arrival, client, follow, header, send};

/// Where an object's URL last led. Going there directly saves a round trip, and a hub's quota of requests.
pub(crate) type Route = Mutex<Option<Box<Resolved>>>;

#[derive(Clone)]
pub(crate) struct Resolved {
    /// The address on another origin. Within its own, the target may need the credentials that only the first URL
    /// brings.
    target: Option<Url>,
    at: Instant,
}

pub(crate) fn request(url: &str, token: Option<&str>) -> Result<RequestBuilder> {
    Ok(token.into_iter().fold(client()?.get(url), RequestBuilder::bearer_auth))
}

/// One attempt at a part of an object. `request` makes a request for the object's own URL.
pub(crate) struct Get<'a, F> {
    pub(crate) request: F,
    pub(crate) part: Part,
    pub(crate) route: &'a Route,
    pub(crate) health: &'a Health,
}

impl<F: Fn() -> Result<RequestBuilder>> Get<'_, F> {
    /// Makes the attempt. A server that `is_rationed` is asked for the way once, by one request for all.
    pub(crate) async fn run(&self, is_rationed: bool, attempt: Attempt) -> Result<Answer> {
        let started = Instant::now();
        let mut distrusts_before = attempt.distrusts_before;
        loop {
            let resolved = self.resolved(is_rationed && !self.part.is_all(), distrusts_before).await?;
            let Some(Resolved { target: Some(target), at }) = resolved else {
                return self.by_own_url().await;
            };
            match send(self.ranged(client()?.get(target)), self.health).await {
                Ok(response) => return answer(response),
                Err(error) if at >= started || is_rationed && error.is_transient() => return Err(error),
                // It has probably expired.
                Err(_) => distrusts_before = Some(at),
            }
        }
    }

    /// Returns the way that is known, or if it `resolves`, one that it asks for.
    async fn resolved(&self, resolves: bool, distrusts_before: Option<Instant>) -> Result<Option<Resolved>> {
        let mut route = self.route.lock().await;
        route.take_if(|known| Some(known.at) <= distrusts_before);
        if route.is_none() && resolves {
            // The Hub binds the address that it gives to the range that it was asked with, so it is asked with none.
            let target = match follow((self.request)()?, false, self.health).await? {
                Arrival::Elsewhere(target) => Some(target),
                Arrival::Answer(_) => None,
            };
            *route = Some(Box::new(Resolved { target, at: Instant::now() }));
        }
        Ok(route.as_deref().cloned())
    }

    async fn by_own_url(&self) -> Result<Answer> {
        let (client, request) = self.ranged((self.request)()?).build_split();
        let request = request.map_err(broken)?;
        let origin = request.url().origin();
        let response = send(RequestBuilder::from_parts(client, request), self.health).await?;
        if response.url().origin() != origin {
            *self.route.lock().await =
                Some(Box::new(Resolved { target: Some(response.url().clone()), at: Instant::now() }));
        }
        answer(response)
    }

    fn ranged(&self, request: RequestBuilder) -> RequestBuilder {
        let (request, Part { start, end }) = (request.header(ACCEPT_ENCODING, "identity"), self.part);
        let last = end.map_or(String::new(), |end| (end - 1).to_string());
        if self.part.is_all() { request } else { request.header(RANGE, format!("bytes={start}-{last}")) }
    }
}

fn answer(response: Response) -> Result<Answer> {
    let headers = response.headers();
    let (start, size) = match response.status() {
        StatusCode::PARTIAL_CONTENT => {
            let range = header(headers, CONTENT_RANGE).and_then(content_range);
            range.ok_or_else(|| Error::transient("the server sent a range without saying which"))?
        }
        _ => (None, response.content_length()),
    };
    let modified =
        header(headers, LAST_MODIFIED).and_then(|date| chrono::DateTime::parse_from_rfc2822(date).ok());
    let version = Version::new(size, modified.map(|date| date.timestamp()), header(headers, ETAG));
    let next = |mut response: Response| async {
        Ok(response.chunk().await.map_err(broken)?.map(|chunk| (chunk, response)))
    };
    Ok(Answer { version, start, body: futures_util::stream::try_unfold(response, next).boxed() })
}

/// Returns where the range starts, and the size of the whole.
fn content_range(text: &str) -> Option<(Option<u64>, Option<u64>)> {
    let (range, size) = text.trim().strip_prefix("bytes ")?.split_once('/')?;
    Some((Some(range.split_once('-')?.0.trim().parse().ok()?), size.parse().ok()))
}
