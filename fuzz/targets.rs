//! The parsers that Landfall has written itself, with what must hold for any input.

use std::io::Cursor;

use landfall::{Database, Limits, ReadOptions, Type, Value};

const PASSWORD: &str = "hunter2hunter2";

/// Gives some bytes to a target. Each has a folder of that name in `seeds`.
///
/// # Panics
/// If it has found a fault.
#[expect(clippy::panic, reason = "a fuzzer stops at a panic")]
pub fn run(target: &str, bytes: &[u8]) {
    let text = || String::from_utf8_lossy(bytes);
    match target {
        "delimited" => file("a.csv", bytes),
        "markup" => file("a.xls", bytes),
        "json" => file("a.json", bytes),
        "values" => value(&text()),
        "mssql" => connection(Database::mssql, &text(), format!("Password={PASSWORD};")),
        "postgres" => connection(Database::postgres, &text(), format!("postgres://ada:{PASSWORD}@")),
        _ => panic!("there is no target {target:?}"),
    }
}

/// The reader makes an error of a parser's panic, but libFuzzer's hook sees it first.
fn file(name: &str, bytes: &[u8]) {
    let options = ReadOptions { limits: Limits { memory: 64 << 20, ..Limits::default() }, ..ReadOptions::default() };
    for batch in landfall::read_file(name, Cursor::new(bytes.to_vec()), &options, &[vec!["id".into()]]) {
        if let Err(error) = batch {
            assert!(!error.to_string().contains("its parser cannot handle"));
        }
    }
}

/// What is read from a text is read again from its plain spelling.
fn value(text: &str) {
    let numbers = [Type::Integer, Type::Decimal(38, 0), Type::Decimal(20, 6), Type::Float, Type::Boolean];
    let times = [Type::Date, Type::Time, Type::Duration, Type::Timestamp, Type::TimestampUtc];
    for ty in numbers.into_iter().chain(times) {
        let Some(value) = Value::Text(text).convert(ty).filter(|value| *value != Value::Null) else { continue };
        let spelt = value.to_string();
        // `1.234` needs a decimal mark to be given.
        let again = Value::Text(&spelt).convert(ty);
        assert!(again.is_none_or(|again| again == value), "{text:?} as {ty} is {spelt}, and then {again:?}");
    }
    _ = (Value::Text(text).as_figure(), Value::Text(text).is_temporal(), Value::of_iso_duration(text));
}

/// Neither parser connects. What they say of a string never has the password in its `start`.
fn connection(parse: fn(&str) -> landfall::Result<Database>, text: &str, start: String) {
    _ = parse(text);
    assert!(text.contains(PASSWORD) || !format!("{:?}", parse(&(start + text))).contains(PASSWORD));
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_seed_and_finding_passes() {
        let targets: Vec<_> = std::fs::read_dir("seeds").unwrap().map(Result::unwrap).collect();
        assert_eq!(targets.len(), 6);
        for target in targets {
            for seed in target.path().read_dir().unwrap() {
                super::run(target.file_name().to_str().unwrap(), &std::fs::read(seed.unwrap().path()).unwrap());
            }
        }
    }
}
