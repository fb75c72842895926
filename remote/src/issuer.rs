//! Credentials that a program or a container's service issues, and that are renewed before they expire.

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use object_store::gcp::GcpCredential;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

use crate::error::{Error, Kind, Result, broken};
use crate::health::Health;
use crate::transport::{direct_client, send};

/// How long before their end credentials are renewed, and the least time for which they are kept.
const MARGIN: Duration = Duration::from_secs(300);
const LEAST_LIFE: Duration = Duration::from_secs(10);
/// How long credentials that tell no end are kept.
const USUAL_LIFE: Duration = Duration::from_secs(900);

/// Where credentials come from.
#[derive(Clone)]
pub(crate) enum Issuer {
    /// A program that prints them. `name` is how messages call it, since its words may hold secrets.
    Program { name: &'static str, words: Vec<String> },
    /// A container's service, with the token that it wants.
    Service { url: String, token: Option<String> },
}

impl Issuer {
    async fn ask(self) -> Result<Vec<u8>> {
        let (name, words) = match self {
            Self::Service { url, token } => {
                let request = token.into_iter().fold(direct_client()?.get(url), |it, token| {
                    it.header(http::header::AUTHORIZATION, token)
                });
                return send(request, &Health::default()).await?.bytes().await.map(Vec::from).map_err(broken);
            }
            Self::Program { name, words } => (name, words),
        };
        let run = move || Command::new(&words[0]).args(&words[1..]).stdin(Stdio::null()).output();
        let failed = |fault: String, remedy| {
            Error::new(Kind::Refused, format!("the credentials come from {name}, which {fault}"), remedy)
        };
        match tokio::task::spawn_blocking(run).await.unwrap_or_else(|error| Err(error.into())) {
            Ok(output) if output.status.success() => Ok(output.stdout),
            Ok(output) => {
                let complaint = String::from_utf8_lossy(&output.stderr);
                let last: String =
                    complaint.trim().lines().next_back().unwrap_or_default().chars().take(300).collect();
                Err(failed(
                    format!("failed ({}: {last})", output.status),
                    "sign in again, and check that it works by itself",
                ))
            }
            Err(error) => {
                Err(failed(format!("cannot be run ({error})"), "install it, or give keys as storage options"))
            }
        }
    }
}

/// Credentials that can be read from what an [`Issuer`] gives.
pub(crate) trait Issued: std::fmt::Debug + Send + Sync + Sized + 'static {
    /// Returns them with their end, if that is told.
    fn parse(text: &[u8]) -> Option<(Self, Option<SystemTime>)>;
}

impl Issued for AwsCredential {
    fn parse(text: &[u8]) -> Option<(Self, Option<SystemTime>)> {
        let keys: Value = serde_json::from_slice(text).ok()?;
        let get = |name: &str| keys[name].as_str().map(str::to_owned);
        let end = get("Expiration").and_then(|end| chrono::DateTime::parse_from_rfc3339(&end).ok());
        let token = get("SessionToken").or_else(|| get("Token"));
        let end = end.map(|end| UNIX_EPOCH + Duration::from_secs(end.timestamp().max(0) as u64));
        Some((Self { key_id: get("AccessKeyId")?, secret_key: get("SecretAccessKey")?, token }, end))
    }
}

impl Issued for GcpCredential {
    fn parse(text: &[u8]) -> Option<(Self, Option<SystemTime>)> {
        let bearer = std::str::from_utf8(text).ok()?.trim();
        (!bearer.is_empty() && !bearer.contains(char::is_whitespace))
            .then(|| (Self { bearer: bearer.into() }, None))
    }
}

/// Gives object_store an issuer's credentials. All requests share one question to it.
pub(crate) struct Renewing<T> {
    issuer: Issuer,
    state: Mutex<State<T>>,
}

struct State<T> {
    /// The credentials, with when they are to be renewed.
    current: Option<(Arc<T>, SystemTime)>,
    /// When they stop working, if that is known.
    end: Option<SystemTime>,
    /// The question under way. It outlives a request that has timed out, so that a slow program gets to finish.
    asking: Option<JoinHandle<Result<Vec<u8>>>>,
}

impl<T: Issued> Renewing<T> {
    pub(crate) fn new(issuer: Issuer) -> Arc<Self> {
        Arc::new(Self { issuer, state: Mutex::new(State { current: None, end: None, asking: None }) })
    }

    async fn get(&self) -> Result<Arc<T>> {
        let mut state = self.state.lock().await;
        if let Some((credentials, _)) = state.current.as_ref().filter(|(_, due)| SystemTime::now() < *due) {
            return Ok(credentials.clone());
        }
        let answer = state.asking.get_or_insert_with(|| tokio::spawn(self.issuer.clone().ask())).await;
        state.asking = None;
        let unreadable = || {
            Error::new(
                Kind::Refused,
                "what should give credentials gave something else",
                "check what it prints",
            )
        };
        let issued =
            answer.map_err(|_| unreadable()).and_then(|text| T::parse(&text?).ok_or_else(unreadable));
        let (credentials, end) = match (issued, &state.current) {
            (Ok((credentials, end)), _) => (Arc::new(credentials), end),
            // Those that still work will do until the next try.
            (Err(_), Some((held, _))) if state.end > Some(SystemTime::now()) => (held.clone(), state.end),
            (Err(error), _) => return Err(error),
        };
        state.end = end;
        let due = end
            .map_or(SystemTime::now() + USUAL_LIFE, |end| (end - MARGIN).max(SystemTime::now() + LEAST_LIFE));
        Ok(state.current.insert((credentials, due)).0.clone())
    }
}

impl<T> std::fmt::Debug for Renewing<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Renewing").finish_non_exhaustive()
    }
}

#[async_trait::async_trait]
impl<T: Issued> CredentialProvider for Renewing<T> {
    type Credential = T;

    async fn get_credential(&self) -> object_store::Result<Arc<T>> {
        self.get()
            .await
            .map_err(|error| object_store::Error::Generic { store: "credentials", source: error.into() })
    }
}
