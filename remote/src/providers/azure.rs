//! The settings and credentials for Azure, also under the names that its own command uses.

use object_store::azure::{AzureConfigKey as Key, MicrosoftAzureBuilder as Builder};

use super::Setup;
use crate::error::Result;
use crate::options::variable;

impl Setup {
    /// Storage options come before the environment. A key or a signature is taken only from the first that has either.
    pub(super) fn azure(&self) -> Result<Builder> {
        self.check_options::<Key>("Azure", &["connection_string"])?;
        let given = self.options.get("connection_string").map(settings_of).unwrap_or_default();
        let given: Vec<_> =
            given.into_iter().chain(self.settings().map(|(key, value)| (key, value.to_owned()))).collect();
        let mut found =
            variable("AZURE_STORAGE_CONNECTION_STRING").as_deref().map(settings_of).unwrap_or_default();
        let named = [(Key::AccountName, "AZURE_STORAGE_ACCOUNT"), (Key::AccessKey, "AZURE_STORAGE_KEY")];
        found.extend(named.into_iter().filter_map(|(key, name)| Some((key, variable(name)?))));
        let in_url = self
            .address
            .host()
            .split_once('@')
            .and_then(|(_, host)| host.split('.').next())
            .map(|it| (Key::AccountName, it.to_owned()));
        let is_same_account = given
            .iter()
            .chain(&in_url)
            .filter(|(key, _)| *key == Key::AccountName)
            .all(|account| found.contains(account));
        let has_credentials = given
            .iter()
            .any(|(key, _)| matches!(key, Key::AccessKey | Key::SasKey | Key::Token | Key::ClientSecret));
        found.retain(|(key, _)| {
            is_same_account && !(has_credentials && matches!(key, Key::AccessKey | Key::SasKey))
        });
        let builder = Builder::from_env().with_url(&*self.address.root);
        let unset: Vec<_> =
            found.into_iter().filter(|(key, _)| builder.get_config_value(key).is_none()).collect();
        Ok(unset
            .into_iter()
            .chain(given)
            .fold(builder, |builder, (key, value)| builder.with_config(key, value)))
    }
}

fn settings_of(connection_string: &str) -> Vec<(Key, String)> {
    let setting = |(name, value): (&str, &str)| {
        let key = match &*name.trim().to_ascii_lowercase() {
            "accountname" => Key::AccountName,
            "accountkey" => Key::AccessKey,
            "sharedaccesssignature" => Key::SasKey,
            "blobendpoint" => Key::Endpoint,
            "usedevelopmentstorage" => Key::UseEmulator,
            _ => return None,
        };
        Some((key, value.trim().to_owned()))
    };
    let pairs = connection_string.split(';').filter_map(|pair| pair.split_once('='));
    let value = |wanted: &str| {
        pairs.clone().find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted)).map(|(_, it)| it.trim())
    };
    // National clouds have other domains.
    let endpoint = value("AccountName")
        .zip(value("EndpointSuffix"))
        .map(|(account, domain)| (Key::Endpoint, format!("https://{account}.blob.{domain}")));
    endpoint.into_iter().chain(pairs.clone().filter_map(setting)).collect()
}
