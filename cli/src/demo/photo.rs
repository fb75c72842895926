//! Made-up pictures that cost a decoder about what an ImageNet photo does: some 500 x 375 pixels
//! and 110 KB, with smooth areas, edges and texture.

use fastrand::Rng;
use tarfeed_jpeg::{Encoding, Subsampling};

const SIZES: [(u16, u16); 6] = [(500, 375), (500, 375), (500, 375), (375, 500), (500, 333), (500, 400)];
const SHAPES: usize = 14;
/// The strength of the grain, tuned so that files come to the size of real ones.
const GRAIN: f32 = 21.0;

struct Ellipse {
    centre: [f32; 2],
    radii: [f32; 2],
    colour: [f32; 3],
    grain: f32,
}

/// Makes a JPEG. `tint`, from 0 to 1, goes round the colour wheel. It colours the backdrop, so that a model can
/// learn it.
pub(super) fn photo(seed: u64, tint: f32) -> Result<Vec<u8>, tarfeed_jpeg::Error> {
    let mut rng = Rng::with_seed(seed);
    let (width, height) = SIZES[rng.usize(..SIZES.len())];
    let colour = |rng: &mut Rng| [(); 3].map(|()| 40.0 + rng.f32() * 175.0);
    let sky =
        [0.0, 1.0, 2.0].map(|third| 128.0 + 90.0 * (std::f32::consts::TAU * (tint + third / 3.0)).cos());
    let ground = sky.map(|value| value * 0.6 + rng.f32() * 40.0);
    let shapes: [Ellipse; SHAPES] = std::array::from_fn(|_| Ellipse {
        centre: [width, height].map(|side| rng.f32() * f32::from(side)),
        radii: [(); 2].map(|()| 20.0 + rng.f32() * 110.0),
        colour: colour(&mut rng),
        grain: rng.f32() * GRAIN * 2.0,
    });

    let mut rgb = Vec::with_capacity(usize::from(width) * usize::from(height) * 3);
    // Each pixel's grain leans on its neighbours', which puts most of it at low frequencies, as in photos.
    let mut grain = vec![0.0_f32; usize::from(width) + 1];
    for y in (0..height).map(f32::from) {
        let depth = y / f32::from(height);
        let backdrop: [f32; 3] = std::array::from_fn(|c| sky[c] + (ground[c] - sky[c]) * depth);
        let crossing: Vec<_> =
            shapes.iter().filter(|shape| (y - shape.centre[1]).abs() < shape.radii[1]).collect();
        for x in 0..usize::from(width) {
            grain[x + 1] = (grain[x] + grain[x + 1]) * 0.42 + rng.f32() - 0.5;
            let inside = crossing.iter().find_map(|shape| {
                let [dx, dy] =
                    [(x as f32 - shape.centre[0]) / shape.radii[0], (y - shape.centre[1]) / shape.radii[1]];
                let distance = dx * dx + dy * dy;
                (distance < 1.0)
                    .then(|| (shape.colour.map(|value| value * (1.1 - 0.4 * distance)), shape.grain))
            });
            let (base, strength) = inside.unwrap_or((backdrop, GRAIN * depth));
            rgb.extend(
                [0, 1, 2].map(|c| (base[c] + grain[x + 1] * strength * (0.4 + base[c] / 200.0)) as u8),
            );
        }
    }
    // Three in four ImageNet photos keep colour at full resolution.
    let subsampling = if rng.u8(..4) == 0 { Subsampling::S420 } else { Subsampling::S444 };
    tarfeed_jpeg::encode(&rgb, width, height, Encoding { quality: 96, subsampling, ..Encoding::default() })
}
