//! Seeded properties of the order and the schedule, against naive models.

use std::collections::{BTreeSet, HashSet};

use fastrand::Rng;

use super::*;

fn starts(sizes: impl IntoIterator<Item = u64>) -> Arc<[u64]> {
    let ends = sizes.into_iter().scan(0, |total, size| {
        *total += size;
        Some(*total)
    });
    [0].into_iter().chain(ends).collect()
}

#[test]
fn every_epoch_holds_every_sample_once_however_it_is_looked_up() {
    let mut rng = Rng::with_seed(0);
    for _ in 0..300 {
        let largest = rng.choice([2, 30, 400]).unwrap();
        let sizes: Vec<u64> = (0..rng.usize(0..12)).map(|_| rng.u64(0..largest)).chain([1]).collect();
        let mut order = Order::new(starts(sizes), Shuffle::Off, rng.u64(..));
        let windows = Windows { runs: rng.u64(1..50), size: rng.u64(1..40) };
        order.method = rng.choice([Method::Off, Method::Full, Method::Window(windows)]).unwrap();
        let (samples, mut lookup) = (order.samples(), Lookup::new(order.clone()));
        let run: Vec<u64> = (0..3 * samples).map(|position| lookup.sample(position)).collect();
        for epoch in run.chunks(samples as usize) {
            assert!(
                epoch.iter().collect::<BTreeSet<_>>().into_iter().copied().eq(0..samples),
                "{:?}",
                order.method
            );
        }
        for position in (0..20).map(|_| rng.u64(..3 * samples)) {
            assert_eq!(lookup.sample(position), run[position as usize]);
        }
    }
}

#[test]
fn with_windows_a_rank_touches_about_its_share_of_the_shards() {
    let (shards, each) = (10_000, 20);
    let mut lookup = Lookup::new(Order::new(starts(vec![each; shards as usize]), Shuffle::Window, 0));
    for (ranks, sharers) in [(2, 2), (3, 3), (8, 8), (16, 16), (10, 2), (7, 1)] {
        let positions = (shards * each..2 * shards * each).filter(|position| position % ranks == 1);
        let touched: HashSet<u64> = positions.map(|position| lookup.sample(position) / each).collect();
        let share = touched.len() as f64 * f64::from(sharers) / shards as f64;
        assert!((0.9..1.05).contains(&share), "{ranks} ranks: {share}");
    }
}

#[test]
fn a_substitute_is_another_sample_nearby() {
    let order = Order::new(starts([1000]), Shuffle::Off, 0);
    for bad in [0, 500, 999] {
        let picks: BTreeSet<u64> =
            (0..2000).map(|position| substitute(order.sample_seed(position), (bad, 1000), 0)).collect();
        assert!(
            picks.into_iter().eq((bad.saturating_sub(32)..=(bad + 32).min(999)).filter(|&pick| pick != bad))
        );
    }
    assert_eq!(substitute(order.sample_seed(0), (0, 1), 5), 0);
}

/// Returns the positions of each step of a pass, worked out naively, or `None` if the pass is refused.
fn model(schedule: Schedule, at: Cursor, batch_size: u64) -> Option<Vec<Vec<u64>>> {
    let (ranks, width) = (schedule.world_size as usize, (schedule.world_size * batch_size) as usize);
    let end = |from: u64| match (schedule.epochs, schedule.steps) {
        (Some(epochs), _) => epochs * schedule.samples,
        (None, Some(_)) => 10_000,
        (None, None) => (from + 1..).find(|position| position % schedule.samples == 0).unwrap(),
    };
    let positions: Vec<u64> = (at.position..end(at.position)).collect();
    let mut steps: Vec<Vec<u64>> = positions.chunks(width).map(<[u64]>::to_vec).collect();
    steps.truncate(schedule.steps.map_or(usize::MAX, |steps| steps.saturating_sub(at.steps) as usize));
    match (schedule.tail, &mut steps[..]) {
        (Tail::Drop, _) if end(0) < width as u64 => return None,
        (Tail::Drop, _) => steps.retain(|step| step.len() == width),
        (Tail::Short, [.., before, last]) => {
            while last.len() < ranks {
                last.insert(0, before.pop()?);
            }
        }
        _ => {}
    }
    (schedule.tail != Tail::Short || steps.iter().all(|step| step.len() >= ranks)).then_some(steps)
}

#[test]
fn passes_agree_with_the_model_from_any_point_on_any_number_of_ranks() {
    let mut rng = Rng::with_seed(1);
    let (mut refused, mut lent) = (0, 0);
    for _ in 0..20_000 {
        let mut schedule = Schedule {
            samples: rng.u64(1..60),
            epochs: rng.bool().then(|| rng.u64(1..4)),
            steps: (rng.u8(..3) == 0).then(|| rng.u64(1..20)),
            steps_per_epoch: None,
            tail: rng.choice([Tail::Short, Tail::Short, Tail::Drop, Tail::Pad]).unwrap(),
            rank: 0,
            world_size: rng.u64(1..8),
        };
        let batch_size = rng.u64(1..7);
        let resumed =
            Cursor { position: rng.u64(..3 * schedule.samples), steps: rng.u64(..10), ..Cursor::default() };
        let mut at = if rng.bool() { Cursor::default() } else { resumed };
        let (expected, pass_end) = (model(schedule, at, batch_size), schedule.pass_end(at.position));
        assert_eq!(
            schedule.check_pass(at, batch_size).is_ok(),
            expected.is_some(),
            "{schedule:?} {at:?} {batch_size}"
        );
        let Some(expected) = expected else {
            refused += 1;
            continue;
        };
        lent += usize::from(matches!(&expected[..], [.., before, _] if before.len() < expected[0].len()));

        assert_eq!(schedule.steps_left(at, batch_size), expected.len() as u64);
        for (number, positions) in expected.iter().enumerate() {
            schedule.check_pass(at, batch_size).unwrap();
            let step = schedule.step(at, batch_size).unwrap();
            for rank in 0..schedule.world_size {
                schedule.rank = rank;
                let rows: Vec<_> = schedule.rows(step).collect();
                let own = positions.iter().filter(|&position| position % schedule.world_size == rank);
                assert!(rows.iter().filter(|(_, valid)| *valid).map(|(position, _)| position).eq(own));
                assert!(rows.iter().all(|(position, _)| positions.contains(position)));
                let fewest = if schedule.tail == Tail::Short { 1 } else { batch_size };
                assert!((fewest..=batch_size).contains(&(rows.len() as u64)));
            }
            assert_eq!(step.is_last, number + 1 == expected.len());
            let ends_epoch = step.is_last && !schedule.is_one_pass();
            let position = if ends_epoch { pass_end } else { positions[positions.len() - 1] + 1 };
            assert_eq!(step.next, Cursor { position, steps: at.steps + 1, ..at });
            at = step.next;
        }
    }
    assert!(refused > 500 && lent > 200, "{refused} {lent}");
}
