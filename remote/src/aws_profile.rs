//! The AWS command's own files, which object_store does not read.

use std::collections::HashMap;
use std::path::PathBuf;

use crate::options::variable;

/// Returns the settings of a profile in `~/.aws/config` and `~/.aws/credentials`, or `None` if neither has it.
pub(crate) fn read(name: &str) -> Option<HashMap<String, String>> {
    let mut settings = None::<HashMap<_, _>>;
    for (own_variable, file) in
        [("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")]
    {
        let usual = || Some(std::env::home_dir()?.join(".aws").join(file));
        let path = variable(own_variable).map(PathBuf::from).or_else(usual);
        let text = path.and_then(|path| std::fs::read_to_string(path).ok()).unwrap_or_default();
        let mut is_inside = false;
        for line in text.trim_start_matches('\u{FEFF}').lines().map(str::trim) {
            if let Some((section, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
                is_inside = section.trim().strip_prefix("profile ").unwrap_or(section).trim() == name;
                if is_inside {
                    settings.get_or_insert_default();
                }
            } else if let Some((key, value)) =
                line.split_once('=').filter(|_| is_inside && !line.starts_with(['#', ';']))
            {
                settings
                    .get_or_insert_default()
                    .insert(key.trim().to_ascii_lowercase(), value.trim().to_owned());
            }
        }
    }
    settings
}
