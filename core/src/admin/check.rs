//! What a diagnosis reports.

use crate::adapter::Fault;
use crate::model::error::{Error, ErrorKind};

/// One finding of [`Lock::diagnose`](crate::Lock::diagnose).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Check {
    /// What was looked at, such as `server` or `exclusion`.
    pub subject: &'static str,
    /// How it turned out.
    pub verdict: Verdict,
    /// What was found, for people.
    pub detail: String,
    /// For [`Verdict::Failed`]: what an acquire would fail with. A warning has `PermissionDenied` if
    /// the account may not look for holders or runs.
    pub failure: Option<ErrorKind>,
}

/// How a [`Check`] turned out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Verdict {
    /// Nothing to do.
    Ok,
    /// Locking is safe, but something will not work or may take long.
    Warning,
    /// With these settings, two holders at once are possible.
    Unsafe,
    /// With these settings, the lock cannot be taken.
    Failed,
}

pub(crate) fn check(subject: &'static str, verdict: Verdict, detail: impl Into<String>) -> Check {
    Check { subject, verdict, detail: detail.into(), failure: None }
}

pub(super) fn failed(subject: &'static str, fault: Fault) -> Check {
    let detail = fault.to_string();
    Check { subject, verdict: Verdict::Failed, detail, failure: Some(Error::from(fault).kind()) }
}
