//! Cropped decodes against full ones, and damaged files.

use fastrand::Rng;
use tarfeed_jpeg::{Encoding, Error, Format, Jpeg, Rect, Subsampling, encode};

fn noise(width: u16, height: u16, encoding: Encoding) -> Vec<u8> {
    let mut rgb = vec![0; usize::from(width) * usize::from(height) * 3];
    Rng::with_seed(1).fill(&mut rgb);
    encode(&rgb, width, height, encoding).unwrap()
}

/// The colour bytes of exactly `wanted`.
fn crop(data: &[u8], wanted: Rect, preferred: Format) -> Result<Vec<u8>, Error> {
    let mut pixels = Vec::new();
    let region = Jpeg::new(data)?.decode(wanted, preferred, &mut pixels)?;
    let size = region.format.pixel_size();
    let rows = (wanted.top..wanted.top + wanted.height).map(|y| y - region.rect.top);
    let starts = rows.flat_map(|y| {
        (wanted.left..wanted.left + wanted.width).map(move |x| y * region.rect.width + x - region.rect.left)
    });
    Ok(starts.flat_map(|start| &pixels[start as usize * size..][..size.min(3)]).copied().collect())
}

fn whole(data: &[u8]) -> Result<Vec<u8>, Error> {
    let (width, height) = Jpeg::new(data)?.size();
    crop(data, Rect::whole(width, height), Format::Rgbx)
}

fn position(data: &[u8], marker: u8) -> usize {
    data.windows(2).position(|pair| pair == [0xFF, marker]).unwrap()
}

#[test]
fn a_crop_equals_that_part_of_a_full_decode() {
    use Subsampling::*;
    let mut rng = Rng::with_seed(7);
    for _ in 0..600 {
        let (width, height) = (rng.u32(1..100), rng.u32(1..100));
        let encoding = Encoding {
            quality: rng.u8(30..=100),
            subsampling: rng.choice([S444, S422, S420, S440, S411, Gray]).unwrap(),
            progressive: rng.bool(),
            optimized: rng.bool(),
            restart_interval: rng.choice([0, 0, 1, 5]).unwrap(),
        };
        let data = noise(width as u16, height as u16, encoding);
        let format = rng.choice([Format::Gray, Format::Rgbx, Format::Rgbx]).unwrap();
        let full = crop(&data, Rect::whole(width, height), format).unwrap();
        let size = full.len() / (width * height) as usize;
        for _ in 0..10 {
            let (left, top) = (rng.u32(..width), rng.u32(..height));
            let rect =
                Rect { left, top, width: rng.u32(1..=width - left), height: rng.u32(1..=height - top) };
            let expected: Vec<u8> = (top..top + rect.height)
                .flat_map(|y| &full[(y * width + left) as usize * size..][..rect.width as usize * size])
                .copied()
                .collect();
            assert!(crop(&data, rect, format).unwrap() == expected, "{width}x{height} {encoding:?} {rect:?}");
        }
    }
}

#[test]
fn only_the_crop_is_decoded() {
    let data = noise(400, 300, Encoding::default());
    let wanted = Rect { left: 100, top: 50, width: 30, height: 20 };
    let region = Jpeg::new(&data).unwrap().decode(wanted, Format::Rgbx, &mut Vec::new()).unwrap();
    assert_eq!(region.rect, Rect { left: 96, width: 34, ..wanted });
}

#[test]
fn a_cut_header_does_not_affect_the_next_picture() {
    let (small, large) = (noise(32, 32, Encoding::default()), noise(120, 90, Encoding::default()));
    let expected = whole(&large).unwrap();
    assert_eq!(whole(&small).unwrap().len(), 32 * 32 * 3);
    assert!(whole(&[&large[..200], &[0xFF, 0xD9]].concat()).is_err());
    assert_eq!(whole(&large).unwrap(), expected);
}

#[test]
fn a_cut_file_is_truncated_under_every_crop() {
    let data = noise(64, 64, Encoding::default());
    let end_marker = data.len() - 2;
    for len in [end_marker, end_marker + 1] {
        assert_eq!(whole(&data[..len]).unwrap(), whole(&data).unwrap());
    }
    for len in 2..end_marker {
        assert!(
            matches!(crop(&data[..len], Rect::whole(8, 8), Format::Rgbx), Err(Error::Truncated)),
            "{len}"
        );
    }
}

#[test]
fn tables_alone_are_no_picture() {
    assert!(matches!(whole(&[0xFF, 0xD8, 0xFF, 0xD9]), Err(Error::Damaged(_))));
}

#[test]
fn harmless_faults_are_accepted_and_hide_no_damage() {
    let good = noise(64, 64, Encoding::default());
    let (scan, end) = (position(&good, 0xDA), good.len() - 2);
    let stray_bytes = [&good[..scan], b"xyz", &good[scan..]].concat();
    let mut jfif_version = good.clone();
    jfif_version[position(&good, 0xE0) + 9] = 2;
    let mut scan_parameters = good.clone();
    scan_parameters[scan + 12] = 0;
    let padded_scan = [&good[..end], &[7; 40], &good[end..]].concat();
    let trailer = [&good[..], b"trailer"].concat();

    for data in [stray_bytes, jfif_version, scan_parameters, padded_scan, trailer] {
        assert_eq!(whole(&data).unwrap(), whole(&good).unwrap());
        let lost_rows = [&data[..data.len() / 2], &[0xFF, 0xD9]].concat();
        assert!(matches!(whole(&lost_rows), Err(Error::Truncated)));
    }
}

#[test]
fn padding_between_scans_hides_no_damage() {
    let good = noise(64, 64, Encoding { progressive: true, ..Encoding::default() });
    let first_scan = position(&good, 0xDA);
    let after_it = first_scan + position(&good[first_scan..], 0xC4);
    assert!(
        whole(&[&good[..after_it], &[7; 32], &good[after_it..good.len() / 2], &[0xFF, 0xD9]].concat())
            .is_err()
    );
}

#[test]
fn a_rectangle_outside_the_picture_is_refused() {
    let data = noise(16, 16, Encoding::default());
    for rect in [Rect::whole(17, 1), Rect::whole(0, 1), Rect { top: u32::MAX, ..Rect::whole(2, 2) }] {
        assert!(matches!(crop(&data, rect, Format::Rgbx), Err(Error::OutOfBounds)));
    }
}

#[test]
fn random_damage_gives_an_error_or_the_pixels_asked_for() {
    let mut rng = Rng::with_seed(3);
    let good = noise(40, 40, Encoding { subsampling: Subsampling::S420, ..Encoding::default() });
    let mut refused = 0;
    for _ in 0..3000 {
        let mut data = good.clone();
        data[rng.usize(..700)] = rng.u8(..);
        match crop(&data, Rect { left: 20, top: 17, width: 9, height: 9 }, Format::Rgbx) {
            Ok(pixels) => assert_eq!(pixels.len(), 9 * 9 * 3),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 100);
}
