//! Specs with several pipelines.

use landfall::{Action, Project, Runner};

use crate::site::{APPEND, Site, assert_says};

const SPEC: &str = r#"
sink.url = "sqlite:out.db"
merge = { type = "upsert", key = "id" }

[[pipeline]]
name = "lost"
source = { type = "folder", url = "nowhere" }

[[pipeline]]
name = "people"
source = { type = "folder", url = "drop" }

[[pipeline]]
name = "past"
source = { type = "pipeline", url = "people" }
merge.type = "history"
"#;

fn project(site: &Site) -> Project {
    Project::from_toml(SPEC).unwrap().relative_to(site.path(""))
}

#[tokio::test]
async fn pipelines_share_defaults_and_run_in_order_past_one_that_fails() {
    let site = Site::new("", APPEND);
    site.put("a.csv", "id,city\n1,York\n");
    let report = project(&site).run(Action::Load, |_, _| {}).await.unwrap();
    let inserted: Vec<_> = report.runs.iter().map(|(_, run)| run.as_ref().map(|run| run.inserted).ok()).collect();
    assert_eq!(inserted, [None, Some(1), Some(1)]);
    assert_eq!(site.query("SELECT city FROM past WHERE _valid_to IS NULL"), ["York"]);

    let log = project(&site).log().await.unwrap();
    assert_eq!(log.iter().map(|load| load.error.is_some()).collect::<Vec<_>>(), [true, false, false]);
    let picked = project(&site).only(["past"]).unwrap().run(Action::Load, |_, _| {}).await.unwrap();
    assert!(picked.is_clean() && picked.runs.len() == 1, "{picked}");
}

#[tokio::test]
async fn a_pipeline_runs_after_the_one_that_it_reads() {
    let (site, runner) = (Site::new("", APPEND), Runner::new());
    let (pipelines, jobs) = project(&site).only(["people", "past"]).unwrap().start(&runner).unwrap();
    jobs[1].wait_until(|status| status.runs > 0).await;
    site.put("a.csv", "id,city\n1,York\n");
    jobs[0].fire();
    jobs[1].wait_until(|status| status.runs > 1).await;
    assert_eq!(pipelines[1].rows().await.unwrap().height(), 1);
}

#[test]
fn a_spec_that_cannot_work_says_why() {
    let error = |from, to| Project::from_toml(&SPEC.replace(from, to)).unwrap_err().to_string();
    assert_says(&error("\"lost\"", "\"people\""), "two pipelines are named");
    assert_says(&error("name = \"lost\"", "name = 'lost'\nschedule.after = 'past'"), "no pipeline above it");
    assert_says(&error("name = \"lost\"", "name = 'lost'\nschedule = 'soon'"), "line 7: \"soon\" is no length of time");
    assert_says(&error("name = \"lost\"", "name = 'lost'\nlatest_by = 'v'"), "it belongs in [merge]");
    assert_says(
        &Project::from_toml(SPEC).unwrap().only(["peple"]).unwrap_err().to_string(),
        "it has lost, people, past",
    );
}

#[test]
fn a_variable_works_in_any_text() {
    let named =
        |name: &str| Project::from_toml(&SPEC.replace("lost", name)).map(|project| project.names()[0].to_string());
    assert_eq!(named("${CARGO_PKG_NAME} $${kept}").unwrap(), "landfall ${kept}");
    assert_says(&named("${LANDFALL_NO_SUCH_VARIABLE}").unwrap_err().to_string(), "line 6");
}
