//! Work that may be skipped: by the journal, or by a check of the caller's. Both are clients of a held
//! lock, and the engine knows of neither.

mod entry;
pub(crate) mod journal;
pub(crate) mod recorder;
pub(crate) mod runs;
pub(crate) mod series;
pub(crate) mod skip;
pub(crate) mod turn;
