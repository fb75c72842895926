//! The settings and credentials for S3, found as the AWS command finds them.

use std::net::IpAddr;
use std::path::PathBuf;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as S3Key};
use reqwest::Url;

use super::Setup;
use crate::aws_profile;
use crate::error::{Error, Result};
use crate::ini::Settings;
use crate::issuer::{Issuer, Renewing};
use crate::options::variable;
use tarfeed_base::home::in_home;

impl Setup {
    /// Returns a builder with the settings for S3. Storage options come before the environment, and that before a
    /// profile unless an option names it. Keys are taken whole from one of them, since a session token is of no use
    /// with another's keys.
    /// It comes with the file of further authorities, if one is named.
    pub(super) fn s3(&self) -> Result<(AmazonS3Builder, Option<PathBuf>)> {
        let name = self
            .options
            .profile
            .clone()
            .or_else(|| variable("AWS_PROFILE"))
            .or_else(|| variable("AWS_DEFAULT_PROFILE"));
        let profile = aws_profile::read(name.as_deref().unwrap_or("default"));
        let parsed =
            |(name, value): (String, String)| Some((name.to_ascii_lowercase().parse::<S3Key>().ok()?, value));
        let taken =
            ["aws_access_key_id", "aws_secret_access_key", "aws_session_token", "region", "endpoint_url"];
        let of_profile = profile.iter().flatten().filter(|(name, _)| taken.contains(&&***name));
        let environment = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let mut layers: [Vec<_>; 3] = [
            of_profile.filter_map(|(name, value)| parsed((name.clone(), value.clone()))).collect(),
            environment
                .filter(|(name, value)| name.starts_with("AWS_") && !value.is_empty())
                .filter_map(parsed)
                .collect(),
            self.settings().map(|(key, value)| (key, value.to_owned())).collect(),
        ];
        let profile_layer = usize::from(self.options.profile.is_some());
        layers.swap(0, profile_layer);

        let is_key = |key: &S3Key| matches!(key, S3Key::AccessKeyId | S3Key::SecretAccessKey | S3Key::Token);
        let gives_identity = |layer: &Vec<(S3Key, String)>| {
            layer.iter().any(|(key, _)| {
                matches!(key, S3Key::AccessKeyId | S3Key::SecretAccessKey | S3Key::WebIdentityTokenFile)
            })
        };
        let identity = layers.iter().rposition(gives_identity);
        let issuer = match (&name, &profile) {
            _ if self.options.is_anonymous || identity > Some(profile_layer) => None,
            (Some(name), None) if identity.is_none() => {
                return Err(Error::usage(
                    format!("there is no AWS profile {name:?}"),
                    "check it with `aws configure list-profiles`",
                ));
            }
            (name, profile) => (profile.as_ref())
                .and_then(|profile| issuer_of(name.as_deref().unwrap_or("default"), profile))
                .or(identity.map_or_else(container_service, |_| Ok(None))?),
        };
        let mut builder = issuer
            .into_iter()
            .fold(AmazonS3Builder::new(), |it, issuer| it.with_credentials(Renewing::new(issuer)));
        for (number, mut layer) in layers.into_iter().enumerate() {
            // Of two that mean the same, the more particular goes last.
            layer.sort_by_key(|(key, _)| matches!(key, S3Key::S3Endpoint | S3Key::Region));
            for (key, value) in layer.into_iter().filter(|(key, _)| !is_key(key) || identity == Some(number))
            {
                let key = match key {
                    S3Key::S3Endpoint => S3Key::Endpoint,
                    S3Key::DefaultRegion => S3Key::Region,
                    other => other,
                };
                builder = builder.with_config(key, value);
            }
        }
        // Some stores that speak S3 lack the request that deletes several objects.
        let builder =
            builder.with_bucket_name(self.address.host()).with_config(S3Key::DisableBulkDelete, "true");
        Ok((builder, variable("AWS_CA_BUNDLE").or_else(|| profile?.remove("ca_bundle")).map(in_home)))
    }
}

/// Returns what signs a profile in, unless its keys serve as they are.
fn issuer_of(name: &str, profile: &Settings) -> Option<Issuer> {
    if profile.keys().any(|key| key == "role_arn" || key.starts_with("sso_")) {
        let words =
            ["aws", "configure", "export-credentials", "--format=process", &format!("--profile={name}")];
        return Some(Issuer::Program {
            name: "version 2 of the `aws` command",
            words: words.map(str::to_owned).into(),
        });
    }
    let command = profile.get("credential_process").filter(|_| !profile.contains_key("aws_access_key_id"))?;
    Some(Issuer::Program {
        name: "the profile's credential_process",
        words: vec!["/bin/sh".into(), "-c".into(), command.clone()],
    })
}

/// Returns a container's service that has no token file. object_store knows the others.
fn container_service() -> Result<Option<Issuer>> {
    let is_known = variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")
        .or(variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"))
        .is_some();
    let Some(url) = variable("AWS_CONTAINER_CREDENTIALS_FULL_URI").filter(|_| !is_known) else {
        return Ok(None);
    };
    let is_near = |host: &str| match host.trim_matches(['[', ']']).parse() {
        Ok(IpAddr::V4(address)) => address.is_loopback() || address.is_link_local(),
        Ok(IpAddr::V6(address)) => address.is_loopback() || address.is_unique_local(),
        Err(_) => host == "localhost",
    };
    if !Url::parse(&url).is_ok_and(|url| url.scheme() == "https" || url.host_str().is_some_and(is_near)) {
        return Err(Error::usage(
            "AWS_CONTAINER_CREDENTIALS_FULL_URI is plain HTTP to another machine",
            "use HTTPS",
        ));
    }
    Ok(Some(Issuer::Service { url, token: variable("AWS_CONTAINER_AUTHORIZATION_TOKEN") }))
}
