//! Creates tables on a server, and adds and widens their columns.

use landfall_core::{ColumnDef, ErrorKind, Part, Result, Table, Type, convert_column};

use super::{Retyped, ServerTransaction};

/// The column that holds a column's new values while it becomes text.
const SPELT: &str = "_landfall_spelt";

impl ServerTransaction {
    fn definition(&self, table: &Table, column: &ColumnDef) -> String {
        let ty = self.dialect.column_type(column, table.key.contains(&column.name));
        format!("{} {ty} {}", self.dialect.quote(&column.name), if column.nullable { "NULL" } else { "NOT NULL" })
    }

    pub(super) async fn create_table(&mut self, table: &Table) -> Result<()> {
        let columns: Vec<_> = table.columns.iter().map(|column| self.definition(table, column)).collect();
        let create = format!(
            "CREATE TABLE {} ({}, PRIMARY KEY ({}))",
            self.table(table.part),
            columns.join(", "),
            self.list(&table.key)
        );
        let index = table
            .open_end()
            .and_then(|end| self.dialect.index_nulls(&self.table(table.part), &self.dialect.quote(end)));
        let scope = Some(table.scope()).filter(|scope| !scope.is_empty());
        let scope = scope.map(|scope| self.dialect.index_scope(&self.table(table.part), &self.list(&scope)));
        self.redefine(table.part, [create + self.dialect.table_options()].into_iter().chain(index).chain(scope)).await
    }

    async fn add_column(&mut self, table: &Table, column: &ColumnDef) -> Result<()> {
        let add = format!(
            "ALTER TABLE {} {} {}",
            self.table(table.part),
            self.dialect.add_column(),
            self.definition(table, column)
        );
        self.redefine(table.part, [add]).await
    }

    pub(super) async fn alter_table(&mut self, old: &Table, new: &Table) -> Result<()> {
        for column in old.columns.iter().filter(|column| new.find(&column.name).is_none()) {
            let drop = format!("ALTER TABLE {} DROP COLUMN {}", self.table(new.part), self.dialect.quote(&column.name));
            let dropped = self.redefine(new.part, [drop]).await;
            dropped.map_err(|error| error.at(format!("cannot drop column {:?}", column.name)))?;
        }
        for column in &new.columns {
            let (name, ty) = (&column.name, column.ty);
            let (altered, what) = match old.find(name) {
                None => (self.add_column(new, column).await, format!("cannot add column {name:?}")),
                Some(before)
                    if before.length != column.length
                        || (before.ty != column.ty && self.definition(new, before) != self.definition(new, column)) =>
                {
                    (self.retype(new, before, column).await, format!("cannot widen column {name:?} to {ty}"))
                }
                Some(_) => continue,
            };
            altered.map_err(|error| match error.kind() {
                ErrorKind::Unavailable | ErrorKind::Conflict => error.at(what),
                _ => error.at(what).pinning(name),
            })?;
        }
        Ok(())
    }

    /// A rebuild can give a column a type that the old one has no cast to. It then goes by way of no type.
    async fn retype(&mut self, table: &Table, before: &ColumnDef, after: &ColumnDef) -> Result<()> {
        let has_value = format!(" WHERE {} IS NOT NULL", self.dialect.quote(&before.name));
        if !self.is_emptied || table.part != Part::Rows || self.has_any(&has_value).await? {
            return self.widen(table, before, after).await;
        }
        let mut untyped = after.clone();
        untyped.ty = Type::Empty;
        self.widen(table, before, &untyped).await?;
        self.widen(table, &untyped, after).await
    }

    async fn widen(&mut self, table: &Table, before: &ColumnDef, after: &ColumnDef) -> Result<()> {
        let respelt = self.dialect.is_spelt(after.ty) && !matches!(before.ty, Type::Empty | Type::Text);
        if respelt {
            self.spell(table, before).await?;
        }
        let (name, spelt, key) = (self.table(table.part), self.dialect.quote(SPELT), self.list(&table.key));
        let mut statements = self.dialect.retype(&Retyped {
            table: &name,
            column: &self.dialect.quote(&after.name),
            from: before.ty,
            to: after,
            key: table.key.contains(&after.name).then_some(&key),
            values: respelt.then_some(&spelt),
        });
        statements.extend(respelt.then(|| format!("ALTER TABLE {name} DROP COLUMN {spelt}")));
        self.redefine(table.part, statements).await
    }

    /// Fills a new column with a column's values as core spells them, since each server has spellings of its own.
    async fn spell(&mut self, table: &Table, before: &ColumnDef) -> Result<()> {
        let (name, column) = (self.table(table.part), self.dialect.quote(&before.name));
        let (values, spellings) =
            (self.temporary(&[before.ty]).await?, self.temporary(&[before.ty, Type::Text]).await?);
        let distinct = format!("SELECT DISTINCT {column} FROM {name} WHERE {column} IS NOT NULL");
        self.connection.execute(&format!("INSERT INTO {values} (n, c0) SELECT ROW_NUMBER() OVER (ORDER BY {column}), {column} FROM ({distinct}) d")).await?;
        self.connection.execute(&format!("CREATE INDEX _landfall_by_position ON {values} (n)")).await?;
        for first in (1..).step_by(crate::CELLS_IN_A_PIECE) {
            let page =
                format!("SELECT c0 FROM {values} WHERE n >= {first} AND n < {}", first + crate::CELLS_IN_A_PIECE);
            let page = self.connection.frame(&page, None, vec![before.clone()]).await?;
            if page.height() == 0 {
                break;
            }
            let page = crate::blocking(move || {
                Ok(page.hstack(&[convert_column(&page[0], Type::Text)?.with_name(SPELT.into())])?)
            })
            .await?;
            let order = (0..page.height()).collect();
            self.connection.stage(&spellings, page, vec![before.ty, Type::Text], order).await?;
        }
        self.add_column(table, &ColumnDef::new(SPELT, Type::Text)).await?;
        let assignment = format!("{} = s.c1", self.dialect.quote(SPELT));
        self.connection
            .execute(&self.dialect.update(&name, &spellings, &assignment, &format!("t.{column} = s.c0")))
            .await?;
        self.drop_temporary(&values).await?;
        self.drop_temporary(&spellings).await
    }
}
