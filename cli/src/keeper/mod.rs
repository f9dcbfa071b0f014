//! The process that holds the lock. It lets go only when the work is gone, or has succeeded.

pub mod driver;
pub mod machine;
pub mod protocol;
pub mod sighting;
pub mod times;

#[cfg(test)]
mod tests;
