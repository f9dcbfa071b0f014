use super::lock::Key;

/// A server's key forms and SQL. The provided methods give standard SQL.
pub trait Dialect: Send + Sync {
    /// The changelog lock's key. Where liquibase-sessionlock has one, it must be the same.
    fn changelog_key(&self, scope: &Scope) -> Key;

    /// The key for a named lock: the [`digest`](super::digest) of `text`, cut to the server's form.
    fn named_key(&self, scope: &Scope, text: &str) -> Key;

    /// Whether the server has one level only, so that a schema is a database, and a key is the whole
    /// server's.
    fn schemas_are_databases(&self) -> bool {
        false
    }

    /// Whether each session has a table of its own under this name, whose rows no other would see.
    fn is_temporary(&self, _: &Table) -> bool {
        false
    }

    /// What is left of a schema's or table's name on a server that silently cuts long ones.
    fn cut_short<'a>(&self, name: &'a str) -> &'a str {
        name
    }

    /// The schema that Liquibase would use for this setting.
    fn fold_schema(&self, schema: &str) -> String {
        schema.to_owned()
    }

    /// The table that Liquibase would use for this setting.
    fn fold_table(&self, table: &str) -> String {
        table.to_owned()
    }

    /// Quotes an identifier.
    fn quote(&self, identifier: &str) -> String {
        format!("\"{}\"", identifier.replace('"', "\"\""))
    }

    /// The table's name for use in SQL.
    fn qualify(&self, table: &Table) -> String {
        format!("{}.{}", self.quote(&table.schema), self.quote(&table.name))
    }

    /// The marker of a statement's parameter, counted from 1.
    fn placeholder(&self, position: usize) -> String;

    /// The markers of that many parameters, with commas between.
    fn placeholders(&self, count: usize) -> String {
        (1..=count).map(|position| self.placeholder(position)).collect::<Vec<_>>().join(", ")
    }

    /// A value for the `LOCKED` column.
    fn boolean(&self, value: bool) -> &'static str {
        if value { "1" } else { "0" }
    }

    /// The expression that Liquibase writes to `LOCKGRANTED`.
    fn now(&self) -> &'static str;

    /// An expression for the server's clock, in whole milliseconds since the Unix epoch.
    fn now_millis(&self) -> &'static str;

    /// Liquibase's columns and primary key for the changelog lock's table.
    fn changelog_columns(&self, table: &Table) -> String;

    /// A column type for that many ASCII characters.
    fn ascii_type(&self, length: usize) -> String {
        format!("VARCHAR({length})")
    }

    /// A column type for that many characters of any script.
    fn unicode_type(&self, length: usize) -> String {
        self.ascii_type(length)
    }

    /// A column type for a 64-bit integer.
    fn bigint_type(&self) -> &'static str {
        "BIGINT"
    }

    /// What to select for a text column that another program may have created, in a type of its choosing.
    fn as_text(&self, column: &str) -> String {
        column.to_owned()
    }

    /// The statement that creates a table.
    fn create_table(&self, table: &Table, columns: &str) -> String {
        format!("CREATE TABLE {} ({columns})", self.qualify(table))
    }

    /// How many rows one statement may name, in a list of `VALUES` or of conditions. Each has up to
    /// four parameters.
    fn rows_per_statement(&self) -> usize {
        1
    }

    /// What ends an `INSERT` that is to skip a row whose key is taken. A server that logs no error
    /// for a duplicate needs nothing.
    fn skip_duplicates(&self) -> &'static str {
        ""
    }

    /// What follows `ORDER BY` in a query that is to give at most `count` rows.
    fn first_rows(&self, count: usize) -> String {
        format!("OFFSET 0 ROWS FETCH NEXT {count} ROWS ONLY")
    }

    /// An expression for the whole seconds since `LOCKGRANTED`, which [`now`](Self::now) wrote.
    fn seconds_since_granted(&self) -> Option<&'static str> {
        None
    }

    /// A query that gives the id, the client's address and the running statement of each of these
    /// sessions, and may add its account.
    fn activity(&self, _sessions: &[&str]) -> Option<Statement> {
        None
    }

    /// The queries by which the statements of a dead run are found, with no tag.
    fn sessions(&self) -> Option<&dyn Sessions> {
        None
    }

    /// A query that gives a row if the table exists, and no error if it does not.
    fn find_table(&self, table: &Table) -> Statement;

    /// The same for a schema, on a server where `CREATE SCHEMA name` makes one.
    fn find_schema(&self, _schema: &str) -> Option<Statement> {
        None
    }

    /// Whether [`find_table`](Self::find_table) misses a table that the account has no right on.
    fn hides_tables(&self) -> bool {
        false
    }

    /// A query that gives a row if `schema` has a table with none of these names, by which a
    /// migration tool would see that it is not empty. Without it, dblock's table may be the first.
    fn find_other_table(&self, _schema: &str, _names: &[&str]) -> Option<Statement> {
        None
    }

    /// A query that gives the schema and the name of every table in reach that has one of these
    /// names, or has Liquibase's column `LOCKGRANTED`. Without it, `status` looks in one schema.
    fn list_tables(&self, _names: &[&str]) -> Option<Statement> {
        None
    }

    /// The queries of a server that has a search path, and room for a schema of dblock's own.
    fn schemas(&self) -> Option<&dyn Schemas> {
        None
    }

    /// On a database that [is a file](super::Server::is_file): the schema that stands for another
    /// file beside it, where session locks can be reported.
    fn schema_beside(&self) -> Option<&'static str> {
        None
    }
}

/// See [`Dialect::sessions`]. Times are as [`Dialect::now_millis`] gives them.
pub trait Sessions: Sync {
    /// A query that needs no grant, and gives one row: this session's account and address, a name for
    /// the server that changes with a failover, the time of the server's start, and the time.
    fn find_own(&self) -> Statement;

    /// A query that gives a row for each client's session in sight, this one included:
    ///
    /// 1. its id, its [incarnation](super::Peer::incarnation), its account and its address;
    /// 2. the client's port, which may be NULL. Without it, only a tag gets the session ended;
    /// 3. the time of its login. If that is NULL for all, ids rise and are not used twice;
    /// 4. the earliest and the latest time at which its statement may have begun. They are NULL if it is idle,
    ///    is this session, or is one of dblock's waits for a lock;
    /// 5. the time since which it may have run statements with no word from its client, or 0 if that is unknown;
    /// 6. the time.
    fn list(&self) -> Statement;

    /// Where the list shows each statement of a stored routine as a new one: a query that gives a row
    /// if this session seems to be in a routine.
    fn find_in_routine(&self, _session: &str) -> Option<Statement> {
        None
    }

    /// A query that gives the id of each other session that a killed run may have left at work in this
    /// schema. It is asked when dblock's table is missing, so it must spare most neighbours of a first run.
    fn find_leftovers(&self, _schema: &str) -> Option<Statement> {
        None
    }
}

/// See [`Dialect::schemas`].
pub trait Schemas: Sync {
    /// A query that gives the schema and the name, both as they are given here, of each table with
    /// one of these names in one of these schemas. With `or_own`, of the account's in any schema too.
    fn find_tables(&self, names: &[&str], schemas: &[&str], or_own: bool) -> Statement;

    /// A query that gives a row if tables for work in `default_schema` belong in the schema `spare`.
    /// Every account that works there must get the same answer, once `spare` exists.
    fn find_spare(&self, spare: &str, default_schema: &str) -> Statement;

    /// A query that gives the statements by which the account's new tables in `spare` get the rights
    /// that they would get in `default_schema`.
    fn find_grants(&self, spare: &str, default_schema: &str) -> Statement;

    /// A query that gives the name of each schema that the account may use.
    fn list(&self) -> Statement;
}

/// Where a locker's keys and tables belong, with the settings applied and letter case folded.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scope {
    /// The database that the session is in.
    pub database: String,
    /// The default schema.
    pub schema: String,
    /// The changelog lock's table.
    pub table: Table,
}

impl Scope {
    /// The scope with these parts.
    pub fn new(database: &str, schema: &str, table: Table) -> Self {
        Self { database: database.to_owned(), schema: schema.to_owned(), table }
    }
}

/// A table's exact name, unquoted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Table {
    /// Its schema.
    pub schema: String,
    /// Its name.
    pub name: String,
}

impl Table {
    /// The table of this name in this schema.
    pub fn new(schema: &str, name: &str) -> Self {
        Self { schema: schema.to_owned(), name: name.to_owned() }
    }
}

/// SQL with its parameters, which are all text.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Statement {
    /// The SQL, with [`Dialect::placeholder`] markers in rising order.
    pub sql: String,
    /// A value for each marker.
    pub parameters: Vec<String>,
    /// It is an `INSERT`, `UPDATE` or `DELETE` of a session lock's report, which a crash may undo
    /// without harm. So the commit need not wait for the disk.
    pub is_report: bool,
    /// It is a waiter's query, whose answer may be out of date. It should not get in the way of the
    /// holder's work even for an instant.
    pub is_glance: bool,
}

impl Statement {
    /// `sql`, with these parameters.
    pub fn new(sql: impl Into<String>, parameters: &[&str]) -> Self {
        Self {
            sql: sql.into(),
            parameters: parameters.iter().map(|&parameter| parameter.to_owned()).collect(),
            is_report: false,
            is_glance: false,
        }
    }
}
