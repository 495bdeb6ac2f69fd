//! Several tables of one database, loaded in one transaction.

use std::time::Instant;

use super::{Attempts, Delivery, Pipeline, run};
use crate::commit::Hints;
use crate::config::Purpose;
use crate::store::Store;
use crate::{Access, Code, Error, Report, Result, Transaction};

/// Pipelines into tables of one SQL database, which all commit or none does.
///
/// A table is written after those that its foreign keys refer to, and otherwise in the order given. If an extract is
/// refused, nothing is loaded, and the error names it. Rejected rows do not stop the others.
#[derive(Debug, Clone)]
pub struct Together(Vec<Pipeline>);

/// Which pipeline failed, and why.
type Failed = (usize, Error);

impl Together {
    /// These pipelines. Each has a table of its own.
    pub fn new<'a>(pipelines: impl IntoIterator<Item = &'a Pipeline>) -> Self {
        Self(pipelines.into_iter().cloned().collect())
    }

    /// Runs each pipeline on its own source. The reports are in the order of the pipelines.
    pub async fn run(&self) -> Result<Vec<Report>> {
        let names = self.tables()?;
        self.0.iter().try_for_each(|pipeline| pipeline.0.check_source(&Purpose::Load))?;
        let began = Instant::now();
        let Some(started_at) = self.0.first().map(|first| (first.0.tuning.clock.0)()) else { return Ok(Vec::new()) };
        let (mut hints, mut attempts) = (vec![Hints::default(); names.len()], Attempts::default());
        loop {
            let known = hints.clone();
            match Box::pin(self.attempt(&names, &mut hints)).await {
                Ok(reports) => {
                    for (pipeline, report) in self.0.iter().zip(&reports) {
                        pipeline.record(Ok(report), began, started_at).await;
                    }
                    return Ok(reports);
                }
                Err((at, error)) => {
                    if let Err(error) = attempts.after(error, &mut hints[at], &known[at]) {
                        self.0[at].record(Err(&error), began, started_at).await;
                        return Err(error.at(self.0[at].name()));
                    }
                }
            }
        }
    }

    /// [Loads](Pipeline::load) one input into each table. Of a workbook, each pipeline reads its own sheet.
    pub async fn load(&self, input: impl Into<Delivery>) -> Result<Vec<Report>> {
        self.tables()?;
        let (delivery, mut delivered) = (input.into(), Vec::new());
        for pipeline in &self.0 {
            delivered.push(pipeline.receive(&delivery).await?);
        }
        Self(delivered).run().await
    }

    fn tables(&self) -> Result<Vec<String>> {
        let (mut databases, mut tables) = (Vec::new(), Vec::new());
        for pipeline in &self.0 {
            let name =
                pipeline.0.sink.table_name().filter(|name| databases.iter().all(|other| *other == name.database));
            let Some(name) = name.filter(|name| !tables.contains(&name.table)) else {
                let message = "pipelines that load together need a table each, in one SQL database";
                return Err(Error::config(message).at(pipeline.name()));
            };
            databases.push(name.database);
            tables.push(name.table);
        }
        Ok(tables)
    }

    async fn attempt(&self, tables: &[String], hints: &mut [Hints]) -> Result<Vec<Report>, Failed> {
        let first = |error| (0, error);
        let mut transaction =
            self.0[0].0.sink.begin_together(tables, Access::Write).await.map_err(Error::on_opening).map_err(first)?;
        let order = parents_first(&mut *transaction, tables).await.map_err(first)?;
        let mut reports = vec![Report::default(); tables.len()];
        // A parent's row can only go once its children have, so a table that had a write refused gets a second turn.
        let turns = order.iter().map(|at| (*at, false)).chain(order.iter().rev().skip(1).map(|at| (*at, true)));
        for (at, is_second) in turns.collect::<Vec<_>>() {
            let report = &mut reports[at];
            if is_second
                && report.refused.is_empty()
                && report.rejects.iter().all(|reject| reject.code != Code::SinkRefused)
            {
                continue;
            }
            let (pipeline, failed) = (&self.0[at], |error| (at, error));
            transaction.switch_to(&tables[at]).await.map_err(failed)?;
            let store = Store::of(transaction, &pipeline.0.tuning.workers).await.map_err(failed)?;
            let (store, done) =
                run::locked(pipeline.context(Purpose::Load, Access::Write), store, &mut hints[at]).await;
            transaction = store.transaction;
            let may_pass = !is_second && order.last() != Some(&at);
            let stops =
                |report: Report| match report.refused.iter().find(|it| !(may_pass && it.code == Code::SinkRefused)) {
                    Some(refused) => Err(Error::input(&refused.reason).coded(refused.code).in_file(&refused.file)),
                    None => Ok(report),
                };
            match done.and_then(|done| stops(done.report)) {
                Ok(done) if is_second => *report = after_second_turn(std::mem::take(report), done),
                Ok(done) => *report = done,
                Err(error) => {
                    transaction.abandon().await;
                    return Err(failed(error));
                }
            }
        }
        transaction.commit().await.map_err(first)?;
        Ok(reports)
    }
}

/// One report for two loads: the second's, with what the first wrote.
fn after_second_turn(first: Report, mut second: Report) -> Report {
    let outcomes = &mut second.outcomes;
    let written = first.inserted + first.updated + first.deleted;
    outcomes.unchanged = outcomes.unchanged.saturating_sub(written);
    outcomes.inserted += first.inserted;
    outcomes.updated += first.updated;
    outcomes.deleted += first.deleted;
    outcomes.removed += first.removed;
    // A file that was not read again has left its bad rows only in the first.
    if second.files_loaded == 0 && first.files_loaded > 0 {
        let staged = first.rejects.iter().filter(|reject| reject.code != Code::SinkRefused);
        second.outcomes.rejected += staged.clone().count() as u64;
        second.list_rejects(staged.cloned());
        second.files_loaded = first.files_loaded;
        second.files.clone_from(&first.files);
    }
    second.rows_read = second.total();
    second.drift.extend(first.drift);
    second.notes.push(format!("load {} wrote what it could before the other tables were written", first.load_id));
    second
}

/// The indices of the tables, each after those that it refers to. Tables that refer to each other keep their order.
async fn parents_first(transaction: &mut dyn Transaction, tables: &[String]) -> Result<Vec<usize>> {
    let mut references = Vec::new();
    for (child, table) in tables.iter().enumerate() {
        transaction.switch_to(table).await?;
        for (parent, other) in tables.iter().enumerate().filter(|(parent, _)| *parent != child) {
            references.extend(transaction.refers_to(other).await?.then_some((child, parent)));
        }
    }
    let (mut waiting, mut order): (Vec<_>, _) = ((0..tables.len()).collect(), Vec::new());
    while !waiting.is_empty() {
        let is_ready = |child: &usize| waiting.iter().all(|parent| !references.contains(&(*child, *parent)));
        order.push(waiting.remove(waiting.iter().position(is_ready).unwrap_or(0)));
    }
    Ok(order)
}
