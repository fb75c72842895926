//! The scanner against the `tar` crate, and against cut and damaged archives.

use fastrand::Rng;

use super::*;

fn files(archive: &[u8]) -> Result<Vec<(Vec<u8>, u64, u64)>> {
    let (mut scanner, mut found) = (Scanner::new(InOrder::new(archive)), Vec::new());
    while let Some(entry) = scanner.next()? {
        if let Entry::Member { path, content: Content::File(Stored { extent, .. }) } = entry {
            scanner.pass_data()?;
            assert!(extent.offset + extent.size <= archive.len() as u64);
            found.push((path, extent.offset, extent.size));
        }
    }
    Ok(found)
}

fn random_archive(rng: &mut Rng) -> Vec<u8> {
    let mut builder = ::tar::Builder::new(Vec::new());
    for _ in 0..rng.usize(1..8) {
        let parts: Vec<String> = (0..rng.usize(1..5))
            .map(|_| (0..rng.usize(1..70)).map(|_| rng.alphanumeric()).collect())
            .collect();
        let mut path = parts.join("/");
        let mut header = if rng.bool() { ::tar::Header::new_gnu() } else { ::tar::Header::new_ustar() };
        if rng.u8(..3) == 0 {
            builder.append_pax_extensions([("mtime", &b"1.5"[..]), ("path", path.as_bytes())]).unwrap();
            path = "short".into();
        }
        let data = vec![b'x'; rng.choice([0, 1, 511, 512, 513, 3000]).unwrap()];
        header.set_size(data.len() as u64);
        builder.append_data(&mut header, path, &data[..]).unwrap();
    }
    builder.into_inner().unwrap()
}

fn header(flag: u8, size: u64) -> Vec<u8> {
    let mut header = ::tar::Header::new_gnu();
    header.set_path("a.bin").unwrap();
    header.set_entry_type(::tar::EntryType::new(flag));
    header.set_size(size);
    header.set_cksum();
    header.as_bytes().to_vec()
}

fn extension(flag: u8, data: &[u8]) -> Vec<u8> {
    let mut bytes = [&header(flag, data.len() as u64), data].concat();
    bytes.resize(bytes.len().next_multiple_of(512), 0);
    bytes
}

fn failure(archive: &[u8]) -> String {
    files(archive).unwrap_err().to_string()
}

#[test]
fn lists_what_the_tar_crate_lists() {
    for seed in 0..200 {
        let archive = random_archive(&mut Rng::with_seed(seed));
        let expected: Vec<_> =
            (::tar::Archive::new(&archive[..]).entries().unwrap().map(|entry| entry.unwrap()))
                .map(|entry| (entry.path_bytes().to_vec(), entry.raw_file_position(), entry.size()))
                .collect();
        assert_eq!(files(&archive).unwrap(), expected, "seed {seed}");
    }
}

#[test]
fn every_cut_is_an_error_or_lacks_end_blocks() {
    let archive = random_archive(&mut Rng::with_seed(5));
    let members_end = archive.len() - 1024;
    let boundaries: Vec<_> = files(&archive)
        .unwrap()
        .iter()
        .map(|(_, offset, size)| (offset + size).next_multiple_of(512) as usize)
        .collect();
    for len in 200..=members_end {
        if boundaries.contains(&len) {
            let mut scanner = Scanner::new(InOrder::new(&archive[..len]));
            while scanner.next().unwrap().is_some() {}
            assert!(!scanner.has_ended_well());
        } else {
            assert!(failure(&archive[..len]).contains("truncated"), "{len}");
        }
    }
}

#[test]
fn a_changed_header_byte_is_noticed() {
    let mut rng = Rng::with_seed(9);
    for _ in 0..500 {
        let mut archive = random_archive(&mut rng);
        let (_, offset, _) = rng.choice(files(&archive).unwrap()).unwrap();
        archive[offset as usize - 512 + rng.usize(..148)] ^= rng.u8(1..128);
        assert!(files(&archive).is_err());
    }
}

#[test]
fn pax_values_may_hold_newlines_and_override_the_size() {
    let archive = [extension(b'x', b"16 path=a\nb.txt\n10 size=3\n"), header(b'0', 0), vec![1; 512]].concat();
    assert_eq!(files(&archive).unwrap(), [(b"a\nb.txt".to_vec(), 1536, 3)]);
}

#[test]
fn sizes_past_eight_gigabytes_are_read() {
    assert!(failure(&header(b'0', 1 << 40)).contains("of 1099511627776 bytes"));
    assert!(failure(&header(b'0', u64::MAX)).contains("truncated"));
}

#[test]
fn what_cannot_be_read_is_refused_by_name() {
    let member = header(b'0', 0);
    let cases = [
        (header(b'L', 1 << 30), "more than 16 MiB"),
        ([extension(b'L', &[b'n'; 70_000]), member.clone()].concat(), "more than 64 KiB"),
        ([extension(b'x', b"99 path=a\n"), member.clone()].concat(), "PAX record"),
        ([extension(b'x', b"0 \n"), member.clone()].concat(), "PAX record"),
        ([extension(b'x', b"22 GNU.sparse.major=1\n"), member.clone()].concat(), "sparse"),
        (
            [extension(b'x', b"21 GNU.sparse.size=1\n22 GNU.sparse.map=0,9\n"), member.clone()].concat(),
            "sparse",
        ),
        ([extension(b'x', b"31 GNU.sparse.size=99999999999\n"), member.clone()].concat(), "limit is 4 GiB"),
        ([member, vec![0; 1024], vec![b'?'; 512]].concat(), "follows the end blocks"),
    ];
    for (archive, words) in cases {
        assert!(failure(&archive).contains(words), "{words}: {}", failure(&archive));
    }
}
