//! COMMAND's words and the variables that it is given, as the wrappers change them.

use std::ffi::{OsStr, OsString};

pub struct Environment {
    pub command: Vec<OsString>,
    pub variables: Vec<(&'static str, OsString)>,
}

impl Environment {
    pub fn set(&mut self, variable: &'static str, value: impl AsRef<OsStr>) {
        self.variables.push((variable, value.as_ref().to_owned()));
    }
}
