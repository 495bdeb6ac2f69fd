//! Data that a program hands over, and reads back.

use landfall::adapter::futures::future::join_all;
use landfall::adapter::futures::stream;
use landfall::chrono::NaiveDate;
use landfall::polars::df;
use landfall::testing::{day, lines};
use landfall::{ErrorKind, Input, MemorySink, Pipeline, Snapshot, Spec, Type};
use serde::{Deserialize, Serialize};

use crate::fixtures::xlsx;
use crate::site::{APPEND, BY_ID, Site, assert_says};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Part {
    id: String,
    code: String,
    weight: f64,
    stock: Option<u32>,
    since: NaiveDate,
    is_sold: bool,
}

fn part(id: u32) -> Part {
    let since = day(id.into()).date_naive();
    Part {
        id: format!("{id:03}"),
        code: "1e5".into(),
        weight: 2.0,
        stock: (id > 1).then_some(id),
        since,
        is_sold: true,
    }
}

fn by_id() -> Pipeline {
    Pipeline::builder("t").upsert(["id"]).sink(MemorySink::new()).build().unwrap()
}

async fn table(pipeline: &Pipeline, columns: &str) -> Vec<String> {
    lines(&pipeline.current().frame().await.unwrap(), columns)
}

#[tokio::test]
async fn structs_come_back_as_they_were_whole_or_by_key() {
    let site = Site::new("", BY_ID);
    let parts = site.pipeline();
    assert_eq!(parts.current().deserialize::<Part>().await.unwrap(), []);
    assert!(parts.load(Input::rows((1..4).map(part))).await.unwrap().is_clean());
    let types: Vec<_> = parts.columns().await.unwrap().iter().map(|column| column.ty).collect();
    assert_eq!(types, [Type::Text, Type::Text, Type::Float, Type::Integer, Type::Date, Type::Boolean]);
    assert_eq!(parts.current().deserialize::<Part>().await.unwrap(), [1, 2, 3].map(part));
    assert_eq!(parts.current().key(["003"]).key(["9"]).deserialize::<Part>().await.unwrap(), [part(3)]);
    assert_eq!(parts.load(Input::rows(Vec::<Part>::new())).await.unwrap().rows_read, 0);
    assert_says(&parts.load(Input::rows([1, 2])).await.unwrap_err().to_string(), "a struct or a map");
}

#[tokio::test]
async fn fifty_uploads_at_once_under_one_name_lose_nothing() {
    for merge in [BY_ID, APPEND] {
        let site = Site::new("", merge);
        // Five programs with ten tasks each.
        let pipelines = [(); 5].map(|()| site.pipeline());
        let upload = |at: usize| pipelines[at % 5].load(Input::bytes("up.xlsx", xlsx(&["id|x", &format!("{at}|1")])));
        let reports = join_all((0..50).map(upload)).await;
        assert!(reports.into_iter().all(|report| report.unwrap().inserted == 1));
        assert_eq!(site.loaded("id").await.len(), 50);
    }
}

#[tokio::test]
async fn the_same_bytes_again_are_a_new_extract_unless_they_have_its_id() {
    let (prices, csv) = (by_id(), |x: u32| Input::bytes("a.csv", format!("id,x\n1,{x}\n")));
    for x in [1, 2, 1] {
        prices.load(csv(x)).await.unwrap();
    }
    assert_eq!(table(&prices, "x").await, ["1"]);
    for input in [csv(3).id("m1"), csv(4).id("m2"), csv(3).id("m1"), csv(5).as_of(day(1))] {
        prices.load(input).await.unwrap();
    }
    assert_eq!(table(&prices, "x").await, ["4"]);
}

#[tokio::test]
async fn bytes_are_read_with_the_folders_options_and_refused_as_a_file_is() {
    let site = Site::new("header = false", "type = 'upsert'\nkey = 'column_1'");
    site.pipeline().load(Input::bytes("a.csv", "7,a\n")).await.unwrap();
    assert_eq!(site.loaded("column_1,column_2").await, ["7,a"]);
    let report = site.pipeline().load(Input::bytes("a.xlsx", "no workbook")).await.unwrap();
    assert_says(&report.refused[0].reason, "it is not xlsx");
    assert!(site.run().await.is_clean());
}

#[tokio::test]
async fn pages_are_one_snapshot_that_loads_whole_or_not_at_all() {
    let builder = Pipeline::builder("t").upsert(["id"]).snapshot(Snapshot::File).max_delete_share(0.5);
    let parts = builder.sink(MemorySink::new()).build().unwrap();
    let pages = |pages: Vec<Result<Vec<u32>, &'static str>>| {
        Input::pages(stream::iter(
            pages.into_iter().map(|page| page.map(|ids| ids.into_iter().map(part).collect::<Vec<_>>())),
        ))
    };
    parts.load(pages(vec![Ok(vec![1, 2]), Ok(vec![]), Ok(vec![3])])).await.unwrap();
    assert_says(&parts.load(pages(vec![Ok(vec![1]), Err("timed out")])).await.unwrap_err().to_string(), "timed out");
    assert_eq!(parts.load(pages(vec![Ok(vec![1]), Ok(vec![3])])).await.unwrap().removed, 1);
    assert_eq!(parts.load(pages(vec![])).await.unwrap().refused.len(), 1);
    assert_eq!(table(&parts, "id").await, ["001", "003"]);
}

#[tokio::test]
async fn a_proposal_holds_no_lock_and_conflicts_only_if_its_rows_have_moved() {
    let site = Site::new("", BY_ID);
    let (prices, frame) = (site.pipeline(), |id: i64, x: i64| Input::frame(df!("id" => [id], "x" => [x]).unwrap()));
    prices.load(frame(1, 5)).await.unwrap();
    let (first, second) = (prices.propose(frame(1, 6)).await.unwrap(), prices.propose(frame(1, 7)).await.unwrap());
    assert_eq!(first.changes[0].to_string(), r#"update id=1: x "5" → "6""#);
    site.pipeline().load(frame(2, 1)).await.unwrap();
    assert_eq!(prices.commit(first).await.unwrap().updated, 1);
    assert_eq!(prices.commit(second).await.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(site.table("id,x").await, ["1,6", "2,1"]);
}

#[tokio::test]
async fn a_spec_needs_no_source_until_it_is_run() {
    let site = Site::new("", "");
    let spec =
        Spec::from_toml("name = 't'\nmerge = { type = 'append' }\nsink = { url = 'sqlite:out.db', table = 't' }");
    let pipeline = spec.unwrap().relative_to(site.path("")).build().unwrap();
    assert_eq!(pipeline.load(Input::rows([part(1)])).await.unwrap().inserted, 1);
    assert_says(&pipeline.run().await.unwrap_err().to_string(), "source");
}
