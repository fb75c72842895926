//! The user's storage options.

use std::time::Duration;

use object_store::ClientConfigKey;
use object_store::aws::AmazonS3ConfigKey;
use object_store::azure::AzureConfigKey;
use object_store::gcp::GoogleConfigKey;

use crate::error::{Error, Result};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_DEADLINE: Duration = Duration::from_secs(300);
/// The length of the shortest secret that is scrubbed from messages. A shorter value would be found in ordinary words.
const MIN_SECRET: usize = 6;

/// The parsed storage options. They hold credentials, and so cannot be printed.
pub(crate) struct Options {
    pub(crate) is_anonymous: bool,
    /// How long a server may be silent.
    pub(crate) timeout: Duration,
    /// How long a request may go on failing.
    pub(crate) deadline: Duration,
    pub(crate) profile: Option<String>,
    /// The Hub's token. The Hub has option names of its own, or one set of options would send it S3's token, and S3
    /// the Hub's.
    pub(crate) hub_token: Option<String>,
    pub(crate) hub_endpoint: Option<String>,
    /// The remaining options, by object_store's names. Each provider takes those that it knows.
    pub(crate) others: Vec<(String, String)>,
}

impl Default for Options {
    fn default() -> Self {
        let (profile, hub_token, hub_endpoint, others) = Default::default();
        Self {
            is_anonymous: false,
            timeout: DEFAULT_TIMEOUT,
            deadline: DEFAULT_DEADLINE,
            profile,
            hub_token,
            hub_endpoint,
            others,
        }
    }
}

impl Options {
    pub(crate) fn new(given: impl IntoIterator<Item = (String, String)>) -> Result<Self> {
        let mut options = Self::default();
        for (name, value) in given {
            let name = name.to_ascii_lowercase();
            let name = match &*name {
                // fsspec's and boto3's names.
                "key" => "access_key_id",
                "secret" => "secret_access_key",
                "region_name" => "aws_region",
                "requester_pays" => "request_payer",
                "endpoint_url" => "endpoint",
                other => other,
            };
            match name {
                "anonymous" | "anon" => options.is_anonymous = flag(name, &value)?,
                "token" if value == "anon" => options.is_anonymous = true,
                "timeout" => options.timeout = seconds(name, &value, 0.001)?,
                "deadline" => options.deadline = seconds(name, &value, 0.0)?,
                "profile" => options.profile = Some(value),
                "hf_token" => options.hub_token = Some(value),
                "hf_endpoint" => options.hub_endpoint = Some(value),
                // An endpoint says for itself whether it is plain HTTP.
                "allow_http" | "aws_allow_http" => {}
                _ if is_known(name) || name == "connection_string" => {
                    options.others.push((name.into(), value))
                }
                _ => {
                    let remedy = "use anonymous, endpoint_url, key, secret, token, region, profile, hf_token, \
                                  hf_endpoint, timeout, deadline, or a provider's own such as account_name";
                    return Err(Error::usage(format!("there is no storage option {name:?}"), remedy));
                }
            }
        }
        Ok(options)
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.others.iter().rfind(|(other, _)| other == name).map(|(_, value)| &**value)
    }

    /// Takes the secrets out of another crate's message, which may quote a value that it could not use.
    pub(crate) fn scrubbed(&self, message: String) -> String {
        let is_secret = |name: &str| {
            ["key", "secret", "token", "connection_string"].iter().any(|word| name.contains(word))
        };
        let secrets = self.others.iter().filter(|(name, value)| is_secret(name) && value.len() >= MIN_SECRET);
        secrets.fold(message, |message, (name, value)| message.replace(value, &format!("<{name}>")))
    }
}

/// Returns whether a provider knows an option. object_store's settings for its own HTTP client do not count, since
/// they would have no effect.
fn is_known(name: &str) -> bool {
    let bare =
        ["aws_", "google_", "azure_"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    let is_of_provider = name.parse::<AmazonS3ConfigKey>().is_ok()
        || name.parse::<GoogleConfigKey>().is_ok()
        || name.parse::<AzureConfigKey>().is_ok();
    is_of_provider && bare.parse::<ClientConfigKey>().is_err()
}

fn flag(name: &str, value: &str) -> Result<bool> {
    match &*value.to_ascii_lowercase() {
        "true" | "1" | "yes" => Ok(true),
        "false" | "0" | "no" => Ok(false),
        _ => Err(Error::usage(format!("the storage option {name} is {value:?}"), "give true or false")),
    }
}

fn seconds(name: &str, value: &str, least: f64) -> Result<Duration> {
    let seconds = value.parse().ok().filter(|seconds| (least..=1e6).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| {
        Error::usage(
            format!("the storage option {name} is {value:?}"),
            "give a number of seconds, up to a million",
        )
    })
}

/// Returns an environment variable. An empty one counts as unset.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
