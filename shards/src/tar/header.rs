//! One 512-byte tar header, and the PAX records that may amend it.

use super::sparse::MAX_PIECES;

pub(crate) const BLOCK: u64 = 512;

pub(crate) type Block = [u8; BLOCK as usize];

const CHECKSUM: std::ops::Range<usize> = 148..156;
const NANOS: i64 = 1_000_000_000;

/// The number of bits in a [`signature`].
pub(crate) const SIGNATURE_BITS: u32 = 24;

/// Returns a hash of a header's name, size, time and checksum. The index keeps one for each member and every read
/// compares it, so a stale index or a replaced shard cannot pass for the right one.
pub(crate) fn signature(header: &Block) -> u32 {
    signature_of_line(&header[..CHECKSUM.end])
}

/// Returns the signature of a line of JSON. It has no header, so all of it is hashed.
pub(crate) fn signature_of_line(line: &[u8]) -> u32 {
    (xxhash_rust::xxh3::xxh3_64(line) >> (64 - SIGNATURE_BITS)) as u32
}

pub(crate) fn begins_with_header(bytes: &[u8]) -> bool {
    bytes.first_chunk().and_then(Header::new).is_some()
}

pub(super) struct Header<'a>(&'a Block);

impl<'a> Header<'a> {
    /// Returns the header, or `None` unless its checksum holds. Some old writers summed signed bytes.
    pub(super) fn new(block: &'a Block) -> Option<Self> {
        let stored = i32::try_from(number(&block[CHECKSUM])?).ok()?;
        let sum_of = |value: fn(u8) -> i32| {
            let sum = |bytes: &[u8]| bytes.iter().map(|&byte| value(byte)).sum::<i32>();
            sum(block) - sum(&block[CHECKSUM]) + sum(b"        ")
        };
        (stored == sum_of(i32::from) || stored == sum_of(|byte| i32::from(byte as i8))).then_some(Self(block))
    }

    pub(super) fn block(&self) -> &Block {
        self.0
    }

    /// Returns the size with the zeros, in GNU's old sparse format.
    pub(super) fn sparse_size(&self) -> Option<u64> {
        number(&self.0[483..495])
    }

    /// Returns the part of the header that [`add_gnu_pieces`] reads.
    pub(super) fn sparse_area(&self) -> &[u8] {
        &self.0[386..483]
    }

    pub(super) fn type_flag(&self) -> u8 {
        self.0[156]
    }

    pub(super) fn size(&self) -> Option<u64> {
        number(&self.0[124..136])
    }

    /// Returns the time in nanoseconds since 1970. One that makes no sense counts as zero, since the data is sound
    /// without it.
    pub(super) fn modified(&self) -> i64 {
        let seconds = match &self.0[136..148] {
            // Before 1970, in GNU's base 256.
            [0xFF, 0xFF, 0xFF, 0xFF, rest @ ..] => rest.try_into().map(i64::from_be_bytes).ok(),
            field => number(field).and_then(|seconds| seconds.try_into().ok()),
        };
        seconds.unwrap_or(0).saturating_mul(NANOS)
    }

    pub(super) fn path(&self) -> Vec<u8> {
        let name = until_nul(&self.0[..100]);
        // GNU's format keeps times where ustar has the prefix.
        match until_nul(&self.0[345..500]) {
            prefix @ [_, ..] if &self.0[257..263] == b"ustar\0" => [prefix, b"/", name].concat(),
            _ => name.to_vec(),
        }
    }

    pub(super) fn link_target(&self) -> Vec<u8> {
        until_nul(&self.0[157..257]).to_vec()
    }
}

/// Adds the offsets and lengths in `area`, and returns whether its last byte says that a block of more follows.
pub(super) fn add_gnu_pieces(area: &[u8], numbers: &mut Vec<u64>) -> Option<bool> {
    let (pieces, has_more) = area.as_chunks::<24>();
    for piece in pieces.iter().take_while(|piece| piece[0] != 0) {
        numbers.extend([number(&piece[..12])?, number(&piece[12..])?]);
    }
    Some(has_more != [0])
}

pub(super) fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len())]
}

/// Parses octal text, or GNU's base 256 for what does not fit.
fn number(field: &[u8]) -> Option<u64> {
    match field {
        [0x80, rest @ ..] => {
            rest.iter().try_fold(0_u64, |sum, &byte| Some(sum.checked_mul(256)? + u64::from(byte)))
        }
        _ => until_nul(field).trim_ascii().iter().try_fold(0, |sum, &digit| {
            matches!(digit, b'0'..=b'7').then(|| sum * 8 + u64::from(digit - b'0'))
        }),
    }
}

/// What extension headers say of the member that follows them.
#[derive(Default)]
pub(super) struct Overrides {
    pub(super) path: Option<Vec<u8>>,
    pub(super) link_target: Option<Vec<u8>>,
    pub(super) size: Option<u64>,
    pub(super) modified: Option<i64>,
    /// The real path of a sparse member, whose `path` is made up.
    pub(super) sparse_path: Option<Vec<u8>>,
    /// A sparse member's size with the zeros, and its pieces' offsets and lengths.
    pub(super) sparse: Option<(u64, Vec<u64>)>,
    pub(super) map_is_in_data: bool,
}

impl Overrides {
    /// Takes in `LENGTH KEY=VALUE\n` records. Values may hold any byte, so only the lengths are trusted.
    pub(super) fn add_pax(&mut self, mut records: &[u8]) -> Option<()> {
        let len = records.len();
        while let Some(&first) = records.first() {
            // Some writers pad the records with zeros. Those that begin with a block are a hole.
            if first == 0 {
                return (!(len - records.len()).is_multiple_of(BLOCK as usize)).then_some(());
            }
            let space = records.iter().position(|&byte| byte == b' ')?;
            let (record, rest) = records.split_at_checked(decimal(&records[..space])?.try_into().ok()?)?;
            let pair = record.get(space + 1..)?.strip_suffix(b"\n")?;
            let equals = pair.iter().position(|&byte| byte == b'=')?;
            match (&pair[..equals], &pair[equals + 1..]) {
                (_, []) => {}
                (b"path", value) if value.windows(BLOCK as usize).any(|part| part == [0; BLOCK as usize]) => {
                    return None;
                }
                (b"path", value) => self.path = Some(value.to_vec()),
                (b"linkpath", value) => self.link_target = Some(value.to_vec()),
                (b"size", value) => self.size = Some(decimal(value)?),
                (b"mtime", value) => self.modified = nanoseconds(value),
                (b"GNU.sparse.name", value) => self.sparse_path = Some(value.to_vec()),
                (b"GNU.sparse.major", value) => self.map_is_in_data = value != b"0",
                (b"GNU.sparse.size" | b"GNU.sparse.realsize", value) => {
                    self.sparse.get_or_insert_default().0 = decimal(value)?
                }
                (b"GNU.sparse.map" | b"GNU.sparse.offset" | b"GNU.sparse.numbytes", value) => {
                    let (_, numbers) = self.sparse.get_or_insert_default();
                    // One past the limit is enough for the member to be refused.
                    let room = 2 * MAX_PIECES + 1 - numbers.len();
                    for number in value.split(|&byte| byte == b',').take(room) {
                        numbers.push(decimal(number)?);
                    }
                }
                _ => {}
            }
            records = rest;
        }
        Some(())
    }
}

/// Returns the nanoseconds in a decimal number of seconds, which may have a sign and a fraction.
fn nanoseconds(text: &[u8]) -> Option<i64> {
    let (sign, text) = text.strip_prefix(b"-").map_or((1, text), |rest| (-1, rest));
    let mut parts = text.splitn(2, |&byte| byte == b'.');
    let seconds = i64::try_from(decimal(parts.next()?)?).ok()?;
    let mut digits = *b"000000000";
    digits.iter_mut().zip(parts.next().unwrap_or_default()).for_each(|(digit, &given)| *digit = given);
    Some(sign * seconds.saturating_mul(NANOS).saturating_add(decimal(&digits)? as i64))
}

pub(super) fn decimal(text: &[u8]) -> Option<u64> {
    std::str::from_utf8(text).ok()?.parse().ok()
}
