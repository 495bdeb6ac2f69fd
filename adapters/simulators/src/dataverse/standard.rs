//! Tables in the shapes that real environments have.

use serde_json::json;

use super::definitions::labels;
use super::{Kind, Simulator, Table, guid};

const OWNER: Kind = Kind::Lookup(&["systemuser", "team"]);
const CUSTOMER: Kind = Kind::Lookup(&["account", "contact"]);

/// The id, code and decimal places of each currency. The first is the base currency.
pub const CURRENCIES: [(u64, &str, u8); 3] = [(900_001, "EUR", 2), (900_002, "KWD", 3), (900_003, "JPY", 0)];

impl Table {
    /// The table of a many-to-many relationship, which has two plain GUIDs and no `modifiedon`.
    pub fn intersect(name: &str, set: &str, joined: [&str; 2]) -> Self {
        let mut table = Self::new(name, set).without("modifiedon");
        joined.iter().for_each(|other| table.set_column(&format!("{other}id"), Kind::Guid));
        table.entity = json!({ "IsIntersect": true });
        table.many_to_many = vec![
            json!({ "IntersectEntityName": name, "Entity1LogicalName": joined[0], "Entity2LogicalName": joined[1] }),
        ];
        table.is_read_only = true;
        table
    }

    /// Gives a column its display name.
    #[must_use]
    pub fn labelled(self, column: &str, label: &str) -> Self {
        self.defined(column, json!({ "DisplayName": labels(label) }))
    }

    /// Gives a yes/no column its words for false and true.
    #[must_use]
    pub fn worded(self, column: &str, [no, yes]: [&str; 2]) -> Self {
        let option = |value, label| json!({ "Value": value, "Label": labels(label) });
        let set = json!({ "Name": column, "FalseOption": option(0, no), "TrueOption": option(1, yes) });
        self.defined(column, json!({ "OptionSet": set }))
    }
}

fn account() -> Table {
    let columns = [
        ("name", Kind::Text(160), "Account Name"),
        ("revenue", Kind::Money(2), "Annual Revenue"),
        ("accountnumber", Kind::Text(20), "Account Number"),
        ("industrycode", Kind::Choice(&["Farming", "Shipping"], None), "Industry"),
        ("statecode", Kind::State, "Status"),
        ("statuscode", Kind::Status, "Status Reason"),
        ("transactioncurrencyid", Kind::Lookup(&["transactioncurrency"]), "Currency"),
        ("primarycontactid", Kind::Lookup(&["contact"]), "Primary Contact"),
        ("donotemail", Kind::Boolean, "Do not allow Emails"),
        ("lastonholdtime", Kind::DateTime("UserLocal"), "Last On Hold Time"),
        ("ownerid", OWNER, "Owner"),
    ];
    let add = |table: Table, (name, kind, label)| table.column(name, kind).labelled(name, label);
    let account = columns.into_iter().fold(Table::new("account", "accounts"), add);
    account
        .labelled("modifiedon", "Modified On")
        .worded("donotemail", ["Allow", "Do Not Allow"])
        .key(&["accountnumber"])
}

fn contact() -> Table {
    Table::new("contact", "contacts")
        .untracked()
        .column("fullname", Kind::Text(160))
        .column("birthdate", Kind::DateTime("DateOnly"))
        .column("parentcustomerid", CUSTOMER)
}

fn others() -> [Table; 10] {
    let named = |name, set, column| Table::new(name, set).column(column, Kind::Text(200));
    let party = Table::new("activityparty", "activityparties").untracked().without("modifiedon");
    let party = party.column("activityid", Kind::Lookup(&["activitypointer"])).column("partyid", CUSTOMER);
    [
        named("systemuser", "systemusers", "fullname").column("governmentid", Kind::Text(100)).secured("governmentid"),
        named("team", "teams", "name"),
        Table::intersect("teammembership", "teammemberships", ["team", "systemuser"]),
        Table::activity_pointer(),
        Table::activity("task", "tasks").column("regardingobjectid", CUSTOMER),
        Table {
            is_read_only: true,
            ..party.column("participationtypemask", Kind::Choice(&["Sender", "To Recipient"], None))
        },
        named("annotation", "annotations", "subject")
            .column("documentbody", Kind::Memo(1 << 30))
            .column("objectid", CUSTOMER),
        named("reading", "readings", "name").column("partitionid", Kind::Text(100)).key(&["readingid", "partitionid"]),
        named("transactioncurrency", "transactioncurrencies", "currencyname")
            .column("currencyprecision", Kind::Integer),
        named("organization", "organizations", "name")
            .column("pricingdecimalprecision", Kind::Integer)
            .column("basecurrencyid", Kind::Lookup(&["transactioncurrency"])),
    ]
}

impl Simulator {
    /// Adds `account`, which tracks changes, and `contact`, which does not, with so many rows each.
    ///
    /// It also adds the [`CURRENCIES`], and empty tables of users with a secured column, teams and their members, the
    /// activity `task` and its parties, notes (`annotation`), and the elastic table `reading`.
    pub fn add_sample_tables(&self, rows: u64) {
        [account(), contact()].into_iter().chain(others()).for_each(|table| self.add_table(table));
        for (id, code, places) in CURRENCIES {
            self.put(
                "transactioncurrency",
                &guid(id),
                &[("currencyname", code), ("currencyprecision", &places.to_string())],
            );
        }
        let base = format!("transactioncurrency/{}/EUR", guid(CURRENCIES[0].0));
        self.put("organization", &guid(3), &[("pricingdecimalprecision", "4"), ("basecurrencyid", &base)]);
        for number in 0..rows {
            let name = format!("Account {number}");
            let revenue = format!("{}.2500", number * 100);
            let industry = (number % 2 + 1).to_string();
            let cells = [("name", &*name), ("revenue", &revenue), ("industrycode", &industry)];
            self.put("account", &guid(number), &[&cells[..], &[("statecode", "0"), ("statuscode", "1")]].concat());
            let parent = format!("account/{}/{name}", guid(number));
            let born = format!("19{}-03-04", 50 + number % 50);
            let cells =
                [("fullname", &*format!("Contact {number}")), ("birthdate", &born), ("parentcustomerid", &parent)];
            self.put("contact", &guid(rows + number), &cells);
        }
    }
}
