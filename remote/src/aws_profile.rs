//! The AWS command's own files, which object_store does not read.

use std::collections::HashMap;

use crate::options::variable;
use tarfeed_base::home::in_home;

/// The settings of a section. One that is indented below another is named as in `s3.endpoint_url`.
pub(crate) type Settings = HashMap<String, String>;

/// Returns the settings of a profile in `~/.aws/config` and `~/.aws/credentials`, or `None` if neither has it. Its
/// `endpoint_url` is that for S3.
pub(crate) fn read(name: &str) -> Option<Settings> {
    let mut profile = section("profile ", name)?;
    let services = profile.get("services").and_then(|name| section("services ", name));
    profile.extend(services.and_then(|mut it| Some(("endpoint_url".into(), it.remove("s3.endpoint_url")?))));
    Some(profile)
}

fn section(kind: &str, name: &str) -> Option<Settings> {
    let mut settings = None::<Settings>;
    for (own_variable, file) in
        [("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")]
    {
        let path = in_home(variable(own_variable).unwrap_or_else(|| format!("~/.aws/{file}")));
        let text = std::fs::read_to_string(path).unwrap_or_default();
        let (mut is_inside, mut parent) = (false, None::<(usize, String)>);
        for whole in text.trim_start_matches('\u{FEFF}').lines() {
            let (line, indent) = (whole.trim(), whole.len() - whole.trim_start().len());
            if let Some((section, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
                (is_inside, parent) =
                    (section.trim().strip_prefix(kind).unwrap_or(section).trim() == name, None);
                if is_inside {
                    settings.get_or_insert_default();
                }
            } else if let Some((key, value)) =
                line.split_once('=').filter(|_| is_inside && !line.starts_with(['#', ';']))
            {
                let (key, value) = (key.trim().to_ascii_lowercase(), value.trim());
                parent.take_if(|(outer, _)| indent <= *outer);
                match &parent {
                    None if value.is_empty() => parent = Some((indent, key)),
                    None => _ = settings.get_or_insert_default().insert(key, value.into()),
                    Some((_, outer)) => {
                        _ = settings.get_or_insert_default().insert(format!("{outer}.{key}"), value.into())
                    }
                }
            }
        }
    }
    settings
}
