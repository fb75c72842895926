//! Takes the keys that object_store cannot name, such as `a//b`, out of a listing. It would fail the whole page for
//! one.

use object_store::path::Path;

/// Returns a page of an S3 listing without such keys. One that may be a shard stays, so that it is not lost unnoticed.
pub(crate) fn without_odd_keys(page: &str) -> String {
    let is_odd = |entry: &str| {
        let key =
            ["<Key>", "<Prefix>"].into_iter().find_map(|tag| entry.split_once(tag)?.1.split('<').next());
        key.is_some_and(|key| {
            Path::parse(key).is_err() && ![".tar", ".tgz", ".json"].iter().any(|it| key.contains(it))
        })
    };
    ["Contents", "CommonPrefixes"].into_iter().fold(page.to_owned(), |page, name| {
        let (start, end) = (format!("<{name}>"), format!("</{name}>"));
        let kept = |part| match str::split_once(part, &start) {
            Some((before, entry)) if is_odd(entry) => before,
            _ => part,
        };
        page.split_inclusive(&end).map(kept).collect()
    })
}
