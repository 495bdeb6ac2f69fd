//! A service like Business Central: sets inside a company, and no `or` across properties.

use axum::extract::Request;
use axum::http::StatusCode;
use landfall::testing::{Rig, lines};
use landfall::{Credential, MemorySink, OData, Pipeline};
use serde_json::json;

const METADATA: &str = r#"<Edmx Version="4.0"><Schema Namespace="Microsoft.NAV">
  <EntityType Name="company"><Key><PropertyRef Name="id"/></Key><Property Name="id" Type="Edm.Guid"/>
    <NavigationProperty Name="lines" Type="Collection(Microsoft.NAV.line)" ContainsTarget="true"/></EntityType>
  <EntityType Name="line"><Key><PropertyRef Name="order"/><PropertyRef Name="no"/></Key>
    <Property Name="order" Type="Edm.String"/><Property Name="no" Type="Edm.Int32"/></EntityType>
  <EntityContainer Name="NAV"><EntitySet Name="companies" EntityType="Microsoft.NAV.company"/></EntityContainer>
</Schema></Edmx>"#;

async fn answer(request: Request) -> (StatusCode, String) {
    let query = request.uri().query().unwrap_or_default();
    let page = match request.uri().path() {
        "/api/v2.0/$metadata" => return (StatusCode::OK, METADATA.into()),
        "/api/v2.0/companies(7)/lines" if query.contains("%20or%20") => {
            return (StatusCode::NOT_IMPLEMENTED, "".into());
        }
        "/api/v2.0/companies(7)/lines" if query.contains("skiptoken") => {
            json!({ "value": [{ "order": "A", "no": 2 }] })
        }
        "/api/v2.0/companies(7)/lines" => {
            json!({ "value": [{ "order": "A", "no": 1 }], "@odata.nextLink": "lines?aid=FIN&$skiptoken=A,1" })
        }
        _ => return (StatusCode::NOT_FOUND, "".into()),
    };
    (StatusCode::OK, page.to_string())
}

async fn batch(body: String) -> ([(&'static str, &'static str); 1], String) {
    let status = if body.contains("PATCH companies(7)/lines(order='B',no=1) ") { 204 } else { 404 };
    let reply = format!("--b\r\nContent-Type: application/http\r\n\r\nHTTP/1.1 {status} X\r\n\r\n\r\n--b--\r\n");
    ([("content-type", "multipart/mixed;boundary=b")], reply)
}

#[tokio::test]
async fn a_set_inside_a_company_is_read_by_its_links_and_written() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/api/v2.0/companies(7)/lines", listener.local_addr().unwrap());
    let router = axum::Router::new().route("/api/v2.0/$batch", axum::routing::post(batch)).fallback(answer);
    tokio::spawn(axum::serve(listener, router).into_future());
    let set = OData::new(&url, Credential::none()).unwrap();
    let builder = Pipeline::builder("p").source(set.clone()).upsert(["order", "no"]);
    let pipeline = builder.sink(MemorySink::new()).build().unwrap();
    assert!(pipeline.run().await.unwrap().is_clean());
    assert_eq!(lines(&pipeline.rows().await.unwrap(), "order,no"), ["A,1", "A,2"]);

    let rig = Rig::new(set.sink(MemorySink::new()), |builder| builder.upsert(["order", "no"]));
    assert_eq!(rig.load("1", 1, "order,no; A,1; B,1").await.outcomes.to_string(), "1 inserted, 1 unchanged");
}
