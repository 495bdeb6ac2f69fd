//! PostgreSQL's wording and types.

use landfall_core::{Abilities, Access, ColumnDef, Type, Value};

use crate::Options;
use crate::server::{Catalogued, Dialect, Grain, Name, Native, Retyped};

#[derive(Debug)]
pub(super) struct Postgres;

/// What a `numeric` with no declared scale is taken to be, in a table that Landfall did not create.
const UNSCALED: Type = Type::Decimal(38, 18);

/// The name in the catalogue of the type that holds a [`Type`] with no conversion.
pub(super) fn base_name(ty: Type) -> &'static str {
    match ty {
        Type::Empty | Type::Text => "text",
        Type::Integer => "int8",
        Type::Float => "float8",
        Type::Decimal(..) => "numeric",
        Type::Boolean => "bool",
        Type::Date => "date",
        Type::Time => "time",
        Type::Timestamp => "timestamp",
        Type::TimestampUtc => "timestamptz",
        Type::Duration => "interval",
        Type::Guid => "uuid",
        Type::Binary => "bytea",
    }
}

/// Makes the server give up on locks, and on a client that has gone, within about the time that the client would.
fn limits(options: &Options) -> String {
    let millis = |limit: std::time::Duration| limit.as_millis().clamp(1, i32::MAX as u128);
    let (busy, reply) = (millis(options.busy_timeout), millis(options.reply_timeout));
    format!(
        "SET LOCAL lock_timeout = {busy}; SET LOCAL idle_in_transaction_session_timeout = {reply};
        SET LOCAL tcp_keepalives_idle = 30; SET LOCAL tcp_keepalives_interval = 10; SET LOCAL tcp_keepalives_count = 6"
    )
}

impl Dialect for Postgres {
    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    fn fit_name(&self, name: &str) -> String {
        // Every table has these columns already.
        let is_system =
            ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"].iter().any(|system| name.eq_ignore_ascii_case(system));
        if is_system { format!("{name}_") } else { Name::shortened(name, 63, char::len_utf8) }
    }

    fn abilities(&self) -> Abilities {
        let mut abilities = Abilities::default();
        // An index entry can have 2,704 bytes. A temporary table needs one column more than its table.
        (abilities.longest_key, abilities.most_columns, abilities.holds_infinity) = (2000, 1599, true);
        abilities
    }

    fn begin(&self, access: Access, options: &Options) -> String {
        let begin = match access {
            Access::Read => "BEGIN ISOLATION LEVEL REPEATABLE READ",
            // It must see what was committed while it waited for the lock. Keys are staged in index order, so probing
            // the index is hardly random, and costs less than hashing the table or compiling the query.
            _ => {
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET CONSTRAINTS ALL IMMEDIATE; SET LOCAL jit = off;
                SET LOCAL random_page_cost = 1; SET LOCAL default_statistics_target = 10"
            }
        };
        format!("{begin}; {}", limits(options))
    }

    fn begin_source(&self, _: bool, options: &Options) -> String {
        // It is idle while the last rows are on their way, and holds no lock of Landfall's.
        format!("BEGIN; {}; SET LOCAL idle_in_transaction_session_timeout = 0", limits(options))
    }

    fn roll_back(&self) -> &'static str {
        "ROLLBACK"
    }

    fn schema_of(&self) -> &'static str {
        "SELECT coalesce((SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = to_regclass($1)), current_schema())::text"
    }

    fn try_lock(&self, lock: u64) -> String {
        format!("SELECT pg_try_advisory_xact_lock({})", lock >> 1)
    }

    fn savepoint(&self, name: &str) -> String {
        format!("SAVEPOINT {name}")
    }

    fn roll_back_to(&self, name: &str) -> String {
        format!("ROLLBACK TO SAVEPOINT {name}")
    }

    fn release(&self, name: &str) -> Option<String> {
        Some(format!("RELEASE SAVEPOINT {name}"))
    }

    fn catalogue(&self) -> &'static str {
        "SELECT a.attname::text, CASE WHEN b.typtype = 'e' THEN 'enum' ELSE b.typname::text END,
            CASE WHEN c.relkind IN ('r', 'p') AND NOT c.relrowsecurity AND NOT c.relhasrules AND t.oid = b.oid AND b.typtype = 'b' AND b.typname <> 'citext'
                THEN '' ELSE format_type(b.oid, -1) END,
            (CASE WHEN t.oid = b.oid THEN a.atttypmod ELSE t.typtypmod END)::int8, 0::int8, 0::int8, NOT a.attnotnull,
            a.attgenerated <> '' OR a.attidentity = 'a', b.typname = 'citext' OR NOT coalesce(l.collisdeterministic, true),
            coalesce(pg_get_serial_sequence($1, a.attname), (SELECT min(s.oid::regclass::text) FROM pg_attrdef f
                JOIN pg_depend d ON d.classid = 'pg_attrdef'::regclass AND d.objid = f.oid AND d.refclassid = 'pg_class'::regclass
                JOIN pg_class s ON s.oid = d.refobjid AND s.relkind = 'S'
                WHERE f.adrelid = a.attrelid AND f.adnum = a.attnum AND pg_get_expr(f.adbin, f.adrelid) LIKE 'nextval(%::regclass)'))
        FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid JOIN pg_type t ON t.oid = a.atttypid
            JOIN pg_type b ON b.oid = CASE WHEN t.typtype = 'd' THEN t.typbasetype ELSE t.oid END
            LEFT JOIN pg_collation l ON l.oid = a.attcollation
        WHERE a.attrelid = (SELECT r.oid FROM pg_class r JOIN pg_namespace n ON n.oid = r.relnamespace
                WHERE n.nspname = (parse_ident($1))[1]::name AND r.relname = (parse_ident($1))[2]::name)
            AND a.attnum > 0 AND NOT a.attisdropped
        ORDER BY a.attnum"
    }

    fn native(&self, column: Catalogued) -> Native {
        // A modifier is -1 if there is none. Lengths and precisions have four added to them.
        let (size, digits) = (column.modifier - 4, Grain::of_digits(column.modifier));
        let length = usize::try_from(size).map_or(Grain::Full, Grain::Length);
        let declared = || format!("decimal({},{})", size >> 16, size & 0xffff).parse().ok().filter(|_| size >= 0);
        let (ty, grain, read_as) = match column.base.as_str() {
            "text" | "name" => (Type::Text, Grain::Full, ""),
            "varchar" => (Type::Text, length, ""),
            "bpchar" => (Type::Text, length, "::text"),
            "enum" | "citext" | "json" | "jsonb" | "xml" | "inet" | "cidr" | "macaddr" => {
                (Type::Text, Grain::Full, "::text")
            }
            "int2" | "int4" | "int8" => (Type::Integer, Grain::Full, ""),
            "float4" => (Type::Float, Grain::Single, ""),
            "float8" => (Type::Float, Grain::Full, ""),
            "numeric" => (declared().unwrap_or(UNSCALED), Grain::Full, ""),
            "money" => (Type::Decimal(19, 2), Grain::Full, "::numeric"),
            "bool" => (Type::Boolean, Grain::Full, ""),
            "date" => (Type::Date, Grain::Full, ""),
            "time" => (Type::Time, digits, ""),
            "timestamp" => (Type::Timestamp, digits, ""),
            "timestamptz" => (Type::TimestampUtc, digits, ""),
            // One that is limited to some fields, such as whole days, would cut what it is given.
            "interval" if column.modifier < 0 => (Type::Duration, Grain::Full, ""),
            "uuid" => (Type::Guid, Grain::Full, ""),
            "bytea" => (Type::Binary, Grain::Full, ""),
            _ => return Native { column, ..Native::default() },
        };
        let cast = if column.detail.is_empty() { &column.base } else { &column.detail };
        let write_as = if read_as.is_empty() { String::new() } else { format!("::{cast}") };
        Native {
            ty: Some(ty),
            unscaled: column.base == "numeric" && declared().is_none(),
            grain,
            read_as: ("", read_as),
            write_as,
            column,
        }
    }

    fn as_text(&self, column: &Catalogued) -> (&'static str, &'static str) {
        if column.base.starts_with('_') { ("to_json(", ")::text") } else { ("", "::text") }
    }

    fn primary_key(&self) -> &'static str {
        "SELECT attname::text FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
        WHERE conrelid = to_regclass($1) AND contype = 'p' ORDER BY attnum"
    }

    fn self_references(&self) -> &'static str {
        "SELECT conname::text, c.attname::text, p.attname::text
        FROM pg_constraint CROSS JOIN unnest(conkey, confkey) k (child, parent)
            JOIN pg_attribute c ON c.attrelid = conrelid AND c.attnum = child
            JOIN pg_attribute p ON p.attrelid = conrelid AND p.attnum = parent
        WHERE conrelid = to_regclass($1) AND confrelid = conrelid AND contype = 'f'"
    }

    fn parents(&self) -> &'static str {
        "SELECT nspname::text, relname::text FROM pg_constraint JOIN pg_class c ON c.oid = confrelid
         JOIN pg_namespace n ON n.oid = relnamespace WHERE conrelid = to_regclass($1) AND contype = 'f'"
    }

    fn triggers(&self) -> &'static str {
        "SELECT relname::text FROM pg_class c WHERE oid = to_regclass($1) AND (relhasrules OR row_security_active(oid) OR EXISTS (
            SELECT FROM pg_trigger WHERE NOT tgisinternal AND (tgrelid = c.oid OR tgrelid IN (SELECT relid FROM pg_partition_tree(c.oid)))))"
    }

    fn check_unfiltered(&self, query: &str, _: Option<&str>) -> Option<String> {
        Some(format!("SET LOCAL row_security = off; EXPLAIN SELECT FROM (\n{query}\n) q"))
    }

    fn catch_up(&self, sequence: &str, highest: i64) -> Option<String> {
        Some(format!(
            "SELECT setval(seqrelid, least({highest}, seqmax)) FROM pg_sequence WHERE seqrelid = E'{}'::regclass
                AND CASE WHEN seqincrement > 0 THEN {highest} > coalesce(pg_sequence_last_value(seqrelid), seqstart - 1) END",
            sequence.replace('\\', r"\\").replace('\'', "''")
        ))
    }

    fn respelt(&self, staged: &str, native: &Native) -> Option<(String, Option<String>)> {
        let base =
            ["jsonb", "inet", "cidr", "macaddr", "bpchar"].into_iter().find(|base| *base == native.column.base)?;
        // Text that the type does not take stays as it is, to be refused when it is written.
        let function = format!(
            "CREATE OR REPLACE FUNCTION pg_temp._landfall_{base}(text) RETURNS text LANGUAGE plpgsql
            AS 'BEGIN RETURN $1::{base}::text; EXCEPTION WHEN data_exception OR program_limit_exceeded THEN RETURN $1; END'"
        );
        Some((format!("pg_temp._landfall_{base}({staged})"), Some(function)))
    }

    fn column_type(&self, column: &ColumnDef, is_key: bool) -> String {
        match column.ty {
            Type::Decimal(precision, scale) if !column.inferred => format!("numeric({precision},{scale})"),
            // Comparing bytes is fastest, and an index in that order outlives changes to the system's locales.
            Type::Text if is_key => r#"text COLLATE "C""#.into(),
            ty => base_name(ty).into(),
        }
    }

    fn index_nulls(&self, table: &str, column: &str) -> Option<String> {
        Some(format!("CREATE INDEX ON {table} ({column}) WHERE {column} IS NULL"))
    }

    fn index_scope(&self, table: &str, columns: &str) -> String {
        format!("CREATE INDEX ON {table} ({columns})")
    }

    fn table_options(&self) -> &'static str {
        // With room on its page, an updated row needs no new index entry.
        " WITH (fillfactor = 90)"
    }

    fn add_column(&self) -> &'static str {
        "ADD COLUMN"
    }

    fn retype(&self, change: &Retyped<'_>) -> Vec<String> {
        let Retyped { table, column, from, to, values, .. } = change;
        let (ty, base) = (self.column_type(to, false), base_name(to.ty));
        let values = values
            .map_or_else(|| format!("{}::{base}", if *from == Type::Empty { "NULL" } else { column }), String::from);
        vec![format!("ALTER TABLE {table} ALTER COLUMN {column} TYPE {ty} USING {values}")]
    }

    fn temporary(&self, number: usize, columns: &[(String, Type)]) -> (String, String) {
        let columns: Vec<_> = columns.iter().map(|(name, ty)| format!("{name} {}", base_name(*ty))).collect();
        let name = format!("pg_temp._landfall_stage_{number}");
        let create = format!("CREATE TEMPORARY TABLE {name} ({}) ON COMMIT DROP", columns.join(", "));
        (name, create)
    }

    fn update(&self, table: &str, stage: &str, assignments: &str, condition: &str) -> String {
        format!("UPDATE {table} t SET {assignments} FROM {stage} s WHERE {condition}")
    }

    fn delete(&self, table: &str, stage: &str, condition: &str) -> String {
        format!("DELETE FROM {table} t USING {stage} s WHERE {condition}")
    }

    fn insert(&self, table: &str, columns: &str, select: &str, sets_identity: bool) -> String {
        format!(
            "INSERT INTO {table} ({columns}) {}{select}",
            if sets_identity { "OVERRIDING SYSTEM VALUE " } else { "" }
        )
    }

    fn equal(&self, stored: &str, staged: &str, native: &Native) -> String {
        format!("{stored} = {staged}{}", native.write_as)
    }

    fn would_alter(&self, _: &str, _: &Native) -> Option<String> {
        None
    }

    fn cannot_hold(&self, value: Value<'_>) -> Option<&'static str> {
        matches!(value, Value::Text(text) if text.as_bytes().contains(&0))
            .then_some("PostgreSQL cannot store text with a NUL character")
    }

    fn cursor_parameter(&self, _: &Native) -> &'static str {
        "$1"
    }

    fn now(&self) -> &'static str {
        "now()"
    }

    fn oldest_open(&self, _: &Native) -> Option<&'static str> {
        None
    }
}
