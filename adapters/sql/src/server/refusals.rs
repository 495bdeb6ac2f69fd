//! Finds the rows for which a server refuses a statement, and no others.

use std::collections::BTreeMap;
use std::ops::Range;

use landfall_core::{Change, Result, Table};

use super::transaction::Stage;
use super::{Blame, Failure, ServerTransaction};

/// A row of one change, and why it is refused.
pub(super) type Refusal = (usize, Blame);

/// The savepoint before all the changes of one call.
pub(super) const CHANGES: &str = "changes";

/// The halves of a range, in the order of a stack.
fn halves(rows: Range<usize>) -> [Range<usize>; 2] {
    let middle = rows.start + rows.len() / 2;
    [middle..rows.end, rows.start..middle]
}

impl ServerTransaction {
    /// Writes what it can of staged rows that were refused together, for the reason in `blame`.
    pub(super) async fn find_refused(
        &mut self,
        table: &Table,
        change: &Change,
        stage: &Stage,
        blame: Blame,
    ) -> Result<Vec<Refusal>, Failure> {
        if stage.height == 1 {
            return Ok(vec![(0, blame)]);
        }
        let mut references = BTreeMap::<_, Vec<_>>::new();
        let name = self.table(table.part);
        for [key, child, parent] in self.connection.texts(self.dialect.self_references(), &name).await? {
            references.entry(key).or_default().push([child, parent]);
        }
        let broken =
            |blame: &Blame| references.iter().find(|(key, _)| blame.is_relative && blame.reason.contains(*key));
        if let Some(condition) = broken(&blame).and_then(|(_, columns)| self.is_orphan(table, change, stage, columns)) {
            let orphans = self.positions(stage, &condition).await?;
            if !orphans.is_empty() {
                return Ok(orphans.into_iter().map(|position| (position, blame.clone())).collect());
            }
        }
        let mut refused = self.bisect(table, change, stage).await?;
        // Rows that refer to each other fail when they are parted, and may be sound together.
        if refused.iter().any(|(_, blame)| broken(blame).is_none()) {
            refused.retain(|(_, blame)| broken(blame).is_none());
        }
        Ok(refused)
    }

    /// The condition that a staged row refers to one that is neither stored nor staged.
    fn is_orphan(&self, table: &Table, change: &Change, stage: &Stage, columns: &[[String; 2]]) -> Option<String> {
        let at = |name: &String| stage.columns.iter().position(|native| native.column.name == *name);
        let pairs = columns.iter().map(|[child, parent]| at(child).zip(at(parent))).collect::<Option<Vec<_>>>()?;
        let all = |part: &dyn Fn(usize, usize) -> String| {
            pairs.iter().map(|(child, parent)| part(*child, *parent)).collect::<Vec<_>>().join(" AND ")
        };
        let is_stored = |child, parent: usize| {
            let native = &stage.columns[parent];
            self.dialect.equal(
                &format!("t.{}", self.dialect.quote(&native.column.name)),
                &format!("s.c{child}"),
                native,
            )
        };
        (!matches!(change, Change::Delete(_))).then(|| {
            format!(
                "{} AND NOT EXISTS (SELECT 1 FROM {} t WHERE {}) AND NOT EXISTS (SELECT 1 FROM {} o WHERE {})",
                all(&|child, _| format!("s.c{child} IS NOT NULL")),
                self.table(table.part),
                all(&is_stored),
                stage.name,
                all(&|child, parent| format!("o.c{parent} = s.c{child}")),
            )
        })
    }

    /// Tries each half, down to single rows. Those that waited for others are then tried again, last first.
    async fn bisect(&mut self, table: &Table, change: &Change, stage: &Stage) -> Result<Vec<Refusal>, Failure> {
        self.connection.execute(&format!("CREATE INDEX _landfall_by_position ON {} (n)", stage.name)).await?;
        let (mut pending, mut refused) = (Vec::from(halves(0..stage.height)), Vec::new());
        while let Some(rows) = pending.pop() {
            match self.attempt(table, change, stage, Some(rows.clone())).await? {
                None => {}
                Some(blame) if rows.len() == 1 => refused.push((rows.start, blame)),
                Some(_) => pending.extend(halves(rows)),
            }
        }
        let mut count = stage.height;
        while std::mem::replace(&mut count, refused.len()) > refused.len() {
            for (row, blame) in std::mem::take(&mut refused).into_iter().rev() {
                let blame = if blame.is_relative {
                    self.attempt(table, change, stage, Some(row..row + 1)).await?
                } else {
                    Some(blame)
                };
                refused.extend(blame.map(|blame| (row, blame)));
            }
        }
        Ok(refused)
    }

    /// Finds the rows that cannot even be staged, or that end the transaction. Each try starts afresh, and is undone.
    pub(super) async fn isolate(
        &mut self,
        table: &Table,
        change: &Change,
        order: &[usize],
        failure: Failure,
    ) -> Result<Vec<Refusal>> {
        let (mut pending, mut refused) = (Vec::from(halves(0..order.len())), Vec::new());
        while let Some(rows) = pending.pop() {
            if rows.is_empty() {
                continue;
            }
            self.start_afresh().await?;
            let tried = match self.stage(table, change.rows(), order[rows.clone()].into()).await {
                Ok(stage) => self.write_staged(table, change, &stage, None).await,
                Err(failure) => Err(failure),
            };
            match tried {
                Ok(()) => {}
                Err(Failure { blame: None, error }) => return Err(error),
                Err(_) if rows.len() > 1 => pending.extend(halves(rows)),
                // The rows that it needs may be among those that were undone.
                Err(Failure { blame, .. }) => {
                    refused.extend(blame.filter(|blame| !blame.is_relative).map(|blame| (rows.start, *blame)))
                }
            }
        }
        self.start_afresh().await?;
        if refused.is_empty() { Err(failure.error) } else { Ok(refused) }
    }

    async fn start_afresh(&mut self) -> Result<()> {
        let statements = match self.has_ended {
            true => [&[self.dialect.roll_back().into()], &self.beginning[..]].concat(),
            false => vec![self.dialect.roll_back_to(CHANGES)],
        };
        for statement in statements {
            self.connection.execute(&statement).await?;
        }
        Ok(())
    }
}
