//! What can be checked of SQL Server without one: the syntax of each statement, and the bytes of each value.

mod bulk;
mod syntax;

use landfall_core::{Type, Value};
use tiberius::ColumnData;
use tiberius::time::{Date, DateTime, DateTime2, Time};

use super::dialect::SqlServer;
use super::{connect, wire};
use crate::server::{Catalogued, Dialect};

#[test]
fn times_are_read_as_the_server_shows_them() {
    let read = |data| {
        let mut finer = false;
        (wire::decode(&data, &mut [0; 36], &mut finer).to_string(), finer)
    };
    let datetime = |ticks| read(ColumnData::DateTime(Some(DateTime::new(45_000, ticks)))).0;
    assert_eq!(
        [1, 2, 299].map(datetime),
        ["2023-03-17T00:00:00.003", "2023-03-17T00:00:00.007", "2023-03-17T00:00:00.997"]
    );
    let datetime2 =
        |ticks, scale| read(ColumnData::DateTime2(Some(DateTime2::new(Date::new(719_162), Time::new(ticks, scale)))));
    assert_eq!(datetime2(9, 7), ("1970-01-01T00:00:00".into(), true));
    assert_eq!(datetime2(61, 0), ("1970-01-01T00:01:01".into(), false));
}

#[test]
fn a_value_that_a_column_would_round_is_known_before_it_is_sent() {
    let fits = |base: &str, scale, text| {
        let native = SqlServer.native(Catalogued { base: base.into(), scale, modifier: 6, ..Catalogued::default() });
        let ty = native.ty.unwrap_or(Type::Empty);
        Value::Text(text).convert(ty).is_some_and(|value| native.grain.would_change(value).is_none())
    };
    assert!(fits("money", 4, "12.3456") && !fits("money", 4, "1.23456"));
    assert!(fits("datetime", 3, "2025-01-01 00:00:00.007") && !fits("datetime", 3, "2025-01-01 00:00:00.005"));
    assert!(fits("datetime2", 0, "2025-01-01 00:00:01") && !fits("datetime2", 0, "2025-01-01 00:00:01.5"));
    assert!(fits("nvarchar", 0, "abc") && !fits("nvarchar", 0, "abc "));
    assert!(fits("real", 0, "0.1") && !fits("real", 0, "0.123456789"));
}

#[test]
fn each_style_of_connection_string_is_read() {
    for text in [
        "mssql://sa:p%40ss@db.example:1444/shop?trustServerCertificate=true",
        "Server=tcp:db.example,1444;Initial Catalog=shop;User ID=sa;Password={p;ss}",
        "jdbc:sqlserver://db.example:1444;databaseName=shop;user=sa;password=p",
    ] {
        assert_eq!(connect::parse(text).unwrap().get_addr(), "db.example:1444");
    }
}
