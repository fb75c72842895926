//! Tells the zeros that some cameras put before restart markers from those that are coded data.

use crate::code::{Code, LAST};
use crate::frame::Frame;
use crate::markers;

/// Returns a file without the zeros that follow the coded data of its restart intervals.
pub(crate) fn without_restart_padding(frame: Option<Frame>, data: &[u8]) -> Vec<u8> {
    let known = frame.and_then(|frame| {
        let pair = |&component: &usize| {
            let [dc, ac] = frame.codes[component];
            Some([Code::new(dc)?, Code::new(ac)?])
        };
        Some((frame.components.iter().map(pair).collect::<Option<Vec<_>>>()?, frame.interval))
    });
    markers::with_intervals_cut(data, |interval| {
        let least = markers::without_zeros(interval).len();
        let known = known.as_ref().filter(|_| least < interval.len());
        known.and_then(|(codes, mcus)| coded_len(interval, codes, *mcus)).unwrap_or(0).max(least)
    })
}

/// Returns how many bytes of `interval` hold its MCUs, given the DC and the AC code of each block of one.
fn coded_len(interval: &[u8], codes: &[[Code; 2]], mcus: usize) -> Option<usize> {
    let is_stuffed = |at: usize| at > 0 && interval[at - 1] == 0xFF;
    let places: Vec<usize> = (0..interval.len()).filter(|&at| !is_stuffed(at)).collect();
    let byte = |number: usize| places.get(number).map_or(0, |&at| interval[at]);
    let mut bit = 0;
    for [dc, ac] in codes.iter().cycle().take(mcus * codes.len()) {
        let mut coefficient = None;
        while coefficient < Some(LAST as u32) {
            let next = u32::from_be_bytes([0, 1, 2, 3].map(|ahead| byte(bit / 8 + ahead))) << (bit % 8) >> 16;
            let word =
                coefficient.map_or(dc, |_| ac).look_up(next as u16).filter(|_| bit / 8 < places.len())?;
            bit += (word.len + word.symbol.size) as usize;
            coefficient =
                Some(coefficient.map_or(0, |it: u32| (it + word.symbol.advance) | word.symbol.skip));
        }
    }
    Some(places.get(bit.div_ceil(8)).copied().unwrap_or(interval.len()))
}
