//! The columns of a table that Landfall cannot change, under the names and labels that its users see.

use hashbrown::HashMap;

use crate::names::{fold, loose};
use crate::{Code, ColumnDef, Error, Result};

/// It is empty for a sink that adds columns by itself.
#[derive(Debug, Clone, Default)]
pub(crate) struct FixedColumns {
    by_name: HashMap<String, ColumnDef>,
    /// The folded names of the columns that have each [`loose`] alias.
    by_alias: HashMap<String, Vec<String>>,
}

impl FixedColumns {
    pub(crate) fn new<'a>(columns: impl IntoIterator<Item = &'a ColumnDef>) -> Self {
        let mut fixed = Self::default();
        for column in columns {
            let name = fold(&column.name);
            for alias in &column.aliases {
                let names = fixed.by_alias.entry(loose(alias)).or_default();
                names.extend((!names.contains(&name)).then(|| name.clone()));
            }
            fixed.by_name.insert(name, column.clone());
        }
        fixed
    }

    pub(super) fn named(&self, name: &str) -> Option<&ColumnDef> {
        self.by_name.get(&fold(name))
    }

    /// The column of which a header is an alias. `Name` can be the alias of `title` beside a column `name`.
    pub(super) fn aliased(&self, header: &str) -> Result<Option<&ColumnDef>> {
        let own = self.named(header);
        if own.is_some_and(|column| column.name == header) {
            return Ok(None);
        }
        let header_form = loose(header);
        let is_part =
            |(alias, _): &(&String, _)| alias.strip_prefix('*').is_some_and(|part| header_form.contains(part));
        let by_part = || self.by_alias.iter().find(is_part).map(|(_, names)| names).filter(|_| own.is_none());
        let names = self.by_alias.get(&header_form).or_else(by_part);
        let columns: Vec<_> = names.into_iter().flatten().map(|name| &self.by_name[name]).collect();
        if columns.len() > 1 && !columns.iter().all(|column| column.generated) {
            let names: Vec<_> = columns.iter().map(|column| format!("{:?}", column.name)).collect();
            return Err(Error::input(format!(
                "the header {header:?} can mean {}; say which with `rename`",
                names.join(" or ")
            ))
            .coded(Code::Ambiguous)
            .with_column(header));
        }
        Ok(columns.first().copied())
    }
}
