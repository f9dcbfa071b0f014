//! Only Liquibase's real invocation shows what it will migrate: a script may add a flag, export a
//! variable or change folder. So its launcher first calls [`crate::commands::check_liquibase`].
//!
//! The launcher is a bash script, and bash runs the file that `BASH_ENV` names before any script.
//! That finds the launcher under any path, and changes none of Liquibase's settings.

use std::env;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use dblock::adapter::digest;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::environment::Environment;
use super::grant::Grant;
use crate::settings::layers::Layers;
use crate::settings::liquibase::is_launcher;
use crate::settings::{DECIDES_THE_LOCK, Settings};

/// dblock's first argument for that call. The invocation follows it.
pub const FLAG: &str = "--check-liquibase";
const VARIABLE: &str = "DBLOCK_ENCLOSING_LIQUIBASE";

/// What the check must know of the run.
#[derive(Serialize, Deserialize)]
pub struct Locked {
    pub fingerprint: [u8; 32],
    /// With `--url`, the user has said which database it is.
    pub has_url_flag: bool,
    /// The host descriptions for a Liquibase that prints a script, and for any other. COMMAND itself
    /// needs neither.
    pub script_mark: Option<String>,
    pub stamp: Option<String>,
}

impl Locked {
    pub fn inherited() -> Option<Self> {
        serde_json::from_str(&env::var(VARIABLE).ok()?).ok()
    }
}

/// Equal for settings that give the same lock. It is a hash, since a URL may hold a password.
pub fn fingerprint(layers: &Layers) -> [u8; 32] {
    let values = DECIDES_THE_LOCK.iter().map(|name| layers.text(name)).collect::<Vec<_>>();
    // SQLite's path may be relative.
    let is_file = layers.text("url").is_some_and(|url| url.contains("sqlite:"));
    let folder = env::current_dir().ok().filter(|_| is_file);
    digest(&format!("{values:?} {folder:?}"))
}

/// The file that this gives must last as long as COMMAND. It holds no secret.
pub fn install(
    settings: &Settings,
    environment: &mut Environment,
    grant: &Grant,
) -> io::Result<NamedTempFile> {
    // A script may read `$_` to learn whether it was sourced, so that is put back.
    let mut script = b": \"${_dblock_last=$_}\"\n".to_vec();
    script.extend(users_own_hook());
    let dblock = quoted(&env::current_exe()?.to_string_lossy());
    // The last of two values counts.
    let describe_host = r#"[ -z "$_dblock_host" ] || export JAVA_OPTS="${JAVA_OPTS-} -Dliquibase.hostDescription=$_dblock_host""#;
    let check = format!(
        r#"trap - DEBUG; case ${{0##*/}} in liquibase) _dblock_host=$({dblock} {FLAG} "$0" "$@" < /dev/null) || exit; {describe_host};; esac; : "$_dblock_last""#
    );
    // Before bash 5.2, `$0` is not the script's name until its first command, where this trap fires.
    script.extend(format!("trap {} DEBUG\n", quoted(&check)).bytes());
    let file = write_temporary(&script)?;

    // What COMMAND leaves running outlives the file, and must not run a stranger's in its place.
    let path = quoted(&file.path().to_string_lossy());
    environment.set("BASH_ENV", format!("$(test -O {path} && printf %s {path})"));
    let has_url_flag = settings.layers.is_from_flag("url");
    let [script_mark, stamp] = [&grant.script_mark, &grant.host_description]
        .map(|text| text.clone().filter(|_| !is_launcher(&settings.command)));
    let fingerprint = fingerprint(&settings.layers);
    let locked = Locked { fingerprint, has_url_flag, script_mark, stamp };
    environment.set(VARIABLE, serde_json::to_string(&locked)?);
    Ok(file)
}

/// bash expands the name as it would between double quotes, and a leading tilde too.
fn users_own_hook() -> Vec<u8> {
    let Some(name) = env::var_os("BASH_ENV") else { return Vec::new() };
    let (home, name) = match name.as_bytes().strip_prefix(b"~/") {
        Some(rest) => ("~/", rest),
        None => ("", name.as_bytes()),
    };
    let file = [home.as_bytes(), b"\"", name, b"\""].concat();
    [b"if [ -e ".as_slice(), &file, b" ]; then . ", &file, b"; fi\n"].concat()
}

fn write_temporary(contents: &[u8]) -> io::Result<NamedTempFile> {
    let write = |folder: &Path| {
        let mut file = tempfile::Builder::new().prefix("dblock-").tempfile_in(folder)?;
        file.as_file_mut().write_all(contents).map(|()| file)
    };
    let folder = env::temp_dir();
    write(&folder).map_err(|error| {
        io::Error::other(format!(
            "cannot make a temporary file in {}: {error}\n  \
             help: set TMPDIR to a writable folder with room in it",
            folder.display()
        ))
    })
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
