//! Data on the Hugging Face Hub: `hf://datasets/OWNER/NAME@REVISION/PATH` and `hf://buckets/OWNER/NAME/PATH`.

use http::header::LINK;
use serde_json::Value;

use crate::address::{Address, encoded};
use crate::answer::Page;
use crate::error::{Error, Result, broken};
use crate::health::Health;
use crate::options::{Options, variable};
use crate::transport::{header, send};
use crate::{redirect, web};
use tarfeed_base::home::in_home;

/// One revision of a data set or a bucket on the Hub, and the token to read it with.
pub(crate) struct Hub {
    endpoint: String,
    token: Option<String>,
    /// Whether the token that `hf auth login` has saved is used, for want of another.
    uses_saved_token: bool,
    /// The repository, as `datasets/OWNER/NAME` or `buckets/OWNER/NAME`.
    repository: String,
    /// The revision as a part of a URL. A bucket has none.
    revision: Option<String>,
}

impl Hub {
    pub(crate) fn new(address: &Address, options: &Options) -> Result<Self> {
        let is_on = |name| {
            variable(name).is_some_and(|it| ["1", "on", "yes", "true"].contains(&&*it.to_ascii_lowercase()))
        };
        if is_on("HF_HUB_OFFLINE") && options.hub_endpoint.is_none() {
            return Err(Error::usage(
                "HF_HUB_OFFLINE forbids requests to the Hub",
                "unset it, or give the storage option hf_endpoint",
            ));
        }
        let endpoint = options.hub_endpoint.clone().or_else(|| variable("HF_ENDPOINT"));
        let is_implicit = !options.is_anonymous && !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN");
        let implicit =
            || variable("HF_TOKEN").or_else(|| variable("HUGGING_FACE_HUB_TOKEN")).filter(|_| is_implicit);
        let (repository, revision) = address.host().split_once('@').unwrap_or((address.host(), "main"));
        Ok(Self {
            endpoint: endpoint.as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/').into(),
            token: options.hub_token.clone().filter(|_| !options.is_anonymous).or_else(implicit),
            uses_saved_token: is_implicit,
            repository: repository.into(),
            revision: repository.starts_with("datasets/").then(|| revision.replace('/', "%2F")),
        })
    }

    /// Returns the token. A saved one is read each time, since signing in through a browser gives one that is replaced.
    pub(crate) fn token(&self) -> Option<String> {
        let token = self.token.clone().or_else(|| self.uses_saved_token.then(saved_token)?)?;
        Some(token.trim().to_owned()).filter(|token| !token.is_empty())
    }

    pub(crate) fn url(&self, path: &str) -> String {
        let revision = self.revision.as_ref().map_or(String::new(), |revision| format!("/{revision}"));
        format!("{}/{}/resolve{revision}/{}", self.endpoint, self.repository, encoded(path))
    }

    /// Returns one page of a listing. It may give more paths than were asked for.
    pub(crate) async fn list(
        &self,
        prefix: &str,
        is_deep: bool,
        next: Option<String>,
        health: &Health,
    ) -> Result<Page> {
        let Self { endpoint, repository, revision, .. } = self;
        let folder = prefix.rsplit_once('/').map_or("", |(folder, _)| folder);
        let (place, is_deep) = match revision {
            Some(revision) => (format!("/{revision}/{}", encoded(folder)), is_deep),
            // A bucket has no folders, and takes the start of its paths as one part of the URL.
            None => (format!("/{}", encoded(prefix).replace('/', "%2F")), true),
        };
        let place = place.trim_end_matches('/');
        let url =
            next.unwrap_or_else(|| format!("{endpoint}/api/{repository}/tree{place}?recursive={is_deep}"));
        let scheme = |url: &str| url.split(':').next().unwrap_or_default().to_ascii_lowercase();
        redirect::check_secure(&scheme(endpoint), &scheme(&url))?;
        // The token goes to no other host, whatever a link says.
        let token = self.token().filter(|_| url.starts_with(&format!("{endpoint}/")));
        let response = send(web::request(&url, token.as_deref())?, health).await?;
        let links = header(response.headers(), LINK).unwrap_or_default();
        let next = links
            .split('<')
            .filter_map(|link| link.split_once('>'))
            .find(|(_, rest)| rest.contains("\"next\""));
        let next = next.map(|(url, _)| url.to_owned());
        let entries: Vec<Value> = serde_json::from_slice(&response.bytes().await.map_err(broken)?)
            .map_err(|error| Error::transient(format!("the server's listing is unreadable ({error})")))?;
        let files = entries.iter().filter(|entry| entry["type"] == "file");
        let files = files.filter_map(|file| file["path"].as_str().map(str::to_owned));
        Ok(Page { files: files.collect(), next })
    }
}

/// Returns the token that `hf auth login` has saved.
fn saved_token() -> Option<String> {
    let folder = |name| variable(name).map(in_home);
    let cache = || folder("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let home = || folder("HF_HOME").or_else(|| Some(cache()?.join("huggingface")));
    std::fs::read_to_string(folder("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")))?).ok()
}
