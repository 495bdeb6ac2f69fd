//! The runner, and the Event Grid webhook.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use landfall::adapter::async_trait;
use landfall::{Error, EventGrid, Job, Result, Runner, Schedule, Secret};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

pub(crate) const SECRET: &str = "a+long/secret=of-ours";

pub(crate) fn serve(listener: TcpListener, router: axum::Router) {
    tokio::spawn(axum::serve(listener, router).into_future());
}

pub(crate) fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

pub(crate) async fn post(url: &str, body: &str) -> (u16, String) {
    let reply = client().post(url).body(body.to_string()).send().await.unwrap();
    (reply.status().as_u16(), reply.text().await.unwrap())
}

/// A job whose runs each wait for a permit. It counts those that have ended, and fails if told to.
#[derive(Clone)]
struct Held(Arc<(Semaphore, AtomicUsize)>, bool);

fn held(permits: usize) -> Held {
    Held(Arc::new((Semaphore::new(permits), AtomicUsize::new(0))), false)
}

#[async_trait]
impl Job for Held {
    fn name(&self) -> &str {
        "held"
    }

    async fn work(&self) -> Result<Option<Duration>> {
        self.0.0.acquire().await.unwrap().forget();
        self.0.1.fetch_add(1, SeqCst);
        if self.1 { Err(Error::storage("it broke")) } else { Ok(None) }
    }
}

fn quick() -> Schedule {
    Schedule::default().gather(Duration::from_millis(1))
}

async fn a_moment() {
    tokio::time::sleep(Duration::from_millis(100)).await;
}

#[tokio::test]
async fn a_burst_during_a_run_gives_one_more_and_a_follower_comes_after() {
    let (runner, job) = (Runner::new(), held(0));
    let trigger = runner.start(job.clone(), quick());
    let follower = runner.start(held(99), quick().and_after(&trigger));
    trigger.wait_until(|status| status.running_since.is_some()).await;
    (0..50).for_each(|_| assert!(trigger.fire()));
    a_moment().await;
    assert_eq!(follower.status().runs, 0);
    job.0.0.add_permits(1);
    follower.wait_until(|status| status.runs > 0).await;
    job.0.0.add_permits(99);
    follower.wait_until(|status| status.runs > 1).await;
    trigger.wait_until(|status| status.runs == 2).await;
    a_moment().await;
    assert_eq!(trigger.status().runs, 2);
}

#[tokio::test]
async fn an_interval_and_a_cron_repeat_and_a_failure_is_shown_and_retried_soon() {
    let runner = Runner::new();
    runner.start(held(99), Schedule::every(Duration::from_millis(1))).wait_until(|status| status.runs > 2).await;
    runner.start(held(99), Schedule::cron("* * * * * *", "UTC").unwrap()).wait_until(|status| status.runs > 1).await;
    let failed = runner.start(Held(held(99).0, true), quick()).wait_until(|status| status.runs == 1).await;
    assert_eq!((failed.error.as_deref(), failed.succeeded_at), (Some("it broke"), None));
    assert!((failed.due_at.unwrap() - landfall::chrono::Utc::now()).num_seconds() <= 5);
}

#[tokio::test]
async fn shutdown_lets_a_run_end_and_drops_one_that_will_not() {
    let (runner, ending, stuck) = (Runner::new(), held(0), held(0));
    let triggers = [&ending, &stuck].map(|job| runner.start(job.clone(), quick()));
    triggers[1].wait_until(|status| status.running_since.is_some()).await;
    let release = async {
        assert!(!triggers[0].fire());
        ending.0.0.add_permits(9);
    };
    tokio::join!(biased; runner.shutdown(Duration::from_millis(300)), release);
    stuck.0.0.add_permits(9);
    a_moment().await;
    assert_eq!((ending.0.1.load(SeqCst), stuck.0.1.load(SeqCst)), (1, 0));
}

#[tokio::test]
async fn event_grid_fires_only_for_a_whole_blob_in_the_folder_and_with_the_secret() {
    let (runner, listener) = (Runner::new(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (trigger, open) = (runner.start(held(99), quick()), format!("http://{}/", listener.local_addr().unwrap()));
    serve(listener, EventGrid::new(Secret::new(SECRET).unwrap()).on("drop/in", &trigger).router());
    let url = format!("{open}?secret={SECRET}");
    let event = |path: &str, api: &str| {
        json!([{ "eventType": "Microsoft.Storage.BlobCreated", "subject": format!("/blobServices/default/containers/drop/blobs/{path}"), "data": { "api": api } }]).to_string()
    };
    let handshake = json!([{ "eventType": "Microsoft.EventGrid.SubscriptionValidationEvent", "data": { "validationCode": "c0de" } }]);
    assert_eq!(post(&url, &handshake.to_string()).await, (200, r#"{"validationResponse":"c0de"}"#.into()));
    let consent =
        client().request(reqwest::Method::OPTIONS, &url).header("WebHook-Request-Origin", "grid.example").send().await;
    assert_eq!(consent.unwrap().headers()["webhook-allowed-origin"], "grid.example");

    let whole = event("in/a.csv", "PutBlob");
    for (url, body, status) in [
        (&open, whole.clone(), 401),
        (&format!("{url}x"), whole.clone(), 401),
        (&url, format!("{whole}{}", " ".repeat(Secret::MAX_BODY)), 413),
        (&url, "[7]".into(), 400),
        (&url, event("in/a.csv", "CreateFile"), 202),
        (&url, event("inbox/a.csv", "PutBlob"), 202),
    ] {
        assert_eq!(post(url, &body).await.0, status);
    }
    a_moment().await;
    assert_eq!(trigger.status().runs, 1);
    post(&url, &whole).await;
    trigger.wait_until(|status| status.runs == 2).await;
    let cloud_event = whole.replace("eventType", "type").trim_matches(['[', ']']).to_string();
    client().post(&open).bearer_auth(SECRET).body(cloud_event).send().await.unwrap();
    trigger.wait_until(|status| status.runs == 3).await;
    runner.shutdown(Duration::ZERO).await;
    assert_eq!(post(&url, &whole).await.0, 503);
}

#[tokio::test]
async fn a_cancelled_run_is_no_failure_and_a_pause_holds_the_next() {
    let (runner, job) = (Runner::new(), held(0));
    let trigger = runner.start(job.clone(), quick());
    trigger.wait_until(|status| status.running_since.is_some()).await;
    trigger.pause();
    trigger.cancel();
    let status = trigger.wait_until(|status| status.runs == 1).await;
    assert_eq!((status.error, status.succeeded_at), (None, None));
    job.0.0.add_permits(9);
    trigger.fire();
    a_moment().await;
    assert_eq!(job.0.1.load(SeqCst), 0);
    trigger.resume();
    trigger.wait_until(|status| status.succeeded_at.is_some()).await;
    assert_eq!(job.0.1.load(SeqCst), 1);
}
