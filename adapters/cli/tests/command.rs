//! The command, as a process.
#![allow(clippy::unwrap_used, reason = "helpers of tests")]

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use serde_json::Value;
use tempfile::TempDir;

struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn put(&self, name: &str, text: &str) {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, text).unwrap();
        let file = std::fs::File::options().write(true).open(path).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_landfall"));
        command.args(line.split(' ')).current_dir(self.0.path()).env_remove("LANDFALL_SECRET").stdin(Stdio::null());
        command
    }

    /// What a command prints, which must end with a status.
    #[track_caller]
    fn says(&self, line: &str, status: i32) -> String {
        let output = self.command(line).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn json(&self, line: &str, status: i32) -> Value {
        serde_json::from_str(&self.says(&format!("{line} --json"), status)).unwrap()
    }
}

#[test]
fn a_folder_is_inspected_previewed_loaded_and_exported() {
    let desk = Desk::new();
    desk.put("in/a.csv", "id,city,modified_on\n1,York,2025-03-01\n1,Leeds,2025-01-01\n");
    desk.put("s.toml", &desk.says("inspect in", 0));
    let preview = desk.json("run s.toml --preview", 0);
    assert_eq!((&preview["columns"][2]["type"], &preview["rows"][0]["city"]), (&"date".into(), &"York".into()));
    assert_eq!(desk.json("run s.toml", 0)["inserted"], 1);
    assert_eq!(desk.json("run s.toml --explain 1", 0)["rows"][0]["line"], 2);
    assert_eq!(desk.json("export s.toml out.csv", 0)["rows"], 1);
    assert_eq!(
        std::fs::read_to_string(desk.0.path().join("out.csv")).unwrap(),
        "id,city,modified_on\n1,York,2025-03-01\n"
    );

    desk.put("in/b.csv", "id,city,modified_on\n,Bath,2025-04-01\n2,Hull,2025-04-01\n");
    assert_eq!(desk.json("run s.toml --rejects s.toml", 1)["error"]["kind"], "config");
    assert_eq!(desk.json("run s.toml --rejects mend.xlsx", 2)["rejects"][0]["cell"], "A2");
    assert!(desk.0.path().join("mend.xlsx").exists());
    std::fs::remove_file(desk.0.path().join("in/a.csv")).unwrap();
    assert_eq!(desk.json("run s.toml --rebuild", 1)["error"]["kind"], "unconfirmed");
    assert_eq!(desk.json("log s.toml", 0)["loads"].as_array().unwrap().len(), 2);
}

#[test]
fn every_failure_is_json_too() {
    let desk = Desk::new();
    desk.put("s.toml", "name = 't'\nsource = { type = 'folder', url = 'in' }\nmerge.type = 'append'\nsink = { url = 'sqlite:t.db', table = 't' }");
    for line in ["run s.toml", "run none.toml", "run s.toml --wrong", "inspect in", "export s.toml t.csv"] {
        let error = &desk.json(line, 1)["error"];
        assert!(error["kind"] == "config" && error["message"].is_string(), "{line}: {error}");
    }
    assert_eq!(desk.json("log s.toml", 0)["loads"][0]["error"]["kind"], "config");
    desk.says("serve s.toml --listen 0.0.0.0:0", 1);
}

#[test]
fn help_completions_and_the_schema_are_there() {
    let desk = Desk::new();
    assert!(desk.says("run --help", 0).contains("Examples:"));
    assert!(desk.says("completions bash", 0).contains("--preview"));
    assert_eq!(desk.json("schema", 0)["title"], "Landfall spec");
}

#[tokio::test]
async fn serve_shows_a_failed_run_after_it_is_killed_and_started_again() {
    let desk = Desk::new();
    desk.put("s.toml", "sink.url = 'sqlite:t.db'\n[[pipeline]]\nname = 't'\nsource = { type = 'folder', url = 'in' }\nmerge.type = 'append'");
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    for said in ["t failed", "1 inserted"] {
        let mut server = desk.command("serve s.toml --listen 127.0.0.1:0").stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(server.stdout.take().unwrap()).lines().map(Result::unwrap);
        let (url, report) = (lines.next().unwrap(), lines.next().unwrap());
        let page = async { client.get(url.rsplit(' ').next().unwrap()).send().await?.text().await }.await;
        server.kill().unwrap();
        server.wait().unwrap();
        assert!(report.contains(said), "{report}");
        assert!(page.unwrap().contains("failed"));
        desk.put("in/a.csv", "id,n\n1,5\n");
    }
}

#[test]
fn a_load_is_shown_and_taken_back() {
    let desk = Desk::new();
    desk.put("in/a.csv", "id,price\n1,5\n2,6\n");
    let spec = "name = 't'
        source = { type = 'folder', url = 'in' }
        merge = { type = 'upsert', key = 'id' }
        sink = { url = 'sqlite:t.db', table = 't' }";
    desk.put("s.toml", spec);
    desk.says("run s.toml", 0);
    desk.put("in/b.csv", "id,price\n1,500\n");
    desk.says("run s.toml", 0);
    desk.says("run s.toml", 0);
    assert_eq!(desk.says("diff s.toml", 0), "update id=1: price \"5\" → \"500\"\n");
    let change = &desk.json("diff s.toml 2", 0)["changes"][0];
    assert_eq!(
        (&change["op"], &change["before"]["price"], &change["columns"][0]),
        (&"update".into(), &5.into(), &"price".into())
    );
    assert_eq!(desk.json("diff s.toml 1", 0)["changes"].as_array().unwrap().len(), 2);
    assert_eq!(desk.json("diff s.toml 9", 1)["error"]["kind"], "config");
    assert_eq!(desk.json("undo s.toml 2 --preview", 0)["changes"][0]["after"]["price"], 5);
    assert_eq!(desk.json("undo s.toml 2", 0)["undoes"], 2);
    desk.says("export s.toml out.csv", 0);
    assert_eq!(std::fs::read_to_string(desk.0.path().join("out.csv")).unwrap(), "id,price\n1,5\n2,6\n");
}
