//! Turns the settings into a strategy.

use std::sync::Arc;

use super::contract::Strategy;
use super::row::RowLock;
use super::row_kind::RowKind;
use super::session::SessionLock;
use crate::model::settings::Settings;
use crate::model::strategy::Strategy as Setting;

/// `None` for strategy `none`.
pub(crate) fn choose(settings: Arc<Settings>) -> Option<Arc<dyn Strategy>> {
    let kind = match settings.config.strategy {
        Setting::Session => return Some(Arc::new(SessionLock::new(settings))),
        Setting::Table if settings.config.heartbeat => RowKind::Heartbeat,
        Setting::Table => RowKind::Table,
        Setting::Lease => RowKind::Lease,
        Setting::None => return None,
    };
    Some(Arc::new(RowLock { settings, kind }))
}
