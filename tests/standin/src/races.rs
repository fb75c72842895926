//! Tells whether one access to memory is sure to come before another.
//!
//! Thread blocks run one after another, and time moves on at each launch, block and barrier. So the time of an access
//! tells its launch and its block, and whether a barrier has come since.

/// The threads in a warp.
pub(crate) const LANES: usize = 32;
const MAX_WARPS: usize = 32;
/// The lane or the warp of several reads that had no barrier between them.
const SEVERAL: u8 = u8::MAX;

/// When a byte was last read or written, and by which thread. Zero, the default, means never.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Stamp {
    time: u32,
    warp: u8,
    lane: u8,
    pub(crate) is_atomic: bool,
}

impl Stamp {
    /// The stamp of a copy, which comes before every launch that follows it.
    pub(crate) const COPY: Self = Self { time: 1, warp: 0, lane: 0, is_atomic: false };

    /// Returns it as a plain number, of which a vector can be zeroed without being touched.
    pub(crate) fn packed(self) -> u64 {
        let Self { time, warp, lane, is_atomic } = self;
        u64::from(time) | u64::from(warp) << 32 | u64::from(lane) << 40 | u64::from(is_atomic) << 48
    }

    pub(crate) fn unpacked(bits: u64) -> Self {
        Self {
            time: bits as u32,
            warp: (bits >> 32) as u8,
            lane: (bits >> 40) as u8,
            is_atomic: bits >> 48 != 0,
        }
    }
}

/// The time, and when the running launch, its running block and that block's last barriers began.
#[derive(Default)]
pub(crate) struct Clock {
    now: u32,
    launch: u32,
    block: u32,
    block_barrier: u32,
    warp_barriers: [u32; MAX_WARPS],
}

impl Clock {
    fn tick(&mut self) -> u32 {
        self.now = self.now.max(Stamp::COPY.time) + 1;
        self.now
    }

    pub(crate) fn begin_launch(&mut self) {
        self.launch = self.tick();
    }

    pub(crate) fn begin_block(&mut self) {
        self.block = self.tick();
    }

    pub(crate) fn pass_block_barrier(&mut self) {
        self.block_barrier = self.tick();
    }

    pub(crate) fn pass_warp_barrier(&mut self, warp: usize) {
        self.warp_barriers[warp] = self.tick();
    }

    pub(crate) fn stamp(&self, warp: usize, lane: usize, is_atomic: bool) -> Stamp {
        Stamp { time: self.now, warp: warp as u8, lane: lane as u8, is_atomic }
    }

    /// Returns whether the `earlier` access is sure to have ended before that of the running thread `own`.
    pub(crate) fn orders(&self, earlier: Stamp, own: Stamp) -> bool {
        if earlier.time < self.block {
            return earlier.time < self.launch;
        }
        let is_same_warp = earlier.warp == own.warp;
        earlier.time < self.block_barrier
            || is_same_warp
                && (earlier.lane == own.lane || earlier.time < self.warp_barriers[usize::from(own.warp)])
    }

    /// Returns one stamp for two reads, which a write comes after only if it comes after both.
    pub(crate) fn joined(&self, earlier: Stamp, own: Stamp) -> Stamp {
        match () {
            _ if self.orders(earlier, own) => own,
            _ if earlier.time < self.block => earlier,
            _ if earlier.warp == own.warp => Stamp { lane: SEVERAL, ..own },
            _ => Stamp { warp: SEVERAL, ..own },
        }
    }
}
