//! The cache of unpacked copies, filled from bytes in memory, and the reads that are planned for samples.

use std::cell::Cell;
use std::io::Read;
use std::time::Duration;

use tarfeed_base::value::Value;

use super::cache::Cache;
use super::*;
use crate::source::{Listed, Location};

const MIB: u64 = 1 << 20;

fn content(mut file: File) -> Vec<u8> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).unwrap();
    bytes
}

fn folder_size(folder: &Path) -> u64 {
    let copies = folder.read_dir().unwrap().flatten().filter(|entry| entry.path().extension().is_some());
    copies.map(|entry| entry.metadata().unwrap().len()).sum()
}

#[test]
fn a_copy_is_made_once_and_the_folder_stays_within_its_limit() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(0));
    let (cache, made) = (Cache::new(folder.path(), Some(100_000)).unwrap(), Cell::new(0));
    for _ in 0..60 {
        let name = rng.u8(..8);
        let bytes = vec![name; 10_000 + 4000 * usize::from(name)];
        let (was_there, before) = (cache.existing(name.into()).is_some(), made.get());
        let source = || Ok(&bytes[..]).inspect(|_| made.set(made.get() + 1));
        assert_eq!(content(cache.copy(name.into(), source, &drop).unwrap()), bytes);
        assert_eq!(made.get() - before, usize::from(!was_there));
        assert!(folder_size(folder.path()) <= 100_000);
    }
    assert!((9..55).contains(&made.get()), "{} copies were made", made.get());
}

#[test]
fn a_copy_that_fails_or_is_too_large_leaves_nothing() {
    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> std::io::Result<usize> {
            Err(ErrorKind::InvalidData.into())
        }
    }
    let folder = tempfile::tempdir().unwrap();
    let cache = Cache::new(folder.path(), Some(2 * MIB)).unwrap();
    assert!(cache.copy(1, || Ok(std::io::repeat(1).take(MIB).chain(Broken)), &drop).is_err());
    let too_large = cache.copy(2, || Ok(std::io::repeat(1).take(3 * MIB)), &drop).unwrap_err();
    assert!(too_large.cause().contains("larger than the cache's limit"));
    assert_eq!(folder_size(folder.path()), 0);
}

struct Only(&'static [&'static str]);

impl MemberSelection for Only {
    fn includes<'a>(&self, name: &str, _: impl Iterator<Item = &'a str> + Clone) -> bool {
        self.0.contains(&name)
    }

    fn decodes_pictures(&self) -> bool {
        false
    }
}

/// Returns the bytes of a shard of five samples, and that shard opened from a file in `folder`.
fn five_samples(folder: &Path) -> (Vec<u8>, Arc<Shards>) {
    let mut archive = ::tar::Builder::new(Vec::new());
    for (number, (field, size)) in
        (0..5).flat_map(|n| [(n, ("cls", 3)), (n, ("txt", 600)), (n, ("bin", 50_000))])
    {
        let mut header = ::tar::Header::new_ustar();
        header.set_size(size);
        archive
            .append_data(&mut header, format!("{number}.{field}"), std::io::repeat(number).take(size))
            .unwrap();
    }
    let (path, bytes) = (folder.join("x.tar"), archive.into_inner().unwrap());
    std::fs::write(&path, &bytes).unwrap();
    let slot = ShardSlot::new(Listed { location: Location::File(path), samples: Some(5) }).unwrap();
    // The index goes beside the shard, and not into the user's cache.
    let mut opener = Opener::default();
    opener.writes_indexes = true;
    let shards = Arc::new(Shards::new(vec![slot], opener));
    shards.open_all().unwrap();
    (bytes, shards)
}

impl byte_source::ByteSource for Vec<u8> {
    fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        Ok(self[range.start as usize..range.end as usize].to_vec())
    }
}

#[test]
fn any_part_of_a_member_is_read_only_under_its_own_header() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(0));
    let (mut bytes, shards) = five_samples(folder.path());
    let index = &shards.list[0].pinned().unwrap().index;
    for (_, extent) in (0..15).filter_map(|member| index.member(member)) {
        let data = extent.offset as usize..(extent.offset + extent.size) as usize;
        rng.fill(&mut bytes[data.clone()]);
        let mut changed = bytes.clone();
        changed[data.start - 512] ^= 1;
        for start in [0, rng.usize(..data.len()), data.len() + 1] {
            let len = rng.usize(..2 * data.len());
            let read = |source| {
                byte_source::MemberPart::read(source, index, extent, start as u64..(start + len) as u64)
            };
            let expected: Vec<u8> = bytes[data.clone()].iter().copied().skip(start).take(len).collect();
            assert_eq!(read(&bytes).unwrap().as_ref(), expected);
            assert!(read(&changed).is_err());
        }
    }
}

#[test]
fn neighbours_share_a_read_and_large_members_that_nobody_needs_are_left_out() {
    let folder = tempfile::tempdir().unwrap();
    let (_, shards) = five_samples(folder.path());

    for (fields, count, max_bytes) in
        [(&["cls", "txt"][..], 5, 5 * 2500), (&["cls", "txt", "bin"], 1, 5 * 54_000)]
    {
        let (selection, mut reads) = (Only(fields), Vec::new());
        (0..5).for_each(|number| _ = shards.add_reads(number, &selection, &mut reads));
        assert_eq!(reads.len(), count);
        assert!(reads.iter().map(|read| read.range.end - read.range.start).sum::<u64>() <= max_bytes);
        for number in 0..5 {
            let sample =
                shards.sample(number, (&selection, &[]), (&mut reads, &mut Duration::default())).unwrap();
            let Some(Value::Bytes(text)) = sample.get("txt") else { panic!("it has no text") };
            assert_eq!(text.to_vec().unwrap(), [number as u8; 600]);
        }
        assert!(reads.iter().all(|read| read.fetched.is_some()));
    }
}
