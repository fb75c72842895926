//! Writing, stages and streams through the Rust interface.

use std::path::Path;

use tarfeed::{
    Array, ArrayField, DType, Dataset, Decode, Error, ErrorKind, Float, Loader, OnError, OpenOptions,
    Reading, Sample, ShardWriter, Shuffle, Text, Value,
};

/// Sample `n` has the label `n`, and `n % 4` ids that are all `n`. Ends in the opened and the streamed shards.
fn written(folder: &Path) -> [Dataset; 2] {
    let mut writer = ShardWriter::new(folder.join("%d.tar")).unwrap().max_samples(7);
    for n in 0..20 {
        let ids = Array::new(DType::U8, [n % 4], vec![n as u8; n % 4]).unwrap();
        let about = Value::Map(vec![("half".into(), (n as f64 / 2.0).into())]);
        let sample = Sample::new(n.to_string()).with("cls", n as i64).with("npy", ids);
        writer.write(&sample.with("json", about).with("wav", "sound")).unwrap();
    }
    assert_eq!(writer.finish().unwrap().len(), 3);
    // The indexes then go with the folder, instead of staying in the user's cache.
    [OpenOptions::new().write_indexes(true).open([folder]).unwrap(), tarfeed::stream(folder).unwrap()]
}

fn label(sample: &Sample) -> i64 {
    let Some(&Value::Int(label)) = sample.get("cls") else { panic!("{sample:?} has no label") };
    label
}

fn labels(samples: tarfeed::Result<tarfeed::Samples>) -> Vec<i64> {
    samples.unwrap().map(|sample| label(&sample.unwrap())).collect()
}

#[test]
fn stages_choose_and_change_samples() {
    let folder = tempfile::tempdir().unwrap();
    let [opened, streamed] = written(folder.path()).map(|data| data.decode(Decode::new()));
    let odd = opened
        .subset(Some(&["cls"]), |sample| sample.fields().len() == 1 && label(&sample) % 2 == 1)
        .unwrap();
    assert_eq!((odd.len(), label(&odd.get(9).unwrap())), (Some(10), 19));
    assert_eq!(labels(odd.iter()), labels(streamed.select(|sample| Ok(label(sample) % 2 == 1)).iter()));
    assert_eq!(labels(streamed.read(Reading::new().share(1, 3))), Vec::from_iter(7..14));

    let rows = tarfeed::from_rows(2, |n| Ok(Sample::new("row").with("cls", -(n as i64))));
    let joined = tarfeed::concat([streamed.slice(3..=9, 3).unwrap(), rows]).unwrap().cache();
    assert_eq!((joined.len(), labels(joined.iter())), (None, vec![3, 6, 9, 0, -1]));
    assert_eq!(joined.get(0).unwrap_err().kind(), ErrorKind::Usage);
    assert!(
        joined.graph().to_string().starts_with("cache()\n  concat()\n    slice(start=3, stop=10, step=3)\n")
    );
}

#[test]
fn a_decoder_takes_only_whole_endings() {
    let names = ["wav", "left.WAV", "notwav", "seg.png", "myseg.png"];
    let rows = tarfeed::from_rows(1, move |_| {
        Ok(names.iter().fold(Sample::new("k"), |sample, &name| sample.with(name, vec![0u8])))
    });
    let decode = [("wav", 1), (".seg.png", 2), ("png", 3)]
        .into_iter()
        .fold(Decode::new(), |decode, (ending, mark)| decode.decoder(ending, move |_| Ok(Value::Int(mark))));
    let sample = rows.decode(decode).get(0).unwrap();
    let marks = names.map(|name| if let Some(&Value::Int(mark)) = sample.get(name) { mark } else { 0 });
    assert_eq!(marks, [1, 1, 0, 2, 3]);
}

#[test]
fn specs_take_what_stages_made() {
    let folder = tempfile::tempdir().unwrap();
    for data in written(folder.path()) {
        let decode = Decode::new().decoder("wav", |bytes| Ok(format!("{} bytes", bytes.len()).into()));
        let data = data.decode(decode).map(|sample| match label(&sample) {
            2 => Err(Error::new(ErrorKind::Sample, "it is two", "leave it out")),
            _ => Ok(sample),
        });
        let mut loader = Loader::builder(data.rename([("about", "j*")], true).unwrap(), 4)
            .field("ids", ArrayField::new("npy").pad(255))
            .field("half", Float::new("about").path("half"))
            .field("sound", Text::new("wav"))
            .on_error(OnError::Skip)
            .build()
            .unwrap();
        let batch = loader.next_batch().unwrap().unwrap();
        assert_eq!(
            batch.array("ids").unwrap().as_slice::<u8>().unwrap(),
            [255, 255, 255, 1, 255, 255, 3, 3, 3]
        );
        assert_eq!(batch.array("half").unwrap().as_slice::<f32>().unwrap(), [0.0, 0.5, 1.5]);
        assert!(matches!(&batch.values("sound").unwrap()[2], Value::Text(text) if text == "5 bytes"));
    }
}

#[test]
fn a_function_that_panics_is_an_error_for_its_sample_and_never_skipped() {
    let folder = tempfile::tempdir().unwrap();
    for data in written(folder.path()) {
        let data =
            data.map(|sample| if sample.key() == "5" { panic!("a planted panic") } else { Ok(sample) });
        for data in [data.clone(), data.select(|_| Ok(true))] {
            let builder = Loader::builder(data.clone(), 20).shuffle(Shuffle::Auto).on_error(OnError::Skip);
            let errors = [
                builder.build().unwrap().next_batch().unwrap_err(),
                data.iter().unwrap().find_map(Result::err).unwrap(),
            ];
            assert!(
                errors.iter().all(|error| (error.kind(), error.key()) == (ErrorKind::Internal, Some("5")))
            );
        }
    }
}

#[test]
fn damaged_fields_are_bad_samples_and_never_panics() {
    let pixels = Value::from(Array::new(DType::U8, [5, 4, 3], (0..60).collect()).unwrap());
    let tree = Value::Map(vec![(
        "a".into(),
        Value::List(vec![1.5.into(), "text".into(), Value::Null, (-3).into()]),
    )]);
    let fields =
        ["npy", "ten", "png", "bmp", "gif", "tiff", "ppm", "npy.gz"].map(|name| (name, pixels.clone()));
    let fields = fields.into_iter().chain(["json", "mp", "cbor"].map(|name| (name, tree.clone())));
    for (name, value) in fields.chain([("npz", Value::Map(vec![("a".into(), pixels.clone())]))]) {
        let good = tarfeed::internal::encoded(name, &value).unwrap().to_vec().unwrap();
        let damaged = tarfeed::from_rows(300, move |seed| {
            let (mut rng, mut bytes) = (fastrand::Rng::with_seed(seed), good.clone());
            match seed % 3 {
                0 => bytes.truncate(rng.usize(..good.len())),
                _ => bytes[rng.usize(..good.len())] ^= 1 << rng.u8(..8),
            }
            Ok(Sample::new(seed.to_string()).with(name, bytes))
        });
        let errors: Vec<_> = damaged.decode(Decode::new()).iter().unwrap().filter_map(Result::err).collect();
        assert!(errors.len() > 50, "{name}");
        errors.iter().for_each(|error| assert_eq!(error.kind(), ErrorKind::Sample, "{error}"));
    }
}
