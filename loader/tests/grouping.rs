//! Columns, joins, buckets and packing through the Rust interface.

use tarfeed::{
    Array, ArrayField, AspectBuckets, Column, DType, Dataset, Image, Int, LengthBuckets, Loader, Packing,
    Sample, Shape, Shuffle, Value, from_rows,
};

/// Sample `n` has the label `n`, and `n % 5 + 1` ids that are all `n`.
fn documents(len: u64) -> Dataset {
    from_rows(len, |n| {
        let ids = Value::List(vec![Value::Int(n as i64); n as usize % 5 + 1]);
        Ok(Sample::new(format!("k{n}")).with("cls", n as i64).with("ids", ids))
    })
}

fn numbers(column: tarfeed::Result<Column>) -> Vec<i64> {
    let Column::Array(array) = column.unwrap() else { panic!("the column is no array") };
    array.as_slice().unwrap().to_vec()
}

#[test]
fn samples_are_chosen_and_joined_by_key() {
    let data = documents(10);
    let squares =
        from_rows(10, |n| Ok(Sample::new(format!("k{}", 9 - n)).with("square", (9 - n as i64).pow(2))));
    let joined = data.take([7, 2, 7]).unwrap().join(&squares, "__key__").unwrap();
    assert_eq!(numbers(joined.column(Int::new("square"))), [49, 4, 49]);
    assert_eq!(numbers(joined.column(Int::new("absent").default(-1))), [-1; 3]);
    assert_eq!(["k2", "k7", "k3"].map(|key| joined.number_of(key).unwrap()), [Some(1), Some(0), None]);

    let parts = data.random_split(&[0.7, 0.3], 0).unwrap();
    let mut labels: Vec<_> = parts.iter().flat_map(|part| numbers(part.column(Int::new("cls")))).collect();
    labels.sort_unstable();
    assert!(parts[0].len() == Some(7) && labels.into_iter().eq(0..10));
}

#[test]
fn length_buckets_keep_their_budget() {
    let data = documents(100);
    let lengths = numbers(data.column(Shape::new("ids")));
    let buckets = LengthBuckets::new(lengths.iter().map(|&len| len as f32), 20.0).unwrap();
    let ids = ArrayField::new("ids").pad(-1).report_length(true);
    let mut loader =
        Loader::builder(data, 64).field("ids", ids).buckets(buckets).shuffle(Shuffle::Full).build().unwrap();
    let mut tokens = 0;
    for batch in loader.iter().map(Result::unwrap) {
        assert!(batch.array("ids").unwrap().shape().iter().product::<usize>() <= 20);
        tokens += batch.array("ids_length").unwrap().as_slice::<i64>().unwrap().iter().sum::<i64>();
    }
    assert_eq!(tokens, 300);
}

#[test]
fn aspect_buckets_size_the_images() {
    let pictures = from_rows(12, |n| {
        let shape = if n % 3 == 0 { [40, 20, 3] } else { [20, 40, 3] };
        Ok(Sample::new(n.to_string()).with("png", Array::new(DType::U8, shape, vec![0; 2400])?))
    });
    let buckets = AspectBuckets::new([(16, 8), (8, 8), (8, 16)]).unwrap();
    let mut loader =
        Loader::builder(pictures, 4).field("image", Image::bucket()).buckets(buckets).build().unwrap();
    let shapes: Vec<_> =
        loader.iter().map(|batch| batch.unwrap().array("image").unwrap().shape().to_vec()).collect();
    assert_eq!(shapes, [[4, 3, 16, 8], [4, 3, 8, 16], [4, 3, 8, 16]]);
}

#[test]
fn documents_are_packed_into_rows() {
    let rows = documents(3).pack_sequences(Packing::new(7).field("ids", -1)).unwrap();
    let column = |name| numbers(rows.column(ArrayField::new(name)));
    assert_eq!(column("ids"), [2, 2, 2, 1, 1, 0, -1]);
    assert_eq!(column("position_ids"), [0, 1, 2, 0, 1, 0, 0]);
    assert_eq!(column("segment_ids"), [1, 1, 1, 2, 2, 3, 0]);
}
