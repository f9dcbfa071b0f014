//! The process that holds the lock. It lets go only when the work is gone, or has succeeded.

pub mod driver;
pub mod machine;
pub mod protocol;
pub mod times;
pub mod waiting;

#[cfg(test)]
mod tests;
