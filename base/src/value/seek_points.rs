//! What is known of where decoding can begin within a field's bytes.

use once_cell::race::OnceBox;

/// A function that keeps seek points for later epochs and runs.
pub type Keeper = Box<dyn Fn(&[u8]) + Send + Sync>;

/// The seek points of one member, which all copies of its bytes share. They are unchecked: their own checksum tells
/// a decoder whether they fit.
pub struct SeekPoints {
    stored: Option<Vec<u8>>,
    learned: OnceBox<Vec<u8>>,
    keeper: Option<Keeper>,
}

impl SeekPoints {
    /// Starts from those that were stored, if any.
    pub fn new(stored: Option<Vec<u8>>, keeper: Option<Keeper>) -> Self {
        Self { stored, learned: OnceBox::new(), keeper }
    }

    /// Returns the latest.
    pub fn get(&self) -> Option<&[u8]> {
        self.learned.get().or(self.stored.as_ref()).map(Vec::as_slice)
    }

    /// Takes those that a decoder has found, unless some were learned before.
    pub fn learn(&self, found: Vec<u8>) {
        if let (Ok(()), Some(keep), Some(found)) = (self.learned.set(found.into()), &self.keeper, self.get())
        {
            keep(found);
        }
    }
}
