//! Gives a field's bytes to a parser that has no limit of its own on how many values it makes.

use std::io::{self, Read};

use super::{MAX_VALUES, invalid, too_many_values};
use crate::error::Result;

/// It counts reads of a single byte, which is how a parser gets the type of each value.
pub(super) struct Rationed<'a> {
    rest: &'a [u8],
    values: usize,
}

impl<'a> Rationed<'a> {
    /// `parse` has to take all of `data`.
    pub(super) fn whole<T>(
        format: &str,
        data: &'a [u8],
        parse: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let mut input = Self { rest: data, values: 0 };
        match parse(&mut input) {
            _ if input.values > MAX_VALUES => Err(too_many_values()),
            Ok(_) if !input.rest.is_empty() => {
                Err(invalid(format, format!("{} bytes follow the value", input.rest.len())))
            }
            parsed => parsed,
        }
    }
}

impl Read for Rationed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.rest.read(buffer)
    }

    fn read_exact(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        self.values += usize::from(buffer.len() == 1);
        if self.values > MAX_VALUES {
            Err(io::ErrorKind::QuotaExceeded.into())
        } else {
            self.rest.read_exact(buffer)
        }
    }
}
