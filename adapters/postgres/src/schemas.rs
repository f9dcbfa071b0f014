//! The catalog's answers to where dblock's tables are, and belong. They need no grant.

use dblock_core::adapter::{Schemas, Statement, Table};

use crate::sql::placeholders;

/// Tables, as `c`, and their schemas, as `n`.
const TABLES: &str =
    "pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace";

pub(crate) const SCHEMAS: Schemas = Schemas {
    find_tables,
    find_spare,
    find_grants,
    list: "SELECT nspname::text FROM pg_catalog.pg_namespace WHERE nspname !~ '^pg_' \
                   AND nspname <> 'information_schema' AND has_schema_privilege(oid, 'USAGE')",
};

fn find_tables(names: &[&str], schemas: &[&str], or_own: bool) -> Statement {
    let values = |first: usize, count: usize| {
        let rows = (first..first + count).map(|position| format!("(${position})"));
        rows.collect::<Vec<_>>().join(", ")
    };
    let sql = format!(
        "SELECT coalesce(s.name, n.nspname::text), t.name FROM {TABLES} \
             JOIN (VALUES {}) t (name) ON c.relname = t.name::name \
             LEFT JOIN (VALUES {}) s (name) ON n.nspname = s.name::name \
             WHERE s.name IS NOT NULL OR ({or_own} AND c.relpersistence <> 't' \
             AND pg_catalog.pg_get_userbyid(c.relowner) = current_user)",
        values(1, names.len()),
        values(names.len() + 1, schemas.len()),
    );
    Statement::inquiry(sql, &[names, schemas].concat())
}

/// An account with a schema of its own and no right to create in the spare one keeps its tables to itself.
/// So whoever else works in its schema has to put them there too. A role with the spare schema's
/// name would get another default schema if that were created.
fn find_spare(spare: &str, default_schema: &str) -> Statement {
    let sql = "SELECT 1 FROM (VALUES (1)) one (row) \
             LEFT JOIN pg_catalog.pg_namespace spare ON spare.nspname = $1::name \
             LEFT JOIN pg_catalog.pg_namespace used ON used.nspname = $2::name AND used.nspname <> 'public' \
             LEFT JOIN pg_catalog.pg_roles tenant ON tenant.oid = used.nspowner AND tenant.rolcanlogin \
             WHERE CASE \
             WHEN spare.oid IS NULL THEN has_database_privilege(current_database(), 'CREATE') \
               AND coalesce(pg_has_role(tenant.oid, current_user, 'USAGE'), true) \
               AND NOT EXISTS (SELECT 1 FROM pg_catalog.pg_roles WHERE rolname = $1::name) \
             WHEN used.oid IS NULL THEN true \
             WHEN tenant.oid IS NOT NULL THEN has_schema_privilege(tenant.oid, spare.oid, 'CREATE') \
             ELSE has_schema_privilege(spare.oid, 'USAGE') \
               OR has_schema_privilege(spare.nspowner, used.oid, 'CREATE') END";
    Statement::inquiry(sql, &[spare, default_schema])
}

/// Without them, another account's `pg_dump` would fail on dblock's schema.
fn find_grants(spare: &str, default_schema: &str) -> Statement {
    let sql = "SELECT format('GRANT USAGE ON SCHEMA %I TO %s', $1::text, who), \
             format('ALTER DEFAULT PRIVILEGES IN SCHEMA %I GRANT %s ON TABLES TO %s', $1::text, what, who) \
             FROM (SELECT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END AS who, \
               string_agg(DISTINCT a.privilege_type, ', ') AS what \
             FROM pg_catalog.pg_default_acl d LEFT JOIN pg_catalog.pg_namespace n ON n.oid = d.defaclnamespace, \
               aclexplode(d.defaclacl) a \
             WHERE d.defaclobjtype = 'r' AND pg_get_userbyid(d.defaclrole) = current_user \
               AND a.grantee <> d.defaclrole AND (n.oid IS NULL OR n.nspname = $2::name) GROUP BY 1) grants";
    Statement::inquiry(sql, &[spare, default_schema])
}

pub(crate) fn find_table(table: &Table) -> Statement {
    Statement::inquiry(
        "SELECT 1 FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace \
             WHERE n.nspname = $1::name AND c.relname = $2::name",
        &[&table.schema, &table.name],
    )
}

pub(crate) fn find_schema(schema: &str) -> Statement {
    Statement::inquiry("SELECT 1 FROM pg_catalog.pg_namespace WHERE nspname = $1::name", &[schema])
}

/// Migration tools do not count the tables of an extension.
pub(crate) fn other_table(schema: &str, names: &[&str]) -> Statement {
    let sql = format!(
        "SELECT 1 FROM {TABLES} WHERE c.relname::text NOT IN ({}) AND n.nspname = ${}::name \
         AND c.relkind IN ('r', 'p') AND NOT EXISTS (SELECT 1 FROM pg_catalog.pg_depend \
         WHERE classid = 'pg_catalog.pg_class'::regclass AND objid = c.oid AND deptype = 'e') LIMIT 1",
        placeholders(names.len()),
        names.len() + 1,
    );
    Statement::inquiry(sql, &[names, &[schema]].concat())
}

pub(crate) fn lock_tables(names: &[&str]) -> Statement {
    let sql = format!(
        "SELECT n.nspname::text, c.relname::text FROM {TABLES} \
         WHERE c.relkind = 'r' AND c.relpersistence <> 't' AND (c.relname::text IN ({}) \
         OR c.oid IN (SELECT attrelid FROM pg_catalog.pg_attribute WHERE attname = 'lockgranted'))",
        placeholders(names.len()),
    );
    Statement::inquiry(sql, names)
}
