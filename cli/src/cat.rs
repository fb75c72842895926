//! `cat`: writes one field of one sample.

use std::ffi::{OsStr, OsString};
use std::io::{IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Result, bail};
use tarfeed::{Bytes, Column, Value};

use crate::source::{SourceArguments, Storage};
use crate::terminal::{escaped, size, usage};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Shards: paths, URLs, folders, globs, manifests, or patterns like 'train-{000..127}.tar'
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// A sample's key and one of its fields, such as 000123.jpg
    #[arg(value_name = "KEY.FIELD")]
    member: OsString,
    #[command(flatten)]
    storage: Storage,
}

pub(crate) fn run(
    Arguments { sources, member, storage }: &Arguments,
    json: bool,
    out: &mut impl Write,
) -> Result<()> {
    if json {
        return Err(usage("cat writes a field as it is stored".into(), "leave out --json"));
    }
    let name = member.as_bytes();
    let last_part = name.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
    let Some(dot) = (last_part + 1..name.len()).find(|&at| name[at] == b'.') else {
        return Err(usage(format!("{member:?} names no field"), "add one to the key, as in 000123.jpg"));
    };
    let (key, field) = (OsStr::from_bytes(&name[..dot]), String::from_utf8_lossy(&name[dot + 1..]));

    let data = SourceArguments { sources: sources.clone(), storage: storage.clone() }.open()?;
    let Some(number) = data.number_of(key)? else {
        bail!("no sample has the key {key:?}; `tarfeed ls` lists the keys")
    };
    let Column::Values(values) = data.take([number])?.column(Bytes::new(&field))? else { return Ok(()) };
    let Some(Value::Bytes(bytes)) = values.first() else { return Ok(()) };
    let bytes = bytes.to_vec()?;
    if !std::io::stdout().is_terminal() {
        return Ok(out.write_all(&bytes)?);
    }
    let Ok(text) = std::str::from_utf8(&bytes) else {
        let cause = format!("{member:?} is {} that are no text", size(bytes.len() as u64));
        return Err(usage(cause, "send them to a file or a pipe"));
    };
    for line in text.lines() {
        let cells: Vec<_> = line.split('\t').map(|cell| escaped(cell.as_bytes())).collect();
        writeln!(out, "{}", cells.join("\t"))?;
    }
    Ok(())
}
