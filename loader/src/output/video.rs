//! The spec that takes a clip of a video. Its frames come from a decoder that the bindings supply.

use std::sync::Arc;

use super::image::MAX_PICTURES;
use super::image_output::Place;
use super::several::Several;
use super::spec::no_column;
use super::{ArrayLayout, Binding, Image, Output, Ragged, RowWriter, Spec, Start};
use tarfeed_base::error::{Error, Result, check_range, unreadable};
use tarfeed_base::value::array::{Array, DType};
use tarfeed_base::value::{FieldSelector, SampleField, Value};
use tarfeed_media::codec::DecodeField;
use tarfeed_media::container::whole_video;
use tarfeed_media::image::Input;

const MAX_STRIDE: usize = 1 << 20;

/// Which frames of a video are wanted.
#[derive(Clone, Copy, Debug)]
pub struct Clip {
    /// How many.
    pub frames: usize,
    /// The distance from one to the next.
    pub stride: usize,
    /// Which of the possible starts is taken, as a share of them in units of 2⁻⁶⁴.
    pub start: u64,
}

/// One frame of a clip.
pub struct Frame {
    /// Its place in the clip.
    pub number: usize,
    /// Its bytes, `[1, height, width, 3]`.
    pub pixels: Array,
    /// How it is to be turned, as EXIF numbers that.
    pub orientation: u8,
}

/// Decodes clips, on several threads at once.
pub trait VideoDecoder: std::fmt::Debug + Send + Sync {
    /// Gives `take` the frames of the clip that the file has, in order. It may go back to the first and start anew.
    fn decode(&self, file: &[u8], clip: Clip, take: &mut dyn FnMut(Frame) -> Result<()>) -> Result<()>;
}

/// A clip of a video, as images that share one draw. A further output `<name>_length` counts its frames.
#[derive(Clone, Debug)]
pub struct Video {
    pub(super) image: Image,
    stride: usize,
    start: Start,
    decoder: Arc<dyn VideoDecoder>,
}

impl Video {
    /// Makes the spec. `image` names the field, and says what becomes of each frame.
    pub fn new(
        image: Image,
        [frames, stride]: [usize; 2],
        start: Start,
        decoder: Arc<dyn VideoDecoder>,
    ) -> Self {
        Self { image: image.most(frames), stride, start, decoder }
    }
}

impl Spec for Video {
    fn selector(&self) -> &FieldSelector {
        self.image.selector()
    }

    fn check(&self) -> Result<()> {
        check_range("frames", self.image.most.unwrap_or(0), MAX_PICTURES)?;
        check_range("stride", self.stride, MAX_STRIDE).and_then(|_| self.image.check())
    }

    fn check_column(&self) -> Result<()> {
        Err(no_column())
    }

    fn like(&self) -> Option<&str> {
        Spec::like(&self.image)
    }

    fn bind(&self, binding: Binding) -> (Box<dyn Output>, Vec<ArrayLayout>) {
        let (images, mut arrays) = self.image.bind_images(binding, None);
        arrays.push(ArrayLayout::new(format!("{}_length", binding.name), DType::I64, Vec::new()));
        (Box::new(VideoOutput { spec: self.clone(), several: Several::new(images) }), arrays)
    }
}

struct VideoOutput {
    spec: Video,
    several: Several,
}

impl VideoOutput {
    fn write_frame(&self, frame: &Frame, number: usize, row: &mut RowWriter) -> Result<()> {
        let input = Input::Frame { frames: &frame.pixels, number: 0, orientation: frame.orientation };
        self.several.write(input, Place { number, draw: 0 }, row)
    }
}

impl Output for VideoOutput {
    fn write(&self, field: &SampleField, row: &mut RowWriter) -> Result<Option<Ragged>> {
        let Value::Bytes(bytes) = field.value.content() else {
            let cause = format!("it holds {:?}, not a video file", field.value);
            return Err(Error::bad_sample(
                cause,
                "give a file's bytes, or use Image with `most` for decoded frames",
            ));
        };
        let (Several { images, most }, plans) = (&self.several, &mut row.scratch.plans);
        let start = images
            .leader
            .map_or(self.spec.start.draw(row.seed, images.name_hash), |leader| plans[leader].start);
        plans[images.number].start = start;

        let (clip, mut last) = (Clip { frames: *most, stride: self.spec.stride, start }, None);
        field.inflated(bytes, |file| {
            self.spec.decoder.decode(whole_video(file)?, clip, &mut |frame| {
                self.write_frame(&frame, frame.number, row).map(|()| last = Some(frame))
            })
        })?;
        let last = last.ok_or_else(|| unreadable("the video has no frames"))?;
        (last.number + 1..*most).try_for_each(|number| self.write_frame(&last, number, row))?;
        self.several.finish(*most, last.number + 1, row).map(|()| None)
    }
}
