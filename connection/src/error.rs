use std::fmt;

use dblock_core::Error;

/// An error in the URL. `problem` must repeat no value from it.
pub fn bad_url(problem: impl fmt::Display) -> Error {
    Error::bad_setting("url", problem)
}
