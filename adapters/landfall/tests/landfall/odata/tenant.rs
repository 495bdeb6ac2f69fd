//! Checks of the facts about Dataverse that Microsoft's pages leave open. They only read.

use landfall::Credential;
use landfall_http::{Client, Policy, Reply, Request, parse_url};
use landfall_simulators::dataverse::{FIXED_TOKEN, Simulator, guid};
use serde_json::Value;

use crate::servers::setting;

struct Tenant {
    client: Client,
    root: landfall_http::Url,
}

impl Tenant {
    fn new(url: &str, credential: Credential) -> Self {
        let root = parse_url(url).unwrap().join("/api/data/v9.2/").unwrap();
        Self { client: Client::new(&root, credential, Policy::default()).unwrap(), root }
    }

    async fn get(&self, path: &str, prefer: &str) -> Reply {
        let headers =
            [("accept", "application/json"), ("odata-version", "4.0"), ("odata-maxversion", "4.0"), ("prefer", prefer)];
        let request = Request::get(self.root.join(path).unwrap());
        let request = headers.into_iter().try_fold(request, |request, (name, value)| request.with(name, value));
        self.client.send(request.unwrap()).await.unwrap()
    }

    async fn json(&self, path: &str, prefer: &str) -> Value {
        let reply = self.get(path, prefer).await;
        assert!(reply.status.is_success(), "{path}: {}", String::from_utf8_lossy(&reply.body));
        serde_json::from_slice(&reply.body).unwrap()
    }

    async fn check(&self) {
        self.json("tasks?$select=subject,_ownerid_value", "odata.maxpagesize=1").await;

        let user = self.json("WhoAmI", "").await["UserId"].as_str().unwrap().to_string();
        let function = format!("systemusers({user})/Microsoft.Dynamics.CRM.RetrievePrincipalAttributePrivileges()");
        assert!(self.json(&function, "").await["AttributePrivileges"].is_array());

        let accounts = "accounts?$select=accountid&$orderby=accountid";
        let whole = self.json(accounts, "odata.maxpagesize=3").await;
        assert!(whole["value"][2].is_object(), "the checks need three accounts");
        let first = self.json(accounts, "odata.maxpagesize=2").await;
        let second = self.json(first["@odata.nextLink"].as_str().unwrap(), "odata.maxpagesize=1").await;
        assert_eq!(second["value"][0]["accountid"], whole["value"][2]["accountid"], "a smaller page skips no row");

        let parties =
            self.json("activityparties?$select=versionnumber&$filter=versionnumber ge 0", "odata.maxpagesize=1");
        assert!(parties.await["value"].is_array());
        let organization = self.json("organizations?$select=pricingdecimalprecision,_basecurrencyid_value", "").await;
        assert!(organization["value"][0]["_basecurrencyid_value"].is_string());
    }
}

#[tokio::test]
async fn the_checks_pass_on_the_simulator() {
    let simulator = Simulator::start().await.unwrap();
    simulator.add_sample_tables(3);
    simulator.put("task", &guid(1), &[("subject", "Call")]);
    Tenant::new(simulator.url(), Credential::bearer(FIXED_TOKEN)).check().await;
}

#[tokio::test]
#[ignore = "needs LANDFALL_TEST_DATAVERSE, and the AZURE_ variables of an application user"]
async fn a_real_environment_is_as_assumed() {
    let [tenant, client, secret] = ["AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET"].map(setting);
    Tenant::new(&setting("LANDFALL_TEST_DATAVERSE"), Credential::entra(&tenant, &client, &secret)).check().await;
}
