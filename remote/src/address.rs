//! The parts of a URL.

use crate::error::{Error, Result};
use tarfeed_base::redact::{redacted, user_len};

/// The ways to sign a URL: the parameters that show that one is in use, and all of its own. A last `-` stands for any
/// ending.
///
/// Each name may mean something else to another server, so it counts only beside those that show the way.
const SIGNING_SCHEMES: [(&[&str], &[&str]); 6] = [
    (&["x-amz-signature"], &["x-amz-"]),
    (&["x-goog-signature"], &["x-goog-"]),
    (&["signature", "awsaccesskeyid"], &["signature", "awsaccesskeyid", "expires", "x-amz-"]),
    (&["signature", "googleaccessid"], &["signature", "googleaccessid", "expires"]),
    (&["signature", "key-pair-id"], &["signature", "key-pair-id", "expires", "policy"]),
    (
        &["sig", "sv"],
        &[
            "sig", "sv", "se", "si", "sip", "ske", "skoid", "sks", "skt", "sktid", "skv", "sp", "spr", "sr",
            "srt", "ss", "st",
        ],
    ),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scheme {
    S3,
    Google,
    Azure,
    Web,
    Hub,
}

impl Scheme {
    fn named(name: &str) -> Option<Self> {
        match &*name.to_ascii_lowercase() {
            "s3" | "s3a" => Some(Self::S3),
            "gs" | "gcs" => Some(Self::Google),
            "az" | "abfs" | "abfss" => Some(Self::Azure),
            "http" | "https" => Some(Self::Web),
            "hf" => Some(Self::Hub),
            _ => None,
        }
    }
}

/// Returns whether URLs that start with this name can be read.
pub fn is_scheme(name: &str) -> bool {
    Scheme::named(name).is_some()
}

/// Returns whether a source has a scheme, known or not.
pub fn is_url(text: &str) -> bool {
    let is_scheme = |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric());
    text.split_once("://").is_some_and(|(scheme, _)| is_scheme(scheme))
}

/// A parsed URL. It may hold credentials, and so cannot be printed.
#[derive(Clone)]
pub(crate) struct Address {
    pub(crate) scheme: Scheme,
    /// The server, bucket or repository, with the scheme and without a last slash.
    pub(crate) root: Box<str>,
    /// The path below the root. It is percent-encoded only on a web server.
    pub(crate) path: Box<str>,
    /// The query, with its question mark.
    query: Box<str>,
}

impl Address {
    pub(crate) fn parse(url: &str) -> Result<Self> {
        let refusal = |fault: &str, remedy| Error::usage(format!("{:?} {fault}", redacted(url)), remedy);
        let (name, rest) = url.split_once("://").unwrap_or(("", url));
        let Some(scheme) = Scheme::named(name) else {
            let remedy = "use s3, gs, az, http, https or hf, or `stream` it from \"pipe:COMMAND\"";
            return Err(refusal("has a scheme that is not supported", remedy));
        };
        let (rest, query) = match scheme {
            Scheme::Web => rest.split_at(rest.find('?').unwrap_or(rest.len())),
            _ if redacted(url) != url => {
                return Err(refusal(
                    "is followed or preceded by credentials",
                    "give them as storage options",
                ));
            }
            _ => (rest, ""),
        };
        // The revisions of pull requests and conversions have two slashes of their own.
        let name_and_revision = rest
            .splitn(3, '/')
            .nth(2)
            .and_then(|it| it.split_once('@'))
            .filter(|(name, _)| !name.contains('/'));
        let is_reference = name_and_revision
            .is_some_and(|(_, it)| it.starts_with("refs/pr/") || it.starts_with("refs/convert/"));
        let depth = if scheme == Scheme::Hub { 3 + 2 * usize::from(is_reference) } else { 1 };
        let (root, path) = rest
            .match_indices('/')
            .nth(depth - 1)
            .map_or((rest, ""), |(at, _)| (&rest[..at], &rest[at + 1..]));
        let holds_data = root.starts_with("datasets/") || root.starts_with("buckets/") && !root.contains('@');
        if scheme == Scheme::Hub && !(holds_data && root.split_terminator('/').count() == depth) {
            let remedy =
                "write hf://datasets/OWNER/NAME/PATH, or hf://buckets/OWNER/NAME/PATH with no revision";
            return Err(refusal("names no data set or bucket", remedy));
        }
        if root.is_empty() || user_len(name, rest) > root.len() {
            return Err(refusal("names no host or bucket", "name one, and percent-encode any password"));
        }
        let root = format!("{}://{root}", name.to_ascii_lowercase()).into();
        Ok(Self { scheme, root, path: path.into(), query: query.into() })
    }

    /// Returns the root without its scheme.
    pub(crate) fn host(&self) -> &str {
        self.root.split_once("://").map_or("", |(_, host)| host)
    }

    pub(crate) fn url(&self) -> String {
        format!("{}/{}{}", self.root, self.path, self.query)
    }

    /// Returns the URL without what only grants access, and so changes while the object does not.
    pub(crate) fn unsigned_url(&self) -> String {
        let name_of = |pair: &str| pair.split('=').next().unwrap_or(pair).to_ascii_lowercase();
        let names: Vec<_> = self.query.split(['?', '&']).map(name_of).collect();
        let is_of_signature = |pair: &&str| {
            let name = name_of(pair);
            let in_use = SIGNING_SCHEMES
                .iter()
                .filter(|(signs, _)| signs.iter().all(|sign| names.iter().any(|it| it == sign)));
            in_use
                .flat_map(|(_, own)| *own)
                .any(|own| name == *own || own.ends_with('-') && name.starts_with(own))
        };
        let kept: Vec<_> = self.query.split(['?', '&']).filter(|pair| !is_of_signature(pair)).collect();
        format!("{}/{}{}", redacted(&self.root), self.path, kept.join("&"))
    }

    pub(crate) fn with_path(&self, path: &str) -> Self {
        Self { scheme: self.scheme, root: self.root.clone(), path: path.into(), query: self.query.clone() }
    }

    /// Returns the address of another file. `name` is a file's path from this one's folder, or with a leading slash
    /// from the root. On a web server it may have a query of its own.
    pub(crate) fn beside(&self, name: &str) -> Self {
        let own_query = name.find('?').filter(|&at| self.scheme == Scheme::Web && name[at..].contains('='));
        let (name, query) = own_query.map_or((name, &*self.query), |at| name.split_at(at));
        let name = if self.scheme == Scheme::Web { encoded(name) } else { name.into() };
        let mut parts: Vec<_> =
            if name.starts_with('/') { Vec::new() } else { self.path.split('/').collect() };
        parts.pop();
        for part in name.split('/') {
            match part {
                "" | "." => {}
                ".." => _ = parts.pop(),
                _ => parts.push(part),
            }
        }
        Self { query: query.into(), ..self.with_path(&parts.join("/")) }
    }
}

/// Escapes only what a URL parser would misread; it does the rest itself.
pub(crate) fn encoded(path: &str) -> String {
    path.replace('%', "%25").replace('?', "%3F").replace('#', "%23").replace('\\', "%5C")
}
