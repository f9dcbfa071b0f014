//! Refuses a server on which a lock or a token could not be trusted.

use crate::adapter::{Fault, FaultKind, Server};
use crate::model::config::Config;
use crate::model::holder::Mode;
use crate::model::plan::Plan;
use crate::model::remedy::Remedy;

/// Why a native lock here would exclude nobody, unless that risk has been accepted.
pub(crate) fn distrust<'a>(server: &'a Server, config: &Config) -> Option<&'a str> {
    server.unsafe_because.as_deref().filter(|_| !config.allow_unsafe_server)
}

pub(crate) fn check_locks(server: &Server, config: &Config, plan: &Plan) -> Result<(), Fault> {
    if let Some(reason) = distrust(server, config) {
        return Err(Fault::unsafe_server(reason));
    }
    if plan.mode == Mode::Shared && !server.capabilities.shared {
        let message = format!("{} has no shared locks", server.product);
        let remedy = Remedy::new("take the lock exclusively, or let several holders in with ");
        return Err(
            Fault::new(FaultKind::Unsupported, message).with_remedy(remedy.setting("slots"))
        );
    }
    Ok(())
}

pub(crate) fn check_tokens(server: &Server, config: &Config, plan: &Plan) -> Result<(), Fault> {
    match &server.volatile_because {
        Some(reason) if plan.token && !config.allow_unsafe_server => {
            let message = format!("a fencing token would not survive a crash: {reason}");
            let remedy = Remedy::new("make commits durable, or accept the risk with ");
            Err(Fault::new(FaultKind::Unsafe, message)
                .with_remedy(remedy.setting("allow-unsafe-server")))
        }
        _ => Ok(()),
    }
}
