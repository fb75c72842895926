//! An owned libjpeg-turbo instance.

use std::ffi::{CStr, c_int};

use turbojpeg_sys as tj;

use crate::Error;

/// A TurboJPEG instance. It serves one picture only: after a failed header read, an instance reports an earlier
/// picture's size and then writes the real one, past the end of the buffer. A new one costs under 1 µs.
pub(crate) struct Handle(tj::tjhandle);

impl Handle {
    pub(crate) fn new(kind: tj::TJINIT) -> Result<Self, Error> {
        // SAFETY: takes no pointers, and returns null on failure.
        let raw = unsafe { tj::tj3Init(kind as c_int) };
        if raw.is_null() { Err(Error::OutOfMemory) } else { Ok(Self(raw)) }
    }

    pub(crate) fn raw(&self) -> tj::tjhandle {
        self.0
    }

    pub(crate) fn get(&self, parameter: tj::TJPARAM) -> c_int {
        // SAFETY: the instance is live.
        unsafe { tj::tj3Get(self.0, parameter as c_int) }
    }

    pub(crate) fn set(&self, parameter: tj::TJPARAM, value: c_int) -> Result<(), Error> {
        // SAFETY: the instance is live.
        self.check(unsafe { tj::tj3Set(self.0, parameter as c_int, value) })
    }

    /// Judges a call by its message, since a fatal error after a warning still has a warning's code.
    pub(crate) fn check(&self, status: c_int) -> Result<(), Error> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: returns a C string that lasts until this thread's next call.
        let message = unsafe { CStr::from_ptr(tj::tj3GetErrorStr(self.0)) }.to_string_lossy();
        if is_padding_warning(&message) {
            Ok(())
        } else if message.to_ascii_lowercase().contains("premature end") {
            Err(Error::Truncated)
        } else if ["Insufficient memory", "Memory allocation failure"]
            .iter()
            .any(|words| message.contains(words))
        {
            Err(Error::OutOfMemory)
        } else {
            Err(Error::Damaged(message.into_owned()))
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the instance is live, and is not used again.
        unsafe { tj::tj3Destroy(self.0) }
    }
}

/// Returns whether a warning is only about padding. Many cameras pad the last scan. Only a file's first warning is
/// told, so this is the only one that cannot be hiding a later one.
fn is_padding_warning(message: &str) -> bool {
    message.ends_with("extraneous bytes before marker 0xd9")
}
