//! Sends one HTTP request, for this crate and for object_store, and turns its failure into an [`Error`].

use std::net::Ipv4Addr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::header::{HeaderMap, RETRY_AFTER};
use http_body_util::BodyExt;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody,
    HttpService,
};
use object_store::{ClientConfigKey, ClientOptions};
use reqwest::redirect::Policy;
use reqwest::{Client, RequestBuilder, Response, Url};

use crate::error::{CHECK_CREDENTIALS, Error, Kind, Result, RetryAction, broken};
use crate::health::Health;
use crate::redirect::{self, MAX_REDIRECTS};
use tarfeed_base::fork::PerProcess;

/// How long an idle connection is kept, which is less than S3 keeps it.
const IDLE_CONNECTION: Duration = Duration::from_secs(15);
const METADATA_CONNECT: Duration = Duration::from_secs(1);
const MAX_ERROR_OUTPUT: usize = 64 << 10;

fn build(adjust: impl Fn(reqwest::ClientBuilder) -> reqwest::ClientBuilder) -> Result<Client> {
    #[allow(deprecated, reason = "the other provider takes minutes to build")]
    let provider = rustls::crypto::ring::default_provider();
    _ = provider.install_default();
    let builder = || {
        let agent = concat!("tarfeed/", env!("CARGO_PKG_VERSION"));
        adjust(
            Client::builder().user_agent(agent).redirect(Policy::none()).pool_idle_timeout(IDLE_CONNECTION),
        )
    };
    // A machine with no certificates can still use plain HTTP.
    builder().build().or_else(|_| builder().tls_certs_only([]).build()).map_err(broken)
}

pub(crate) fn client() -> Result<Client> {
    static CLIENT: PerProcess<OnceLock<Result<Client>>> = PerProcess::new();
    CLIENT.get(OnceLock::new).get_or_init(|| build(|builder| builder)).clone()
}

/// Returns a client that uses no proxy.
fn direct_client() -> Result<Client> {
    static CLIENT: PerProcess<OnceLock<Result<Client>>> = PerProcess::new();
    CLIENT.get(OnceLock::new).get_or_init(|| build(reqwest::ClientBuilder::no_proxy)).clone()
}

/// Returns the first answer that is no redirect to be followed.
async fn final_answer(request: RequestBuilder, health: &Health) -> Result<Response> {
    let (client, request) = request.build_split();
    let mut request = request.map_err(broken)?;
    for _ in 0..=MAX_REDIRECTS {
        // A body that is a stream cannot be sent again.
        let copy = request.try_clone();
        let response = client.execute(request).await.map_err(broken)?;
        match copy.map_or(Ok(None), |sent| redirect::following(&client, sent, &response))? {
            Some(next) => request = next,
            None => {
                health.note_answer();
                return Ok(response);
            }
        }
    }
    Err(redirect::refusal("more than 10 times"))
}

/// Sends a request and returns its answer. Any status but a success is an error.
pub(crate) async fn send(request: RequestBuilder, health: &Health) -> Result<Response> {
    let mut response = final_answer(request, health).await?;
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
    let code = code.filter(|code| code.len() < 64 && code.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    let pause = header(response.headers(), RETRY_AFTER).and_then(|seconds| seconds.parse().ok());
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
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        // object_store shortens this only for the service that gives a cloud machine its credentials.
        let connect_timeout =
            |options: &ClientOptions| options.get_config_value(&ClientConfigKey::ConnectTimeout);
        let is_metadata = connect_timeout(options) != connect_timeout(&ClientOptions::new());
        let client = match is_metadata {
            true => build(|builder| builder.no_proxy().tls_certs_only([]).connect_timeout(METADATA_CONNECT)),
            false => client(),
        };
        let client =
            client.map_err(|error| object_store::Error::Generic { store: "HTTP", source: error.into() })?;
        let health = if is_metadata { Arc::default() } else { self.health.clone() };
        Ok(HttpClient::new(Service {
            client,
            health,
            is_metadata,
            credential_service: self.credential_service.clone(),
        }))
    }
}

#[derive(Debug)]
struct Service {
    client: Client,
    health: Arc<Health>,
    is_metadata: bool,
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
        let (parts, body) = request.into_parts();
        let body = body.as_bytes().cloned().map_or_else(|| reqwest::Body::wrap(body), reqwest::Body::from);
        let url = parts.uri.to_string();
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
        Ok(http::Response::from(response)
            .map(|body| HttpResponseBody::new(body.map_err(move |error| wrapped(broken(error))))))
    }
}
