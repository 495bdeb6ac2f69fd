//! Rows as the program's own types.

use polars::prelude::DataFrame;
use serde::de::value::{Error as Misfit, MapDeserializer};
use serde::de::{DeserializeOwned, Deserializer, IntoDeserializer, Visitor};

use crate::{Error, Result, Type, Value, Values, frames};

/// A cell gives the kind of value that it is asked for, if that loses nothing: the key `"7"` is the number 7.
struct Cell<'a>(Value<'a>);

impl<'de> IntoDeserializer<'de, Misfit> for Cell<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! as_type {
    ($ty:expr => $($method:ident)+) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
            Cell(self.0.convert($ty).unwrap_or(self.0)).deserialize_any(visitor)
        }
    )+};
}

impl<'de> Deserializer<'de> for Cell<'de> {
    type Error = Misfit;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Boolean(truth) => visitor.visit_bool(truth),
            Value::Integer(number) => visitor.visit_i64(number),
            Value::Float(number) => visitor.visit_f64(number),
            Value::Binary(bytes) => visitor.visit_borrowed_bytes(bytes),
            other => visitor.visit_string(other.to_string()),
        }
    }

    as_type!(Type::Boolean => deserialize_bool);
    as_type!(Type::Integer => deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128);
    as_type!(Type::Integer => deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u128);

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        match self.0.to_string().parse() {
            Ok(number) => visitor.visit_u64(number),
            Err(_) => self.deserialize_i64(visitor),
        }
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        self.deserialize_f64(visitor)
    }

    /// To ask for a float is to accept the nearest one.
    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        match self.0.to_string().parse() {
            Ok(number) => visitor.visit_f64(number),
            Err(_) => self.deserialize_any(visitor),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        if self.0 == Value::Null { visitor.visit_unit() } else { visitor.visit_string(self.0.to_string()) }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        if self.0 == Value::Null { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Misfit> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Misfit> {
        visitor.visit_enum(self.0.to_string().into_deserializer())
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        match self.0 {
            Value::Binary(bytes) => bytes.to_vec().into_deserializer().deserialize_seq(visitor),
            _ => self.nested(visitor),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        self.nested(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Misfit> {
        self.nested(visitor)
    }

    serde::forward_to_deserialize_any! {
        char bytes byte_buf unit unit_struct tuple tuple_struct identifier ignored_any
    }
}

impl<'de> Cell<'de> {
    /// A list or an object is stored as JSON text.
    fn nested<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misfit> {
        let Value::Text(json) = self.0 else { return self.deserialize_any(visitor) };
        serde_json::Deserializer::from_str(json).deserialize_any(visitor).map_err(serde::de::Error::custom)
    }
}

/// Each row as a `T`, whose fields are named as the columns are. `key` names the row in an error.
pub(super) fn rows<T: DeserializeOwned>(rows: &DataFrame, key: &[String]) -> Result<Vec<T>> {
    let (names, columns) = (frames::names_of(rows), Values::of_frame(rows)?);
    let read = |row| {
        let last = std::cell::Cell::new("");
        let cells = names.iter().zip(&columns).map(|(name, values)| (name.as_str(), Cell(values.get(row))));
        T::deserialize(MapDeserializer::new(cells.inspect(|(name, _)| last.set(name)))).map_err(|cause| {
            let parts =
                names.iter().zip(&columns).filter(|(name, _)| key.iter().any(|part| crate::names::same(part, name)));
            let parts: Vec<_> = parts.map(|(name, values)| format!("{name}={}", values.get(row))).collect();
            let column = if cause.to_string().starts_with("missing field") {
                String::new()
            } else {
                format!(", at column {:?}", last.get())
            };
            Error::input(format!("the row [{}] does not fit the type{column}", parts.join(", "))).caused_by(cause)
        })
    };
    (0..rows.height()).map(read).collect()
}
