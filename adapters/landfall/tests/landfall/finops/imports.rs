//! No package is imported twice, and none is forgotten.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use landfall::adapter::futures::future::try_join_all;
use landfall::{Dashboard, ImportState, Job};
use landfall_simulators::finops::{Fault, SIGNATURE, Simulator, Switches};

use super::packages::{unzipped, zipped};
use super::{importer, package, states};
use crate::processes::{CHILD, in_child};
use crate::site::{Site, assert_says};

/// The name in the first row of each import that the service has run.
fn imported(simulator: &Simulator) -> Vec<String> {
    assert!(simulator.executions().iter().all(|execution| !execution.overlapped));
    simulator.executions().iter().map(|execution| execution.entities[0].1[0][1].clone()).collect()
}

#[tokio::test]
async fn racing_importers_send_each_content_once_in_order_and_one_at_a_time() {
    let (simulator, site) = (Simulator::start().await.unwrap(), Site::new("", ""));
    site.put("1.zip", package(&["a", "b"]).bytes()).put("2.ZIP", package(&["c", "INVALID", "d"]).bytes());
    site.put("3.zip", zipped(&unzipped(&package(&["c", "INVALID", "d"]).bytes())))
        .put("4.zip", "junk")
        .put("notes.txt", "x");
    site.put("5.zip", package(&["INVALID"]).bytes());
    let importer = importer(simulator.url(), &site.path(""), "USMF");
    try_join_all((0..3).map(|_| importer.run())).await.unwrap();

    let imports = importer.imports().await.unwrap();
    assert_eq!(
        states(&imports),
        ["1.zip succeeded", "2.ZIP partial", "3.zip duplicate", "4.zip refused", "5.zip failed"]
    );
    assert_eq!(imported(&simulator), ["a", "c", "INVALID"]);
    assert_eq!(
        imports[1].to_string(),
        "2.ZIP: partial, 2 rows imported\n  1: The value \"INVALID\" is not found in the related table."
    );
    let counts = "SELECT Status || NoOfRecords || NoOfCreatedRecords || NoOfUpdatedRecords || NoOfErrorRecords FROM ImportLog ORDER BY 1";
    assert_eq!(site.query(counts), ["Failed1001", "PartiallySucceeded3111", "Succeeded2200"]);

    site.put("1.zip", package(&["new under an old name"]).bytes());
    assert_eq!(states(&importer.run().await.unwrap()), ["1.zip succeeded"]);
    assert_eq!((importer.run().await.unwrap().len(), simulator.executions().len()), (0, 4));
}

#[tokio::test]
async fn success_without_rows_and_a_package_that_vanishes_are_reported() {
    let (simulator, site) = (Simulator::start().await.unwrap(), Site::new("", ""));
    simulator.switch(Switches { imports_nothing: true, ..Switches::default() });
    site.put("1.zip", package(&["a"]).bytes()).put("2.zip", package(&["b"]).bytes());
    let importer = importer(simulator.url(), &site.path(""), "USMF");
    importer.work().await.unwrap();
    std::fs::remove_file(site.path("drop/2.zip")).unwrap();
    let imports = importer.run().await.unwrap();
    assert_says(&imports[0].to_string(), "partial, 0 rows imported; the service reports success, but 1 of its rows");
    assert_says(&imports[1].to_string(), "refused, 0 rows imported; it was replaced or removed before it was sent");
}

#[tokio::test]
async fn content_that_would_undo_a_later_package_waits_for_an_operator() {
    let (simulator, site) = (Simulator::start().await.unwrap(), Site::new("", ""));
    site.put("1.zip", package(&["a"]).bytes())
        .put("2.zip", package(&["b"]).bytes())
        .put("3.zip", package(&["a"]).bytes());
    let importer = importer(simulator.url(), &site.path(""), "USMF");
    let imports = importer.run().await.unwrap();
    assert_says(
        &imports[2].to_string(),
        "refused, 0 rows imported; it has the same content as 1.zip, and would undo 2.zip",
    );
    importer.resend(&imports[2].id).await.unwrap();
    site.put("4.zip", package(&["a"]).bytes());
    assert_eq!(states(&importer.run().await.unwrap()), ["3.zip succeeded", "4.zip duplicate"]);
    assert_eq!(imported(&simulator), ["a", "b", "a"]);
}

#[tokio::test]
async fn an_operators_calls_neither_lose_a_package_nor_double_one() {
    let (simulator, site) = (Simulator::start().await.unwrap(), Site::new("", ""));
    site.put("1.zip", package(&["a"]).bytes());
    let refused = importer(simulator.url(), &site.path(""), "NONE").run().await.unwrap();
    let importer = importer(simulator.url(), &site.path(""), "USMF");
    importer.resolve(&refused[0].id, "the company was wrong").await.unwrap();
    site.put("2.zip", package(&["a"]).bytes());
    importer.work().await.unwrap();
    let running = importer.imports().await.unwrap().remove(1);
    assert_says(&importer.resolve(&running.id, "").await.unwrap_err().to_string(), "wait for its outcome");
    assert_eq!(states(&importer.run().await.unwrap()), ["2.zip succeeded"]);

    std::fs::remove_file(site.path("drop/2.zip")).unwrap();
    importer.resend(&running.id).await.unwrap();
    site.put("3.zip", package(&["a"]).bytes());
    assert_eq!(states(&importer.run().await.unwrap()), ["2.zip refused", "3.zip duplicate"]);
    assert_eq!(imported(&simulator), ["a"]);
}

#[tokio::test]
async fn failing_details_and_a_stray_name_hold_nothing_up() {
    let (simulator, site) = (Simulator::start().await.unwrap(), Site::new("", ""));
    simulator.before(|action| (action == "DataManagementExecutionJobDetails").then_some(Fault::Status(500)));
    site.put("0\u{7}.txt", "x").put("1.zip", package(&["a"]).bytes()).put("2.zip", package(&["b"]).bytes());
    let imports = importer(simulator.url(), &site.path(""), "USMF").run().await.unwrap();
    assert_eq!(states(&imports), ["1.zip succeeded", "2.zip succeeded"]);
    assert_says(&imports[0].to_string(), "the service gave no counts");
}

#[tokio::test]
async fn a_large_package_goes_up_in_blocks() {
    let (simulator, site) = (Simulator::start().await.unwrap(), Site::new("", ""));
    let mut files = unzipped(&package(&["a"]).bytes());
    files.insert(0, ("Resources/photo".into(), vec![7; 33 << 20]));
    site.put("1.zip", zipped(&files));
    assert_eq!(states(&importer(simulator.url(), &site.path(""), "USMF").run().await.unwrap()), ["1.zip succeeded"]);
}

#[tokio::test]
async fn a_lost_request_is_unknown_until_an_operator_decides() {
    let (simulator, site) = (Simulator::start().await.unwrap(), Site::new("", ""));
    let faults = Mutex::new(vec![Fault::Status(504), Fault::Status(504), Fault::Status(429), Fault::Status(403)]);
    simulator.before(move |action| (action == "ImportFromPackage").then(|| faults.lock().unwrap().pop()).flatten());
    site.put("1.zip", package(&["a"]).bytes()).put("2.zip", package(&["b"]).bytes());
    let importer = importer(simulator.url(), &site.path(""), "USMF").grace(Duration::from_millis(300));
    assert_says(&importer.run().await.unwrap_err().to_string(), "must be mapped to a user");
    let imports = importer.run().await.unwrap();
    assert_eq!(
        (states(&imports), imported(&simulator).len()),
        (vec!["1.zip unknown".into(), "2.zip unknown".into()], 0)
    );

    importer.resend(&imports[0].id).await.unwrap();
    importer.resolve(&imports[1].id, "typed in by hand").await.unwrap();
    importer.run().await.unwrap();
    assert_eq!(states(&importer.imports().await.unwrap()), ["1.zip succeeded", "2.zip resolved"]);
    assert_eq!(imported(&simulator), ["a"]);
}

#[tokio::test]
async fn an_unknown_import_that_shows_up_late_cannot_be_resent() {
    let (simulator, site) = (Simulator::start().await.unwrap(), Site::new("", ""));
    simulator.switch(Switches { hidden_for: Duration::from_secs(2), has_job_details: false, ..Switches::default() });
    site.put("1.zip", package(&["a"]).bytes());
    let importer = importer(simulator.url(), &site.path(""), "USMF").grace(Duration::ZERO);
    let imports = importer.run().await.unwrap();
    assert_eq!(states(&imports), ["1.zip unknown"]);
    tokio::time::sleep(Duration::from_millis(2100)).await;
    assert_says(&importer.resend(&imports[0].id).await.unwrap_err().to_string(), "has reached the service");
    assert_eq!(states(&importer.run().await.unwrap()), ["1.zip succeeded"]);
}

/// At each request in turn, the process is killed before or after the service acts, or the reply is lost.
#[tokio::test(flavor = "multi_thread")]
async fn a_process_killed_at_each_step_imports_each_package_once() {
    const TEST: &str = "finops::imports::a_process_killed_at_each_step_imports_each_package_once";
    if let Ok(given) = std::env::var(CHILD) {
        let (url, site) = given.split_once(' ').unwrap();
        importer(url, site.as_ref(), "USMF").run().await.unwrap();
        return;
    }
    let ways = [(true, Some(Fault::Status(503))), (true, None), (false, Some(Fault::CutConnection))];
    for (refuses_reused_ids, (kills, fault)) in [false, true].into_iter().flat_map(|rule| ways.map(|way| (rule, way))) {
        for step in 0.. {
            let (simulator, site) = (Simulator::start().await.unwrap(), Site::new("", ""));
            simulator.switch(Switches {
                refuses_reused_ids,
                hidden_for: Duration::ZERO,
                runs_for: Duration::ZERO,
                ..Switches::default()
            });
            site.put("1.zip", package(&["a", "INVALID"]).bytes()).put("2.zip", package(&["b"]).bytes());
            let (child, requests) = (Arc::new(Mutex::new(None::<std::process::Child>)), Arc::new(AtomicUsize::new(0)));
            let (doomed, counted) = (child.clone(), requests.clone());
            simulator.before(move |_| {
                let strikes = counted.fetch_add(1, SeqCst) == step;
                doomed.lock().unwrap().iter_mut().filter(|_| strikes && kills).for_each(|child| child.kill().unwrap());
                fault.filter(|_| strikes)
            });
            let argument = format!("{} {}", simulator.url(), site.path("").display());
            child.lock().unwrap().get_or_insert_with(|| in_child(TEST, argument).spawn().unwrap());
            while child.lock().unwrap().as_mut().unwrap().try_wait().unwrap().is_none() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            if requests.load(SeqCst) <= step {
                assert!(step > 10);
                break;
            }
            let importer = importer(simulator.url(), &site.path(""), "USMF").grace(Duration::from_millis(400));
            for import in importer.run().await.unwrap().iter().filter(|import| import.state == ImportState::Unknown) {
                assert_eq!(fault, Some(Fault::Status(503)), "only a request that never arrived may be unknown");
                importer.resend(&import.id).await.unwrap();
            }
            importer.run().await.unwrap();
            let (mut names, case) = (imported(&simulator), format!("{kills} {fault:?} at request {step}"));
            names.sort();
            assert_eq!(names, ["a", "b"], "{case}");
            assert_eq!(states(&importer.imports().await.unwrap()), ["1.zip partial", "2.zip succeeded"], "{case}");
            assert_eq!(
                site.query("SELECT Status FROM ImportLog ORDER BY 1"),
                ["PartiallySucceeded", "Succeeded"],
                "{case}"
            );
        }
    }
}

#[derive(Clone, Default)]
struct Captured(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Captured {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn no_signed_url_reaches_a_log_an_error_the_page_or_the_database() {
    let (captured, site) = (Captured::default(), Site::new("", ""));
    let writer = captured.clone();
    let subscriber =
        tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(move || writer.clone());
    let (_guard, simulator) =
        (tracing::subscriber::set_default(subscriber.finish()), Simulator::start().await.unwrap());
    let importer = importer(simulator.url(), &site.path(""), "NONE");
    site.put("1.zip", package(&["a"]).bytes());
    let mut seen = String::new();
    for fault in [Fault::CutConnection, Fault::Status(403)] {
        simulator.before(move |action| (action == "Upload").then_some(fault));
        seen += &format!("{:?}", importer.run().await.unwrap_err());
    }
    simulator.before(|_| None);
    assert_says(&importer.run().await.unwrap()[0].to_string(), "Company NONE does not exist, so http://127.0.0.1");
    seen += &Dashboard::new("t").importer(&importer).render().await.unwrap();
    seen += &String::from_utf8_lossy(
        &[captured.0.lock().unwrap().clone(), std::fs::read(site.path("out.db")).unwrap()].concat(),
    );
    assert!(seen.contains("trying again") && !seen.contains(SIGNATURE));
}

#[tokio::test]
async fn two_files_of_one_entity_are_counted_together() {
    let (simulator, site) = (Simulator::start().await.unwrap(), Site::new("", ""));
    let rows = |id: i64, name: &str| landfall::polars::df!("Id" => [id], "Name" => [name]).unwrap();
    let package = landfall::Package::builder("CountriesIn").entity("Country/regions", rows(1, "a"));
    site.put("1.zip", package.entity("Country/regions", rows(2, "INVALID")).build().unwrap().bytes());
    let imports = importer(simulator.url(), &site.path(""), "USMF").run().await.unwrap();
    assert_says(&imports[0].to_string(), "partial, 1 row");
}
