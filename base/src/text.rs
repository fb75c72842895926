//! What files of text have in common, whatever their format.

/// The mark that some editors put at the start of a file.
pub const BYTE_ORDER_MARK: &str = "\u{feff}";

/// Returns the data less a byte-order mark at its start.
pub fn without_bom(data: &[u8]) -> &[u8] {
    data.strip_prefix(BYTE_ORDER_MARK.as_bytes()).unwrap_or(data)
}

/// Returns whether it begins with UTF-16's byte-order mark, as files from Windows PowerShell do.
pub fn is_utf16(data: &[u8]) -> bool {
    matches!(data, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..])
}

/// Returns JSON text with U+FFFD for each half of a surrogate pair, or `None` if it has none.
///
/// Scraped text that was cut inside an emoji has half a surrogate pair, which no UTF-8 string can hold.
pub fn without_lone_surrogates(data: &[u8]) -> Option<Vec<u8>> {
    let unit = |at: usize| {
        let digits = data.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(std::str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut mended, mut at) = (None, 0);
    while at < data.len() {
        at += match unit(at) {
            Some(0xD800..0xDC00) if matches!(unit(at + 6), Some(0xDC00..0xE000)) => 12,
            Some(0xD800..0xE000) => {
                mended.get_or_insert_with(|| data.to_vec())[at..at + 6].copy_from_slice(b"\\ufffd");
                6
            }
            _ => 1 + usize::from(data[at] == b'\\'),
        };
    }
    mended
}
