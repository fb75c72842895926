//! The settings and counts that tests use. They are no part of a driver.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Once};

macro_rules! controls {
    ($($(#[$doc:meta])* $name:ident = $default:expr;)*) => {
        $($(#[$doc])* pub(crate) static $name: Control = Control(AtomicU64::new($default));)*
        static ALL: &[(&str, &Control)] = &[$((stringify!($name), &$name)),*];
    };
}

controls! {
    /// The number of devices.
    DEVICES = 1;
    /// The error that starting CUDA gives.
    INIT_ERROR = 0;
    /// The bytes of memory on each device.
    MEMORY = u64::MAX;
    /// Whether queued work never finishes.
    STALL = 0;
    /// The number of launches after which kernels and copies do nothing, so that the host's side can be timed.
    IDLE_AFTER = u64::MAX;
    /// Whether the host's waits are ignored, as if tarfeed had left them out.
    SKIP_HOST = 0;
    /// Whether the waits of streams that copy from the host are ignored.
    SKIP_COPY = 0;
    /// Whether the waits of all other streams are ignored.
    SKIP_CALLER = 0;

    /// The allocations that have been made, pinned or on a device.
    ALLOCATIONS = 0;
    /// The allocations that have been freed.
    FREES = 0;
    /// The bytes that have been copied from the host to a device.
    BUS_BYTES = 0;
    /// The kernels that have been launched.
    LAUNCHES = 0;
    /// The instructions that warps have executed.
    INSTRUCTIONS = 0;
    /// The calls that were made by a thread that held Python's lock.
    CALLS_UNDER_GIL = 0;
}

/// A file of PTX that takes the place of the module with the same first kernel.
pub(crate) static SUBSTITUTE: LazyLock<Option<String>> = LazyLock::new(|| {
    std::env::var_os("STANDIN_PTX").map(|path| std::fs::read_to_string(path).expect("STANDIN_PTX is a file"))
});

/// A number that a test can read and set by name. The variable `STANDIN_<name>` gives its first value.
pub(crate) struct Control(AtomicU64);

impl Control {
    pub(crate) fn named(name: &str) -> &'static Self {
        ALL.iter().find(|(own, _)| *own == name).expect("a control has that name").1
    }

    fn value(&self) -> &AtomicU64 {
        static READ_ENVIRONMENT: Once = Once::new();
        READ_ENVIRONMENT.call_once(|| {
            for (name, control) in ALL {
                if let Ok(text) = std::env::var(format!("STANDIN_{name}")) {
                    control.0.store(text.parse().expect("a control is a number"), Relaxed);
                }
            }
        });
        &self.0
    }

    pub(crate) fn get(&self) -> u64 {
        self.value().load(Relaxed)
    }

    pub(crate) fn is_on(&self) -> bool {
        self.get() != 0
    }

    pub(crate) fn set(&self, value: u64) {
        self.value().store(value, Relaxed);
    }

    pub(crate) fn add(&self, amount: u64) {
        self.value().fetch_add(amount, Relaxed);
    }
}
