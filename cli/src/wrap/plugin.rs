//! liquibase-sessionlock takes the same key as dblock, so a child that has it would wait on its
//! own wrapper.

use std::env::{split_paths, var_os};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::output::failure::{BAD_SETTINGS, Failure};
use crate::settings::liquibase::{Liquibase, is_launcher};

pub fn refuse_plugin(liquibase: &Liquibase, command: &[OsString]) -> Result<(), Failure> {
    let homes = var_os("LIQUIBASE_HOME").map(PathBuf::from).or_else(|| launcher_folder(command));
    let folders = ["lib", "internal/lib", "internal/extensions"];
    let mut places =
        homes.iter().flat_map(|home| folders.map(|folder| home.join(folder))).collect::<Vec<_>>();
    places.push("liquibase_libs".into());
    places
        .extend(liquibase.global(&["classpath"]).iter().flat_map(|path| split_paths(&path.value)));
    let inside = |place: &PathBuf| {
        place.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
    };
    match places.iter().flat_map(inside).chain(places.clone()).find(|path| is_plugin(path)) {
        None => Ok(()),
        Some(jar) => Err(Failure::new(
            BAD_SETTINGS,
            format!(
                "Liquibase has the liquibase-sessionlock plugin, and would wait for dblock's own lock: {}\n  \
                 help: remove the jar, or run Liquibase without dblock; the two exclude each other",
                jar.display()
            ),
        )),
    }
}

fn is_plugin(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.contains("sessionlock") && name.ends_with(".jar")
}

fn launcher_folder(command: &[OsString]) -> Option<PathBuf> {
    let program = Path::new(command.first().filter(|_| is_launcher(command))?);
    let found = match program.components().count() {
        1 => split_paths(&var_os("PATH")?)
            .map(|folder| folder.join(program))
            .find(|path| path.is_file())?,
        _ => program.to_owned(),
    };
    Some(found.canonicalize().ok()?.parent()?.to_owned())
}
