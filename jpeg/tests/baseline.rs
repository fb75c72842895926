//! Our own decoder against libjpeg-turbo, with each set of kernels that the CPU has.

mod common;

use common::compare;
use fastrand::Rng;
use tarfeed_jpeg::Subsampling::{self, Gray, S411, S420, S422, S440, S444};
use tarfeed_jpeg::{Decoder, Encoding, Format, Jpeg, Kernels, Rect, Route, encode, seal};

fn decoders() -> [Decoder; 2] {
    [Kernels::SCALAR, Kernels::fastest()].map(Decoder::new)
}

/// Tiles that are flat, smooth, grainy or as harsh as pixels get.
fn picture(rng: &mut Rng, (width, height): (u32, u32), encoding: Encoding) -> Vec<u8> {
    let (tile, seed) = (rng.u32(3..60), rng.u64(..));
    let mut rgb = Vec::new();
    for (y, x) in (0..height).flat_map(|y| (0..width).map(move |x| (y, x))) {
        let mut own = Rng::with_seed(seed ^ u64::from(y / tile * 1000 + x / tile));
        let kind = own.u8(..5);
        rgb.extend([(); 3].map(|()| match (kind, own.u8(..)) {
            (0, level) => level,
            (1, level) => level.wrapping_add((x + 2 * y) as u8),
            (2, level) => level.saturating_add(rng.u8(..24)),
            (3, _) => rng.u8(..),
            _ => 255 * rng.u8(..2),
        }));
    }
    encode(&rgb, width as u16, height as u16, encoding).unwrap()
}

fn any_encoding(rng: &mut Rng) -> Encoding {
    Encoding {
        quality: rng.choice([1, 10, 50, 75, 90, 96, 100]).unwrap(),
        subsampling: rng.choice([S444, S422, S420, Gray]).unwrap(),
        progressive: false,
        optimized: rng.bool(),
        restart_interval: rng.choice([0, 0, 0, 1, 2, 7, 30, 5000]).unwrap(),
    }
}

/// Edges are likelier than they would be by chance.
fn any_rect(rng: &mut Rng, (width, height): (u32, u32)) -> Rect {
    let [(left, width), (top, height)] = [width, height].map(|side| {
        let start = if rng.u8(..4) == 0 { 0 } else { rng.u32(..side) };
        (start, if rng.u8(..4) == 0 { side - start } else { rng.u32(1..=side - start) })
    });
    Rect { left, top, width, height }
}

fn any_format(rng: &mut Rng) -> Format {
    rng.choice([Format::Gray, Format::Rgbx, Format::Rgbx, Format::Rgbx]).unwrap()
}

fn photo(seed: u64, subsampling: Subsampling) -> (Vec<u8>, Rect) {
    let encoding = Encoding { subsampling, ..Encoding::default() };
    (picture(&mut Rng::with_seed(seed), (120, 90), encoding), Rect::whole(120, 90))
}

fn position(file: &[u8], marker: u8) -> usize {
    file.windows(2).position(|pair| pair == [0xFF, marker]).unwrap()
}

#[test]
fn the_fastest_kernels_are_not_the_scalar_ones_where_there_are_others() {
    #[cfg(target_arch = "x86_64")]
    let has_others = is_x86_feature_detected!("avx2");
    #[cfg(not(target_arch = "x86_64"))]
    let has_others = cfg!(target_arch = "aarch64");
    assert_eq!(Kernels::fastest() != Kernels::SCALAR, has_others);
}

#[test]
fn any_crop_of_any_baseline_picture_equals_libjpeg_turbos() {
    let (mut rng, mut decoders, mut with_points) = (Rng::with_seed(11), decoders(), 0);
    for _ in 0..700 {
        let longest = rng.choice([20, 70, 70, 300]).unwrap();
        let (size, encoding) = ((rng.u32(5..longest), rng.u32(1..longest)), any_encoding(&mut rng));
        let file = picture(&mut rng, size, encoding);
        let [points, other] = decoders.each_mut().map(|decoder| decoder.seek_points(&file));
        assert_eq!(points, other);
        assert_eq!(points.is_some(), file.len() >= 1024, "{size:?} {encoding:?}");
        assert!(points.as_ref().map_or(0, Vec::len) * 32 <= file.len());
        with_points += usize::from(points.is_some());
        for _ in 0..4 {
            let (rect, format) = (any_rect(&mut rng, size), any_format(&mut rng));
            for decoder in &mut decoders {
                assert_eq!(
                    compare(decoder, (&file, None), rect, format),
                    Some(Route::Speculative),
                    "{encoding:?}"
                );
                if let Some(points) = &points {
                    assert_eq!(compare(decoder, (&file, Some(points)), rect, format), Some(Route::Seek));
                }
            }
        }
    }
    assert!(with_points > 300);
}

#[test]
fn other_kinds_go_to_libjpeg_turbo() {
    let (mut rng, mut decoder) = (Rng::with_seed(12), Decoder::default());
    let of = |subsampling| Encoding { subsampling, ..Encoding::default() };
    let progressive = Encoding { progressive: true, ..Encoding::default() };
    let cases = [(90, progressive), (90, of(S440)), (90, of(S411)), (4, of(S420)), (3, of(S422))];
    for (width, encoding) in cases {
        let file = picture(&mut rng, (width, 300), encoding);
        assert_eq!(decoder.seek_points(&file), None);
        assert_eq!(
            compare(&mut decoder, (&file, None), Rect::whole(width, 300), Format::Rgbx),
            Some(Route::Turbo)
        );
    }

    // Without a JFIF segment, components named R, G and B are no YCbCr.
    let (mut rgb, whole) = photo(0, S444);
    let (jfif, frame, scan) = (position(&rgb, 0xE0), position(&rgb, 0xC0), position(&rgb, 0xDA));
    rgb[jfif + 4] = b'X';
    for (n, name) in b"RGB".iter().enumerate() {
        (rgb[frame + 10 + 3 * n], rgb[scan + 5 + 2 * n]) = (*name, *name);
    }
    assert_eq!(compare(&mut decoder, (&rgb, None), whole, Format::Rgbx), Some(Route::Turbo));
}

#[test]
fn coefficients_that_overflow_go_to_libjpeg_turbo() {
    let (mut file, whole) = photo(1, S444);
    let quantisers = position(&file, 0xDB) + 5;
    file[quantisers..][..64].fill(255);
    for decoder in &mut decoders() {
        let points = decoder.seek_points(&file).unwrap();
        assert_eq!(compare(decoder, (&file, Some(&points)), whole, Format::Rgbx), Some(Route::Turbo));
    }
}

#[test]
fn a_damaged_file_gives_what_libjpeg_turbo_gives_with_any_seek_points() {
    let (mut rng, mut decoders, mut routes) = (Rng::with_seed(13), decoders(), Vec::new());
    for _ in 0..120 {
        let (size, encoding) = ((rng.u32(5..70), rng.u32(1..70)), any_encoding(&mut rng));
        let good = picture(&mut rng, size, encoding);
        let stale = decoders[0].seek_points(&good);
        for _ in 0..40 {
            let (mut file, at) = (good.clone(), rng.usize(..good.len()));
            match rng.u8(..4) {
                0 => file[at] ^= 1 << rng.u8(..8),
                1 => file[at] = !file[at],
                2 => _ = file.remove(at),
                _ => file.insert(at, rng.u8(..)),
            }
            let Some(size) =
                Jpeg::new(&file).map(|jpeg| jpeg.size()).ok().filter(|size| size.0 * size.1 < 1 << 18)
            else {
                continue;
            };
            let (decoder, rect) = (&mut decoders[rng.usize(..2)], any_rect(&mut rng, size));
            assert_ne!(compare(decoder, (&file, stale.as_deref()), rect, Format::Rgbx), Some(Route::Seek));
            let fresh = decoder.seek_points(&file);
            routes.push(compare(decoder, (&file, fresh.as_deref()), rect, Format::Rgbx));
        }
    }
    for route in [None, Some(Route::Seek), Some(Route::Speculative), Some(Route::Turbo)] {
        assert!(routes.iter().filter(|&&taken| taken == route).count() > 30, "{route:?}");
    }
}

#[test]
fn damaged_seek_points_are_passed_over() {
    let ((file, whole), mut decoder) = (photo(2, S420), Decoder::default());
    let good = decoder.seek_points(&file).unwrap();
    for at in 0..good.len() {
        let mut flipped = good.clone();
        flipped[at] ^= 1 << (at % 8);
        for points in [&flipped[..], &good[..at]] {
            assert_eq!(
                compare(&mut decoder, (&file, Some(points)), whole, Format::Rgbx),
                Some(Route::Speculative)
            );
        }
    }
}

#[test]
fn the_points_that_one_crop_finds_serve_any_other() {
    let (mut rng, mut decoders, mut learned) = (Rng::with_seed(15), decoders(), 0);
    for _ in 0..400 {
        let (size, encoding, decoder) =
            ((rng.u32(1..300), rng.u32(1..200)), any_encoding(&mut rng), &mut decoders[1]);
        let file = picture(&mut rng, size, encoding);
        let route = compare(decoder, (&file, None), any_rect(&mut rng, size), any_format(&mut rng));
        let Some(mut points) = decoder.found_seek_points(&file).filter(|_| route == Some(Route::Speculative))
        else {
            continue;
        };
        assert!(points.len() <= file.len() / 32);
        points.resize(file.len() / 32, 7);
        let route = compare(decoder, (&file, Some(&points)), any_rect(&mut rng, size), any_format(&mut rng));
        assert_ne!(route, Some(Route::Speculative));
        learned += 1;
    }
    assert!(learned > 250, "{learned}");
}

/// Assertions in the lanes check each unchecked access.
#[test]
fn forged_seek_points_stay_in_bounds_and_leave_nothing_behind() {
    let (mut rng, mut decoders) = (Rng::with_seed(14), decoders());
    for round in 0..1500 {
        let (file, whole) = photo(round % 5, [S444, S422, S420, Gray][round as usize % 4]);
        let decoder = &mut decoders[rng.usize(..2)];
        compare(decoder, (&file, None), whole, Format::Rgbx);
        let good =
            if rng.bool() { decoder.found_seek_points(&file) } else { decoder.seek_points(&file) }.unwrap();
        let mut forged = good.clone();
        for _ in 0..rng.usize(1..40) {
            forged[rng.usize(8..good.len())] = rng.u8(..);
        }
        seal(&file, &mut forged);
        let rect = any_rect(&mut rng, (whole.width, whole.height));
        decoder
            .decode((Jpeg::new(&file).unwrap(), Some(&forged)), rect, Format::Rgbx, &mut Vec::new())
            .unwrap();
        assert_eq!(compare(decoder, (&file, Some(&good)), rect, Format::Rgbx), Some(Route::Seek));
    }
}

#[test]
fn harmless_faults_keep_their_seek_points() {
    let ((good, whole), mut decoder) = (photo(3, S420), Decoder::default());
    let (scan, end) = (position(&good, 0xDA), good.len() - 2);
    let stray_bytes = [&good[..scan], b"xyz", &good[scan..]].concat();
    let padded_scan = [&good[..end], &[7; 40], &good[end..]].concat();
    let trailer = [&good[..], b"\xFF\xD8trailer"].concat();
    for file in [stray_bytes, padded_scan, trailer] {
        let points = decoder.seek_points(&file);
        assert_eq!(compare(&mut decoder, (&file, points.as_deref()), whole, Format::Rgbx), Some(Route::Seek));
    }
}
