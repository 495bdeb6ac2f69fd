//! Microsoft's own Python client on the Dataverse simulator, so that Landfall is not the only one that it must suit.

use landfall::testing::{Rig, lines};
use landfall::{MemorySink, Pipeline};
use landfall_simulators::dataverse::{FIXED_TOKEN, Simulator};

use super::python;
use crate::odata::environment;

#[tokio::test]
#[ignore = "needs Python with the independent clients"]
async fn each_client_reads_what_the_other_wrote() {
    let simulator = Simulator::start().await.unwrap();
    simulator.add_sample_tables(0);
    let (url, environment) = (simulator.url(), environment(simulator.url()));
    let rig = Rig::new(environment.sink("account", MemorySink::new()), |builder| builder.upsert(["accountnumber"]));
    assert!(rig.load("1", 1, "accountnumber,name,revenue; A1,Acme,1.25; A2,Bolt,2; A3,Cog,3").await.is_clean());
    let script = format!(
        r#"
import os
from azure.core.credentials import AccessToken, TokenCredential
from PowerPlatform.Dataverse.client import DataverseClient
os.environ["no_proxy"] = "127.0.0.1"
class Fixed(TokenCredential):
    def get_token(self, *scopes, **options): return AccessToken("{FIXED_TOKEN}", 2**32)
# The client takes only HTTPS, and the simulator speaks plain HTTP on loopback.
client = DataverseClient("{url}".replace("http:", "https:"), Fixed())
client._base_url = "{url}"
rows = list(client.records.list("account", select=["accountnumber", "name", "revenue"], page_size=2))
print(sorted((row["accountnumber"], row["name"], row["revenue"]) for row in rows))
ids = {{row["accountnumber"]: row["accountid"] for row in rows}}
client.records.create("account", {{"accountnumber": "A4", "name": "Dent", "industrycode": "Shipping"}})
client.records.create("account", [{{"accountnumber": "A5", "name": "Eel"}}, {{"accountnumber": "A6", "name": "Fig"}}])
client.records.update("account", ids["A1"], {{"name": "Acme Ltd"}})
client.records.delete("account", ids["A2"])
client.records.upsert("account", [{{"alternate_key": {{"accountnumber": n}}, "record": {{"name": "Up"}}}} for n in ["A3", "A7"]])
"#
    );
    let printed = tokio::task::spawn_blocking(move || python(&script)).await.unwrap();
    assert_eq!(printed, "[('A1', 'Acme', 1.25), ('A2', 'Bolt', 2.0), ('A3', 'Cog', 3.0)]");
    let builder = Pipeline::builder("p").source(environment.table("account")).upsert(["accountid"]);
    let pipeline = builder.sink(MemorySink::new()).build().unwrap();
    assert!(pipeline.run().await.unwrap().is_clean());
    assert_eq!(
        lines(&pipeline.rows().await.unwrap(), "accountnumber,name,industrycode"),
        ["A1,Acme Ltd,", "A3,Up,", "A4,Dent,2", "A5,Eel,", "A6,Fig,", "A7,Up,"]
    );
}
