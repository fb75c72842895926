//! What the host sends to the decoding kernels. `kernels/records.cuh` has the same structs.
//!
//! A picture's record is a [`Picture`], its codes, segments and bits, and then each [`Image`] with its [`Op`]s. An
//! offset counts bytes from the start of the record, or of the picture's scratch space.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Left, top, width and height.
pub(super) type Rect = [u32; 4];

/// The fields without a comment are those of [`tarfeed::memory::plan::Excerpt`] and its `DevicePicture`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Picture {
    pub(super) size: [u32; 2],
    pub(super) sampling: [u32; 2],
    pub(super) mcu_blocks: u32,
    pub(super) has_colour: u32,
    pub(super) mcus_across: u32,
    pub(super) interval: u32,
    pub(super) mcus: Rect,
    pub(super) region: Rect,
    /// The offset of the segments in the record, and their number.
    pub(super) segments: [u32; 2],
    /// The offset of the bits in the record, and their length in words of 32.
    pub(super) words: [u32; 2],
    /// The offset of the upright pixels in the scratch space. The blocks' samples come before them.
    pub(super) pixels: u32,
    pub(super) is_turned: u32,
    pub(super) turn: [i32; 3],
    pub(super) code_count: u32,
    /// A bit for each code, which is set if that is for DC coefficients.
    pub(super) dc_codes: u32,
    pub(super) code_of: [[u8; 2]; 3],
    pub(super) unused: [u8; 6],
    pub(super) quantisers: [[u16; 64]; 3],
}

/// How one axis is resized, as in [`tarfeed::memory::plan::Resampling`].
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Axis {
    pub(super) start: f64,
    pub(super) scale: f64,
    /// How far the filter reaches, in source pixels.
    pub(super) radius: f64,
    /// What turns a distance in source pixels into the filter's argument.
    pub(super) slope: f64,
    /// The first source pixel, and their number.
    pub(super) source: [u32; 2],
    /// The first pixel of the result that shows the picture, and their number.
    pub(super) covered: [u32; 2],
    /// The most weights that one of those has.
    pub(super) taps: u32,
    /// The offset of the weights in the scratch space.
    pub(super) weights: u32,
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Image {
    pub(super) axes: [Axis; 2],
    pub(super) size: [u32; 2],
    pub(super) channels: u32,
    pub(super) is_flipped: u32,
    pub(super) is_bicubic: u32,
    /// How many pixels of a row are made from one filling of a warp's shared memory.
    pub(super) tile: u32,
    /// The offset of the upright pixels in the scratch space, and the pixels in one of their rows.
    pub(super) source: [u32; 2],
    /// The offset of the image in the scratch space while operations change it.
    pub(super) canvas: u32,
    pub(super) op_count: u32,
}

#[derive(Clone, Copy, IntoBytes, Immutable)]
#[repr(u32)]
pub(super) enum OpKind {
    Pad,
    Table,
    Contrast,
    AutoContrast,
    Equalize,
    Saturation,
    Hue,
    Sharpness,
    Blur,
    Warp,
}

/// The head of an operation. Its tables follow.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Op {
    pub(super) kind: OpKind,
    /// The bytes from here to the next operation.
    pub(super) size: u32,
    pub(super) arguments: [u32; 2],
}

/// One picture of a launch, by its addresses on the device.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct PictureJob {
    pub(super) picture: u64,
    pub(super) scratch: u64,
    /// Set by the device if it cannot vouch for the picture.
    pub(super) is_doubted: u64,
}

/// One image of a launch, by its addresses on the device.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct ImageJob {
    pub(super) image: u64,
    pub(super) scratch: u64,
    pub(super) result: u64,
}
