//! The AWS command's own files, which object_store does not read.

use crate::ini::{self, Settings};
use crate::options::variable;
use tarfeed_base::home::in_home;

/// Returns the settings of a profile in `~/.aws/config` and `~/.aws/credentials`, or `None` if neither has it. Its
/// `endpoint_url` is that for S3.
pub(crate) fn read(name: &str) -> Option<Settings> {
    let mut profile = section("profile ", name)?;
    let services = profile.get("services").and_then(|name| section("services ", name));
    profile.extend(services.and_then(|mut it| Some(("endpoint_url".into(), it.remove("s3.endpoint_url")?))));
    Some(profile)
}

/// Returns a section of both files, of which the credentials have the last word.
fn section(kind: &str, name: &str) -> Option<Settings> {
    let files = [("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")];
    let mut settings = None::<Settings>;
    for (own_variable, file) in files {
        let path = in_home(variable(own_variable).unwrap_or_else(|| format!("~/.aws/{file}")));
        let bytes = std::fs::read(path).unwrap_or_default();
        let is_wanted = |title: &str| title.strip_prefix(kind).unwrap_or(title).trim() == name;
        if let Some(found) = ini::section(&String::from_utf8_lossy(&bytes), is_wanted) {
            settings.get_or_insert_default().extend(found);
        }
    }
    settings
}
