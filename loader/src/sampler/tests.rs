//! Samplers over rows in memory, with no threads, against plain lists of numbers.

use tarfeed_base::value::Sample;

use super::*;
use crate::dataset::stages::{Body, Projection};
use crate::dataset::{Dataset, from_rows};
use crate::order::{Shuffle, Tail};

fn rows(count: u64) -> Dataset {
    from_rows(count, |number| Ok(Sample::new(number.to_string())))
}

fn schedule(samples: u64, rank: u64, world_size: u64) -> Schedule {
    Schedule { samples, epochs: None, steps: None, steps_per_epoch: None, tail: Tail::Pad, rank, world_size }
}

fn batch_sampler(data: &Dataset, sampler: &dyn Sampler) -> Box<dyn BatchSampler> {
    let pipeline = data.pipeline(&Projection::all(), false, Arc::default());
    sampler.batch_sampler(&pipeline, &Workers::new(1).0, CancellationToken::default())
}

fn numbers(plan: &BatchPlan) -> Vec<u64> {
    let number = |row: &Row| if let Body::At(number) = row.item.body { number } else { unreachable!() };
    plan.rows.iter().filter(|row| row.is_valid).map(number).collect()
}

/// Returns each batch from `at` to the end of its pass, with the cursor after it.
fn rest_of_pass(data: &Dataset, sampler: &dyn Sampler, mut at: Cursor, size: u64) -> Vec<(Vec<u64>, Cursor)> {
    let (mut batches, mut found) = (batch_sampler(data, sampler), Vec::new());
    while let Some(step) = sampler.step(at, size).unwrap()
        && let Some(plan) = batches.next_batch(step, 0).unwrap()
    {
        at = plan.step.next;
        found.push((numbers(&plan), at));
        if plan.step.is_last {
            break;
        }
    }
    found
}

#[test]
fn a_state_goes_on_with_each_remaining_sample_once_on_any_ranks() {
    let mut rng = fastrand::Rng::with_seed(0);
    for seed in 0..300 {
        let count = rng.u64(30..200);
        let (data, shuffle) = (rows(count), [Shuffle::Off, Shuffle::Full, Shuffle::Window][rng.usize(..3)]);
        let [(ranks, size), (later_ranks, later_size)] = [(); 2].map(|()| (rng.u64(1..4), rng.u64(1..5)));
        let sampler = |rank, ranks, size| {
            Indexed::new(data.clone(), schedule(count, rank, ranks), (shuffle, seed), size)
        };

        let (taken, mut seen, mut states) = (rng.usize(1..3), Vec::new(), Vec::new());
        for before in (0..ranks).map(|rank| sampler(rank, ranks, size)) {
            let batches = rest_of_pass(&data, &before, Cursor::default(), size);
            assert_eq!(Some(batches.len() as u64), before.steps_left(Cursor::default(), size));
            seen.extend(batches[..taken].iter().flat_map(|(numbers, _)| numbers.clone()));
            states.push(before.save(batches[taken - 1].1));
        }
        assert!(states.iter().all(|state| *state == states[0]));
        for mut after in (0..later_ranks).map(|rank| sampler(rank, later_ranks, later_size)) {
            let (at, _) = after.load(&states[0]).unwrap();
            seen.extend(
                rest_of_pass(&data, &after, at, later_size).into_iter().flat_map(|(numbers, _)| numbers),
            );
        }
        seen.sort_unstable();
        assert_eq!(seen, Vec::from_iter(0..count), "seed {seed}");
    }
}

#[test]
fn a_stream_resumes_with_the_batches_that_would_have_come() {
    let mut rng = fastrand::Rng::with_seed(1);
    for seed in 0..100 {
        let (count, size) = (rng.u64(20..100), rng.u64(1..8));
        let data = rows(count).shuffle(10, seed).unwrap();
        let sampler =
            || Streamed::new(data.clone(), schedule(0, 0, 1), (Shuffle::Off, seed), size, false).unwrap();
        let whole = rest_of_pass(&data, &sampler(), Cursor::default(), size);
        let mut seen: Vec<u64> = whole.iter().flat_map(|(numbers, _)| numbers.clone()).collect();
        assert!(!seen.is_sorted());
        seen.sort_unstable();
        assert_eq!(seen, Vec::from_iter(0..count));

        let (taken, mut resumed) = (rng.usize(1..whole.len()), sampler());
        let (at, _) = resumed.load(&sampler().save(whole[taken - 1].1)).unwrap();
        assert_eq!(rest_of_pass(&data, &resumed, at, size), whole[taken..], "seed {seed}");
    }
}
