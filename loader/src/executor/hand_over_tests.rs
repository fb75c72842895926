//! The hand-over of a batch from workers to the caller, under every order of the steps that are marked here.
//!
//! shuttle switches threads between the real operations on claims and batch senders. Each of those is one
//! atomic operation of `std` or crossbeam, whose insides are theirs to check.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use shuttle::thread;

use super::batch_channel::BatchHandle;
use super::job::{BatchJob, FilledBatch, Outcome, RowOutput};
use super::row_claims::Claim;
use crate::dataset::stages::{Body, Item};
use crate::order::{Cursor, Schedule, Tail};
use crate::output::memory::Buffer;
use crate::output::{BatchForm, BatchSchema, Int, Pools};
use crate::sampler::{BatchPlan, Row};
use tarfeed_base::error::{ErrorKind, Result};

const ROWS: usize = 3;

#[derive(Default)]
struct Counts {
    filled: AtomicUsize,
    dropped: AtomicUsize,
}

struct Counted(Vec<u8>, Arc<Counts>);

impl Buffer for Counted {
    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }

    fn filled(&mut self, _: usize) -> Result<()> {
        assert!(!self.0.contains(&0), "handed over before every row was written");
        self.1.filled.fetch_add(1, SeqCst);
        Ok(())
    }

    fn on_host(&self) -> Option<&[u8]> {
        Some(&self.0)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.1.dropped.fetch_add(1, SeqCst);
    }
}

/// Lets another thread run here. Unlike a yield, it does not ask for fairness.
fn switch() {
    thread::sleep(Duration::ZERO);
}

/// Starts a worker for each row, of which `dying` drops its task as a panic would. `caller` runs beside
/// them, and what it returns is given to `afterwards`.
fn explore<T: 'static>(dying: Option<usize>, caller: fn(BatchHandle) -> T, afterwards: fn(T, &Counts)) {
    let schedules = Arc::new(AtomicUsize::new(0));
    let counter = schedules.clone();
    let scenario = move || {
        counter.fetch_add(1, SeqCst);
        let schema = Arc::new(
            BatchSchema::new(&[("n".into(), Int::new("cls").into())], BatchForm::default(), None).unwrap(),
        );
        let schedule = Schedule {
            samples: 3,
            epochs: None,
            steps: None,
            steps_per_epoch: None,
            tail: Tail::Short,
            rank: 0,
            world_size: 1,
        };
        let step = schedule.step(Cursor::default(), 3).unwrap();
        let (pending, sender) = BatchHandle::new(step);
        let counts = Arc::new(Counts::default());
        let item = Item::new(Body::At(0));
        let rows = vec![Row { item, position: 0, is_valid: true }; ROWS];
        let job = BatchJob::new(
            BatchPlan { step, bucket: 0, rows, substitute: Box::new(|_, row, _| row.item.clone()) },
            sender,
        );
        let mut rest = Claim::new(vec![(Box::new(Counted(vec![0; ROWS * 8], counts.clone())), 8)], ROWS, job);

        let workers = [rest.split_front(1), rest.split_front(1), rest].map(|mut claim| {
            let (schema, row) = (schema.clone(), claim.rows().start);
            thread::spawn(move || {
                if dying == Some(row) {
                    return;
                }
                if claim.shared().sender.is_wanted() {
                    claim.row(0, row).fill(row as u8 + 1);
                    _ = claim.shared().outcomes[row]
                        .set(Ok(Outcome { made: Some(RowOutput::default()), fault: None }));
                }
                switch();
                FilledBatch::release(claim)
                    .into_iter()
                    .for_each(|batch| batch.deliver(&schema, &Pools::default()));
            })
        });
        switch();
        let kept = caller(pending);
        workers.into_iter().for_each(|worker| worker.join().unwrap());
        afterwards(kept, &counts);
        assert_eq!(counts.dropped.load(SeqCst), 1);
    };
    shuttle::check_dfs(scenario, None);
    assert!(schedules.load(SeqCst) > 100);
}

/// Takes the batch at once if it is said to be ready, which must then not block.
fn poll(pending: BatchHandle) -> Box<dyn FnOnce() -> Result<Vec<u8>>> {
    let take =
        |pending: BatchHandle| Ok(pending.wait()?.unwrap().batch.array("n")?.bytes().unwrap().to_vec());
    if pending.ready.wait(Duration::ZERO) {
        let taken = take(pending);
        return Box::new(|| taken);
    }
    Box::new(move || {
        assert!(pending.ready.wait(Duration::ZERO), "every worker has ended, and nobody woke the caller");
        take(pending)
    })
}

#[test]
fn a_batch_is_delivered_once_and_whole() {
    explore(None, poll, |take, counts| {
        assert_eq!(take().unwrap(), [[1; 8], [2; 8], [3; 8]].concat());
        assert_eq!(counts.filled.load(SeqCst), 1);
    });
}

#[test]
fn a_worker_that_dies_leaves_an_error_and_no_batch() {
    explore(Some(1), poll, |take, counts| {
        assert_eq!(take().unwrap_err().kind(), ErrorKind::Internal);
        assert_eq!(counts.filled.load(SeqCst), 0);
    });
}

#[test]
fn a_cancelled_batch_gives_its_memory_back() {
    explore(None, drop, |(), counts| assert_eq!(counts.dropped.load(SeqCst), 1));
}
