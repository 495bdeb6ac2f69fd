//! A Dataverse table copied into another environment.

use landfall::{MemorySink, Pipeline, Report};
use landfall_simulators::dataverse::{CURRENCIES, Kind, Simulator, Table, guid};

use super::environment;

/// Two environments with a table, an account, a contact and a team.
async fn environments(table: Table) -> [Simulator; 2] {
    let both = [Simulator::start().await.unwrap(), Simulator::start().await.unwrap()];
    for simulator in &both {
        simulator.add_sample_tables(1);
        simulator.add_table(table.clone());
        simulator.put("team", &guid(9), &[("name", "North")]);
    }
    both
}

fn copier([from, to]: &[Simulator; 2], table: &str) -> Pipeline {
    let builder = Pipeline::builder("copy").source(environment(from.url()).table(table)).upsert([format!("{table}id")]);
    builder.sink(environment(to.url()).sink(table, MemorySink::new())).build().unwrap()
}

async fn copy(pipeline: &Pipeline, [from, to]: &[Simulator; 2], table: &str, columns: &[&str]) -> Report {
    let report = pipeline.resync().await.unwrap();
    assert!(report.is_clean(), "{report}");
    assert_eq!(to.rows(table, columns), from.rows(table, columns));
    report
}

#[tokio::test]
async fn every_type_of_column_arrives_equal() {
    let (owner, customer) = (format!("team/{}/North", guid(9)), format!("contact/{}/Contact 0", guid(1)));
    let (dinars, parent) =
        (format!("transactioncurrency/{}/KWD", guid(CURRENCIES[1].0)), format!("site/{}/b", guid(2)));
    let columns = [
        ("name", Kind::Text(9), " 007 "),
        ("text", Kind::Memo(99), "line\n\"two\""),
        ("count", Kind::Integer, "-2147483648"),
        ("big", Kind::BigInt, "9223372036854775807"),
        ("exact", Kind::Decimal(10), "99999999999.9999999999"),
        ("money", Kind::Money(2), "922337203685477.125"),
        ("transactioncurrencyid", Kind::Lookup(&["transactioncurrency"]), &dinars),
        ("ratio", Kind::Double, "-0.12345"),
        ("flag", Kind::Boolean, "false"),
        ("instant", Kind::DateTime("UserLocal"), "2030-01-02T03:04:05Z"),
        ("wall", Kind::DateTime("TimeZoneIndependent"), "2030-01-02T03:04:05Z"),
        ("day", Kind::DateTime("DateOnly"), "1753-01-01"),
        ("stars", Kind::Choice(&["0", "1", "2"], None), "1"),
        ("tags", Kind::Choices(&["2", "b", "c"]), "1,2"),
        ("statecode", Kind::State, "1"),
        ("statuscode", Kind::Status, "2"),
        ("other", Kind::Guid, &guid(77)),
        ("ownerid", Kind::Lookup(&["systemuser", "team"]), &owner),
        ("customer", Kind::Lookup(&["account", "contact"]), &customer),
        ("parent", Kind::Lookup(&["site"]), &parent),
    ];
    let add = |table: Table, (name, kind, _): &(&str, Kind, &str)| table.column(name, kind.clone());
    let both = environments(columns.iter().fold(Table::new("site", "sites"), add)).await;
    both[0].put("site", &guid(1), &columns.each_ref().map(|(name, _, value)| (*name, *value)));
    both[0].put("site", &guid(2), &[("name", "b"), ("statecode", "0"), ("statuscode", "1")]);
    let names: Vec<_> = columns.iter().map(|(name, ..)| *name).chain(["siteid"]).collect();
    let pipeline = copier(&both, "site");
    assert_eq!(copy(&pipeline, &both, "site", &names).await.inserted, 2);
    assert_eq!(copy(&pipeline, &both, "site", &names).await.unchanged, 2);

    let account = format!("account/{}/Account 0", guid(0));
    both[0].put("site", &guid(1), &[("customer", &account), ("parent", ""), ("money", "1.001"), ("tags", "")]);
    both[0].delete("site", &guid(2));
    assert_eq!(copy(&pipeline, &both, "site", &names).await.updated, 1);
}

/// A definition in the form in which the SDK records one.
fn recording() -> String {
    let label = |text: &str| {
        format!(
            "<LocalizedLabels><LocalizedLabel><Label>{text}</Label><LanguageCode>1033</LanguageCode></LocalizedLabel></LocalizedLabels><UserLocalizedLabel i:nil=\"true\"/>"
        )
    };
    let attribute = |name: &str, ty: &str, rest: &str| {
        format!(
            "<AttributeMetadata><LogicalName>{name}</LogicalName><AttributeOf i:nil=\"true\"/><AttributeTypeName><d:Value>{ty}Type</d:Value></AttributeTypeName>{rest}</AttributeMetadata>"
        )
    };
    let option =
        format!("<OptionMetadata><Value>283510007</Value><Label>{}</Label></OptionMetadata>", label("R&amp;D"));
    let attributes = [
        attribute("x_name", "String", "<MaxLength>20</MaxLength>"),
        attribute("x_labid", "Uniqueidentifier", ""),
        attribute("x_hidden", "Integer", "<IsValidODataAttribute>false</IsValidODataAttribute>"),
        attribute("x_kind", "Picklist", &format!("<OptionSet><Name>k</Name><Options>{option}</Options></OptionSet>")),
        attribute("ownerid", "Owner", "<Targets><string>systemuser</string><string>team</string></Targets>"),
    ];
    format!(
        "\u{feff}<EntityMetadata xmlns:i=\"urn:i\" xmlns:d=\"urn:d\"><Attributes>{}</Attributes><LogicalName>x_lab</LogicalName>
        <EntitySetName>x_labs</EntitySetName><PrimaryIdAttribute>x_labid</PrimaryIdAttribute><ManyToOneRelationships>
        <OneToManyRelationshipMetadata><ReferencingAttribute>ownerid</ReferencingAttribute><ReferencedEntity>owner</ReferencedEntity>
        <ReferencingEntityNavigationPropertyName>ownerid</ReferencingEntityNavigationPropertyName></OneToManyRelationshipMetadata>
        </ManyToOneRelationships></EntityMetadata>",
        attributes.concat()
    )
}

#[tokio::test]
async fn a_recorded_definition_is_served_and_its_table_copied() {
    let both = environments(Table::recorded(&recording()).unwrap()).await;
    let cells = [("x_name", "a"), ("x_kind", "283510007"), ("ownerid", &format!("team/{}/North", guid(9)))];
    both[0].put("x_lab", &guid(1), &cells);
    copy(&copier(&both, "x_lab"), &both, "x_lab", &cells.map(|(name, _)| name)).await;
}
