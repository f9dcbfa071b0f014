//! Reads the `search_path` setting, which also names schemas that do not exist yet.

use dblock_core::adapter::Fault;
use tokio_postgres::Client;

use crate::sql::{MAX_NAME_BYTES, literal};
use crate::wire::last_row;

pub(crate) const FIRST_LASTING_SCHEMA: &str = "SELECT name FROM unnest(current_schemas(false)) \
     WITH ORDINALITY AS path (name, place) WHERE name !~ '^pg_temp' ORDER BY place LIMIT 1";

/// The server cuts a long name short, at a place that depends on its encoding, so it is asked.
pub(crate) async fn cut_long_names(client: &Client, schemas: &mut [String]) -> Result<(), Fault> {
    let may_be_long = |schema: &&mut String| schema.len() > MAX_NAME_BYTES || !schema.is_ascii();
    for schema in schemas.iter_mut().filter(may_be_long) {
        let row = last_row(client, &format!("SELECT {}::name", literal(schema))).await?;
        *schema = row.into_iter().flatten().collect();
    }
    Ok(())
}

/// The default schema of a session that has none: the one that the work is most likely to create.
/// The stock path starts with the user's own, which hardly anyone does.
pub(crate) fn schema_to_be(path: &[String], user: &str) -> Option<String> {
    path.iter().find(|schema| *schema != user).or(path.first()).cloned()
}

/// The schemas of `setting`, in order and as the server would spell them.
pub(crate) fn parse(setting: &str, user: &str) -> Vec<String> {
    let (mut names, mut name, mut is_quoted) = (Vec::new(), String::new(), false);
    let mut characters = setting.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '"' if is_quoted && characters.next_if_eq(&'"').is_some() => name.push('"'),
            '"' if is_quoted || name.is_empty() => is_quoted = !is_quoted,
            _ if is_quoted => name.push(character),
            ',' => names.push(std::mem::take(&mut name)),
            _ if character.is_ascii_whitespace() || character == '\x0b' => {}
            _ => name.push(character.to_ascii_lowercase()),
        }
    }
    names.push(name);
    let mut schemas = Vec::new();
    for name in names {
        let schema = if name == "$user" { user.to_owned() } else { name };
        // No account can create a schema whose name starts with `pg_`.
        if !schema.is_empty() && !schema.starts_with("pg_") && !schemas.contains(&schema) {
            schemas.push(schema);
        }
    }
    schemas
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn names_are_read_as_the_server_reads_them() {
        assert_eq!(parse(r#""$user", public"#, "App"), ["App", "public"]);
        assert_eq!(parse(r#"Shop,"a,""b" , pg_temp,shop"#, "app"), ["shop", "a,\"b"]);
        assert_eq!(parse(r#"a"B,public"#, "app"), ["a\"b", "public"]);
        assert_eq!(parse("\t\x0bshop\n", "app"), ["shop"]);
        assert_eq!(parse(r#""""#, "app"), [""; 0]);
    }
}
