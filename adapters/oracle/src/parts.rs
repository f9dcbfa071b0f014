use dblock_connection::{Parameters, Password};

use crate::address::Address;

/// A URL of either kind, taken apart.
pub(crate) struct Parts {
    pub user: Option<String>,
    pub password: Password,
    pub address: Address,
    pub parameters: Parameters,
}
