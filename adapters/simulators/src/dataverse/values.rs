//! What a write may say: the values of each type, and the key in a path.

use chrono::{DateTime, Datelike, NaiveDate, SecondsFormat};

use super::model::{Kind, Table, place};
use super::serve::Refusal;

/// A JSON value as its column stores it. The service rounds and cuts without a word.
pub(super) fn stored(table: &Table, column: usize, json: &str) -> Result<String, Refusal> {
    let (name, kind) = &table.columns[column];
    let mistyped = || Refusal::bad_body(format!("Cannot convert the literal {json} to the type of '{name}'."));
    let out_of_range = |code| Refusal(400, code, format!("The value {json} of '{name}' is outside the valid range."));
    let text = || serde_json::from_str::<String>(json).map_err(|_| mistyped());
    let whole = || json.parse::<i64>().map_err(|_| mistyped());
    let option = |value: i64| {
        let is_known = table.options(column).iter().any(|(known, _)| *known == value);
        is_known.then(|| value.to_string()).ok_or(out_of_range("0x8004431a"))
    };
    let since_1753 = |year: i32, value: String| if year < 1753 { Err(out_of_range("0x80040239")) } else { Ok(value) };
    match kind {
        _ if json == "null" => Ok(String::new()),
        Kind::Text(limit) | Kind::Memo(limit) if text()?.encode_utf16().count() > *limit as usize => Err(Refusal(
            400,
            "0x80044331",
            format!(
                "A validation error occurred. The length of the '{name}' attribute exceeded the maximum allowed length of '{limit}'."
            ),
        )),
        Kind::Text(_) | Kind::Memo(_) | Kind::Image | Kind::NameOf(_) => text(),
        Kind::Integer => {
            i32::try_from(whole()?).map(|number| number.to_string()).map_err(|_| out_of_range("0x8004432f"))
        }
        Kind::BigInt => Ok(whole()?.to_string()),
        Kind::Decimal(places) => number(json, (*places).into()).ok_or_else(mistyped),
        // It is rounded once the row's currency is known.
        Kind::Money(_) => number(json, 10).ok_or_else(mistyped),
        Kind::Double => number(json, 5).ok_or_else(mistyped),
        Kind::Boolean => json.parse::<bool>().map(|truth| truth.to_string()).map_err(|_| mistyped()),
        Kind::DateTime("DateOnly") => {
            let date: NaiveDate = text()?.parse().map_err(|_| mistyped())?;
            since_1753(date.year(), date.to_string())
        }
        Kind::DateTime(_) => {
            let time = DateTime::parse_from_rfc3339(&text()?).map_err(|_| mistyped())?.to_utc();
            since_1753(time.year(), time.to_rfc3339_opts(SecondsFormat::Secs, true))
        }
        Kind::Choice(..) | Kind::State | Kind::Status => option(whole()?),
        Kind::Choices(_) => {
            let one = |value: &str| option(value.trim().parse().map_err(|_| mistyped())?);
            Ok(text()?.split(',').map(one).collect::<Result<Vec<_>, _>>()?.join(","))
        }
        Kind::Guid => Some(text()?.to_lowercase()).filter(|id| place(id).is_some()).ok_or_else(mistyped),
        Kind::Lookup(_) => Err(Refusal::bad_body(format!("'{name}' can only be set through its navigation property."))),
    }
}

pub(super) fn number(json: &str, places: usize) -> Option<String> {
    let (float, (whole, fraction)) = (json.parse::<f64>().ok()?, json.split_once('.').unwrap_or((json, "")));
    let fraction = fraction.trim_end_matches('0');
    Some(match places {
        1.. if fraction.len() <= places && !json.contains(['e', 'E']) => format!("{whole}.{fraction:0<places$}"),
        _ => format!("{float:.places$}"),
    })
}

/// The row that a path names.
pub(super) struct Named {
    /// Its id, if the path gives it or the row exists.
    pub id: Option<String>,
    pub exists: bool,
    /// The columns and values of the alternate key in the path.
    pub key: Vec<(usize, String)>,
}

impl Table {
    /// Reads a path such as `accounts(id)` or `accounts(code='A1',line=7)`.
    pub(super) fn named(&self, path: &str) -> Result<Named, Refusal> {
        let inner = path.split_once('(').and_then(|(_, inner)| inner.strip_suffix(')'));
        let inner = inner.ok_or_else(|| Refusal::unknown_segment(path))?;
        if let Some(place) = place(inner) {
            return Ok(Named {
                id: Some(inner.to_lowercase()),
                exists: self.rows.contains_key(&place),
                key: Vec::new(),
            });
        }
        if inner.contains(['/', '<', '>', '*', '%', '&', ':', '\\', '?', '+', '#']) {
            return Err(Refusal::bad_query("A potentially dangerous Request.Path value was detected.".into()));
        }
        let mut is_quoted = false;
        let parts = inner.split(|letter| {
            is_quoted ^= letter == '\'';
            letter == ',' && !is_quoted
        });
        let part = |part: &str| {
            let (name, literal) = part.split_once('=')?;
            let value = match literal.strip_prefix('\'') {
                Some(quoted) => {
                    quoted.strip_suffix('\'').filter(|text| !text.replace("''", "").contains('\''))?.replace("''", "'")
                }
                None => literal.into(),
            };
            Some((self.by_property(name.trim())?, value))
        };
        let undeclared = || Refusal::bad_query("The key in the request URI is not valid for the resource.".into());
        let key: Vec<_> = parts.map(part).collect::<Option<_>>().ok_or_else(undeclared)?;
        let entry = |(number, columns): (usize, &Vec<usize>)| {
            let value = |column: &usize| Some(key.iter().find(|part| part.0 == *column)?.1.to_lowercase());
            Some((
                number,
                columns.iter().map(value).collect::<Option<Vec<_>>>().filter(|_| columns.len() == key.len())?,
            ))
        };
        let entry = self.keys.iter().enumerate().find_map(entry).ok_or_else(undeclared)?;
        let id = self.index.get(&entry).and_then(|place| self.rows[place].get(0)).map(String::from);
        Ok(Named { exists: id.is_some(), id, key })
    }

    /// The id of the row that a path names, which must exist.
    pub(super) fn existing(&self, path: &str) -> Result<String, Refusal> {
        match self.named(path)? {
            Named { id: Some(id), exists: true, .. } => Ok(id),
            Named { id: Some(id), .. } => {
                Err(Refusal(404, "0x80040217", format!("Entity '{}' With Id = {id} Does Not Exist", self.name)))
            }
            _ => Err(Refusal(
                404,
                "0x80060891",
                format!("A record with the specified key values does not exist in {} entity", self.name),
            )),
        }
    }
}
