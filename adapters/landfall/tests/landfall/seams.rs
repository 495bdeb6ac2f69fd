//! A merger and a stager of one's own, made of public items alone, on every sink.

use landfall::adapter::names::VERSION;
use landfall::adapter::{Batch, ColumnBuilder, Fault, Plan, Staged, Survey};
use landfall::merge::{Merged, Rules, Stored, Upsert};
use landfall::polars::prelude::{Column, DataFrame};
use landfall::testing::Rig;
use landfall::{
    Change, Code, ColumnDef, Database, DeltaTable, MemorySink, Merger, Mode, Outcomes, Part, Result, Sink, Stager,
    Type, Value,
};
use landfall_simulators::dataverse::{self, Kind, Table};

/// Keeps the newest row of each key, and beside its `price` the one that it had before.
#[derive(Debug)]
struct WithPrevious;

impl Merger for WithPrevious {
    fn mode(&self) -> Mode {
        Mode::Upsert
    }

    fn name(&self) -> String {
        "with previous".into()
    }

    fn columns(&self, data: &[ColumnDef]) -> Vec<ColumnDef> {
        data.iter().filter(|column| column.name == "price").map(|price| ColumnDef::new("previous", price.ty)).collect()
    }

    fn dedupe(&self, staged: &DataFrame, rules: &Rules) -> Result<(DataFrame, Outcomes)> {
        Upsert.dedupe(staged, rules)
    }

    fn merge(&self, deduped: &DataFrame, stored: &Stored, rules: &Rules) -> Result<Merged> {
        let mut merged = Upsert.merge(deduped, stored, rules)?;
        for (part, change) in &mut merged.changes {
            if *part == Part::Rows && matches!(change, Change::Update(rows) if rows.schema().contains(VERSION)) {
                let previous = stored.before(change, rules)?.column("price")?.clone().with_name("previous".into());
                *change = change.with_rows(change.rows().hstack(&[previous])?);
            }
        }
        Ok(merged)
    }
}

/// Reads lines such as `A1=12`, in tenths if the extract has a line `unit=tenths`. `A1=gone` is a delete.
#[derive(Debug)]
struct Pairs;

impl Stager for Pairs {
    fn settings(&self) -> String {
        "pairs 1".into()
    }

    fn survey(&self, batch: &Batch, survey: &mut Survey) {
        if batch.values(0).any(|line| line == Value::Text("unit=tenths")) {
            survey.state = 10.into();
        }
    }

    fn stage(&self, batch: &Batch, plan: &Plan) -> Result<Staged> {
        let lines: Vec<_> = batch.values(0).map(|line| line.to_string()).collect();
        let pairs: Vec<_> = lines.iter().map(|line| line.split_once('=').unwrap_or((line, ""))).collect();
        let mut prices = ColumnBuilder::new(Type::Integer, pairs.len());
        let (mut faults, mut deletes) = (Vec::new(), Vec::new());
        for (row, (code, price)) in (0..).zip(&pairs) {
            let number = price.parse::<i64>().ok().map(|number| number / plan.state.as_i64().unwrap_or(1));
            assert!(prices.push(number.into()));
            match (*code, *price) {
                (_, "gone") => deletes.push(row),
                (code, _) if number.is_none() && code != "unit" => {
                    faults.push(Fault::new(row, "price", Code::FailedCheck, "no price"))
                }
                _ => {}
            }
        }
        let codes = Column::new("code".into(), pairs.iter().map(|(code, _)| *code).collect::<Vec<_>>());
        let mut staged = Staged::new(DataFrame::new(pairs.len(), vec![codes, prices.finish("price")])?, faults)?;
        staged.rows = staged.rows.filter(&pairs.iter().map(|(code, _)| *code != "unit").collect())?;
        staged.deletes = deletes;
        Ok(staged)
    }
}

pub(crate) async fn check(sink: impl Sink + Clone + 'static) {
    let rig = Rig::new(sink.clone(), |builder| builder.merger(WithPrevious).key(["code"]).stager(Pairs));
    let report = rig.load("1", 1, "line; A=1; B=2; C=3; D=?").await;
    assert_eq!(report.outcomes.to_string(), "3 inserted, 1 rejected");
    assert_eq!((report.rejects[0].code, report.rejects[0].line), (Code::FailedCheck, 5));
    let report = rig.load("3", 3, "line; A=50; B=20; C=gone; unit=tenths").await;
    assert_eq!(report.outcomes.to_string(), "1 updated, 1 deleted, 1 unchanged, 1 filtered");
    assert_eq!(rig.load("2", 2, "line; A=4; C=4").await.stale, 2);
    assert_eq!(rig.table("code,price,previous").await, ["A,5,1", "B,2,"]);
    rig.load("4", 4, "line; A=6").await;
    assert_eq!(rig.table("code,price,previous").await, ["A,6,5", "B,2,"]);

    let plain = Rig::new(sink, |builder| builder.upsert(["code"]).stager(Pairs));
    assert_eq!(plain.pipeline.run().await.unwrap_err().code(), Code::SettingsChanged);
}

#[tokio::test]
async fn in_memory_sqlite_and_delta() {
    let folder = tempfile::tempdir().unwrap();
    check(MemorySink::new()).await;
    check(Database::sqlite(folder.path().join("out.db")).table("t")).await;
    check(DeltaTable::local(folder.path().join("lake"))).await;
}

#[tokio::test]
async fn in_sql_server() {
    let server = landfall_simulators::sqlserver::Simulator::start();
    check(crate::sqlserver::database(&server).table("t")).await;
}

#[tokio::test]
async fn in_dataverse() {
    let simulator = dataverse::Simulator::start().await.unwrap();
    let prices = Table::new("price", "prices").column("code", Kind::Text(9)).key(&["code"]);
    simulator.add_table(prices.column("price", Kind::Integer).column("previous", Kind::Integer));
    check(crate::odata::environment(simulator.url()).sink("price", MemorySink::new())).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn in_postgres() {
    check(crate::servers::postgres::database().table(crate::servers::new_name())).await;
}
