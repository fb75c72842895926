//! INI files, as the AWS command reads them.

use std::collections::HashMap;

/// The settings of a section. One that is indented below another is named as in `s3.endpoint_url`.
pub(crate) type Settings = HashMap<String, String>;

/// Returns the settings of the sections whose titles are wanted, or `None` if there is no such section.
pub(crate) fn section(text: &str, is_wanted: impl Fn(&str) -> bool) -> Option<Settings> {
    let (mut settings, mut is_inside, mut parent) = (None::<Settings>, false, None::<(usize, String)>);
    for whole in text.trim_start_matches('\u{FEFF}').lines() {
        let (line, indent) = (whole.trim(), whole.len() - whole.trim_start().len());
        if let Some((title, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            (is_inside, parent) = (is_wanted(title.trim()), None);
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
    settings
}
