//! Maven does not start Liquibase's launcher, so only COMMAND's words show what it will migrate.

use crate::output::failure::{BAD_SETTINGS, Failure};
use crate::settings::Settings;
use crate::settings::liquibase::Liquibase;

/// Inside a shell line, a property is hidden from the settings, which then find some other URL.
pub fn refuse_hidden_url(liquibase: &Liquibase, settings: &Settings) -> Result<(), Failure> {
    let Some(found) = liquibase.of_command("url") else { return Ok(()) };
    if settings.layers.get("url").is_none_or(|url| url.source != found.source) {
        return Ok(());
    }
    let properties = [
        ("-Dliquibase.url=", &*found.value),
        ("-Dliquibase.propertyFile=", "liquibase.properties"),
    ];
    for word in settings.command.iter().map(|word| word.to_string_lossy()) {
        for (property, assumed) in properties {
            let mut values = word.split(property).skip(1).map(first_value);
            if !word.starts_with(property) && values.any(|value| value != assumed) {
                let message = format!(
                    "COMMAND has {property} inside a shell line, so it may not use the URL that dblock would lock\n  \
                     set by {}\n  \
                     help: give dblock the --url that Maven uses, or put `dblock run --liquibase --` straight before `mvn`",
                    found.source
                );
                return Err(Failure::new(BAD_SETTINGS, message));
            }
        }
    }
    Ok(())
}

fn first_value(text: &str) -> &str {
    text.split_whitespace().next().unwrap_or_default().trim_matches(['"', '\'', ';'])
}
