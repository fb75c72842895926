//! The Rust interface, from outside the crate.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tarfeed::memory::{BatchMemory, Buffer, BufferPool, Conversion};
use tarfeed::{
    Bytes, Crop, DType, Dataset, ErrorKind, Image, Int, Layout, Loader, OpenOptions, Result, Shuffle,
};

/// Sample `n` has the label `n`, and a flat grey picture of brightness `10 * n`.
fn dataset(folder: &Path) -> Dataset {
    let mut archive = tar::Builder::new(std::fs::File::create(folder.join("x.tar")).unwrap());
    for n in 0..20 {
        let jpeg = tarfeed_jpeg::encode(&[n * 10; 40 * 30 * 3], 40, 30, Default::default()).unwrap();
        for (field, data) in [("jpg", jpeg), ("cls", n.to_string().into_bytes())] {
            let mut header = tar::Header::new_gnu();
            header.set_size(data.len() as u64);
            archive.append_data(&mut header, format!("{n}.{field}"), &data[..]).unwrap();
        }
    }
    archive.finish().unwrap();
    // The index then goes with the folder, instead of staying in the user's cache.
    OpenOptions::new().write_indexes(true).open([folder]).unwrap()
}

fn labels(batches: impl Iterator<Item = Result<tarfeed::Batch>>) -> Vec<i64> {
    batches.flat_map(|batch| batch.unwrap().array("label").unwrap().as_slice().unwrap().to_vec()).collect()
}

#[test]
fn a_batch_holds_each_samples_own_outputs() {
    let folder = tempfile::tempdir().unwrap();
    let image =
        Image::new((4, 6)).crop(Crop::Random).layout(Layout::Hwc).dtype(DType::F32).std([1.0 / 255.0]);
    let builder = Loader::builder(dataset(folder.path()), 8).shuffle(Shuffle::Full).field("image", image);
    let mut loader =
        builder.field("label", Int::new("cls")).field("text", Bytes::new("cls")).build().unwrap();
    let mut seen = Vec::new();
    for batch in &mut loader {
        let batch = batch.unwrap();
        let (images, labels) = (batch.array("image").unwrap(), batch.array("label").unwrap());
        assert_eq!(images.shape(), [batch.len(), 4, 6, 3]);
        assert_eq!(labels.as_slice::<f32>().unwrap_err().kind(), ErrorKind::Usage);
        for (row, &label) in labels.as_slice::<i64>().unwrap().iter().enumerate() {
            let pixels = &images.as_slice::<f32>().unwrap()[row * 72..][..72];
            assert!(pixels.iter().all(|pixel| (pixel - label as f32 * 10.0).abs() < 0.01));
            assert_eq!(batch.keys[row], label.to_string().as_str());
            assert_eq!(batch.bytes("text").unwrap()[row].to_vec().unwrap(), label.to_string().as_bytes());
            seen.push(label);
        }
    }
    seen.sort_unstable();
    assert!(seen.into_iter().eq(0..20));
}

#[test]
fn a_state_goes_on_with_another_batch_size() {
    let folder = tempfile::tempdir().unwrap();
    let data = dataset(folder.path());
    let loader = |batch_size| {
        let builder = Loader::builder(data.clone(), batch_size).field("label", Int::new("cls"));
        builder.shuffle(Shuffle::Window).epochs(2).build().unwrap()
    };
    let (mut first, mut second) = (loader(4), loader(7));
    let before = labels(first.iter().take(3));
    second.load_state(&first.state()).unwrap();
    assert_eq!([before, labels(second.iter())].concat(), labels(loader(40).iter()));
}

/// Panics on a worker or on the prefetcher, which is where these calls are made.
#[derive(Clone, Copy)]
struct Panicking {
    on_worker: bool,
}

impl BatchMemory for Panicking {
    fn converts(&self) -> bool {
        false
    }

    fn pool(&self, _: usize, _: usize) -> Result<Box<dyn BufferPool>> {
        Ok(Box::new(*self))
    }
}

impl BufferPool for Panicking {
    fn for_rows(&self, _: usize, _: Option<&Conversion>) -> Box<dyn BufferPool> {
        Box::new(*self)
    }

    fn take(&self, rows: usize) -> Result<Box<dyn Buffer>> {
        assert!(self.on_worker, "a planted panic");
        Ok(Box::new(PanicsWhenFilled(vec![0; rows * 8])))
    }
}

struct PanicsWhenFilled(Vec<u8>);

impl Buffer for PanicsWhenFilled {
    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }

    fn filled(&mut self, _: usize) -> Result<()> {
        panic!("a planted panic")
    }

    fn on_host(&self) -> Option<&[u8]> {
        None
    }
}

#[test]
fn a_panic_on_any_thread_becomes_an_error_every_time() {
    let folder = tempfile::tempdir().unwrap();
    for on_worker in [true, false] {
        let builder = Loader::builder(dataset(folder.path()), 4).field("label", Int::new("cls")).threads(1);
        let mut loader = builder.memory(Arc::new(Panicking { on_worker })).build().unwrap();
        for _ in 0..3 {
            assert_eq!(loader.next_batch().unwrap_err().kind(), ErrorKind::Internal);
        }
    }
}

#[test]
fn a_peek_is_undone_and_a_longer_pass_ends_its_epoch() {
    let folder = tempfile::tempdir().unwrap();
    let builder =
        Loader::builder(dataset(folder.path()), 4).field("label", Int::new("cls")).shuffle(Shuffle::Full);
    let (mut run, mut loader) =
        (builder.clone().steps(10).build().unwrap(), builder.steps_per_epoch(3).build().unwrap());
    let (order, start) = (labels(run.iter()), loader.state());
    assert_eq!(run.iter().next().unwrap().unwrap_err().kind(), ErrorKind::Usage);
    assert_eq!((labels(loader.iter().take(1)), loader.state()), (order[..4].to_vec(), start));
    assert_eq!((labels(loader.iter().take(2)), loader.epoch()), (order[..8].to_vec(), 1));
    assert_eq!(labels(loader.iter()), order[12..24]);
}

/// The first buffer that is asked of it, which is on the fetching thread, is a panic.
#[derive(Clone, Default)]
struct PanicsOnce(Arc<AtomicBool>);

impl BatchMemory for PanicsOnce {
    fn converts(&self) -> bool {
        false
    }

    fn pool(&self, _: usize, _: usize) -> Result<Box<dyn BufferPool>> {
        Ok(Box::new(self.clone()))
    }
}

impl BufferPool for PanicsOnce {
    fn for_rows(&self, _: usize, _: Option<&Conversion>) -> Box<dyn BufferPool> {
        Box::new(self.clone())
    }

    fn take(&self, rows: usize) -> Result<Box<dyn Buffer>> {
        assert!(self.0.swap(true, Ordering::Relaxed), "a planted panic");
        Ok(Box::new(Plain(vec![0; rows * 8])))
    }
}

struct Plain(Vec<u8>);

impl Buffer for Plain {
    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }

    fn filled(&mut self, _: usize) -> Result<()> {
        Ok(())
    }

    fn on_host(&self) -> Option<&[u8]> {
        Some(&self.0)
    }
}

#[test]
fn after_a_panic_on_the_fetching_thread_the_next_batch_works() {
    let folder = tempfile::tempdir().unwrap();
    let builder = Loader::builder(dataset(folder.path()), 4).field("label", Int::new("cls"));
    let mut loader = builder.memory(Arc::new(PanicsOnce::default())).build().unwrap();
    assert_eq!(loader.read(None).unwrap_err().kind(), ErrorKind::Internal);
    assert_eq!(labels(loader.read(None).transpose().into_iter()), [0, 1, 2, 3]);
}
