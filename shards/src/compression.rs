//! The four kinds of compression: telling them by content or name, and reading and writing them.

use std::io::{self, BufRead, Read, Write};

use tarfeed_base::error::{Error, Result};

/// The log of the largest zstd window: that of `zstd --long=31`, the most that the format's own tool makes.
const MAX_ZSTD_WINDOW_LOG: u32 = 31;
const MAX_XZ_MEMORY: u64 = 2 << 30;

/// A kind of compression that a shard may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compression {
    Gzip,
    Zstd,
    Xz,
    Bzip2,
}

/// The endings of names, in lower case.
const SUFFIXES: [(&str, Compression); 10] = [
    (".gz", Compression::Gzip),
    (".tgz", Compression::Gzip),
    (".zst", Compression::Zstd),
    (".zstd", Compression::Zstd),
    (".tzst", Compression::Zstd),
    (".xz", Compression::Xz),
    (".txz", Compression::Xz),
    (".bz2", Compression::Bzip2),
    (".tbz2", Compression::Bzip2),
    (".tbz", Compression::Bzip2),
];

impl Compression {
    /// Tells the kind from the first bytes, which a tar header may also begin with.
    pub(crate) fn of_magic(start: &[u8]) -> Option<Self> {
        match start {
            [0x1F, 0x8B, ..] => Some(Self::Gzip),
            [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => Some(Self::Zstd),
            [0xFD, b'7', b'z', b'X', b'Z', ..] => Some(Self::Xz),
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => Some(Self::Bzip2),
            _ => None,
        }
    }

    /// Returns what a name says, and the name that the content would have: `a.tgz` holds `a.tar`.
    pub(crate) fn of_name(name: &[u8]) -> (Option<Self>, Vec<u8>) {
        let name = name.to_ascii_lowercase();
        let found = SUFFIXES.iter().find_map(|&(suffix, kind)| {
            let implied: &[u8] = if suffix.starts_with(".t") { b".tar" } else { b"" };
            Some((Some(kind), [name.strip_suffix(suffix.as_bytes())?, implied].concat()))
        });
        found.unwrap_or((None, name))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Xz => "xz",
            Self::Bzip2 => "bzip2",
        }
    }
}

/// The most zeros that may follow a part. Tar programs pad their compressed output to a whole record.
const MAX_PADDING: usize = 1 << 20;

/// One of the parts that a compressed file may be joined from.
enum Part<R> {
    Gzip(Box<flate2::bufread::GzDecoder<R>>),
    Zstd(zstd::Decoder<'static, R>),
    Xz(liblzma::bufread::XzDecoder<R>),
    Bzip2(bzip2::bufread::BzDecoder<R>),
}

impl<R: BufRead> Part<R> {
    fn new(kind: Compression, input: R) -> io::Result<Self> {
        Ok(match kind {
            Compression::Gzip => Self::Gzip(Box::new(flate2::bufread::GzDecoder::new(input))),
            Compression::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(input)?.single_frame();
                decoder.window_log_max(MAX_ZSTD_WINDOW_LOG)?;
                Self::Zstd(decoder)
            }
            Compression::Xz => {
                let stream = liblzma::stream::Stream::new_stream_decoder(MAX_XZ_MEMORY, 0)?;
                Self::Xz(liblzma::bufread::XzDecoder::new_stream(input, stream))
            }
            Compression::Bzip2 => Self::Bzip2(bzip2::bufread::BzDecoder::new(input)),
        })
    }

    fn reader(&mut self) -> &mut dyn Read {
        match self {
            Self::Gzip(decoder) => decoder,
            Self::Zstd(decoder) => decoder,
            Self::Xz(decoder) => decoder,
            Self::Bzip2(decoder) => decoder,
        }
    }

    fn into_input(self) -> R {
        match self {
            Self::Gzip(decoder) => decoder.into_inner(),
            Self::Zstd(decoder) => decoder.finish(),
            Self::Xz(decoder) => decoder.into_inner(),
            Self::Bzip2(decoder) => decoder.into_inner(),
        }
    }
}

/// A reader of every part of a compressed file, which passes over the zeros that tar programs pad them with.
///
/// Its errors wrap an [`Error`], which [`Error::io`] gives back.
pub(crate) struct Decompressor<R> {
    kind: Compression,
    /// The part that is being read, or `None` at the end.
    part: Option<Part<R>>,
}

impl<R: BufRead> Decompressor<R> {
    pub(crate) fn new(kind: Compression, input: R) -> Result<Self> {
        let part = Part::new(kind, input).map_err(|error| Error::io("decompress it", &error))?;
        Ok(Self { kind, part: Some(part) })
    }

    fn read_on(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(part) = &mut self.part {
            let count = part.reader().read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let Some(mut input) = self.part.take().map(Part::into_input) else { break };
            let mut padding = 0;
            while padding <= MAX_PADDING
                && let zeros @ 1.. = input.fill_buf()?.iter().take_while(|&&byte| byte == 0).count()
            {
                input.consume(zeros);
                padding += zeros;
            }
            if padding > MAX_PADDING {
                let cause = "over 1 MiB of zeros follow a part of its compressed data, as when a download is unfinished";
                return Err(io::Error::other(Error::damaged(cause)));
            }
            if !input.fill_buf()?.is_empty() {
                self.part = Some(Part::new(self.kind, input)?);
            }
        }
        Ok(0)
    }
}

impl<R: BufRead> Read for Decompressor<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_on(buffer).map_err(|error| {
            let name = self.kind.name();
            let is_from_input = error.raw_os_error().is_some() || Error::inside(&error).is_some();
            match error.kind() {
                _ if is_from_input => error,
                _ if is_out_of_memory(&error) => io::ErrorKind::OutOfMemory.into(),
                io::ErrorKind::UnexpectedEof => {
                    io::Error::new(error.kind(), Error::damaged(format!("its {name} data is truncated")))
                }
                _ => io::Error::other(Error::damaged(format!("its {name} data is damaged ({error})"))),
            }
        })
    }
}

/// Returns whether a decoder ran out of memory, which is no fault of the data, and may strike one rank alone.
fn is_out_of_memory(error: &io::Error) -> bool {
    let of_xz = error.get_ref().and_then(|inner| inner.downcast_ref());
    // zstd's errors come as their text alone.
    let is_of_zstd = error.to_string().starts_with("Allocation error");
    matches!(of_xz, Some(liblzma::stream::Error::Mem))
        || is_of_zstd
        || error.kind() == io::ErrorKind::OutOfMemory
}

/// A writer that compresses at each tool's default level, with no name or time, so the bytes depend on the input
/// alone.
pub(crate) enum Compressor<W: Write> {
    Plain(W),
    Gzip(Box<flate2::write::GzEncoder<W>>),
    Zstd(zstd::Encoder<'static, W>),
    Xz(liblzma::write::XzEncoder<W>),
    Bzip2(bzip2::write::BzEncoder<W>),
}

impl<W: Write> Compressor<W> {
    pub(crate) fn new(kind: Option<Compression>, output: W) -> io::Result<Self> {
        Ok(match kind {
            None => Self::Plain(output),
            Some(Compression::Gzip) => {
                Self::Gzip(Box::new(flate2::write::GzEncoder::new(output, flate2::Compression::default())))
            }
            Some(Compression::Zstd) => {
                let mut encoder = zstd::Encoder::new(output, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true)?;
                Self::Zstd(encoder)
            }
            Some(Compression::Xz) => Self::Xz(liblzma::write::XzEncoder::new(output, 6)),
            Some(Compression::Bzip2) => {
                Self::Bzip2(bzip2::write::BzEncoder::new(output, bzip2::Compression::best()))
            }
        })
    }

    pub(crate) fn finish(self) -> io::Result<W> {
        match self {
            Self::Plain(output) => Ok(output),
            Self::Gzip(encoder) => encoder.finish(),
            Self::Zstd(encoder) => encoder.finish(),
            Self::Xz(encoder) => encoder.finish(),
            Self::Bzip2(encoder) => encoder.finish(),
        }
    }
}

impl<W: Write> Write for Compressor<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(output) => output.write(bytes),
            Self::Gzip(encoder) => encoder.write(bytes),
            Self::Zstd(encoder) => encoder.write(bytes),
            Self::Xz(encoder) => encoder.write(bytes),
            Self::Bzip2(encoder) => encoder.write(bytes),
        }
    }

    /// Does nothing. Only [`Compressor::finish`] flushes, since flushing would change the bytes.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
