//! Small kernels, each with one fault that must be noticed.

use super::*;
use crate::Fault;
use crate::memory::Memory;
use crate::races::Clock;

/// Runs statements in blocks of two warps. `%r1` is the thread's number, `%rd1` and `%rd2` are its words in global and
/// in shared memory, and `%p1` tells whether it is odd. Returns the words in global memory.
fn outcome(blocks: u32, statements: &str) -> Result<Vec<u32>, Fault> {
    let text = format!(
        ".visible .entry test(; .param .u64 out; ); .shared .align 4 .b8 words[256]; mov.u32 %r1, %tid.x;
         ld.param.u64 %rd1, [out]; mul.wide.u32 %rd3, %r1, 4; add.s64 %rd1, %rd1, %rd3; add.s64 %rd2, words, %rd3;
         and.b32 %r2, %r1, 1; setp.eq.s32 %p1, %r2, 1; st.global.u32 [%rd1], %r1; {statements}; ret"
    );
    let (kernel, mut memory) = (parse(&text.replace(';', "\n"))?.remove(0).into(), Memory::default());
    let address = memory.allocate(256);
    let launch =
        Launch { kernel, grid: [blocks, 1], threads: 64, arguments: vec![address.to_le_bytes().into()] };
    run(&launch, &mut memory, &mut Clock::default())?;
    Ok(memory.copy_out(address, 256)?.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect())
}

/// Each thread stores its number, waits, and then loads that of the thread `distance` bytes away.
fn exchange(barrier: &str, distance: u32) -> String {
    format!(
        "st.shared.u32 [%rd2], %r1; {barrier}; xor.b64 %rd4, %rd2, {distance}; ld.shared.u32 %r3, [%rd4];
         st.global.u32 [%rd1], %r3"
    )
}

#[test]
fn sound_kernels_give_their_results() {
    let words = |word: fn(u32) -> u32| Ok((0..64).map(word).collect());
    assert_eq!(outcome(1, &exchange("bar.warp.sync -1", 4)), words(|thread| thread ^ 1));
    assert_eq!(outcome(1, &exchange("bar.sync 0", 128)), words(|thread| thread ^ 32));
    let triangle =
        "mov.u32 %r3, 0; AGAIN:; add.s32 %r3, %r3, %r1; sub.s32 %r1, %r1, 1; setp.gt.s32 %p2, %r1, 0;
                    @%p2 bra AGAIN; bar.sync 0; st.global.u32 [%rd1], %r3";
    assert_eq!(outcome(1, triangle), words(|thread| thread * (thread + 1) / 2));
}

#[test]
fn each_kind_of_fault_is_named() {
    let overwrite = exchange("bar.sync 0", 128) + "; bar.warp.sync -1; st.shared.u32 [%rd2], 0";
    let stale = "st.shared.u32 [%rd2], 0; bar.sync 0; ".to_owned() + &exchange("bar.warp.sync -1", 128);
    for (blocks, statements, fault) in [
        (1, "st.global.u32 [%rd1+256], 0", "out of bounds"),
        (1, "st.shared.u32 [%rd2+-4], 0", "out of bounds"),
        (1, "ld.global.u32 %r3, [%rd1+2]", "misaligned"),
        (1, "ld.shared.u32 %r3, [%rd2]", "unwritten"),
        (1, &exchange("", 4), "race"),
        (1, &exchange("vote.sync.any.pred %p2, %p1, -1", 4), "race"),
        (1, &overwrite, "race"),
        (1, &stale, "race"),
        (2, "", "race"),
        (1, "@%p1 ret; bar.warp.sync -1", "barrier"),
        (1, "@%p1 bar.sync 0; @!%p1 bar.sync 0", "barrier"),
        (1, "setp.lt.u32 %p2, %r1, 32; @%p2 ret; bar.sync 0", "barrier"),
        (1, "fma.rn.f32 %f1, %f1, %f1, %f1", "the stand-in does not know"),
    ] {
        let said = outcome(blocks, statements).unwrap_err();
        assert!(said.starts_with(fault), "{statements}: {said}");
    }
}
