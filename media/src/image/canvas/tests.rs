//! Tests of the operations on a canvas.

use super::*;
use crate::image::Interpolation;
use crate::image::affine::Affine;
use crate::image::op::Curve;

fn random_op(rng: &mut fastrand::Rng, (height, width): (u32, u32)) -> Op {
    let factor = rng.f32() * rng.choice([1.0, 2.0, 100.0]).unwrap();
    match rng.u32(..12) {
        0 => Op::Curve(Curve::Brightness(factor)),
        1 => Op::Curve(Curve::Posterize(rng.u8(..=8))),
        2 => Op::Curve(Curve::Solarize(rng.u16(..=256))),
        3 => Op::Curve(Curve::SolarizeAdd(rng.u8(..))),
        4 => Op::Contrast(factor),
        5 => Op::AutoContrast,
        6 => Op::Equalize,
        7 => Op::Saturation(factor),
        8 => Op::Hue(rng.u8(..)),
        9 => Op::Sharpness(factor),
        10 => Op::Blur {
            kernel: (2 * rng.u32(..width) + 1, 2 * rng.u32(..height) + 1),
            sigma: f64::from(factor) + 0.01,
        },
        _ => {
            let shear = (rng.choice([0.0, 20.0, 90.0]).unwrap(), rng.f64() * 30.0);
            let source =
                Affine::source_of((9.0, 7.0), rng.f64() * 360.0, (rng.f64(), 2.0), rng.f64() + 0.5, shear);
            let filter =
                rng.choice([Interpolation::Nearest, Interpolation::Bilinear, Interpolation::Bicubic]);
            Op::Warp { source, filter: filter.unwrap(), fill: [1, 2, 3] }
        }
    }
}

fn colours((_, bytes): (Format, &[u8])) -> Vec<[u8; 3]> {
    bytes.as_chunks().0.iter().map(|&[red, green, blue, _]| [red, green, blue]).collect()
}

#[test]
fn joined_operations_in_simd_give_the_bytes_of_plain_ones_in_turn() {
    let mut rng = fastrand::Rng::with_seed(0);
    let (mut fast, mut plain) = (Canvas::default(), Canvas { simd: Simd(false), ..Canvas::default() });
    for round in 0..3000 {
        let size = (rng.u32(1..40), rng.u32(1..40));
        let bytes: Vec<u8> = (0..size.0 * size.1 * 4).map(|_| rng.u8(..) >> (round % 3)).collect();
        let ops: Vec<Op> = (0..rng.u32(1..5)).map(|_| random_op(&mut rng, size)).collect();
        for canvas in [&mut fast, &mut plain] {
            canvas.begin(size, 3).unwrap();
            canvas.write(0, Format::Rgbx, &bytes);
        }
        let in_turn = ops.chunks(1).fold(Vec::new(), |_, op| colours(plain.run(op).unwrap()));
        assert!(colours(fast.run(&ops).unwrap()) == in_turn, "round {round}");
    }
}

#[test]
fn filters_leave_a_flat_picture_as_it_is() {
    let mut canvas = Canvas::default();
    let source = Affine::source_of((65.0, 65.0), 10.0, (0.3, 0.3), 2.0, (0.0, 0.0));
    let warp = Op::Warp { source, filter: Interpolation::Bicubic, fill: [9; 3] };
    for (size, sigma) in [(3, 0.1), (9, 2.0), (63, 1e6)] {
        canvas.begin((130, 130), 3).unwrap();
        canvas.write(0, Format::Rgbx, &[0, 101, 255, 0].repeat(130 * 130));
        let ops = [Op::Blur { kernel: (size, size), sigma }, Op::Sharpness(1.9), warp.clone()];
        assert!(colours(canvas.run(&ops).unwrap()).iter().all(|&pixel| pixel == [0, 101, 255]), "{size}");
    }
}
