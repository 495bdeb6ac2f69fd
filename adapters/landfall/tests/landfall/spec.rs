use landfall::Spec;

use crate::site::assert_says;

const SPEC: &str = r#"name = "contacts"
[source]
type = "folder"
url = "drop"
[columns]
revenue = { type = "decimal(18,2)" }
[merge]
type = "upsert"
key = ["id"]
latest_by = "modifiedon"
[sink]
url = "sqlite:contacts.db"
table = "contacts"
"#;

fn error(from: &str, to: &str) -> String {
    assert!(SPEC.contains(from));
    Spec::from_toml(&SPEC.replace(from, to)).and_then(|spec| spec.build()).unwrap_err().to_string()
}

#[test]
fn a_misspelt_key_or_value_names_its_line_and_the_nearest() {
    assert_eq!(error("latest_by", "lastest_by"), r#"line 10: unknown key "lastest_by"; the nearest is "latest_by""#);
    assert_eq!(error("[columns]", "[colums]"), r#"line 5: unknown key "colums"; the nearest is "columns""#);
    assert_eq!(error("{ type", "{ tpye"), r#"line 6: unknown key "tpye"; the nearest is "type""#);
    assert_eq!(error("upsert", "upsret"), r#"line 8: unknown value "upsret"; the nearest is "upsert""#);
    assert_says(&error("decimal(18,2)", "decmal"), "line 6: unknown type");
    assert_says(&error(r#"url = "drop""#, "url = 'drop'\nshet = 'x'"), r#"the nearest is "sheet""#);
}

#[test]
fn settings_that_cannot_work_are_errors_before_any_run() {
    assert_says(&error(r#"url = "drop""#, "url = 'drop'\ncursor = 'modifiedon'"), "a folder takes no `cursor`");
    assert_says(&error(r#"url = "drop""#, "url = 'drop'\nrange = '5:A'"), "`range`");
    assert_says(
        &error("sqlite:contacts.db", "sqlite:${LANDFALL_NO_SUCH_VARIABLE}"),
        "LANDFALL_NO_SUCH_VARIABLE is not set",
    );
}

#[test]
fn no_message_shows_a_password() {
    for url in [
        r#""oracle://u:hunter2@h/db""#,
        r#""postgres://u:hunter2@h"#,
        r#"["hunter2"]"#,
        r#""postgres://u:hunter2@h:port/db""#,
        r#""mssql://u:hunter2@h:port""#,
    ] {
        let message = error(r#""sqlite:contacts.db""#, url);
        assert!(!message.contains("hunter2"), "{message}");
    }
    assert!(!Spec::from_toml("sink = 'postgres://u:hunter2@h'").unwrap_err().to_string().contains("hunter2"));
    assert!(!format!("{:?}", Spec::from_toml(&SPEC.replace("contacts.db", "hunter2")).unwrap()).contains("hunter2"));
}

#[test]
fn a_password_of_the_wrong_type_is_not_shown() {
    let error = landfall::Spec::from_toml("name = 'n'\nsource.auth.password = 83749201").unwrap_err();
    assert_eq!(error.to_string(), "line 2: expected a string, found an integer");
}

#[tokio::test]
async fn a_variable_is_replaced_under_a_header_that_is_named_as_a_location_is() {
    let site = crate::site::Site::new("skip_when = { state = '${CARGO_PKG_NAME}' }", crate::site::BY_ID);
    assert_eq!(site.put("a.csv", "id,state\n1,landfall\n2,TX").loaded("id").await, ["2"]);
}
