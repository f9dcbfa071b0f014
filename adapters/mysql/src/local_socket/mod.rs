//! The socket through which the driver reaches dblock. Any process on the machine can connect to it,
//! and none but this one may be logged in.

#[cfg(any(not(unix), test))]
mod tcp;
#[cfg(unix)]
mod unix;

#[cfg(not(unix))]
pub(crate) use self::tcp::LocalSocket;
#[cfg(unix)]
pub(crate) use self::unix::LocalSocket;
