//! An index's sections, while they are being filled.

use zerocopy::IntoBytes;
use zerocopy::little_endian::{I64, U32, U64};

use super::format::{self, FileVersion, MAX_FIELDS, MemberRecord, SampleRecord};
use super::group::SMALLER_SHARDS;
use crate::tar::{Sparse, Stored};
use tarfeed_base::error::{Error, Result};

/// The sections of an index that is being built.
#[derive(Default)]
pub(super) struct Tables {
    samples: Vec<SampleRecord>,
    members: Vec<MemberRecord>,
    keys: Vec<u8>,
    field_ends: Vec<U32>,
    field_names: String,
    sparse: Vec<U64>,
    times: Vec<I64>,
    /// Where each run of zeros that ends an archive starts and ends. Lines have no such list.
    pub(super) zeros: Option<Vec<U64>>,
    pub(super) has_links: bool,
}

impl Tables {
    /// Adds a field's name, and returns its number.
    pub(super) fn add_field(&mut self, name: &str) -> Result<u32> {
        if self.field_ends.len() == MAX_FIELDS {
            let remedy = "a field is all that follows the first dot of a name, so keep dots out of keys";
            return Err(Error::bad_shard("it has more than a million different field names", remedy));
        }
        self.field_names += name;
        self.field_ends.push(end(self.field_names.len())?);
        Ok(self.field_ends.len() as u32 - 1)
    }

    pub(super) fn add_sample<'a>(
        &mut self,
        key: &[u8],
        members: impl IntoIterator<Item = (u32, &'a Stored)>,
    ) -> Result<()> {
        self.keys.extend_from_slice(key);
        for (field, Stored { extent, sparse, modified }) in members {
            self.members.push(MemberRecord::new(field, *extent));
            self.times.extend(modified.map(I64::new));
            if let Some(Sparse { size, pieces }) = sparse.as_deref() {
                let head = [extent.offset, *size, pieces.len() as u64];
                self.sparse.extend(head.iter().chain(pieces.as_flattened()).map(|&number| U64::new(number)));
            }
        }
        self.samples
            .push(SampleRecord { key_end: end(self.keys.len())?, members_end: end(self.members.len())? });
        Ok(())
    }

    pub(super) fn write(
        &self,
        file_version: FileVersion,
        mut flags: u32,
        unpacked_size: Option<u64>,
    ) -> Vec<u8> {
        let unpacked_size = unpacked_size.map(U64::new);
        // Many writers give every member one time, which then takes no room.
        let last_change = self.times.windows(2).rposition(|pair| pair[0] != pair[1]);
        let times = &self.times[..last_change.map_or(1, |at| at + 2).min(self.times.len())];
        let mut sections = vec![
            (format::SAMPLES, self.samples.as_bytes()),
            (format::MEMBERS, self.members.as_bytes()),
            (format::KEYS, &self.keys),
            (format::FIELD_ENDS, self.field_ends.as_bytes()),
            (format::FIELD_NAMES, self.field_names.as_bytes()),
            (format::TIMES, times.as_bytes()),
        ];
        sections.extend(self.zeros.as_ref().map(|zeros| (format::ZEROS, zeros.as_bytes())));
        sections.extend(self.has_links.then_some((format::LINKS, &[][..])));
        if !self.sparse.is_empty() {
            flags |= format::HAS_SPARSE;
            sections.push((format::SPARSE, self.sparse.as_bytes()));
        }
        if let Some(size) = &unpacked_size {
            flags |= format::IS_OF_UNPACKED;
            sections.push((format::UNPACKED, size.as_bytes()));
        }
        format::write(file_version, flags, &sections)
    }
}

fn end(len: usize) -> Result<U32> {
    u32::try_from(len)
        .map(U32::new)
        .map_err(|_| Error::bad_shard("its names take more than 4 GiB", SMALLER_SHARDS))
}
