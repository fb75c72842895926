//! Takes credentials out of text that is to be shown or stored.

use std::borrow::Cow;
use std::ops::Range;

/// Returns `text` without the user, password and query of each URL in it, and without the bearer tokens and passwords
/// of a `curl` command.
pub fn redacted(text: &str) -> Cow<'_, str> {
    let mut secrets: Vec<_> = text.match_indices("://").flat_map(|(at, _)| of_url(text, at)).collect();
    if text.contains(' ') {
        secrets.extend(of_command(text));
    }
    secrets.retain(|secret| !secret.is_empty());
    if secrets.is_empty() {
        return text.into();
    }
    secrets.sort_by_key(|secret| secret.start);
    let (mut kept, mut from) = (String::new(), 0);
    for secret in secrets {
        kept += &text[from..secret.start.max(from)];
        from = secret.end.max(from);
    }
    (kept + &text[from..]).into()
}

/// Returns the ranges of a URL's credentials and of its query. `at` is where the scheme ends.
fn of_url(text: &str, at: usize) -> [Range<usize>; 2] {
    let (scheme, start) =
        (text[..at].rsplit(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or(""), at + 3);
    // A path may hold spaces and quotes, so a URL that is all of the text runs to its end.
    let is_all = scheme.len() == at;
    let closer = text[..at - scheme.len()].chars().next_back().filter(|c| matches!(c, '"' | '\''));
    let len = text[start..].find(|c: char| !is_all && closer.map_or(c.is_whitespace(), |quote| c == quote));
    let rest = &text[start..len.map_or(text.len(), |len| start + len)];

    let user = user_len(scheme, rest);
    let is_web = scheme.to_ascii_lowercase().starts_with("http");
    // Elsewhere a question mark is more likely a glob.
    let query = rest[user..].find('?').map(|at| user + at).filter(|&at| is_web || rest[at..].contains('='));
    [start..start + user, start + query.unwrap_or(rest.len())..start + rest.len()]
}

/// Returns how much of what follows `://` is a user and a password, with their `@`.
pub fn user_len(scheme: &str, rest: &str) -> usize {
    let authority = rest.split(['/', '?']).next().unwrap_or(rest);
    let is_port = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let has_password =
        !authority.starts_with('[') && authority.split_once(':').is_some_and(|(_, it)| !is_port(it));
    let end = match authority.rfind('@') {
        // Azure's `container@account`.
        Some(_) if scheme.starts_with('a') && !has_password => None,
        Some(at) => Some(at),
        // A secret key may hold slashes.
        None => rest.find('@').filter(|_| has_password),
    };
    end.map_or(0, |at| at + 1)
}

fn of_command(text: &str) -> Vec<Range<usize>> {
    let (lower, mut secrets) = (text.to_ascii_lowercase(), Vec::new());
    let is_gap = |c: char| c.is_whitespace() || matches!(c, '"' | '\'');
    for (mark, must_hold) in
        [(":bearer ", ""), (": bearer ", ""), (": basic ", ""), (" -u ", ":"), (" --user ", ":")]
    {
        for (at, _) in lower.match_indices(mark) {
            let rest = text[at + mark.len()..].trim_start_matches(is_gap);
            let (start, word) = (text.len() - rest.len(), rest.split(is_gap).next().unwrap_or(""));
            secrets.extend(word.contains(must_hold).then_some(start..start + word.len()));
        }
    }
    secrets
}

#[cfg(test)]
mod tests {
    use super::redacted;

    #[test]
    fn secrets_go_and_the_rest_stays() {
        for (text, shown) in [
            ("https://me:pw@host/a b.tar?sig=x y", "https://host/a b.tar"),
            ("s3://key:se/cr+et@bucket/a.tar", "s3://bucket/a.tar"),
            ("pipe:curl 'https://host/a.tar?sig=x' -s", "pipe:curl 'https://host/a.tar' -s"),
            ("curl -H 'Authorization: Bearer abc' -u me:pw x", "curl -H 'Authorization: Bearer ' -u  x"),
        ] {
            assert_eq!(redacted(text), shown);
        }
    }

    #[test]
    fn what_only_looks_like_a_secret_stays() {
        for text in [
            "s3://bucket/part-?.tar",
            "http://host:8080/a@b.tar",
            "http://[::1]:80/a@b.tar",
            "abfs://container@account.dfs.core.windows.net/a.tar",
            "hf://datasets/owner/name@v1/a.tar",
            "sort -u names",
            "/data/what?.tar",
        ] {
            assert_eq!(redacted(text), text);
        }
    }
}
