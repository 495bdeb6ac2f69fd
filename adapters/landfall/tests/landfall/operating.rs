//! What an operator sees of runs: the log, health and the dashboard.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use landfall::chrono::{TimeDelta, Utc};
use landfall::testing::{Rig, day};
use landfall::{Code, Dashboard, ErrorKind, Health, MemorySink, Progress, Runner, Schedule, Spec, health_router};

use crate::site::{BY_ID, Site, assert_says};
use crate::triggers::{client, serve};

const TYPED: &str = "type = 'upsert'\nkey = 'id'\nmax_reject_share = 0.5\n[columns]\nn.type = 'integer'";

async fn served(router: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    serve(listener, router);
    url
}

#[tokio::test]
async fn a_failed_run_is_logged_and_the_next_goes_on() {
    let site = Site::new("", BY_ID);
    std::fs::remove_dir(site.path("drop")).unwrap();
    let error = site.pipeline().run().await.unwrap_err();
    site.pipeline().preview().await.unwrap_err();
    assert_eq!(site.put("a.csv", "id,n\n1,5\n").loaded("id").await, ["1"]);

    let log = site.pipeline().log().await.unwrap();
    let seen: Vec<_> = log.iter().map(|load| (load.report.load_id, load.error.as_ref().map(|it| it.kind))).collect();
    assert_eq!(seen, [(1, Some(ErrorKind::Config)), (2, None)]);
    assert_eq!(log[0].error.as_ref().unwrap().message, error.to_string());
}

#[tokio::test]
async fn a_file_with_too_many_rejects_is_refused_until_it_is_accepted() {
    let site = Site::new("", TYPED);
    let report = site.put("a.csv", "id,n\n1,5\n2,x\n3,y\n").put("b.csv", "id,n\n4,6\n5,z\n").run().await;
    assert_eq!((&*report.refused[0].file, report.refused[0].code), ("a.csv", Code::TooManyRejects));
    assert_eq!(site.table("id").await, ["4"]);
    site.set("", &format!("accept = 'a.csv'\n{TYPED}")).run().await;
    assert_eq!(site.table("id").await, ["1", "4"]);
}

#[tokio::test]
async fn a_run_is_unclean_when_nothing_has_come_for_too_long() {
    let today = Arc::new(AtomicU32::new(1));
    let clock = today.clone();
    let rig = Rig::new(MemorySink::new(), |builder| {
        builder
            .upsert(["id"])
            .expect_every(Duration::from_secs(36 * 3600))
            .clock(move || day(clock.load(SeqCst).into()))
    });
    rig.load("a.csv", 1, "id,n; 1,5").await;
    for (now, quiet_since) in [(2, None), (3, Some(day(1)))] {
        today.store(now, SeqCst);
        let report = rig.pipeline.run().await.unwrap();
        assert_eq!((report.quiet_since, report.is_clean()), (quiet_since, quiet_since.is_none()));
    }
    assert!(rig.load("b.csv", 3, "id,n; 2,5").await.is_clean());
}

#[tokio::test]
async fn health_tells_failed_unclean_and_overdue_apart_and_outlasts_a_restart() {
    let (site, heard) = (Site::new("", BY_ID), Arc::new(Mutex::new(Vec::new())));
    let hearing = heard.clone();
    let runner = Runner::new().on_report(move |_, ended| hearing.lock().unwrap().push(ended.is_ok()));
    let trigger = runner.start(site.pipeline(), Schedule::default().gather(Duration::ZERO));
    let url = served(health_router([trigger.clone()])).await;
    let after = async |runs| {
        trigger.wait_until(|status| status.runs >= runs).await;
        let answer = client().get(&url).send().await.unwrap();
        let code = answer.status().as_u16();
        format!(
            "{code} {}",
            serde_json::from_str::<serde_json::Value>(&answer.text().await.unwrap()).unwrap()["status"]
        )
    };
    assert_eq!(after(1).await, r#"200 "healthy""#);
    assert_eq!(trigger.status().health(Utc::now() + TimeDelta::hours(3)), Health::Overdue);
    std::fs::remove_dir(site.path("drop")).unwrap();
    trigger.fire();
    assert_eq!(after(2).await, r#"503 "failed""#);
    site.put("a.csv", "id,n\n1,2\n,3\n");
    trigger.fire();
    assert_eq!(after(3).await, r#"503 "unclean""#);
    assert_eq!(*heard.lock().unwrap(), [true, false, true]);

    let restarted = Runner::new();
    let yearly = restarted.start(site.pipeline(), Schedule::cron("0 0 29 2 *", "UTC").unwrap());
    assert_eq!(yearly.wait_until(|status| status.succeeded_at.is_some()).await.health(Utc::now()), Health::Unclean);
}

#[tokio::test]
async fn the_dashboard_shows_columns_and_failures_and_offers_the_rejects() {
    let site = Site::new("", TYPED);
    site.put("a.csv", "id,n,remark\n1,5,so\n2,x,so\n").run().await;
    std::fs::remove_dir_all(site.path("drop")).unwrap();
    site.pipeline().run().await.unwrap_err();
    let url = served(Dashboard::new("t").pipeline(&site.pipeline()).local_router()).await;

    let page = client().get(&url).send().await.unwrap().text().await.unwrap();
    [">failed<", "remark", "?rejects=0"].iter().for_each(|text| assert_says(&page, text));
    let workbook = client().get(format!("{url}?rejects=0")).send().await.unwrap().bytes().await.unwrap();
    assert!(workbook.starts_with(b"PK"));
    assert_eq!(client().get(&url).header("host", "other.example").send().await.unwrap().status(), 403);
}

#[tokio::test]
async fn a_large_file_gives_progress_by_rows_and_bytes() {
    let (site, heard) = (Site::new("", BY_ID), Arc::new(Mutex::new(Vec::new())));
    let file: String =
        ["id,note\n".into()].into_iter().chain((0..100_000).map(|id| format!("{id},{id:x>200}\n"))).collect();
    site.put("a.csv", &file);
    let (spec, hearing) = (Spec::from_path(site.path("spec.toml")).unwrap(), heard.clone());
    let pipeline = spec.builder().unwrap().on_progress(move |it| hearing.lock().unwrap().push(it)).build().unwrap();
    pipeline.preview().await.unwrap();

    let decoding = |it: &Progress| {
        if let Progress::Decoding { rows, bytes, total_bytes } = *it { Some([rows, bytes, total_bytes]) } else { None }
    };
    let decoded: Vec<_> = heard.lock().unwrap().iter().filter_map(decoding).collect();
    assert!(decoded.len() > 3 && decoded.is_sorted(), "{decoded:?}");
    assert_eq!(decoded.last(), Some(&[100_000, file.len() as u64, file.len() as u64]));
}
