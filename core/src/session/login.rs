//! Opening a session, and explaining why that failed.

use std::error::Error;
use std::io;
use std::time::Duration;

use super::bounded::BoundedSession;
use super::calls::bounded;
use crate::adapter::{Adapter, Fault, FaultKind, Limits, log};
use crate::model::settings::Settings;

/// A slow password is to fail as that, and not as a silent server.
const PASSWORD_MARGIN: Duration = Duration::from_millis(500);

#[cfg(unix)]
const OUT_OF_RESOURCES: &[i32] = &[nix::libc::EMFILE, nix::libc::ENFILE, nix::libc::ENOMEM];
/// Windows' `WSAEMFILE` and `WSAENOBUFS`.
#[cfg(not(unix))]
const OUT_OF_RESOURCES: &[i32] = &[10024, 10055];

fn limit(adapter: &dyn Adapter, settings: &Settings) -> Duration {
    let limit = settings.timing.connect.unwrap_or_else(|| adapter.connect_timeout());
    match settings.config.password_timeout() {
        Duration::ZERO => limit,
        for_password => limit + for_password + PASSWORD_MARGIN,
    }
}

pub(super) async fn open(
    adapter: &dyn Adapter,
    settings: &Settings,
) -> Result<BoundedSession, Fault> {
    let timing = settings.timing;
    let limits = Limits::new(timing.timeout, timing.statement_limit());
    let session =
        bounded(limit(adapter, settings), adapter.connect(limits)).await.map_err(explain)?;
    let server = session.server();
    log::debug(format!("connected to {} as session {}", server.product, server.session));
    BoundedSession::new(session, adapter.dialect(), settings)
}

fn explain(fault: Fault) -> Fault {
    if fault.kind == FaultKind::Full {
        // Only a library's locker has that setting, so it is not spelled as one of the command's.
        let remedy = "each lock that is held or waited for has a connection. Allow more on the server, \
                      or give a service that holds many a max-connections";
        return fault.context("cannot connect: the server is full").with_remedy(remedy);
    }
    let mut fault = fault.context("cannot connect");
    if fault.source.as_deref().is_some_and(|source| is_out_of_resources(source)) {
        fault.kind = FaultKind::System;
    }
    fault
}

fn is_out_of_resources(error: &(dyn Error + 'static)) -> bool {
    let code = error.downcast_ref().and_then(io::Error::raw_os_error);
    code.is_some_and(|code| OUT_OF_RESOURCES.contains(&code))
        || error.source().is_some_and(is_out_of_resources)
}
