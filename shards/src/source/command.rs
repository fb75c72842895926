//! `pipe:` sources: shell commands that print a shard.

use std::path::PathBuf;

use super::PIPE;
use crate::braces;
use tarfeed_base::error::Result;

/// One command. It may hold secrets of any form, so it is only ever shown by its program and its number.
pub struct Command {
    pub(crate) text: String,
    /// Its place among the shards of its source.
    pub(crate) number: usize,
}

impl Command {
    pub(crate) fn name(&self) -> PathBuf {
        format!("{}#{}", shown(&self.text), self.number).into()
    }

    /// Returns what stands for it in a loader's state. It is to be hashed, and never shown.
    pub(crate) fn identity(&self) -> PathBuf {
        format!("{PIPE}{}", tarfeed_base::redact::redacted(&self.text)).into()
    }
}

/// Returns `pipe:` and the command's program, or `sh` if that cannot be told from the rest.
pub(super) fn shown(command: &str) -> String {
    let blanked: String = quoting(command).map(|(_, c, is_quoted)| if is_quoted { '"' } else { c }).collect();
    let is_assignment = |word: &&str| word.contains('=') && !command.contains('`') && !command.contains("$(");
    let word = blanked.split_whitespace().find(|word| !is_assignment(word)).unwrap_or_default();
    let path = word.trim_start_matches('(').split([';', '|', '<', '&']).next().unwrap_or_default();
    let is_plain = !path.is_empty() && path.chars().all(|c| c.is_alphanumeric() || "/._+-~".contains(c));
    format!("{PIPE}{}", path.rsplit('/').next().filter(|_| is_plain).unwrap_or("sh"))
}

/// Expands the braces that a shell would, and so not those in quotes, of a `${variable}` or of a `{ group; }`.
pub(super) fn expand(command: &str) -> Result<Vec<String>> {
    let (mut pattern, mut variables) = (String::new(), 0_usize);
    for (at, c, is_quoted) in quoting(command) {
        let (before, after) = (&command[..at], &command[at + c.len_utf8()..]);
        let was_in_variable = variables > 0;
        match c {
            '{' if !is_quoted && (was_in_variable || before.ends_with('$')) => variables += 1,
            '}' if !is_quoted => variables = variables.saturating_sub(1),
            _ => {}
        }
        let is_of_group = c == '{' && after.starts_with(char::is_whitespace)
            || c == '}' && before.ends_with(|c: char| c.is_whitespace() || c == ';');
        if "{},\\".contains(c) && (is_quoted || was_in_variable || variables > 0 || is_of_group) {
            pattern.push('\\');
        }
        pattern.push(c);
    }
    braces::expand_as(&pattern, || format!("the command {:?}", shown(command)))
}

/// Returns where the first `::` outside quotes is that `separates`.
pub(super) fn end(source: &str, separates: impl Fn(usize) -> bool) -> Option<usize> {
    let mut places = quoting(source).filter(|&(_, _, is_quoted)| !is_quoted).map(|(at, ..)| at);
    places.find(|&at| source[at..].starts_with("::") && separates(at))
}

/// Returns each character with its place, and whether it is a quote or a backslash, or is quoted by one.
fn quoting(command: &str) -> impl Iterator<Item = (usize, char, bool)> {
    let (mut open, mut is_escaped) = (None, false);
    command.char_indices().map(move |(at, c)| {
        match (std::mem::take(&mut is_escaped), open, c) {
            (true, ..) => {}
            (_, None | Some('"'), '\\') => is_escaped = true,
            (_, None, '"' | '\'') => open = Some(c),
            (_, Some(quote), _) => open = open.filter(|_| c != quote),
            (_, None, _) => return (at, c, false),
        }
        (at, c, true)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_braces_that_a_shell_would_expand_count_shards() {
        for unchanged in [
            r#"curl -d '{"a":1,"b":2}' x"#,
            r#"echo "{0..2}" "a\"{b,c}" \{1,2\} \\n"#,
            "{ cat a,b; cat c;} | xargs -I{} cat ${A:-x,{y,z}} {}",
            "awk '{print $1' x",
        ] {
            assert_eq!(expand(unchanged).unwrap(), [unchanged]);
        }
        assert_eq!(expand("cat '{a,b}'{0..1}").unwrap(), ["cat '{a,b}'0", "cat '{a,b}'1"]);
        let refusal = expand("curl --token hunter2 {0..1").unwrap_err().to_string();
        assert!(refusal.starts_with("the command \"pipe:curl\" has unbalanced"), "{refusal}");
    }

    #[test]
    fn a_command_is_shown_by_its_program_alone() {
        for (command, program) in [
            (" /usr/bin/curl -u me:secret x", "curl"),
            ("TOKEN='a secret word' KEY=x\\ y aws s3 cp", "aws"),
            ("(cat<secret) | cat", "cat"),
            ("T=$(echo secret word) curl", "sh"),
            ("H=\"$(echo \"a secret b\")\" curl", "sh"),
            ("https://me:secret@host/a", "sh"),
            ("", "sh"),
        ] {
            assert_eq!(shown(command), format!("pipe:{program}"));
        }
    }
}
