//! Writes changes to a server, and trusts no write without its count.

use std::ops::Range;

use landfall_core::{Change, ColumnDef, Error, ErrorKind, Part, RefusedRow, Result, Table, Type, Values};
use polars::prelude::DataFrame;

use super::refusals::{CHANGES, Refusal};
use super::transaction::Stage;
use super::{Blame, Dialect, Failure, Grain, Native, ServerTransaction};
use crate::blocking;
use crate::frames::{index_order, names_of};

const ATTEMPT: &str = "attempt";

fn blame(native: &Native, reason: String) -> Blame {
    Blame { column: Some(native.column.name.clone()), reason, is_relative: false }
}

/// Fails unless a statement has written as many rows as it was given. A key that is stored twice makes that more.
fn counted(written: u64, given: usize) -> Result<(), Failure> {
    if written == given as u64 || (given == 1 && written > 1) {
        return Ok(());
    }
    let reason = "the server passed over the row, as row security or a trigger can make it do".to_string();
    Err(Failure {
        error: Error::storage(&reason),
        blame: Some(Box::new(Blame { column: None, reason, is_relative: false })),
    })
}

impl ServerTransaction {
    pub(super) async fn apply_all(&mut self, table: &Table, changes: &[Change]) -> Result<Vec<RefusedRow>> {
        let is_guarded = table.part == Part::Rows;
        if is_guarded {
            self.connection.execute(&self.dialect.savepoint(CHANGES)).await?;
        }
        let mut refused = Vec::new();
        for (index, change) in changes.iter().enumerate() {
            let refusals = self.apply_one(table, change).await?.into_iter();
            refused.extend(refusals.map(|(row, Blame { column, reason, .. })| RefusedRow {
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
        if is_guarded && !self.has_ended {
            self.end_savepoint(CHANGES, refused.is_empty()).await?;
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

    /// Ends an attempt that began with a savepoint. Gives the cause if a row made it fail, and the transaction goes on.
    async fn settle(&mut self, attempt: Result<(), Failure>) -> Result<Option<Blame>, Failure> {
        let Err(failure) = attempt else { return Ok(self.end_savepoint(ATTEMPT, true).await.map(|()| None)?) };
        let Some(blame) = failure.blame.clone() else { return Err(failure) };
        match self.end_savepoint(ATTEMPT, false).await {
            Ok(()) => Ok(Some(*blame)),
            Err(error) if error.kind() == ErrorKind::Unavailable => Err(error.into()),
            // A trigger can end the whole transaction, savepoints and all.
            Err(_) => {
                self.has_ended = true;
                Err(failure)
            }
        }
    }

    async fn apply_one(&mut self, table: &Table, change: &Change) -> Result<Vec<Refusal>> {
        let (rows, dialect) = (change.rows(), self.dialect);
        let natives = self.natives(table.part, &names_of(rows)).await?;
        let (checked, columns, first) = (rows.clone(), natives.clone(), table.key.first().cloned());
        let (misfits, order) =
            blocking(move || Ok((misfits(&checked, &columns, dialect)?, index_order(&checked, first.as_ref())?)))
                .await?;
        if !misfits.is_empty() {
            return Ok(misfits);
        }
        let sets_identity = matches!(change, Change::Insert(_)) && natives.iter().any(|native| native.column.generated);
        let name = self.table(table.part);
        let allow = |is_allowed| dialect.allow_identity(&name, is_allowed).filter(|_| sets_identity);
        if let Some(statement) = allow(true) {
            self.connection.execute(&statement).await?;
        }
        let refused = match self.write(table, change, &natives, &order).await {
            Err(failure) if failure.blame.is_some() && table.part == Part::Rows => {
                self.isolate(table, change, &order, failure).await?
            }
            written => written?,
        };
        if let Some(statement) = allow(false) {
            self.connection.execute(&statement).await?;
        }
        // An update or a delete only finds its row by the key, so it needs no right to the key's sequence.
        let sets = |name: &str| matches!(change, Change::Insert(_)) || !table.key.iter().any(|key| key == name);
        let columns = rows.columns().iter().zip(&natives);
        for (column, native) in
            columns.filter(|(column, native)| !native.column.sequence.is_empty() && sets(column.name()))
        {
            if let Some(highest) =
                column.i64().ok().and_then(|values| values.iter().flatten().max()).filter(|_| refused.is_empty())
            {
                let known = self.highest.entry(native.column.sequence.clone()).or_insert(highest);
                *known = highest.max(*known);
            }
        }
        Ok(refused.into_iter().map(|(position, blame)| (order[position], blame)).collect())
    }

    /// Writes rows in an order, and gives the positions of those that are refused.
    async fn write(
        &mut self,
        table: &Table,
        change: &Change,
        natives: &[Native],
        order: &[usize],
    ) -> Result<Vec<Refusal>, Failure> {
        let (rows, is_guarded) = (change.rows(), table.part == Part::Rows);
        if let Change::Insert(_) = change {
            if is_guarded {
                self.connection.execute(&self.dialect.savepoint(ATTEMPT)).await?;
            }
            let (name, columns) = (self.table(table.part), self.list(&names_of(rows)));
            let loaded = self.connection.load(&name, &columns, rows.clone(), natives.into(), order.into()).await;
            let was_tried = !matches!(loaded, Ok(None));
            let loaded = loaded.and_then(|count| count.map_or(Ok(()), |count| counted(count, order.len())));
            let blame = if is_guarded { self.settle(loaded).await? } else { loaded.map(|()| None)? };
            if was_tried && blame.is_none() {
                return Ok(Vec::new());
            }
        }
        let stage = self.stage(table, rows, order.into()).await?;
        let mut refused = self.altered(&stage).await?;
        if !is_guarded {
            self.connection.execute(&self.statement(table, change, &stage, "1 = 1")).await?;
        } else if refused.is_empty()
            && let Some(blame) = self.attempt(table, change, &stage, None).await?
        {
            refused = self.find_refused(table, change, &stage, blame).await?;
        }
        self.drop_temporary(&stage.name).await?;
        Ok(refused)
    }

    /// Writes the staged rows, or those at some positions.
    pub(super) async fn write_staged(
        &mut self,
        table: &Table,
        change: &Change,
        stage: &Stage,
        rows: Option<Range<usize>>,
    ) -> Result<(), Failure> {
        let among =
            rows.as_ref().map_or("1 = 1".into(), |rows| format!("s.n >= {} AND s.n < {}", rows.start, rows.end));
        let written = self.connection.write(&self.statement(table, change, stage, &among)).await?;
        counted(written, rows.map_or(stage.height, |rows| rows.len()))
    }

    /// The same, but takes them back and gives the cause if one is refused.
    pub(super) async fn attempt(
        &mut self,
        table: &Table,
        change: &Change,
        stage: &Stage,
        rows: Option<Range<usize>>,
    ) -> Result<Option<Blame>, Failure> {
        self.connection.execute(&self.dialect.savepoint(ATTEMPT)).await?;
        let attempt = self.write_staged(table, change, stage, rows).await;
        self.settle(attempt).await
    }

    /// The positions of the staged rows, `s`, for which a condition holds.
    pub(super) async fn positions(&mut self, stage: &Stage, condition: &str) -> Result<Vec<usize>> {
        let sql = format!("SELECT s.n FROM {} s WHERE {condition}", stage.name);
        let positions = self.connection.frame(&sql, None, vec![ColumnDef::new("n", Type::Integer)]).await?;
        Ok(positions[0].i64()?.iter().flatten().map(|position| position as usize).collect())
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
                let blame = blame(native, format!("the {} column cannot hold the value as it is", native.column.base));
                refused.extend(
                    self.positions(stage, &condition).await?.into_iter().map(|position| (position, blame.clone())),
                );
            }
        }
        Ok(refused)
    }
}

/// The rows with a value that the server could not take, or would round or cut.
fn misfits(rows: &DataFrame, natives: &[Native], dialect: &dyn Dialect) -> Result<Vec<Refusal>> {
    let mut refused = Vec::new();
    let can_misfit = |(values, native): &(&Values, &Native)| {
        native.grain != Grain::Full || matches!(values.ty(), Type::Text | Type::Float)
    };
    for (values, native) in Values::of_frame(rows)?.iter().zip(natives).filter(can_misfit) {
        let misfit = |(row, value)| {
            let reason = dialect.cannot_hold(value).map(String::from).or_else(|| native.grain.would_change(value))?;
            Some((row, blame(native, reason)))
        };
        refused.extend(values.iter().enumerate().filter_map(misfit));
    }
    Ok(refused)
}
