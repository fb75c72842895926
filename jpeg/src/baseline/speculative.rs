//! Finds the seek points of a scan that has none, and checks all of it on the way.
//!
//! The method is speculative decoding by self-synchronisation. Lanes start at arbitrary bits, as if an MCU began
//! there. They decode nonsense at first, but Huffman codes soon fall into step. Each run that they decode is noted
//! as a sync run. Then one walk from the true start takes every sync run that begins exactly where it stands, and
//! decodes the few MCUs between those itself. So no guess can reach the result.

use super::Scan;
use super::lanes::{Decoded, LANES, Run, Work};
use super::points::Point;
use crate::frame::Frame;

/// A run that a lane has decoded speculatively, and what it adds to a point.
#[derive(Clone, Copy)]
struct SyncRun {
    run: Run,
    end: usize,
    dc: [i16; 3],
}

/// A part of the scan that one lane goes through. It ends at a bit or after some MCUs, whichever is first.
#[derive(Clone, Copy, Default)]
struct Stretch {
    bit: usize,
    end: usize,
    mcus: usize,
}

struct SpeculativeDecoders<'a, S> {
    frame: &'a Frame<'a>,
    run_mcus: usize,
    waiting: S,
    stretches: [Stretch; LANES],
    sync_runs: [Vec<SyncRun>; LANES],
}

impl<S: Iterator<Item = Stretch>> Work for SpeculativeDecoders<'_, S> {
    fn next(&mut self, lane: usize) -> Option<Run> {
        let stretch = &mut self.stretches[lane];
        while stretch.bit >= stretch.end || stretch.mcus == 0 {
            *stretch = self.waiting.next()?;
        }
        Some(Run { bit: stretch.bit, mcus: stretch.mcus.min(self.run_mcus) })
    }

    fn take(&mut self, lane: usize, run: Run, Decoded { end, blocks }: Decoded) {
        let stretch = &mut self.stretches[lane];
        stretch.bit = end.max(run.bit + 1);
        if let Some(blocks) = blocks {
            stretch.mcus -= run.mcus;
            self.sync_runs[lane].push(SyncRun { run, end, dc: self.frame.sum_dc(blocks, [0; 3]) });
        }
    }
}

impl Scan {
    /// Fills `self.points`, at most `run_mcus` apart. Returns `None` if libjpeg-turbo might find fault with the scan.
    pub(super) fn search_seek_points(&mut self, frame: &Frame, run_mcus: usize) -> Option<()> {
        self.bits.fill(frame.scan, usize::MAX)?;
        let (len, mcus, restarts) = (self.bits.len(), frame.mcus, self.bits.restarts().to_vec());
        if restarts.len() != (mcus - 1) / frame.interval {
            return None;
        }
        let starts = match restarts[..] {
            [] => (0..LANES).map(|lane| len / LANES * lane).collect(),
            _ => [&[0], &restarts[..]].concat(),
        };
        let ends = starts.iter().skip(1).chain([&len]);
        let stretches =
            starts.iter().zip(ends).map(|(&bit, &end)| Stretch { bit, end, mcus: frame.interval });
        self.lanes.set_skipping(true);
        let mut sync_runs = self.speculate(frame, run_mcus, stretches);
        sync_runs.sort_by_key(|sync_run| sync_run.run.bit);

        let (mut at, mut sync_runs, mut restarts) =
            (Point::default(), sync_runs.into_iter().peekable(), restarts.into_iter());
        self.points.clear();
        while at.mcu < mcus {
            self.points.push(at);
            let interval_end = frame.interval_end(at.mcu);
            while sync_runs.next_if(|sync_run| sync_run.run.bit < at.bit).is_some() {}
            let sync_run = sync_runs
                .next_if(|sync_run| sync_run.run.bit == at.bit && at.mcu + sync_run.run.mcus <= interval_end);
            let one_mcu = Stretch { bit: at.bit, end: at.bit + 1, mcus: 1 };
            let sync_run = sync_run.or_else(|| self.speculate(frame, 1, [one_mcu].into_iter()).pop())?;
            let dc = std::array::from_fn(|n| at.dc[n].wrapping_add(sync_run.dc[n]));
            at = Point { mcu: at.mcu + sync_run.run.mcus, bit: sync_run.end, dc };
            if at.mcu == interval_end && at.mcu < mcus {
                at = Some(at.restarted()).filter(|at| restarts.next() == Some(at.bit))?;
            }
        }
        Some(())
    }

    fn speculate(
        &mut self,
        frame: &Frame,
        run_mcus: usize,
        waiting: impl Iterator<Item = Stretch>,
    ) -> Vec<SyncRun> {
        let mut decoders = SpeculativeDecoders {
            frame,
            run_mcus,
            waiting,
            stretches: Default::default(),
            sync_runs: Default::default(),
        };
        self.lanes.run(self.kernels, &self.bits, &mut decoders);
        decoders.sync_runs.concat()
    }
}
