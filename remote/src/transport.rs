//! Sends one HTTP request, for this crate and for object_store, and turns its failure into an [`Error`].

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::StatusCode;
use http::header::{ACCEPT_ENCODING, HeaderMap, RETRY_AFTER};
use http_body_util::BodyExt;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody,
    HttpService,
};
use object_store::{ClientConfigKey, ClientOptions};
use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, RequestBuilder, Response, Url};

use crate::error::{CHECK_CREDENTIALS, Error, Kind, Result, RetryAction, broken};
use crate::health::Health;
use crate::odd_keys::without_odd_keys;
use crate::redirect::{self, MAX_REDIRECTS};
use crate::trust;
use tarfeed_base::fork::PerProcess;

/// How long an idle connection is kept, which is less than S3 keeps it.
const IDLE_CONNECTION: Duration = Duration::from_secs(15);
const METADATA_CONNECT: Duration = Duration::from_secs(1);
const MAX_ERROR_OUTPUT: usize = 64 << 10;

/// Where a request ends.
pub(crate) enum Arrival {
    Answer(Box<Response>),
    /// It is redirected to another origin, and has not gone there.
    Elsewhere(Url),
}

fn build(bundle: Option<&Path>, adjust: impl Fn(ClientBuilder) -> ClientBuilder) -> Result<Client> {
    let builder =
        Client::builder().user_agent(concat!("tarfeed/", env!("CARGO_PKG_VERSION"))).redirect(Policy::none());
    adjust(builder.pool_idle_timeout(IDLE_CONNECTION).tls_backend_preconfigured(trust::settings(bundle)?))
        .build()
        .map_err(broken)
}

pub(crate) fn client() -> Result<Client> {
    static CLIENT: PerProcess<OnceLock<Result<Client>>> = PerProcess::new();
    CLIENT.get(OnceLock::new).get_or_init(|| build(None, |builder| builder)).clone()
}

/// Returns a client that uses no proxy.
pub(crate) fn direct_client() -> Result<Client> {
    static CLIENT: PerProcess<OnceLock<Result<Client>>> = PerProcess::new();
    CLIENT.get(OnceLock::new).get_or_init(|| build(None, ClientBuilder::no_proxy)).clone()
}

/// Follows a request's redirects, to another origin only if it `may_leave`. Any status but a success is an error.
pub(crate) async fn follow(request: RequestBuilder, may_leave: bool, health: &Health) -> Result<Arrival> {
    let (client, request) = request.build_split();
    let mut request = request.map_err(broken)?;
    let origin = request.url().origin();
    for _ in 0..=MAX_REDIRECTS {
        // A body that is a stream cannot be sent again.
        let copy = request.try_clone();
        let response = client.execute(request).await.map_err(broken)?;
        match copy.map_or(Ok(None), |sent| redirect::following(&client, sent, &response))? {
            Some(next) if may_leave || next.url().origin() == origin => request = next,
            Some(next) => return Ok(Arrival::Elsewhere(next.url().clone())),
            None => {
                health.note_answer();
                return successful(response, health).await.map(|response| Arrival::Answer(response.into()));
            }
        }
    }
    Err(redirect::refusal("more than 10 times"))
}

/// Sends a request and returns its answer. Any status but a success is an error.
pub(crate) async fn send(request: RequestBuilder, health: &Health) -> Result<Response> {
    match follow(request, true, health).await? {
        Arrival::Answer(response) => Ok(*response),
        Arrival::Elsewhere(_) => Err(redirect::refusal("to another origin")),
    }
}

async fn successful(mut response: Response, health: &Health) -> Result<Response> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let mut body = Vec::new();
    while body.len() < MAX_ERROR_OUTPUT
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend(chunk);
    }
    // The rest of a complaint may echo the request's credentials.
    let body = String::from_utf8_lossy(&body);
    let code = body.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map(|(code, _)| code);
    let code = code.or(header(response.headers(), "x-error-code"));
    let code = code.filter(|code| code.len() < 64 && code.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    let pause = header(response.headers(), RETRY_AFTER).and_then(|seconds| seconds.parse().ok());
    let quota = header(response.headers(), "ratelimit").filter(|_| status == StatusCode::TOO_MANY_REQUESTS);
    if let Some(seconds) = quota
        .and_then(|quota| quota.split([';', ',']).find_map(|it| it.trim().strip_prefix("t=")?.parse().ok()))
    {
        health.note_spent_quota(Duration::from_secs(u32::into(seconds)));
    }
    let error = Error::of_status(status, code, Duration::from_secs(pause.unwrap_or(0)));
    Err(match header(response.headers(), "x-amz-bucket-region") {
        Some(region) if matches!(status.as_u16(), 301 | 307 | 400) => {
            Error { retry_action: RetryAction::Region(region.into()), ..error }
        }
        _ => error,
    })
}

pub(crate) fn header(headers: &HeaderMap, name: impl http::header::AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// What gives object_store our client. Our errors come back out of its own, as their causes.
#[derive(Debug)]
pub(crate) struct Connector {
    pub(crate) health: Arc<Health>,
    /// The service that gives a container or a machine its credentials, if the settings name one.
    pub(crate) credential_service: Option<Url>,
    /// Further authorities that this bucket's server may have its certificate from.
    pub(crate) bundle: Option<PathBuf>,
    /// Whether objects are asked for as they are stored. Google would otherwise inflate some, and tell no length.
    pub(crate) accepts_gzip: bool,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        // object_store shortens this only for the service that gives a cloud machine its credentials.
        let connect_timeout =
            |options: &ClientOptions| options.get_config_value(&ClientConfigKey::ConnectTimeout);
        let is_metadata = connect_timeout(options) != connect_timeout(&ClientOptions::new());
        let client = match (is_metadata, &self.bundle) {
            (true, _) => build(None, |builder| builder.no_proxy().connect_timeout(METADATA_CONNECT)),
            (false, Some(bundle)) => build(Some(bundle), |builder| builder),
            (false, None) => client(),
        };
        let client =
            client.map_err(|error| object_store::Error::Generic { store: "HTTP", source: error.into() })?;
        let health = if is_metadata { Arc::default() } else { self.health.clone() };
        Ok(HttpClient::new(Service {
            client,
            health,
            is_metadata,
            accepts_gzip: self.accepts_gzip,
            credential_service: self.credential_service.clone(),
        }))
    }
}

#[derive(Debug)]
struct Service {
    client: Client,
    health: Arc<Health>,
    is_metadata: bool,
    accepts_gzip: bool,
    credential_service: Option<Url>,
}

impl Service {
    /// Returns the client for a URL, with no proxy if it asks for credentials. Requests for credentials are plain HTTP
    /// within the machine, and a proxy would see the secrets both ways.
    fn client_for(&self, url: &str) -> Result<Client> {
        let is_for_credentials = Url::parse(url).is_ok_and(|url| {
            let address = url.host_str().and_then(|host| host.parse::<Ipv4Addr>().ok());
            let is_named =
                self.credential_service.as_ref().is_some_and(|named| named.origin() == url.origin());
            url.scheme() == "http" && (is_named || address.is_some_and(|address| address.is_link_local()))
        });
        if is_for_credentials && !self.is_metadata { direct_client() } else { Ok(self.client.clone()) }
    }
}

#[async_trait::async_trait]
impl HttpService for Service {
    async fn call(&self, request: HttpRequest) -> std::result::Result<HttpResponse, HttpError> {
        let wrapped = |error: Error| HttpError::new(HttpErrorKind::Unknown, error);
        let (mut parts, body) = request.into_parts();
        // Listings and tokens have a query or a body, and must not come compressed.
        if self.accepts_gzip
            && !self.is_metadata
            && parts.method == http::Method::GET
            && parts.uri.query().is_none()
        {
            parts.headers.insert(ACCEPT_ENCODING, http::HeaderValue::from_static("gzip"));
        }
        let body = body.as_bytes().cloned().map_or_else(|| reqwest::Body::wrap(body), reqwest::Body::from);
        let (url, is_listing) =
            (parts.uri.to_string(), parts.uri.query().is_some_and(|it| it.contains("list-type=2")));
        let request = self
            .client_for(&url)
            .map_err(wrapped)?
            .request(parts.method, url)
            .headers(parts.headers)
            .body(body);
        let response = send(request, &self.health).await.map_err(|error| {
            // Outside a cloud nothing answers there, and trying again is no use.
            if !self.is_metadata || error.is_transient() && self.health.has_answered() {
                return wrapped(error);
            }
            let cause =
                "there are no credentials in the storage options, the environment or the machine's role";
            wrapped(Error::new(Kind::Refused, cause, CHECK_CREDENTIALS))
        })?;
        if is_listing {
            let page = response.bytes().await.map_err(|error| wrapped(broken(error)))?;
            return Ok(HttpResponse::new(without_odd_keys(&String::from_utf8_lossy(&page)).into()));
        }
        Ok(http::Response::from(response)
            .map(|body| HttpResponseBody::new(body.map_err(move |error| wrapped(broken(error))))))
    }
}
