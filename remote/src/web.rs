//! Objects on a web server.

use std::sync::Mutex;

use futures_util::StreamExt;
use http::StatusCode;
use http::header::{ACCEPT_ENCODING, CONTENT_RANGE, ETAG, LAST_MODIFIED, RANGE};
use reqwest::{RequestBuilder, Response, Url};

use crate::answer::{Answer, Part, Version};
use crate::error::{Error, Result, broken};
use crate::health::Health;
use crate::transport::{client, header, send};

/// Where an object's URL last led. Going there directly saves a round trip, and a hub's quota of requests.
#[derive(Default)]
pub(crate) struct CachedRedirect(Mutex<Option<Box<Url>>>);

impl CachedRedirect {
    // Nobody waits for the lock, which a fork may have left held.
    fn get(&self) -> Option<Url> {
        self.0.try_lock().ok()?.as_deref().cloned()
    }

    fn set(&self, url: Option<&Url>) {
        if let Ok(mut kept) = self.0.try_lock() {
            *kept = url.cloned().map(Box::new);
        }
    }
}

pub(crate) fn request(url: &str, token: Option<&str>) -> Result<RequestBuilder> {
    Ok(token.into_iter().fold(client()?.get(url), RequestBuilder::bearer_auth))
}

pub(crate) async fn get(
    (url, token): (&str, Option<&str>),
    part: Part,
    cached_redirect: &CachedRedirect,
    health: &Health,
) -> Result<Answer> {
    let ask = |request: RequestBuilder| {
        let request = request.header(ACCEPT_ENCODING, "identity");
        let last = part.end.map_or(String::new(), |end| (end - 1).to_string());
        send(
            if part.is_all() {
                request
            } else {
                request.header(RANGE, format!("bytes={}-{last}", part.start))
            },
            health,
        )
    };
    if let Some(target) = cached_redirect.get() {
        match ask(client()?.get(target)).await {
            Ok(response) => return answer(response),
            // It has probably expired.
            Err(_) => cached_redirect.set(None),
        }
    }
    let response = ask(request(url, token)?).await?;
    // Within one origin the target may need the credentials that only the first URL brings.
    if Url::parse(url).is_ok_and(|url| url.origin() != response.url().origin()) {
        cached_redirect.set(Some(response.url()));
    }
    answer(response)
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
