//! Brace expansion as shells and webdataset do it: `{a,b}`, `{000..127}`, `{0..8..2}`, `{a..f}`.

use tarfeed_base::redact::redacted;

use tarfeed_base::error::{Error, Result, quoted};

const MAX_NAMES: usize = 2_000_000;
const MAX_BYTES: usize = 512 << 20;
const MAX_DEPTH: usize = 32;

pub(crate) fn expand(pattern: &str) -> Result<Vec<String>> {
    expand_as(pattern, || quoted(redacted(pattern).as_bytes()))
}

/// Expands a pattern. `name` gives what an error calls the pattern.
pub(crate) fn expand_as(pattern: &str, name: impl Fn() -> String) -> Result<Vec<String>> {
    let fail = |cause: &str, remedy| Error::usage(format!("{} {cause}", name()), remedy);
    expand_within(pattern, MAX_DEPTH).map_err(|fault| match fault {
        Fault::Unbalanced => fail("has unbalanced braces", "close each one, or put a backslash before it"),
        Fault::TooMany => fail("expands to too many names (the limit is 2 million)", "check its ranges"),
        Fault::TooDeep => fail("nests braces too deeply (the limit is 32)", "pass a list of names instead"),
    })
}

enum Fault {
    Unbalanced,
    TooMany,
    TooDeep,
}

type Names = std::result::Result<Vec<String>, Fault>;

fn expand_within(mut rest: &str, depth: usize) -> Names {
    let depth = depth.checked_sub(1).ok_or(Fault::TooDeep)?;
    let mut names = vec![String::new()];
    while !rest.is_empty() {
        let choices;
        if let Some(inside) = rest.strip_prefix('{') {
            let close = find_outside_braces(inside, '}').ok_or(Fault::Unbalanced)?;
            choices = expand_group(&inside[..close], depth)?;
            rest = &inside[close + 1..];
        } else {
            let (text, after) = literal(rest)?;
            (choices, rest) = (vec![text], after);
        }
        let bytes = |list: &[String], times: usize| list.iter().map(String::len).sum::<usize>() * times;
        check_size(names.len() * choices.len(), bytes(&names, choices.len()) + bytes(&choices, names.len()))?;
        names = names
            .iter()
            .flat_map(|name| choices.iter().map(move |choice| format!("{name}{choice}")))
            .collect();
    }
    Ok(names)
}

fn check_size(names: usize, bytes: usize) -> std::result::Result<(), Fault> {
    if names > MAX_NAMES || bytes > MAX_BYTES { Err(Fault::TooMany) } else { Ok(()) }
}

/// Returns the text up to the next group, without its escapes, and what follows it.
fn literal(text: &str) -> std::result::Result<(String, &str), Fault> {
    let mut plain = String::new();
    let mut chars = text.char_indices().peekable();
    while let Some((at, c)) = chars.next() {
        match c {
            '{' => return Ok((plain, &text[at..])),
            '}' => return Err(Fault::Unbalanced),
            '\\' => {
                plain.push(chars.next_if(|&(_, next)| "{},\\".contains(next)).map_or(c, |(_, next)| next))
            }
            _ => plain.push(c),
        }
    }
    Ok((plain, ""))
}

fn find_outside_braces(text: &str, wanted: char) -> Option<usize> {
    let mut depth = 0_usize;
    let mut chars = text.char_indices();
    while let Some((at, c)) = chars.next() {
        match c {
            _ if c == wanted && depth == 0 => return Some(at),
            '\\' => _ = chars.next(),
            '{' => depth += 1,
            '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}

fn expand_group(mut inside: &str, depth: usize) -> Names {
    if find_outside_braces(inside, ',').is_none() {
        return range(inside).unwrap_or_else(|| {
            Ok(expand_within(inside, depth)?.iter().map(|name| format!("{{{name}}}")).collect())
        });
    }
    let (mut names, mut bytes) = (Vec::new(), 0);
    loop {
        let comma = find_outside_braces(inside, ',');
        let more = expand_within(&inside[..comma.unwrap_or(inside.len())], depth)?;
        bytes += more.iter().map(String::len).sum::<usize>();
        names.extend(more);
        check_size(names.len(), bytes)?;
        match comma {
            Some(comma) => inside = &inside[comma + 1..],
            None => return Ok(names),
        }
    }
}

/// Expands a range such as `000..127`, or returns `None` if `text` is not one.
fn range(text: &str) -> Option<Names> {
    let (first, last, step) = match *text.split("..").collect::<Vec<_>>() {
        [first, last] => (first, last, 1),
        [first, last, step] => (first, last, step.parse::<i64>().ok()?.unsigned_abs().max(1)),
        _ => return None,
    };
    let letter = |end: &str| matches!(end.as_bytes(), [c] if c.is_ascii_alphabetic());
    let letters = letter(first) && letter(last);
    let value = |end: &str| if letters { Some(i64::from(end.as_bytes()[0])) } else { end.parse().ok() };
    let (from, to) = (i128::from(value(first)?), i128::from(value(last)?));
    let padded = |end: &str| matches!(end.trim_start_matches('-').as_bytes(), [b'0', _, ..]);
    let width = if padded(first) || padded(last) { first.len().max(last.len()) } else { 0 };

    let count = usize::try_from(from.abs_diff(to) / u128::from(step) + 1).unwrap_or(usize::MAX);
    let values = (0..count as i128).map(|n| from + n * i128::from(step) * (to - from).signum());
    Some(check_size(count, count.saturating_mul(width)).map(|()| {
        if letters {
            values
                .map(|code| char::from(code as u8))
                .filter(char::is_ascii_alphabetic)
                .map(String::from)
                .collect()
        } else {
            values.map(|number| pad(number, width)).collect()
        }
    }))
}

fn pad(number: i128, width: usize) -> String {
    let (sign, digits) = (if number < 0 { "-" } else { "" }, number.unsigned_abs().to_string());
    format!("{sign}{}{digits}", "0".repeat(width.saturating_sub(sign.len() + digits.len())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_bash() {
        let patterns = [
            "a-{08..11}.tar",
            "{8..11}",
            "{0..010}",
            "{3..1}",
            "{0..6..3}",
            "{9..0..-4}",
            "{-02..2}",
            "{a..d}",
            "{a,b{1..2},}x{0..1}",
            "{x}",
            "{x{1,2}}",
            "{1..b}",
            r"a\{1,2\}",
            r"{a\,b,c}",
            "é{ü,ö}",
        ];
        for pattern in patterns {
            let bash =
                std::process::Command::new("bash").args(["-c", &format!("echo {pattern}")]).output().unwrap();
            assert_eq!(
                expand(pattern).unwrap().join(" "),
                String::from_utf8(bash.stdout).unwrap().trim_end()
            );
        }
    }

    #[test]
    fn refuses_what_is_broken_or_huge() {
        let deep = "{".repeat(5000) + &"}".repeat(5000);
        let cases = [
            ("a{1..2", "unbalanced"),
            ("a}", "unbalanced"),
            ("{0..9223372036854775807}", "too many"),
            ("{0..9999}{0..9999}", "too many"),
            (&deep, "too deeply"),
        ];
        for (pattern, words) in cases {
            assert!(expand(pattern).unwrap_err().to_string().contains(words), "{pattern}");
        }
    }
}
