//! What supervision needs of the system, where Linux and macOS differ.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
#[cfg(any(target_os = "macos", test))]
#[cfg_attr(target_os = "linux", expect(dead_code, reason = "here it is only tested"))]
mod polled;
#[cfg(target_os = "linux")]
mod sockets;
#[cfg(target_os = "linux")]
mod tree;

#[cfg(target_os = "linux")]
pub use self::linux::*;
#[cfg(target_os = "macos")]
pub use self::macos::*;
#[cfg(target_os = "linux")]
pub use self::sockets::{SocketSampler, anchor_connections};
