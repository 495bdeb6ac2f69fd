//! SQL Server's wording and types. Everything here is plain T-SQL of SQL Server 2016.

use landfall_core::{Abilities, Access, ColumnDef, SECOND, Type, Value};

use crate::Options;
use crate::server::{Catalogued, Dialect, Grain, Name, Native, Retyped};

#[derive(Debug)]
pub(super) struct SqlServer;

const EXACT: &str = "COLLATE Latin1_General_100_BIN2";

/// The columns of a query, which is its parameter, or else one row with the server's error in place of a collation, and no type.
pub(super) const DESCRIBE_QUERY: &str =
    "SELECT name, COALESCE(TYPE_NAME(system_type_id), user_type_name), COALESCE(collation_name, error_message),
        CAST(max_length AS bigint),
        CAST([precision] AS bigint), CAST(scale AS bigint), is_nullable, CAST(0 AS bit), CAST(0 AS bit), N''
    FROM sys.dm_exec_describe_first_result_set(@P1, NULL, 0) ORDER BY column_ordinal";

/// Bulk loads go only to columns of these types, whose encoding has no variants. Times have seven digits there,
/// because the driver declares them so.
fn type_name(ty: Type, time_digits: u8) -> String {
    match ty {
        Type::Empty | Type::Text => "nvarchar(max)".into(),
        Type::Integer => "bigint".into(),
        Type::Float => "float".into(),
        Type::Decimal(precision, scale) => format!("decimal({precision},{scale})"),
        Type::Boolean => "bit".into(),
        Type::Date => "date".into(),
        Type::Time => format!("time({time_digits})"),
        Type::Timestamp => format!("datetime2({time_digits})"),
        Type::TimestampUtc => format!("datetimeoffset({time_digits})"),
        // There is no type for a length of time.
        Type::Duration => "nvarchar(32)".into(),
        Type::Guid => "uniqueidentifier".into(),
        Type::Binary => "varbinary(max)".into(),
    }
}

fn literal(text: &str) -> String {
    format!("N'{}'", text.replace('\'', "''"))
}

fn lock_timeout(options: &Options) -> String {
    format!("SET LOCK_TIMEOUT {}", options.busy_timeout.as_millis().min(i32::MAX as u128))
}

impl Dialect for SqlServer {
    fn quote(&self, name: &str) -> String {
        format!("[{}]", name.replace(']', "]]"))
    }

    fn fit_name(&self, name: &str) -> String {
        Name::shortened(name, 128, char::len_utf16)
    }

    fn abilities(&self) -> Abilities {
        let mut abilities = Abilities::default();
        // A clustered key has at most 900 bytes, and a byte of UTF-8 becomes at most two.
        // A temporary table needs one column more than its table.
        (abilities.longest_key, abilities.most_columns) = (400, 1023);
        abilities
    }

    fn begin(&self, _: Access, options: &Options) -> String {
        // With XACT_ABORT on, one refused row would end the transaction. With ANSI_WARNINGS off, text would be cut.
        format!(
            "SET XACT_ABORT OFF; SET ANSI_WARNINGS ON; {}; SET TRANSACTION ISOLATION LEVEL READ COMMITTED; BEGIN TRANSACTION",
            lock_timeout(options)
        )
    }

    fn begin_source(&self, is_whole: bool, options: &Options) -> String {
        // Without row versions, READ COMMITTED can miss a row that moves, and a snapshot would then delete it.
        let stable =
            "IF EXISTS (SELECT 1 FROM sys.databases WHERE name = DB_NAME() AND is_read_committed_snapshot_on = 1)
                SET TRANSACTION ISOLATION LEVEL READ COMMITTED
            ELSE IF EXISTS (SELECT 1 FROM sys.databases WHERE name = DB_NAME() AND snapshot_isolation_state = 1)
                SET TRANSACTION ISOLATION LEVEL SNAPSHOT
            ELSE SET TRANSACTION ISOLATION LEVEL SERIALIZABLE;";
        format!(
            "SET XACT_ABORT OFF; {}; {} BEGIN TRANSACTION",
            lock_timeout(options),
            if is_whole { stable } else { "" }
        )
    }

    fn roll_back(&self) -> &'static str {
        "IF @@TRANCOUNT > 0 ROLLBACK TRANSACTION"
    }

    fn schema_of(&self) -> &'static str {
        "SELECT COALESCE(OBJECT_SCHEMA_NAME(OBJECT_ID(@P1)), SCHEMA_NAME())"
    }

    fn try_lock(&self, lock: u64) -> String {
        format!(
            "DECLARE @result int;
            EXEC @result = sp_getapplock @Resource = N'landfall {lock:x}', @LockMode = 'Exclusive', @LockOwner = 'Transaction', @LockTimeout = 0;
            IF @result = -999 THROW 50000, 'sp_getapplock was called wrongly', 1;
            SELECT CAST(CASE WHEN @result >= 0 THEN 1 ELSE 0 END AS bit)"
        )
    }

    fn savepoint(&self, name: &str) -> String {
        format!("SAVE TRANSACTION {name}")
    }

    fn roll_back_to(&self, name: &str) -> String {
        format!("ROLLBACK TRANSACTION {name}")
    }

    fn release(&self, _: &str) -> Option<String> {
        None
    }

    fn catalogue(&self) -> &'static str {
        "SELECT name, COALESCE(TYPE_NAME(system_type_id), TYPE_NAME(user_type_id)), collation_name, CAST(max_length AS bigint),
            CAST([precision] AS bigint), CAST(scale AS bigint), is_nullable,
            CAST(CASE WHEN is_identity = 1 OR is_computed = 1 OR system_type_id = 189 OR generated_always_type > 0 THEN 1 ELSE 0 END AS bit),
            CAST(CASE WHEN CAST(COLLATIONPROPERTY(collation_name, 'ComparisonStyle') AS int) & 1 = 1 THEN 1 ELSE 0 END AS bit), N''
        FROM sys.columns WHERE object_id = OBJECT_ID(@P1) ORDER BY column_id"
    }

    fn native(&self, column: Catalogued) -> Native {
        // The length is in bytes, and -1 for `max`.
        let length =
            |unit: usize| usize::try_from(column.modifier).map_or(Grain::Full, |bytes| Grain::Length(bytes / unit));
        let (digits, plain) = (Grain::of_digits(column.scale), ("", ""));
        // The driver decodes neither the DOS code pages nor UTF-8.
        let needs_unicode =
            ["_CP437_", "_CP850_", "_UTF8"].iter().any(|page| column.detail.to_uppercase().contains(page));
        let (ty, grain, read_as) = match column.base.as_str() {
            "varchar" if needs_unicode => (Type::Text, length(1), ("CAST(", " AS nvarchar(max))")),
            "char" if needs_unicode => (Type::Text, length(1), ("RTRIM(CAST(", " AS nvarchar(max)))")),
            "nvarchar" | "sysname" => (Type::Text, length(2), plain),
            "varchar" => (Type::Text, length(1), plain),
            "nchar" => (Type::Text, length(2), ("RTRIM(", ")")),
            "char" => (Type::Text, length(1), ("RTRIM(", ")")),
            "ntext" | "text" | "xml" => (Type::Text, Grain::Full, ("CAST(", " AS nvarchar(max))")),
            "tinyint" | "smallint" | "int" | "bigint" => (Type::Integer, Grain::Full, plain),
            "timestamp" => (Type::Integer, Grain::Full, ("CAST(", " AS bigint)")),
            "real" => (Type::Float, Grain::Single, plain),
            "float" => (Type::Float, Grain::Full, plain),
            "decimal" | "numeric" => (Type::Decimal(column.precision as u8, column.scale as u8), Grain::Full, plain),
            // The driver reads money as a float.
            "money" | "smallmoney" => (Type::Decimal(19, 4), Grain::Full, ("CAST(", " AS decimal(19,4))")),
            "bit" => (Type::Boolean, Grain::Full, plain),
            "date" => (Type::Date, Grain::Full, plain),
            "time" => (Type::Time, digits, plain),
            "datetime2" => (Type::Timestamp, digits, plain),
            "datetime" => (Type::Timestamp, Grain::ThreeHundredths, plain),
            "smalldatetime" => (Type::Timestamp, Grain::Micros(60 * SECOND), plain),
            "datetimeoffset" => (Type::TimestampUtc, digits, plain),
            "uniqueidentifier" => (Type::Guid, Grain::Full, plain),
            "varbinary" | "binary" => (Type::Binary, length(1), plain),
            "image" => (Type::Binary, Grain::Full, plain),
            _ => return Native { column, ..Native::default() },
        };
        Native { ty: Some(ty), grain, read_as, column, ..Native::default() }
    }

    fn as_text(&self, _: &Catalogued) -> (&'static str, &'static str) {
        ("CAST(", " AS nvarchar(max))")
    }

    fn primary_key(&self) -> &'static str {
        "SELECT COL_NAME(c.object_id, c.column_id) FROM sys.indexes i
            JOIN sys.index_columns c ON c.object_id = i.object_id AND c.index_id = i.index_id
        WHERE i.object_id = OBJECT_ID(@P1) AND i.is_primary_key = 1 AND c.key_ordinal > 0 ORDER BY c.key_ordinal"
    }

    fn self_references(&self) -> &'static str {
        "SELECT OBJECT_NAME(constraint_object_id), COL_NAME(parent_object_id, parent_column_id), COL_NAME(referenced_object_id, referenced_column_id)
        FROM sys.foreign_key_columns WHERE parent_object_id = OBJECT_ID(@P1) AND referenced_object_id = parent_object_id"
    }

    fn parents(&self) -> &'static str {
        "SELECT OBJECT_SCHEMA_NAME(referenced_object_id), OBJECT_NAME(referenced_object_id)
         FROM sys.foreign_keys WHERE parent_object_id = OBJECT_ID(@P1)"
    }

    fn triggers(&self) -> &'static str {
        "SELECT name FROM sys.triggers WHERE parent_id = OBJECT_ID(@P1) AND is_disabled = 0
        UNION ALL SELECT N'policy' FROM sys.security_predicates WHERE target_object_id = OBJECT_ID(@P1)"
    }

    fn check_unfiltered(&self, _: &str, table: Option<&str>) -> Option<String> {
        Some(format!(
            "IF EXISTS (SELECT 1 FROM sys.security_predicates p JOIN sys.security_policies s ON s.object_id = p.object_id
                WHERE p.target_object_id = OBJECT_ID({}) AND p.predicate_type = 0 AND s.is_enabled = 1) RAISERROR('filtered', 16, 1)",
            literal(table?)
        ))
    }

    fn respelt(&self, staged: &str, native: &Native) -> Option<(String, Option<String>)> {
        match native.column.base.as_str() {
            "xml" => Some((format!("COALESCE(CAST(TRY_CAST({staged} AS xml) AS nvarchar(max)), {staged})"), None)),
            "char" | "nchar" => Some((format!("RTRIM({staged})"), None)),
            _ => None,
        }
    }

    fn column_type(&self, column: &ColumnDef, is_key: bool) -> String {
        let is_key = is_key || column.is_scope;
        match column.ty {
            // The usual collations take ax1 and AX1 for one key. An index takes no `max`.
            Type::Text | Type::Empty if is_key => format!("nvarchar(400) {EXACT}"),
            Type::Binary if is_key => "varbinary(200)".into(),
            ty => type_name(ty, 6),
        }
    }

    fn is_spelt(&self, ty: Type) -> bool {
        matches!(ty, Type::Text | Type::Duration)
    }

    fn index_scope(&self, table: &str, columns: &str) -> String {
        format!("CREATE INDEX _landfall_scope ON {table} ({columns})")
    }

    fn add_column(&self) -> &'static str {
        "ADD"
    }

    fn retype(&self, change: &Retyped<'_>) -> Vec<String> {
        let Retyped { table, column, from, to, key, values } = change;
        let (ty, null) = (self.column_type(to, key.is_some()), if to.nullable { "NULL" } else { "NOT NULL" });
        let mut statements = Vec::new();
        // A key column cannot be altered while the key stands.
        statements.extend(key.map(|_| {
            format!(
                "DECLARE @drop nvarchar(max) = {} + (SELECT QUOTENAME(name) FROM sys.key_constraints WHERE type = 'PK' AND parent_object_id = OBJECT_ID({})); EXEC (@drop)",
                literal(&format!("ALTER TABLE {table} DROP CONSTRAINT ")),
                literal(table)
            )
        }));
        // Text does not convert to bytes, even when every value is null.
        if (*from, to.ty) == (Type::Empty, Type::Binary) {
            statements.extend([
                format!("ALTER TABLE {table} DROP COLUMN {column}"),
                format!("ALTER TABLE {table} ADD {column} {ty} {null}"),
            ]);
        } else {
            statements.push(format!("ALTER TABLE {table} ALTER COLUMN {column} {ty} {null}"));
        }
        statements.extend(values.map(|values| format!("UPDATE {table} SET {column} = {values}")));
        statements.extend(key.map(|key| format!("ALTER TABLE {table} ADD PRIMARY KEY ({key})")));
        statements
    }

    fn temporary(&self, number: usize, columns: &[(String, Type)]) -> (String, String) {
        let collation =
            |ty| if matches!(ty, Type::Empty | Type::Text | Type::Duration) { " COLLATE DATABASE_DEFAULT" } else { "" };
        let columns: Vec<_> =
            columns.iter().map(|(name, ty)| format!("{name} {}{} NULL", type_name(*ty, 7), collation(*ty))).collect();
        let name = format!("#landfall_stage_{number}");
        let create = format!("CREATE TABLE {name} ({})", columns.join(", "));
        (name, create)
    }

    fn update(&self, table: &str, stage: &str, assignments: &str, condition: &str) -> String {
        format!("UPDATE t SET {assignments} FROM {table} t JOIN {stage} s ON {condition}")
    }

    fn delete(&self, table: &str, stage: &str, condition: &str) -> String {
        format!("DELETE t FROM {table} t JOIN {stage} s ON {condition}")
    }

    fn insert(&self, table: &str, columns: &str, select: &str, _: bool) -> String {
        format!("INSERT INTO {table} ({columns}) {select}")
    }

    fn allow_identity(&self, table: &str, is_allowed: bool) -> Option<String> {
        Some(format!("SET IDENTITY_INSERT {table} {}", if is_allowed { "ON" } else { "OFF" }))
    }

    fn equal(&self, stored: &str, staged: &str, native: &Native) -> String {
        let text = if native.column.base.starts_with('n') { "nvarchar(450)" } else { "varchar(900)" };
        match (native.column.base.as_str(), collation(native)) {
            // The first half finds the rows. The second keeps e from é under a collation that ignores accents.
            (_, Some(collation)) => format!(
                "{stored} = CAST({staged} COLLATE {collation} AS {text}) AND CAST({stored} AS nvarchar(450)) {EXACT} = {staged} {EXACT}"
            ),
            // As a datetime2, its .003 would be .0033333.
            ("datetime", _) => format!("{stored} = TRY_CAST({staged} AS datetime)"),
            _ => format!("{stored} = {staged}"),
        }
    }

    fn would_alter(&self, staged: &str, native: &Native) -> Option<String> {
        match native.column.base.as_str() {
            "xml" => return Some(format!("{staged} IS NOT NULL AND TRY_CAST({staged} AS xml) IS NULL")),
            "binary" => return Some(format!("DATALENGTH({staged}) <> {}", native.column.modifier)),
            _ => {}
        }
        let collation =
            collation(native).filter(|_| matches!(native.column.base.as_str(), "varchar" | "char" | "text"))?;
        Some(format!(
            "CAST(CAST({staged} COLLATE {collation} AS varchar(max)) AS nvarchar(max)) {EXACT} <> {staged} {EXACT}"
        ))
    }

    fn cannot_hold(&self, value: Value<'_>) -> Option<&'static str> {
        matches!(value, Value::Float(number) if !number.is_normal() && number != 0.0)
            .then_some("SQL Server's float cannot hold this value")
    }

    fn cursor_parameter(&self, native: &Native) -> &'static str {
        if native.column.base == "timestamp" { "CAST(@P1 AS binary(8))" } else { "@P1" }
    }

    fn now(&self) -> &'static str {
        "SYSDATETIMEOFFSET()"
    }

    fn oldest_open(&self, native: &Native) -> Option<&'static str> {
        (native.column.base == "timestamp").then_some("CAST(MIN_ACTIVE_ROWVERSION() AS bigint)")
    }
}

/// A text column's collation. It cannot be quoted, so anything but a plain name is left out.
fn collation(native: &Native) -> Option<&str> {
    Some(native.column.detail.as_str())
        .filter(|name| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'))
}
