//! The one table of shards and indexes that the process keeps open, however many datasets it has.
//!
//! Each file has one place in the table. Nobody waits for a place that is in use, so a thread that is stuck holds up
//! no other. A fork copies the descriptors and the memory at different moments, so in a child the parent's entries
//! may name other files. The child therefore has a table of its own, and neither reads nor closes those.

use std::fs::File;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use once_cell::race::OnceBox;
use tarfeed_base::budget::open_file_limit;
use tarfeed_base::fork::PerProcess;

const MAX_PLACES: usize = 8192;

/// A place in the table holds an open file, with the first place of its set and its number in that set.
type TableEntry = Mutex<Option<((usize, usize), Arc<File>)>>;

/// How many files the live sets that have been used would keep open.
static WANTED_PLACES: AtomicUsize = AtomicUsize::new(0);

fn table() -> &'static [TableEntry] {
    static TABLE: PerProcess<Box<[TableEntry]>> = PerProcess::new();
    TABLE.get(|| (0..MAX_PLACES).map(|_| Mutex::new(None)).collect())
}

/// A set of numbered files, which stay open as far as the table has room. Dropping it closes them.
pub(crate) struct OpenFiles {
    /// How many files the set has, as far as that matters to a table.
    count: usize,
    /// The part of the table that is used, which follows `ulimit -n`.
    table_len: usize,
    /// The most files of this set that are kept open.
    width: AtomicUsize,
    /// The place of the first file, which no other set ever has. It is taken on first use, so an idle set needs none.
    first: OnceBox<usize>,
}

impl OpenFiles {
    pub(crate) fn new(count: usize) -> Self {
        let table_len = (open_file_limit() / 8).clamp(8, MAX_PLACES as u64) as usize;
        let count = count.clamp(1, table_len + 1);
        Self { count, table_len, width: count.min(table_len).into(), first: OnceBox::new() }
    }

    /// Keeps at most `width` of the files open from now on.
    pub(crate) fn limit_to(&self, width: usize) {
        if self.width.fetch_min(width, Relaxed) > width {
            self.close_all();
        }
    }

    /// Returns whether there is room for all of these files, and for those of all other sets.
    pub(crate) fn has_room_for_all(&self) -> bool {
        self.width.load(Relaxed) >= self.count && WANTED_PLACES.load(Relaxed) <= self.table_len
    }

    /// Returns the file of this number, which `open` opens if it is not in the table.
    pub(crate) fn get<E>(
        &self,
        number: usize,
        open: impl FnOnce() -> Result<File, E>,
    ) -> Result<Arc<File>, E> {
        let first = self.first();
        let place = &table()[(first + number % self.width.load(Relaxed)) % self.table_len];
        if let Ok(Some((held, file))) = place.try_lock().as_deref()
            && *held == (first, number)
        {
            return Ok(file.clone());
        }
        let file = Arc::new(open()?);
        // Closing can wait for a server, so the file that was there goes only after the lock.
        let _replaced = place.try_lock().map(|mut place| place.replace(((first, number), file.clone())));
        Ok(file)
    }

    fn first(&self) -> usize {
        static NEXT_PLACE: AtomicUsize = AtomicUsize::new(0);
        if self.first.get().is_none()
            && self.first.set(NEXT_PLACE.fetch_add(self.count, Relaxed).into()).is_ok()
        {
            WANTED_PLACES.fetch_add(self.count, Relaxed);
        }
        self.first.get().copied().unwrap_or_default()
    }

    fn close_all(&self) {
        let Some(&first) = self.first.get() else { return };
        for number in first..first + self.count {
            let place = table()[number % self.table_len].lock();
            drop(place.map(|mut place| place.take_if(|((set, _), _)| *set == first)));
        }
    }
}

impl Drop for OpenFiles {
    fn drop(&mut self) {
        self.close_all();
        if self.first.get().is_some() {
            WANTED_PLACES.fetch_sub(self.count, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Weak;

    use super::*;

    #[test]
    fn sets_share_the_table_without_getting_each_others_files() {
        let small = |count| {
            let mut set = OpenFiles::new(count);
            set.table_len = 8;
            set
        };
        let sets = [small(6), small(usize::MAX), small(6)];
        let mut opened: Vec<Weak<File>> = Vec::new();
        for (mark, (set, number)) in (0..18).map(|at| (&sets[at / 6], at % 6)).enumerate().cycle().take(54) {
            let open = || tempfile::tempfile().and_then(|file| file.set_len(mark as u64).map(|()| file));
            let file = set.get(number, open).unwrap();
            assert_eq!(file.metadata().unwrap().len(), mark as u64);
            opened.push(Arc::downgrade(&file));
        }
        let still_open = || opened.iter().filter(|file| file.strong_count() > 0).count();
        assert!((1..=8).contains(&still_open()));
        assert!(!sets[0].has_room_for_all());
        drop(sets);
        assert_eq!(still_open(), 0);
    }
}
