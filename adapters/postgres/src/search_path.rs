//! Reads the `search_path` setting, which also names schemas that do not exist yet.

/// The schemas of `setting`, in order and as the server would spell them.
pub(crate) fn parse(setting: &str, user: &str) -> Vec<String> {
    let (mut names, mut name, mut is_quoted) = (Vec::new(), String::new(), false);
    let mut characters = setting.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '"' if is_quoted && characters.next_if_eq(&'"').is_some() => name.push('"'),
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => name.push(character),
            ',' => names.push(std::mem::take(&mut name)),
            _ if character.is_ascii_whitespace() => {}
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
        assert_eq!(parse(r#""""#, "app"), [""; 0]);
    }
}
