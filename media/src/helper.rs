//! The formats that are left to other libraries, which the bindings supply.

use std::sync::OnceLock;

use tarfeed_base::error::{Error, Result};
use tarfeed_base::value::Value;

static HELPER: OnceLock<Helper> = OnceLock::new();

/// Decoders for what no crate here reads.
pub struct Helper {
    /// Returns a picture as a PNG file. It is also given the name of its format.
    pub to_png: fn(&[u8], &str) -> Result<Vec<u8>>,
    /// Returns what `torch.save` has written, if that is no more than tensors and plain values.
    pub load_torch: fn(&[u8]) -> Result<Value>,
}

impl Helper {
    /// Makes it the process's helper, unless that has one.
    pub fn install(self) {
        _ = HELPER.set(self);
    }

    /// Returns the process's helper, for a field that is `what`.
    pub(crate) fn for_a(what: &str) -> Result<&'static Self> {
        HELPER.get().ok_or_else(|| {
            Error::bad_sample(
                format!("this build of tarfeed has no decoder for {what}"),
                "use the Python package, which has",
            )
        })
    }
}
