//! Logic that the controllers' simulation tests share.

/// A write can take this many rounds to reach a node and be reported back.
const STABLE_ROUND_COUNT: usize = 3;

/// Calls `run_round`, which returns whether it made a write, until several consecutive rounds make none.
/// Returns false if that takes more than `max_rounds`.
pub fn converge(max_rounds: usize, mut run_round: impl FnMut(usize) -> bool) -> bool {
    let mut idle_rounds = 0;
    (0..max_rounds).any(|round| {
        idle_rounds = if run_round(round) { 0 } else { idle_rounds + 1 };
        idle_rounds == STABLE_ROUND_COUNT
    })
}
