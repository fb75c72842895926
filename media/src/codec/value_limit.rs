//! Gives a field's bytes to a parser that has no limit of its own on how many values it makes.

use std::io::{self, Read};

use super::{MAX_VALUE_BYTES, MAX_VALUES, VALUES_BETWEEN_CHECKS, invalid, too_many_values};
use tarfeed_base::error::Result;
use tarfeed_base::room::Room;

/// What a value takes once more, when its list moves to a place of twice the size or is converted.
const MOVED_VALUE_BYTES: usize = 96;

/// A reader that limits values. It counts reads of a single byte, which is how a parser gets the type of each value.
pub(super) struct ValueLimitReader<'a> {
    rest: &'a [u8],
    values: usize,
    /// The memory for what the parser may allocate before the next check.
    room: Result<Room>,
}

impl<'a> ValueLimitReader<'a> {
    /// Runs a parser. `parse` has to take all of `data`. The result comes with the memory to convert it.
    pub(super) fn whole<T>(
        format: &str,
        data: &'a [u8],
        parse: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Room)> {
        let mut input = Self { rest: data, values: 0, room: Room::for_bytes(0) };
        let parsed = parse(&mut input);
        let room = input.room?;
        match parsed {
            _ if input.values > MAX_VALUES => Err(too_many_values()),
            Ok(_) if !input.rest.is_empty() => {
                Err(invalid(format, format!("{} bytes follow the value", input.rest.len())))
            }
            parsed => Ok((parsed?, room)),
        }
    }
}

impl Read for ValueLimitReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.rest.read(buffer)
    }

    fn read_exact(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        self.values += usize::from(buffer.len() == 1);
        if buffer.len() == 1 && self.values.is_multiple_of(VALUES_BETWEEN_CHECKS) && self.room.is_ok() {
            // The last reservation ends first, or it would count against the new one.
            self.room = Room::for_bytes(0);
            self.room =
                Room::for_bytes(VALUES_BETWEEN_CHECKS * MAX_VALUE_BYTES + self.values * MOVED_VALUE_BYTES);
        }
        if self.values > MAX_VALUES || self.room.is_err() {
            Err(io::ErrorKind::QuotaExceeded.into())
        } else {
            self.rest.read_exact(buffer)
        }
    }
}
