//! Names come from files, and must not be able to drive a terminal or break a line.

/// Returns whether `c` is a control character or a line separator, or turns the direction of the text after it.
pub fn drives_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// Returns the name with such characters, and bytes that are not UTF-8, escaped as Rust would write them.
pub fn escaped(name: &[u8]) -> String {
    let mut text = String::new();
    for chunk in name.utf8_chunks() {
        for c in chunk.valid().chars() {
            if drives_terminal(c) { text.extend(c.escape_default()) } else { text.push(c) }
        }
        text += &chunk.invalid().escape_ascii().to_string();
    }
    text
}
