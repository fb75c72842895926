//! Random changes to a picture after its crop, with the names, settings and distributions of torchvision and timm.

// A step only draws: it adds operations with fixed numbers to a picture's plan, and `canvas` executes those.
mod colour;
mod containers;
mod erasing;
mod function;
mod motion;
mod policies;
mod timm;

pub use colour::{ColorJitter, GaussianBlur, RandomGrayscale, RandomSolarize};
pub use containers::{RandomApply, RandomChoice};
pub use erasing::{ErasingValue, RandomErasing};
pub use function::Function;
pub use motion::{RandomAffine, RandomHorizontalFlip, RandomRotation, RandomVerticalFlip};
pub use policies::{AutoAugment, AutoAugmentPolicy, RandAugment, TrivialAugmentWide};
pub use timm::Timm;

pub use super::op::Pixels;

use serde::Deserialize;

use super::op::Op;
use super::transform::{Interpolation, Transform};
use tarfeed_base::error::{Error, Result};
use tarfeed_base::random::{Random, RngDomain, hash};

/// What every kind of step implements.
trait Draw {
    /// Refuses settings that make no sense, in themselves or for this output.
    fn check(&self, output: &Transform) -> Result<()>;

    /// Returns what it may do to a picture.
    fn effects(&self) -> Effects;

    /// Draws its operations for one picture.
    fn draw(&self, random: &mut Random, drawn: &mut Drawn);

    /// Returns the steps inside it.
    fn children(&self) -> &[Step] {
        &[]
    }
}

/// The operations that have been drawn for a picture of this size.
pub(super) struct Drawn<'a> {
    pub(super) ops: &'a mut Vec<Op>,
    pub(super) width: u32,
    pub(super) height: u32,
}

/// What some steps may do to a picture.
#[derive(Clone, Copy)]
#[doc(hidden)]
pub struct Effects {
    /// Whether pixels change their places.
    pub moves: bool,
    /// Whether they do so in a way that other outputs cannot follow.
    pub moves_unseen: bool,
    /// Whether pixels change their values.
    pub(crate) recolours: bool,
    /// Whether the finished elements are overwritten.
    pub(crate) erases: bool,
}

impl Effects {
    const NONE: Self = Self { moves: false, moves_unseen: false, recolours: false, erases: false };
    const MOVES: Self = Self { moves: true, ..Self::NONE };
    const RECOLOURS: Self = Self { recolours: true, ..Self::NONE };
    const POLICY: Self = Self { recolours: true, ..Self::MOVES };

    pub(super) fn of(steps: &[Step]) -> Self {
        steps.iter().map(|step| step.kind().effects()).fold(Self::NONE, |all, one| Self {
            moves: all.moves || one.moves,
            moves_unseen: all.moves_unseen || one.moves_unseen,
            recolours: all.recolours || one.recolours,
            erases: all.erases || one.erases,
        })
    }
}

macro_rules! steps {
    ($($(#[$attribute:meta])* $kind:ident = $number:literal),*) => {
        /// One step of augmentation.
        #[derive(Clone, Debug, Deserialize)]
        #[non_exhaustive]
        #[allow(missing_docs)]
        pub enum Step {
            $($(#[$attribute])* $kind($kind)),*
        }

        impl Step {
            fn kind(&self) -> &dyn Draw {
                match self {
                    $(Self::$kind(step) => step),*
                }
            }

            fn name_and_number(&self) -> (&'static str, u64) {
                match self {
                    $(Self::$kind(_) => (stringify!($kind), $number)),*
                }
            }
        }

        $(impl From<$kind> for Step {
            fn from(step: $kind) -> Self {
                Self::$kind(step)
            }
        })*
    };
}

// A kind's number seeds its draws, so it must never change.
steps!(
    #[serde(skip)]
    RandomApply = 1,
    #[serde(skip)]
    RandomChoice = 2,
    #[serde(skip)]
    Function = 3,
    ColorJitter = 4,
    RandomGrayscale = 5,
    GaussianBlur = 6,
    RandomSolarize = 7,
    RandomAffine = 8,
    RandomRotation = 9,
    RandomHorizontalFlip = 10,
    RandomVerticalFlip = 11,
    RandomErasing = 12,
    RandAugment = 13,
    TrivialAugmentWide = 14,
    AutoAugment = 15,
    #[serde(skip)]
    Timm = 16
);

impl Step {
    /// Returns the step of this name, with the settings of a JSON object.
    #[doc(hidden)]
    pub fn from_json(name: &str, settings: &str) -> Result<Self> {
        let parse =
            |settings: serde_json::Value| serde_json::from_value(serde_json::json!({ name: settings }));
        serde_json::from_str(settings)
            .and_then(parse)
            .map_err(|error| Error::usage(format!("cannot make the step {name:?}: {error}"), "correct that"))
    }

    /// Returns what tells its random stream from those of other kinds. A container goes by its first step.
    fn stream(&self) -> u64 {
        hash(self.name_and_number().1, self.kind().children().first().map_or(0, Self::stream))
    }

    fn check(&self, output: &Transform) -> Result<()> {
        let is_leaf = self.kind().children().is_empty();
        let named = |error: Error| error.about(self.name_and_number().0);
        self.kind().check(output).map_err(|error| if is_leaf { named(error) } else { error })
    }
}

/// Draws some steps in turn. Each has a stream of its own, by its kind and the number of that kind before it, so
/// adding a step of another kind changes none.
pub(super) fn draw_all(steps: &[Step], seed: u64, drawn: &mut Drawn) {
    for (at, step) in steps.iter().enumerate() {
        let stream = step.stream();
        let before = steps[..at].iter().filter(|other| other.stream() == stream).count();
        step.kind().draw(&mut Random::new(RngDomain::Step, &[seed, stream, before as u64]), drawn);
    }
}

/// Refuses steps that make no sense, alone or in this order.
pub(super) fn check_all(steps: &[Step], output: &Transform) -> Result<()> {
    let mut has_erased = false;
    for step in steps {
        step.check(output)?;
        let Effects { moves, recolours, erases, .. } = step.kind().effects();
        require(
            !(has_erased && (moves || recolours)),
            format_args!(
                "{} comes after RandomErasing, which works on the finished array",
                step.name_and_number().0
            ),
            "put RandomErasing last",
        )?;
        has_erased |= erases;
    }
    Ok(())
}

fn require(holds: bool, cause: std::fmt::Arguments, remedy: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::usage(cause.to_string(), remedy)) }
}

fn check_probability(p: f64) -> Result<()> {
    require((0.0..=1.0).contains(&p), format_args!("p is {p}"), "give a probability from 0 to 1")
}

/// Refuses a range that is upside down, or that leaves these bounds.
fn check_range(name: &str, (low, high): (f64, f64), (least, most): (f64, f64)) -> Result<()> {
    let remedy = format!("give two numbers from {least} to {most}, the lower first");
    require(least <= low && low <= high && high <= most, format_args!("{name} is ({low}, {high})"), &remedy)
}

fn check_filter(interpolation: Interpolation) -> Result<()> {
    let remedy = "use nearest, bilinear or bicubic";
    require(interpolation != Interpolation::Lanczos, format_args!("interpolation is lanczos"), remedy)
}

fn within(random: &mut Random, (low, high): (f64, f64)) -> f64 {
    random.between(low, high)
}

/// Returns 1 or -1.
fn sign(random: &mut Random) -> f64 {
    if random.below(2) == 0 { 1.0 } else { -1.0 }
}
