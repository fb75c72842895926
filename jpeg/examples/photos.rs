//! Times each way of decoding a folder of photos on one thread, and checks that all give the same pixels.
//!
//! `cargo run --release -p tarfeed-jpeg --example photos PHOTOS`

use std::time::Instant;

use tarfeed_jpeg::{Decoder, Format, Jpeg, Rect, Region, Route};

const ROUNDS: usize = 9;
const WAYS: [&str; 7] = [
    "whole, libjpeg-turbo",
    "finding seek points",
    "whole, without seek points",
    "whole, with seek points",
    "crop, libjpeg-turbo",
    "crop, without seek points",
    "crop, with seek points",
];

/// As torchvision's `RandomResizedCrop` draws it.
fn random_crop(rng: &mut fastrand::Rng, (width, height): (u32, u32)) -> Rect {
    for _ in 0..10 {
        let area = f64::from(width) * f64::from(height) * (0.08 + 0.92 * rng.f64());
        let ratio = (4.0_f64 / 3.0).powf(2.0 * rng.f64() - 1.0);
        let [w, h] = [area * ratio, area / ratio].map(|square| square.sqrt().round() as u32);
        if (1..=width).contains(&w) && (1..=height).contains(&h) {
            return Rect { left: rng.u32(..=width - w), top: rng.u32(..=height - h), width: w, height: h };
        }
    }
    Rect::whole(width, height)
}

fn hash(Region { rect, format }: Region, pixels: &[u8], wanted: Rect) -> u64 {
    (wanted.top..wanted.top + wanted.height).fold(0, |seed, y| {
        let start = ((y - rect.top) * rect.width + wanted.left - rect.left) as usize * format.pixel_size();
        xxhash_rust::xxh3::xxh3_64_with_seed(
            &pixels[start..][..wanted.width as usize * format.pixel_size()],
            seed,
        )
    })
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::env::args_os().nth(1).ok_or("name a folder of JPEG files")?;
    let files = std::fs::read_dir(folder)?.map(|entry| std::fs::read(entry?.path()));
    let mut files = files.collect::<Result<Vec<_>, _>>()?;
    files.retain(|file| Jpeg::new(file).is_ok());
    let (mut decoder, mut pixels, mut rng) = (Decoder::default(), Vec::new(), fastrand::Rng::with_seed(0));
    let (mut seconds, mut point_bytes, mut sought) = ([0.0; WAYS.len()], 0, 0);
    for file in files.iter().cycle().take(ROUNDS * files.len()) {
        let (size, started) = (Jpeg::new(file)?.size(), Instant::now());
        let points = decoder.seek_points(file);
        seconds[1] += started.elapsed().as_secs_f64();
        point_bytes += points.as_ref().map_or(0, Vec::len);
        for (wanted, ways) in
            [(Rect::whole(size.0, size.1), [0, 2, 3]), (random_crop(&mut rng, size), [4, 5, 6])]
        {
            let mut hashes = Vec::new();
            for (n, way) in ways.into_iter().enumerate() {
                let started = Instant::now();
                let (jpeg, points) = (Jpeg::new(file)?, points.as_deref().filter(|_| n == 2));
                let (region, route) = match n {
                    0 => (jpeg.decode(wanted, Format::Rgbx, &mut pixels)?, Route::Turbo),
                    _ => decoder.decode((jpeg, points), wanted, Format::Rgbx, &mut pixels)?,
                };
                seconds[way] += started.elapsed().as_secs_f64();
                sought += usize::from(route == Route::Seek);
                hashes.push(hash(region, &pixels, wanted));
            }
            assert_eq!(hashes, [hashes[0]; 3], "{size:?} {wanted:?}");
        }
    }
    let share = point_bytes as f64 / (ROUNDS * files.iter().map(Vec::len).sum::<usize>()) as f64;
    println!(
        "{} of {} photos have seek points, which add {:.2}%",
        sought / 2 / ROUNDS,
        files.len(),
        share * 100.0
    );
    for (way, time) in WAYS.iter().zip(seconds) {
        let each = time * 1e3 / (ROUNDS * files.len()) as f64;
        println!("{way:28} {each:.3} ms  {:.3} of the first", time / seconds[0]);
    }
    Ok(())
}
