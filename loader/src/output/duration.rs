//! The spec that gives the length of a sound or a video.

use zerocopy::IntoBytes;

use super::spec::HEAD_BYTES;
use super::{ArrayLayout, Binding, Field, Output, Ragged, RowWriter, Spec};
use tarfeed_base::error::{Error, Result};
use tarfeed_base::value::array::DType;
use tarfeed_base::value::{FieldSelector, SampleField, Value};
use tarfeed_media::audio::{seconds_in_head, seconds_of};

/// The seconds of a sound or a video, as `f32` `[batch]`.
///
/// It goes by the header, and a [`column`](crate::Dataset::column) reads only the start of most WAV, FLAC and MP3
/// files.
#[derive(Clone, Debug)]
#[must_use]
pub struct Duration {
    source: FieldSelector,
    /// Whether only the start of each file is read. A sample for which that is too little is bad.
    reads_head: bool,
}

impl Duration {
    /// Makes the spec. `source` names a field, or alternatives split by `;`.
    pub fn new(source: &str) -> Self {
        Self { source: FieldSelector::new(source), reads_head: false }
    }
}

impl Spec for Duration {
    fn selector(&self) -> &FieldSelector {
        &self.source
    }

    fn is_small(&self) -> bool {
        true
    }

    fn of_heads(&self) -> Option<Field> {
        Some(Self { reads_head: true, ..self.clone() }.into())
    }

    fn head_bytes(&self) -> Option<u64> {
        self.reads_head.then_some(HEAD_BYTES)
    }

    fn bind(&self, binding: Binding) -> (Box<dyn Output>, Vec<ArrayLayout>) {
        (Box::new(self.clone()), vec![ArrayLayout::new(binding.name, DType::F32, Vec::new())])
    }
}

impl Output for Duration {
    fn write(&self, field: &SampleField, row: &mut RowWriter) -> Result<Option<Ragged>> {
        let seconds = match &field.value {
            Value::Bytes(head) if self.head_bytes() == Some(head.len() as u64) => (head
                .read(seconds_in_head)?)
            .ok_or_else(|| Error::bad_sample("its start does not settle its duration", "read all of it"))?,
            _ => seconds_of(field)?,
        };
        row.array(0).copy_from_slice((seconds as f32).as_bytes());
        Ok(None)
    }
}
