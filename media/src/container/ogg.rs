//! The pages of an Ogg file.

use super::cut;
use tarfeed_base::error::Result;

const HEADER_BYTES: usize = 27;

/// Gives `check` each page with its place, and returns them all without anything that was appended.
pub(crate) fn whole_pages(data: &[u8], check: impl Fn(&[u8], usize) -> Result<()>) -> Result<&[u8]> {
    let (mut at, mut has_ended) = (0, false);
    while at < data.len() && (data[at..].starts_with(b"OggS") || !has_ended) {
        let page = data[at..].split_at_checked(HEADER_BYTES).and_then(|(header, rest)| {
            let sizes = rest.get(..header[HEADER_BYTES - 1].into())?;
            data[at..].get(..HEADER_BYTES + sizes.iter().map(|&size| 1 + usize::from(size)).sum::<usize>())
        });
        let page = page.ok_or_else(|| cut("Ogg", "it ends within a page"))?;
        check(page, at)?;
        (at, has_ended) = (at + page.len(), page[5] & 4 != 0);
    }
    Ok(&data[..at])
}
