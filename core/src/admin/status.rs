//! Who holds what. Nothing here takes a lock or writes a row.

use crate::adapter::Fault;
use crate::model::holder::Holder;
use crate::model::name::Name;
use crate::rows::{holders, named};
use crate::session::bounded::BoundedSession;

/// The changelog lock, and every named lock that has a row.
pub(crate) async fn every_name(
    session: &mut BoundedSession,
    reads_rows: bool,
) -> Result<Vec<Name>, Fault> {
    let mut names = vec![Name::changelog()];
    if reads_rows {
        names.extend(named::names_in_use(session).await?);
    }
    Ok(names)
}

pub(crate) async fn of_locks(
    session: &mut BoundedSession,
    names: &[Name],
    reads_rows: bool,
) -> Result<Vec<Holder>, Fault> {
    let mut locks = holders::of_locks(session, &Vec::from_iter(names), reads_rows).await?;
    for (name, holders) in names.iter().zip(&mut locks) {
        holders::count_those_in_line(session, name, holders).await;
    }
    Ok(locks.concat())
}
