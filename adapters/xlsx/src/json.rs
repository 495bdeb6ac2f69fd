//! A JSON array of objects, or JSON Lines, streamed.

use std::collections::HashMap;
use std::fmt;

use landfall_core::{Batch, Error, Field, Result, Value};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::text::Text;
use crate::{Batches, Limits};

/// The members of an object, in order.
struct Record<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Record<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Members;

        impl<'de> Visitor<'de> for Members {
            type Value = Record<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Record<'de>, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Record)
            }
        }
        deserializer.deserialize_map(Members)
    }
}

struct Records {
    text: Text,
    limits: Limits,
    is_array: bool,
    /// How many have been read. A record's number stands for its line.
    count: u64,
}

impl Records {
    fn new(text: Text, limits: Limits) -> Result<Self> {
        let mut records = Self { text, limits, is_array: false, count: 0 };
        records.is_array = records.eat('[')?;
        Ok(records)
    }

    /// The next character that is not a space.
    fn peek(&mut self) -> Result<Option<char>> {
        loop {
            let rest = self.text.rest();
            self.text.consume(rest.len() - rest.trim_start().len());
            if !self.text.rest().is_empty() || self.text.is_all {
                return Ok(self.text.rest().chars().next());
            }
            self.text.read_more(1)?;
        }
    }

    fn eat(&mut self, wanted: char) -> Result<bool> {
        let is_next = self.peek()? == Some(wanted);
        self.text.consume(is_next.into());
        Ok(is_next)
    }

    /// Gives the next record and its number to `take`. Returns false at the end.
    fn next(&mut self, take: impl FnOnce(u64, Record<'_>) -> Result<()>) -> Result<bool> {
        let number = self.count + 1;
        let invalid = || Error::input(format!("record {number} is not a JSON object, or the file is cut short"));
        if self.is_array && self.eat(']')? {
            return if self.peek()?.is_none() { Ok(false) } else { Err(invalid()) };
        }
        if self.is_array && self.count > 0 && !self.eat(',')? {
            return Err(invalid());
        }
        if self.peek()?.is_none() {
            return if self.is_array { Err(invalid()) } else { Ok(false) };
        }
        loop {
            let mut values = serde_json::Deserializer::from_str(self.text.rest()).into_iter();
            match values.next().ok_or_else(invalid)? {
                Ok(record) => {
                    take(number, record).map_err(|error| error.at(format!("record {number}")))?;
                    self.text.consume(values.byte_offset());
                    self.count = number;
                    return Ok(true);
                }
                // A number that is cut after its sign, point or exponent is no end of input to the parser.
                Err(error)
                    if !self.text.is_all
                        && (error.is_eof() || self.text.rest().ends_with(['-', '+', '.', 'e', 'E'])) =>
                {
                    self.limits
                        .check_line(self.text.rest().len())
                        .map_err(|error| error.at(format!("record {number}")))?;
                    self.text.read_more(1)?;
                }
                Err(_) => return Err(invalid()),
            }
        }
    }
}

/// Reads the file twice, since any record can bring a column.
pub(crate) fn read(text: Text, limits: Limits) -> Result<Batches> {
    let (mut records, mut columns, mut is_wrapper) = (Records::new(text, limits)?, HashMap::new(), false);
    let mut add_columns = |_, Record(members): Record<'_>| {
        let is_list =
            |value: &RawValue| value.get().strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with('{'));
        let is_empty_list = |value: &RawValue| value.get().split_whitespace().collect::<String>() == "[]";
        let mut data = members.iter().filter(|(name, _)| !name.starts_with('@'));
        let has_only_empty_list = matches!((data.next(), data.next()), (Some((_, only)), None) if is_empty_list(only));
        is_wrapper = has_only_empty_list || members.iter().any(|(_, value)| is_list(value));
        for (name, value) in members {
            limits.check_cell(value.get().len())?;
            let position = columns.len();
            columns.entry(name).or_insert(position);
        }
        limits.check_columns(columns.len())
    };
    while records.next(&mut add_columns)? {}
    if is_wrapper && records.count == 1 && !records.is_array {
        return Err(Error::input(
            "it is one object with a list of others inside; save that list alone, or put the object in `[` and `]`",
        ));
    }
    let mut fields: Vec<_> =
        columns.iter().map(|(name, at)| Field { name: name.clone(), ty: None, position: *at as u32 }).collect();
    fields.sort_by_key(|field| field.position);
    let mut batch = Batch::new(fields).with_decimal_points();
    let mut records = Some(Records::new(records.text.rewound()?, limits)?);
    Ok(Box::new(std::iter::from_fn(move || {
        while batch.size() < Batch::FULL {
            match records.as_mut()?.next(|number, record| add(&mut batch, &columns, number, &record)) {
                Ok(true) => {}
                Ok(false) => {
                    records = None;
                    break;
                }
                Err(error) => return Some(Err(error)),
            }
        }
        Some(Ok(batch.take()))
    })))
}

fn add(batch: &mut Batch, columns: &HashMap<String, usize>, number: u64, Record(members): &Record<'_>) -> Result<()> {
    let mut row = vec![None; columns.len()];
    for (name, value) in members {
        let text = value.get().starts_with('"').then(|| serde_json::from_str::<String>(value.get())).transpose();
        let text = text.map_err(|_| Error::input(format!("{name:?} is not valid text")))?;
        let at = columns.get(name).ok_or_else(|| Error::input("it is still being written"))?;
        if row[*at].replace((value.get(), text)).is_some() {
            return Err(Error::input(format!("it has {name:?} twice")));
        }
    }
    batch.push(
        number,
        row.iter().map(|cell| match cell {
            None | Some(("null", _)) => Value::Null,
            Some((_, Some(text))) => Value::Text(text),
            Some((truth @ ("true" | "false"), _)) => Value::Boolean(*truth == "true"),
            Some((nested, _)) if nested.starts_with(['[', '{']) => Value::Text(nested),
            Some((number, _)) => Value::of_number(number).unwrap_or(Value::Text(number)),
        }),
    );
    Ok(())
}
