//! The settings and credentials for Google Cloud Storage.

use std::sync::Arc;

use object_store::StaticCredentialProvider;
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder as Builder, GoogleConfigKey};
use serde_json::Value;

use super::Setup;
use crate::error::Result;
use crate::issuer::{Issuer, Renewing};
use crate::options::variable;
use tarfeed_base::home::in_home;

/// The kinds of default credentials that object_store knows.
const KNOWN_KINDS: [&str; 2] = ["service_account", "authorized_user"];

impl Setup {
    pub(super) fn google(&self) -> Result<Builder> {
        self.check_options::<GoogleConfigKey>("Google Cloud", &["endpoint", "token"])?;
        let builder = Builder::from_env().with_bucket_name(self.address.host());
        let builder = self.options.get("endpoint").into_iter().fold(builder, Builder::with_base_url);
        let builder = self.settings().fold(builder, |builder, (key, value)| builder.with_config(key, value));
        let bearing =
            |token: &str| Arc::new(StaticCredentialProvider::new(GcpCredential { bearer: token.into() }));
        // `token` is gcsfs's option.
        let builder = match self.options.get("token") {
            _ if self.options.is_anonymous => return Ok(builder.with_credentials(bearing(""))),
            None | Some("google_default" | "cloud" | "cache") => builder,
            Some(key) if key.starts_with('{') => builder.with_service_account_key(key),
            Some(path) if path.ends_with(".json") || in_home(path).is_file() => {
                builder.with_application_credentials(in_home(path).to_string_lossy())
            }
            Some(token) => return Ok(builder.with_credentials(bearing(token))),
        };
        let own = [
            GoogleConfigKey::ServiceAccount,
            GoogleConfigKey::ServiceAccountKey,
            GoogleConfigKey::BearerToken,
        ];
        let has_own = own.iter().any(|key| builder.get_config_value(key).is_some());
        Ok(
            match issuer(builder.get_config_value(&GoogleConfigKey::ApplicationCredentials))
                .filter(|_| !has_own)
            {
                Some(issuer) => builder.with_credentials(Renewing::new(issuer)),
                None => builder,
            },
        )
    }
}

/// Returns Google's own command, if the default credentials are of a kind that only it knows.
fn issuer(file: Option<String>) -> Option<Issuer> {
    let folder = || variable("CLOUDSDK_CONFIG").unwrap_or_else(|| "~/.config/gcloud".into());
    let path = in_home(file.unwrap_or_else(|| folder() + "/application_default_credentials.json"));
    let credentials: Value = serde_json::from_slice(&std::fs::read(&path).ok()?).ok()?;
    credentials["type"].as_str().filter(|kind| !KNOWN_KINDS.contains(kind))?;
    let setting = format!("GOOGLE_APPLICATION_CREDENTIALS={}", path.display());
    let words = ["env", &setting, "gcloud", "auth", "application-default", "print-access-token"];
    Some(Issuer::Program { name: "the `gcloud` command", words: words.map(str::to_owned).into() })
}
