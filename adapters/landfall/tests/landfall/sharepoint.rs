//! A SharePoint folder as a source, and its notifications, on the simulator.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use landfall::adapter::async_trait;
use landfall::testing::lines;
use landfall::testing::source::{SourceFixture, check};
use landfall::{
    Credential, Folder, Job, MemorySink, Pipeline, Policy, Runner, Schedule, Secret, SharePoint, SharePointFolder,
    Source, Spec,
};
use landfall_simulators::entra::{CLIENT_ID, CLIENT_SECRET, TENANT};
use landfall_simulators::sharepoint::{Fault, HOST, Simulator, Switches};

use crate::site::assert_says;
use crate::triggers::{SECRET, post, serve};

const FOLDER: &str = "/sites/ops/Shared Documents/exports";

fn tenant(simulator: &Simulator) -> SharePoint {
    let credential = Credential::entra_at(simulator.url(), TENANT, CLIENT_ID, CLIENT_SECRET);
    SharePoint::new(credential)
        .graph_url(simulator.url())
        .policy(Policy { backoff: Duration::from_millis(1), ..Policy::default() })
}

fn exports(simulator: &Simulator) -> SharePointFolder {
    simulator.add_folder(FOLDER);
    tenant(simulator).folder(&format!("https://{HOST}{FOLDER}")).unwrap()
}

fn pipeline(folder: SharePointFolder) -> Pipeline {
    Pipeline::builder("t")
        .source(Folder::new(Arc::new(folder), ""))
        .upsert(["id"])
        .sink(MemorySink::new())
        .build()
        .unwrap()
}

async fn loaded(pipeline: &Pipeline, columns: &str) -> Vec<String> {
    let report = pipeline.run().await.unwrap();
    assert!(report.is_clean(), "{report}");
    lines(&pipeline.rows().await.unwrap(), columns)
}

struct Library(Simulator);

#[async_trait]
impl SourceFixture for Library {
    fn source(&self) -> Arc<dyn Source> {
        Arc::new(Folder::new(Arc::new(exports(&self.0)), ""))
    }

    async fn set(&self, rows: &[(String, i64)]) {
        self.0.upload(&format!("{FOLDER}/rows.csv"), crate::fixtures::versions_csv(rows));
    }
}

#[tokio::test]
async fn it_passes_the_source_suite() {
    check(&Library(Simulator::start().await.unwrap())).await;
}

#[tokio::test]
async fn each_form_of_url_finds_the_folder() {
    let simulator = Simulator::start().await.unwrap();
    simulator.upload("/sites/ops/nordic/DropZone/Q1 #2 50%/å/a.csv", "id\n1");
    simulator.switch(Switches { selected_site: Some("/sites/ops"), ..Switches::default() });
    let (tenant, site) = (tenant(&simulator), format!("https://{HOST}/sites/ops/nordic"));
    let folders = [
        tenant.folder(&format!("{site}/DropZone/Q1%20%232%2050%25/")),
        tenant.folder(&format!(
            "{site}/DropZone/Forms/AllItems.aspx?id=%2Fsites%2Fops%2Fnordic%2FDropZone%2FQ1%20%232%2050%25&viewid=7"
        )),
        tenant.folder(&format!("{site}/dropzone/Forms/AllItems.aspx")),
        tenant.folder(&format!("https://{HOST}/:f:/r/sites/ops/nordic/DropZone/Q1%20%232%2050%25?csf=1&web=1&e=x")),
        tenant.folder(&simulator.sharing_link("/sites/ops/nordic/DropZone/Q1 #2 50%")),
        tenant.folder_in(&site, "Drop Zone", "Q1 #2 50%"),
    ];
    for folder in folders {
        assert_says(&loaded(&pipeline(folder.unwrap()), "_file").await.concat(), "å/a.csv");
    }
    for (path, says) in [
        ("/sites/ops/Dokuments/x", r#"no library "Dokuments"; the nearest is "Documents""#),
        ("/sites/ops/DropZone/missing", "no such folder"),
        ("/sites/other/DropZone", "no such site"),
        ("/sites/ops", "it is a site"),
        ("/Shared Documents", "needs a grant on the site"),
    ] {
        let error = pipeline(tenant.folder(&format!("https://{HOST}{path}")).unwrap()).run().await.unwrap_err();
        assert_says(&error.to_string(), says);
    }
}

#[tokio::test]
async fn pages_throttling_and_cut_replies_lose_no_file_and_a_known_one_is_not_fetched() {
    let simulator = Simulator::start().await.unwrap();
    simulator.switch(Switches { page_size: 2, misstates_sizes: true, ..Switches::default() });
    let names = ["O'Neil + Co.csv", "a&b=c.csv", "100%25.csv", "sub/#1.csv", "東京.csv"];
    names.iter().enumerate().for_each(|(id, name)| simulator.upload(&format!("{FOLDER}/{name}"), format!("id\n{id}")));
    let (requests, second) = (AtomicUsize::new(0), Duration::from_secs(1));
    simulator.before(move |_, _| match requests.fetch_add(1, SeqCst) {
        1 => Some(Fault::Throttle(503, second)),
        5 => Some(Fault::Throttle(429, second)),
        number => (number > 6 && number % 5 == 0).then_some(Fault::CutConnection),
    });
    let pipeline = pipeline(exports(&simulator));
    assert_eq!(loaded(&pipeline, "id,_file").await, (0..5).map(|id| format!("{id},{}", names[id])).collect::<Vec<_>>());
    assert_eq!(simulator.take_counts().pressed_on, 0);
    assert_eq!((pipeline.run().await.unwrap().rows_read, simulator.take_counts().downloads), (0, 0));
}

#[tokio::test]
async fn a_file_that_changes_while_it_is_read_loads_in_one_version() {
    let (simulator, path) = (Simulator::start().await.unwrap(), format!("{FOLDER}/a.csv"));
    simulator.upload(&path, "id,x\n1,old");
    let downloads = AtomicUsize::new(0);
    simulator.before(move |simulator, url| {
        if url.starts_with("/download") && downloads.fetch_add(1, SeqCst) == 0 {
            simulator.upload(&path, "id,x\n1,new");
        }
        None
    });
    let pipeline = pipeline(exports(&simulator));
    assert_says(&pipeline.run().await.unwrap().refused[0].reason, "still being written");
    assert_eq!(loaded(&pipeline, "x").await, ["new"]);
}

#[tokio::test]
async fn a_spec_names_a_folder_and_a_second_follows_the_first() {
    let (simulator, scratch) = (Simulator::start().await.unwrap(), tempfile::tempdir().unwrap());
    simulator.upload(&format!("{FOLDER}/a.csv"), "id\n1");
    let spec = |name: &str, source: &str| {
        let rest =
            format!("merge = {{ type = 'upsert', key = 'id' }}\nsink = {{ url = 'sqlite:out.db', table = '{name}' }}");
        std::fs::write(scratch.path().join(name), format!("name = '{name}'\n{rest}\n[source]\n{source}")).unwrap();
        Spec::from_path(scratch.path().join(name)).unwrap().build()
    };
    let source = format!(
        "type = 'folder'\nurl = 'https://{HOST}{FOLDER}'\ngraph_url = '{}'\nauth = {{ token = 'test' }}",
        simulator.url()
    );
    assert_eq!(loaded(&spec("first", &source).unwrap(), "id").await, ["1"]);
    assert_eq!(loaded(&spec("second", "type = 'pipeline'\nurl = 'first'").unwrap(), "id").await, ["1"]);
    assert_says(&spec("loop", "type = 'pipeline'\nurl = 'loop'").unwrap_err().to_string(), "circle");
}

#[tokio::test]
async fn a_subscription_is_made_renewed_and_replaced_and_only_its_secret_starts_a_run() {
    let (simulator, runner) = (Simulator::start().await.unwrap(), Runner::new());
    let (folder, listener) = (exports(&simulator), tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (pipeline, url) = (pipeline(folder.clone()), format!("http://{}/", listener.local_addr().unwrap()));
    let trigger = runner.start(pipeline.clone(), Schedule::default().gather(Duration::ZERO));
    let notifications = folder.notifications(&url, Secret::new(SECRET).unwrap(), [&trigger]).unwrap();
    serve(listener, notifications.router());
    trigger.wait_until(|status| status.runs == 1).await;

    let padded = format!(r#"{{"value":[{{"clientState":"{SECRET}"}}]{}}}"#, " ".repeat(Secret::MAX_BODY));
    assert_eq!(post(&url, r#"{"value":[{"clientState":"a-wrong-long-secret"},{}]}"#).await.0, 401);
    assert_eq!((post(&url, &padded).await.0, post(&url, "{").await.0), (413, 400));
    tokio::time::sleep(Duration::from_millis(100)).await;
    assert_eq!((trigger.status().runs, trigger.status().running_since), (1, None));

    notifications.work().await.unwrap();
    trigger.wait_until(|status| status.runs == 2).await;
    let made = simulator.subscriptions();
    notifications.work().await.unwrap();
    assert!(matches!(&simulator.subscriptions()[..], [(id, expiry)] if *id == made[0].0 && *expiry > made[0].1));
    simulator.upload(&format!("{FOLDER}/a.csv"), "id\n1");
    trigger.wait_until(|status| status.runs == 3).await;
    assert_eq!(pipeline.rows().await.unwrap().height(), 1);

    simulator.expire_subscriptions();
    notifications.work().await.unwrap();
    folder.notifications(&url, Secret::new(SECRET).unwrap(), []).unwrap().work().await.unwrap();
    assert_eq!(simulator.subscriptions().len(), 1, "a restart leaves one subscription");
}

#[tokio::test]
async fn only_what_is_asked_for_is_listed_and_an_idle_run_is_one_request() {
    let (simulator, sink) = (Simulator::start().await.unwrap(), MemorySink::new());
    (0..300)
        .for_each(|number| simulator.upload(&format!("{FOLDER}/old {number}/a.csv"), format!("id\n{}", number + 10)));
    simulator.upload(&format!("{FOLDER}/a.csv"), "id\n1");
    // Each run starts from nothing but the sink, as a new process does.
    let run = async |subfolders| {
        let folder = tenant(&simulator).folder(&format!("https://{HOST}{FOLDER}")).unwrap();
        let builder = Pipeline::builder("t").source(folder.files("").subfolders(subfolders));
        let rows = loaded(&builder.upsert(["id"]).sink(sink.clone()).build().unwrap(), "id").await;
        (rows.len(), simulator.take_counts().requests)
    };
    assert!(matches!(run(false).await, (1, ..15)));
    assert_eq!(run(false).await, (1, 1));
    assert_eq!(run(true).await.0, 301);
    assert_eq!(run(true).await, (301, 1));
    for (id, refuses_deltas) in [(2, None), (3, Some(410)), (4, Some(403))] {
        simulator.switch(Switches { refuses_deltas, ..Switches::default() });
        simulator.upload(&format!("{FOLDER}/old 7/{id}.csv"), format!("id\n{id}"));
        assert_eq!(run(true).await.0, 300 + id);
    }
}
