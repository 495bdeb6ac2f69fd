//! Reading an entity set: paging and change tracking.

use std::borrow::Cow;
use std::ops::Bound;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use super::model::{Kind, Row, Table, place};
use super::serve::{Call, Refusal};
use super::{Clearance, Switches};
use crate::filter::{Filter, Operand};

const MAX_PAGE: usize = 5000;

/// What a paging cookie holds: the last id of the page before, or in a delta the number of entries before, and the
/// version at which the first page was read.
struct Cookie {
    last: String,
    began: i64,
}

impl Cookie {
    /// It is encoded twice, so a client that decodes a link and encodes it again its own way is found out.
    fn encode(&self) -> String {
        let escape = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
        escape(&format!(
            r#"<cookie pagingcookie="{}" istracking="{}" />"#,
            escape(&format!("{{{}}}", self.last)),
            self.began
        ))
    }

    fn decode(text: &str) -> Option<Self> {
        let mut quoted = text.split('"').skip(1).step_by(2);
        let last = percent_encoding::percent_decode_str(quoted.next()?.strip_prefix("%7B")?.strip_suffix("%7D")?)
            .decode_utf8()
            .ok()?;
        Some(Self { last: last.into(), began: quoted.next()?.parse().ok()? })
    }
}

pub(super) struct Reading<'a> {
    pub table: &'a Table,
    pub call: &'a Call,
    pub switches: &'a Switches,
    /// The environment's latest version.
    pub version: i64,
}

impl Reading<'_> {
    fn columns(&self) -> Result<Vec<(usize, String)>, Refusal> {
        let table = self.table;
        let Some(select) = self.call.option("$select") else {
            return Ok((0..table.columns.len()).filter_map(|column| Some((column, table.property(column)?))).collect());
        };
        let find = |name: &str| {
            Ok((
                table
                    .by_property(name)
                    .ok_or_else(|| Refusal::bad_query(format!("Could not find a property named '{name}'")))?,
                name.into(),
            ))
        };
        let mut columns = select.split(',').map(find).collect::<Result<Vec<_>, _>>()?;
        columns.extend(columns.iter().all(|(column, _)| *column != 0).then(|| (0, table.columns[0].0.clone())));
        Ok(columns)
    }

    fn check(&self, tracks: bool) -> Result<(), Refusal> {
        let known = ["$select", "$filter", "$orderby", "$top", "$count", "$skiptoken", "$deltatoken"];
        let allowed =
            |name: &str| known.contains(&name) && !(tracks && ["$filter", "$orderby", "$top"].contains(&name));
        if let Some((name, _)) = self.call.options.iter().find(|(name, _)| !allowed(name)) {
            return Err(Refusal::bad_query(format!("The query parameter {name} is not supported here")));
        }
        if tracks && !self.table.tracked {
            return Err(Refusal(
                400,
                "0x80072491",
                format!("Change tracking is not enabled for entity {}", self.table.name),
            ));
        }
        if tracks && self.table.entity["IsIntersect"] == true {
            return Err(Refusal(400, "0x80072492", "Changes cannot be retrieved for this intersect entity.".into()));
        }
        match self.call.option("$orderby").map(|order| order.trim_end_matches(" asc")) {
            Some(order) if order != self.table.columns[0].0 => {
                Err(Refusal(501, "0x0", "The simulator only orders by the primary key".into()))
            }
            _ => Ok(()),
        }
    }

    fn page_size(&self) -> Result<usize, Refusal> {
        match self.call.preference("odata.maxpagesize").map(|size| size.parse::<usize>().unwrap_or(0)) {
            Some(size) if size == 0 || (size > MAX_PAGE && self.switches.refuses_large_pages) => {
                Err(Refusal::bad_query("The page size is not valid".into()))
            }
            size => Ok(size.unwrap_or(MAX_PAGE).min(self.switches.page_size)),
        }
    }

    fn operand(&self, row: &Row, column: usize) -> Operand {
        match (row.get(column), &self.table.columns[column].1) {
            (None, _) => Operand::Null,
            (Some(value), Kind::Lookup(_)) => Operand::Text(value.split('/').nth(1).unwrap_or_default().into()),
            (Some(value), Kind::Text(_) | Kind::Memo(_)) => Operand::Text(value.to_lowercase()),
            (Some(value), _) => Operand::of(value),
        }
    }

    /// The entries of a delta: changed rows by version, and deletes. A row that changes meanwhile is left to the next.
    fn delta(&self, since: i64, until: i64) -> Vec<Result<&Row, &str>> {
        let is_new = |version: i64| version > since && version <= until;
        let mut changed: Vec<_> =
            self.table.rows.values().filter(|row| is_new(row.version)).map(|row| (row.version, Ok(row))).collect();
        changed.sort_by_key(|(version, _)| *version);
        let is_back = |id: &str| {
            self.table.rows.contains_key(&place(id).unwrap()) && !self.switches.lists_recreated_rows_as_deleted
        };
        let deleted = self.table.deletes.iter().filter(|(version, id)| is_new(*version) && !is_back(id));
        changed.into_iter().map(|(_, entry)| entry).chain(deleted.map(|(_, id)| Err(id.as_str()))).collect()
    }

    /// Where an entry stands in a delta, so that the next page can resume after it.
    fn rank(&self, entry: &Result<&Row, &str>) -> (bool, i64) {
        match entry {
            Ok(row) => (false, row.version),
            Err(id) => {
                (true, self.table.deletes.iter().rfind(|(_, deleted)| deleted == id).map_or(0, |(version, _)| *version))
            }
        }
    }

    /// One row that exists.
    pub(super) fn one(&self, id: &str) -> Result<String, Refusal> {
        let row = &self.table.rows[&place(id).unwrap()];
        let mut body = String::new();
        self.table.render(&self.visible(row), &self.columns()?, &|_| false, &mut body);
        Ok(body)
    }

    /// A row without the secured values that the user may not read.
    fn visible<'r>(&self, row: &'r Row) -> Cow<'r, Row> {
        let mut row = Cow::Borrowed(row);
        let hidden = self.table.secured.iter().filter(|_| self.switches.clearance == Clearance::None);
        for column in hidden.filter_map(|name| self.table.position(name)) {
            row.to_mut().cells.get_mut(column).map(Option::take);
        }
        row
    }

    pub(super) fn answer(&self) -> Result<String, Refusal> {
        let (table, call) = (self.table, self.call);
        let since = call
            .option("$deltatoken")
            .map(|token| token.split('!').next().and_then(|version| version.parse::<i64>().ok()).unwrap_or(-1));
        let tracks = since.is_some() || call.preference("odata.track-changes").is_some();
        self.check(tracks)?;
        if since.is_some_and(|since| since < table.tracked_since) {
            return Err(Refusal(
                self.switches.expired_link_status,
                "0x80044352",
                "Version stamp associated with the client has expired. Please perform a full sync.".into(),
            ));
        }
        let cookie = call
            .option("$skiptoken")
            .map(|token| Cookie::decode(token).ok_or_else(|| Refusal::bad_query("Malformed paging cookie".into())))
            .transpose()?;
        let (columns, began) = (self.columns()?, cookie.as_ref().map_or(self.version, |cookie| cookie.began));
        let top = call
            .option("$top")
            .and_then(|top| top.parse().ok())
            .filter(|_| call.preference("odata.maxpagesize").is_none());
        let size = self.page_size()?.min(top.unwrap_or(usize::MAX));

        let filter = call
            .option("$filter")
            .map(|filter| Filter::parse(filter, &|name| table.by_property(name)))
            .transpose()
            .map_err(Refusal::bad_query)?;
        let mut entries: Vec<_> = match since {
            Some(since) => {
                let after = cookie
                    .as_ref()
                    .and_then(|cookie| cookie.last.split_once(':'))
                    .map(|(deletes, version)| (deletes == "true", version.parse().unwrap_or(0)));
                self.delta(since, began)
                    .into_iter()
                    .skip_while(|entry| after.is_some_and(|after| self.rank(entry) <= after))
                    .take(size + 1)
                    .collect()
            }
            None => {
                let after =
                    cookie.as_ref().and_then(|cookie| place(&cookie.last)).map_or(Bound::Unbounded, Bound::Excluded);
                let is_wanted = |row: &&Row| {
                    filter.as_ref().is_none_or(|filter| filter.holds(&|column| self.operand(row, *column)))
                };
                table
                    .rows
                    .range((after, Bound::Unbounded))
                    .map(|(_, row)| row)
                    .filter(is_wanted)
                    .take(size + 1)
                    .map(Ok)
                    .collect()
            }
        };
        let has_more = entries.drain(size.min(entries.len())..).count() > 0 && top.is_none();

        let kept = call.raw_query.split('&').filter(|option| {
            !option.is_empty() && !option.contains("skiptoken=") && (has_more || !option.contains("deltatoken="))
        });
        let kept: String = kept.map(|option| format!("{option}&")).collect();
        let link = |option: String| json!(format!("{}/{}?{kept}{option}", call.root, table.set));
        let mut body = format!(
            r#"{{"@odata.context":"{}/$metadata#{}{}","#,
            call.root,
            table.set,
            if since.is_some() { "/$delta" } else { "" }
        );
        if call.option("$count") == Some("true") {
            body += &format!(r#""@odata.count":{},"#, table.rows.len().min(MAX_PAGE));
        }
        // A link may come before the rows.
        if let Some(last) = entries.last().filter(|_| has_more) {
            let (deletes, version) = self.rank(last);
            let last = last
                .ok()
                .filter(|_| since.is_none())
                .and_then(|row| row.get(0))
                .map_or(format!("{deletes}:{version}"), String::from);
            body +=
                &format!(r#""@odata.nextLink":{},"#, link(format!("$skiptoken={}", Cookie { last, began }.encode())));
        } else if tracks && !(since.is_some() && entries.is_empty() && self.switches.omits_link_from_empty_delta) {
            body += &format!(
                r#""@odata.deltaLink":{},"#,
                link(format!("$deltatoken={began}%2101%2f02%2f2030%2003%3a04%3a05"))
            );
        }
        let wanted = call
            .preference("odata.include-annotations")
            .filter(|_| match since {
                Some(_) => self.switches.annotates_deltas,
                None => !tracks || self.switches.annotates_first_tracked_read,
            })
            .unwrap_or_default();
        let annotated = |annotation: &str| {
            wanted.split(',').any(|wanted| {
                wanted == annotation || wanted.strip_suffix('*').is_some_and(|start| annotation.starts_with(start))
            })
        };
        body += r#""value":["#;
        for (index, entry) in entries.iter().enumerate() {
            body.extend((index > 0).then_some(','));
            match entry {
                Ok(row) if self.switches.omits_nulls => table.render(&self.visible(row), &columns.iter().filter(|(column, _)| row.get(*column).is_some()).cloned().collect::<Vec<_>>(), &annotated, &mut body),
                Ok(row) => table.render(&self.visible(row), &columns, &annotated, &mut body),
                Err(id) => body += &json!({ "@odata.context": format!("{}/$metadata#{}/$deletedEntity", call.root, table.set), "id": id, "reason": "deleted" }).to_string(),
            }
        }
        Ok(body + "]}")
    }
}
