//! Reads of unknown length, where the standard library would abort for want of memory, or take twice the limit.

use std::io::{self, BufRead, Read, Take};

const FIRST_STEP: u64 = 1 << 10;

/// Appends all that is left, or the first `most` bytes of it.
pub fn read_at_most(reader: impl Read, most: u64, bytes: &mut Vec<u8>) -> io::Result<()> {
    in_steps(reader, most, bytes, |reader, bytes| reader.read_to_end(bytes).map(|_| false))
}

/// Appends as [`read_at_most`] does, but no further than a line feed.
pub fn read_line(reader: impl BufRead, most: u64, line: &mut Vec<u8>) -> io::Result<()> {
    in_steps(reader, most, line, |reader, line| {
        Ok(reader.read_until(b'\n', line)? > 0 && line.ends_with(b"\n"))
    })
}

/// Calls `read` in growing steps, for up to `most` bytes. `read` always has room for what it is allowed to take, and
/// says whether it has found the end.
fn in_steps<R: Read>(
    reader: R,
    most: u64,
    bytes: &mut Vec<u8>,
    read: impl Fn(&mut Take<R>, &mut Vec<u8>) -> io::Result<bool>,
) -> io::Result<()> {
    let (mut reader, mut done) = (reader.take(0), 0);
    while done < most {
        let step = done.max(FIRST_STEP);
        // A last step of a few bytes would move all the others once more.
        let step = if most - done <= step + FIRST_STEP { most - done } else { step };
        bytes.try_reserve_exact(step as usize)?;
        reader.set_limit(step);
        if read(&mut reader, bytes)? || reader.limit() > 0 {
            break;
        }
        done += step;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_length_is_read_up_to_the_limit_and_within_it() {
        for len in [0, 1, 1023, 1024, 1025, 2048, 4096, 4097, 9000] {
            let text = [vec![b'a'; len], b"\nnext".to_vec()].concat();
            for most in [0, 1, 1024, 4097, 20_000] {
                let (mut all, mut line) = (Vec::new(), Vec::new());
                read_at_most(&text[..], most as u64, &mut all).unwrap();
                read_line(&text[..], most as u64, &mut line).unwrap();
                assert_eq!((&all[..], &line[..]), (&text[..most.min(len + 5)], &text[..most.min(len + 1)]));
                assert!(all.capacity().max(line.capacity()) <= most, "{len} {most}");
            }
        }
    }
}
