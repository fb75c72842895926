//! Where a redirect may lead, and what of the request goes along.
//!
//! Invariant: credentials go only to the origin that they were given for, and HTTPS never falls to HTTP.

use http::header::{self, HeaderName};
use http::{Method, StatusCode};
use reqwest::{Client, Request, Response};

use crate::error::{Error, Kind, Result, broken};

pub(crate) const MAX_REDIRECTS: usize = 10;
/// The only headers that another origin gets. Providers name their secrets as they like, so the harmless ones are
/// listed.
const HARMLESS: [HeaderName; 5] =
    [header::ACCEPT, header::ACCEPT_ENCODING, header::IF_MATCH, header::IF_UNMODIFIED_SINCE, header::RANGE];

/// Returns the request that follows `sent`, if `response` is a redirect.
pub(crate) fn following(client: &Client, mut sent: Request, response: &Response) -> Result<Option<Request>> {
    let keeps_method =
        matches!(response.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
    let is_redirect = keeps_method || matches!(response.status().as_u16(), 301..=303);
    let Some(location) = response.headers().get(header::LOCATION).filter(|_| is_redirect) else {
        return Ok(None);
    };
    let target = sent.url().join(&String::from_utf8_lossy(location.as_bytes()));
    let target = target.map_err(|_| refusal("to something that is no URL"))?;
    let is_same_origin = target.origin() == sent.url().origin();
    if !is_same_origin
        && response.status() != StatusCode::FOUND
        && response.headers().contains_key("x-amz-bucket-region")
    {
        // The request has to be signed anew for the bucket's region.
        return Ok(None);
    }
    check_secure(sent.url().scheme(), target.scheme())?;
    if !(matches!(*sent.method(), Method::GET | Method::HEAD) || is_same_origin && keeps_method) {
        return Err(refusal("a request that sends data, which goes only where it was meant to"));
    }
    let mut headers = std::mem::take(sent.headers_mut());
    if !is_same_origin {
        let harmless = headers.iter().filter(|(name, _)| HARMLESS.contains(name));
        headers = harmless.map(|(name, value)| (name.clone(), value.clone())).collect();
    }
    let mut next = client.request(sent.method().clone(), target).headers(headers).build().map_err(broken)?;
    *next.body_mut() = sent.body_mut().take();
    Ok(Some(next))
}

/// Refuses a step from HTTPS to HTTP, or to another scheme. `from` is the scheme of a URL, and `to` that of the one
/// that its server points to.
pub(crate) fn check_secure(from: &str, to: &str) -> Result<()> {
    match (from, to) {
        (_, "https") | ("http", "http") => Ok(()),
        (_, "http") => Err(refusal("from HTTPS to plain HTTP, where others can read and change the data")),
        _ => Err(refusal("to a scheme other than HTTP")),
    }
}

pub(crate) fn refusal(how: &str) -> Error {
    let remedy = "give the address that it leads to, if you trust that";
    Error::new(Kind::Refused, format!("the server redirects {how}"), remedy)
}
