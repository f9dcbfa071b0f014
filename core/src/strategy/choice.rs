//! Turns the settings into a strategy.

use std::sync::Arc;

use super::contract::Strategy;
use super::heartbeat::Heartbeat;
use super::lease::Lease;
use super::row::RowLock;
use super::session::SessionLock;
use super::table::Table;
use crate::model::settings::Settings;
use crate::model::strategy::Strategy as Setting;

/// `None` for strategy `none`.
pub(crate) fn choose(settings: Arc<Settings>) -> Option<Arc<dyn Strategy>> {
    let timing = settings.timing;
    Some(match settings.config.strategy {
        Setting::Session => Arc::new(SessionLock::new(settings)),
        Setting::Table if settings.config.heartbeat => {
            Arc::new(RowLock { settings, kind: Heartbeat(timing) })
        }
        Setting::Table => Arc::new(RowLock { settings, kind: Table(timing) }),
        Setting::Lease => Arc::new(RowLock { settings, kind: Lease(timing) }),
        Setting::None => return None,
    })
}
