//! Writes changes to a server, and finds the rows that it will not take.

use landfall_core::{Change, ColumnDef, Error, Part, RefusedRow, Result, Table, Type, Values};
use polars::prelude::DataFrame;

use super::transaction::Stage;
use super::{Dialect, Failure, Native, ServerTransaction};
use crate::blocking;
use crate::frames::{index_order, names_of};

/// A row of one change, the column at fault, and why it is refused.
type Refusal = (usize, Option<String>, String);

impl ServerTransaction {
    pub(super) async fn apply_all(&mut self, table: &Table, changes: &[Change]) -> Result<Vec<RefusedRow>> {
        let is_guarded = table.part == Part::Rows;
        if is_guarded {
            self.connection.execute(&self.dialect.savepoint("changes")).await?;
        }
        let mut refused = Vec::new();
        for (index, change) in changes.iter().enumerate() {
            let refusals = self.apply_one(table, change, is_guarded).await?;
            refused.extend(refusals.into_iter().map(|(row, column, reason)| RefusedRow {
                change: index,
                row,
                column,
                reason,
            }));
            // Later changes can depend on this one, and would be refused for its sake.
            if !refused.is_empty() {
                break;
            }
        }
        if is_guarded {
            self.end_savepoint("changes", refused.is_empty()).await?;
        }
        Ok(refused)
    }

    async fn end_savepoint(&mut self, name: &str, keep: bool) -> Result<()> {
        for statement in (!keep).then(|| self.dialect.roll_back_to(name)).into_iter().chain(self.dialect.release(name))
        {
            self.connection.execute(&statement).await?;
        }
        Ok(())
    }

    /// Ends an attempt that began with a savepoint, and gives the reason if a row made it fail.
    async fn settle(&mut self, attempt: Result<(), Failure>) -> Result<Option<(Option<String>, String)>> {
        let refusal = match attempt {
            Ok(()) => None,
            Err(Failure::Row { column, reason }) => Some((column, reason)),
            Err(Failure::Other(error)) => return Err(error),
        };
        // A trigger can end the whole transaction, savepoints and all. Its reason is then the one to give.
        let ended = self.end_savepoint("attempt", refusal.is_none()).await;
        ended.map_err(|error| refusal.as_ref().map_or(error, |(_, reason)| Error::storage(reason)))?;
        Ok(refusal)
    }

    async fn apply_one(&mut self, table: &Table, change: &Change, is_guarded: bool) -> Result<Vec<Refusal>> {
        let (rows, names, dialect) = (change.rows(), names_of(change.rows()), self.dialect);
        let natives = self.natives(table.part, &names).await?;
        let (checked, columns, first) = (rows.clone(), natives.clone(), table.key.first().cloned());
        let (misfits, order) =
            blocking(move || Ok((misfits(&checked, &columns, dialect)?, index_order(&checked, first.as_ref())?)))
                .await?;
        if !misfits.is_empty() {
            return Ok(misfits);
        }
        let name = self.table(table.part);
        if let Change::Insert(_) = change {
            if is_guarded {
                self.connection.execute(&dialect.savepoint("attempt")).await?;
            }
            let loaded = self.connection.load(&name, &self.list(&names), rows.clone(), natives, order.clone()).await;
            let was_tried = loaded.is_some();
            let failed = if is_guarded {
                self.settle(loaded.unwrap_or(Ok(()))).await?.is_some()
            } else {
                loaded.transpose().map(|_| false)?
            };
            if was_tried && !failed {
                return Ok(Vec::new());
            }
        }
        let stage = self.stage(table, rows, order.clone()).await?;
        let mut refused = self.altered(&stage).await?;
        if !is_guarded {
            self.connection.execute(&self.statement(table, change, &stage, "1 = 1")).await?;
        } else if refused.is_empty() {
            refused = self.bisect(table, change, &stage).await?;
        }
        self.drop_temporary(&stage.name).await?;
        Ok(refused.into_iter().map(|(position, column, reason)| (order[position], column, reason)).collect())
    }

    /// Applies all the staged rows. While that fails, it tries each half, down to the single rows at fault.
    async fn bisect(&mut self, table: &Table, change: &Change, stage: &Stage) -> Result<Vec<Refusal>> {
        let all = 0..change.rows().height();
        let (mut pending, mut refused) = (vec![all.clone()], Vec::new());
        while let Some(rows) = pending.pop() {
            let among =
                if rows == all { "1 = 1".into() } else { format!("s.n >= {} AND s.n < {}", rows.start, rows.end) };
            self.connection.execute(&self.dialect.savepoint("attempt")).await?;
            let attempt = self.connection.execute(&self.statement(table, change, stage, &among)).await;
            match self.settle(attempt).await? {
                None => {}
                Some((column, reason)) if rows.len() == 1 => refused.push((rows.start, column, reason)),
                Some(_) => {
                    if rows == all {
                        self.connection
                            .execute(&format!("CREATE INDEX _landfall_by_position ON {} (n)", stage.name))
                            .await?;
                    }
                    let middle = rows.start + rows.len() / 2;
                    pending.extend([middle..rows.end, rows.start..middle]);
                }
            }
        }
        Ok(refused)
    }

    fn statement(&self, table: &Table, change: &Change, stage: &Stage, among: &str) -> String {
        let (dialect, name) = (self.dialect, self.table(table.part));
        let columns = || {
            stage
                .columns
                .iter()
                .enumerate()
                .map(|(index, native)| (&native.column.name, format!("s.c{index}{}", native.write_as)))
        };
        let matching = || format!("{} AND {among}", self.on_key(table, stage));
        match change {
            Change::Delete(_) => dialect.delete(&name, &stage.name, &matching()),
            Change::Update(_) => {
                let assigned = columns().filter(|(name, _)| !table.key.contains(name));
                let assignments: Vec<_> =
                    assigned.map(|(name, value)| format!("{} = {value}", dialect.quote(name))).collect();
                dialect.update(&name, &stage.name, &assignments.join(", "), &matching())
            }
            Change::Insert(_) => {
                let (names, values): (Vec<_>, Vec<_>) = columns().map(|(name, value)| (name.clone(), value)).unzip();
                let select = format!("SELECT {} FROM {} s WHERE {among}", values.join(", "), stage.name);
                dialect.insert(
                    &name,
                    &self.list(&names),
                    &select,
                    stage.columns.iter().any(|native| native.column.generated),
                )
            }
        }
    }

    /// The staged rows that a column would store as something else, by position.
    async fn altered(&mut self, stage: &Stage) -> Result<Vec<Refusal>> {
        let mut refused = Vec::new();
        for (index, native) in stage.columns.iter().enumerate() {
            if let Some(condition) = self.dialect.would_alter(&format!("s.c{index}"), native) {
                let sql = format!("SELECT s.n FROM {} s WHERE {condition}", stage.name);
                let positions = self.connection.frame(&sql, None, vec![ColumnDef::new("n", Type::Integer)]).await?;
                let refusal = |position: i64| {
                    (
                        position as usize,
                        Some(native.column.name.clone()),
                        format!("the {} column cannot hold the value as it is", native.column.base),
                    )
                };
                refused.extend(positions[0].i64()?.iter().flatten().map(refusal));
            }
        }
        Ok(refused)
    }
}

/// The rows with a value that the server could not take, or would round or cut.
fn misfits(rows: &DataFrame, natives: &[Native], dialect: &dyn Dialect) -> Result<Vec<Refusal>> {
    let mut refused = Vec::new();
    for (values, native) in Values::of_frame(rows)?.iter().zip(natives) {
        let misfit = |(row, value)| {
            let reason = dialect.cannot_hold(value).map(String::from).or_else(|| native.grain.would_change(value))?;
            Some((row, Some(native.column.name.clone()), reason))
        };
        refused.extend(values.iter().enumerate().filter_map(misfit));
    }
    Ok(refused)
}
