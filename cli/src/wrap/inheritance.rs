//! What describes one run or one lock stays with that run: a nested run takes its lock as it would
//! alone.

use std::process::Command;

use crate::settings::layers::Source;
use crate::settings::{NAMED_FILES, Settings, keys};

pub const PREVIOUS: &str = "DBLOCK_PREVIOUS";
pub const TOKEN: &str = "DBLOCK_TOKEN";

pub fn withhold(settings: &Settings, command: &mut Command) {
    let own = keys().filter(|key| key.is_of_one_run()).filter_map(|key| key.variable());
    for name in own.chain([PREVIOUS, TOKEN].map(str::to_owned)) {
        command.env_remove(name);
    }
    // A nested run needs these files for the database, so it is told to skip the rest of them.
    for (key, mark) in NAMED_FILES {
        let given = settings.layers.get(key);
        if let Some(file) = given.filter(|file| !matches!(file.source, Source::Flag(_))) {
            command.env(mark, &file.value);
        }
    }
}
