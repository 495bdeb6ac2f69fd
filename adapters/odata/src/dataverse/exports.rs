//! The columns that an export to Excel, or a read of the same table, has beside the table's own.

use landfall_core::{ColumnDef, Type};

use super::definitions::Labels;
use super::entity::Entity;
use crate::metadata::Shape;
use crate::query::{Column, Query};
use crate::sink::remote::{Coding, EXPORTED, Field};

const HIDDEN: &str = "(Do Not Modify)";

fn texts(labels: &Option<Labels>) -> impl Iterator<Item = &String> {
    labels.iter().flat_map(Labels::texts)
}

/// Gives the fields their display names, and adds those that only exports have.
pub(super) fn add_headers(entity: &Entity, query: &Query, fields: &mut Vec<Field>) {
    let mut unwritten = vec![format!("{HIDDEN} Row Checksum")];
    let mut exported = vec![format!("{HIDDEN} Modified On")];
    for attribute in &entity.attributes {
        let Some(field) = fields.iter_mut().find(|field| field.def.name == attribute.logical_name) else { continue };
        let names = || texts(&attribute.display_name);
        field.def.aliases.extend(names().cloned());
        if attribute.logical_name == entity.primary_id_attribute {
            field.def.aliases = texts(&entity.display_name).map(|name| format!("{HIDDEN} {name}")).collect();
        } else if attribute.logical_name == "modifiedon" {
            exported.extend(names().map(|name| format!("{HIDDEN} {name}")));
        } else if attribute.is_lookup() {
            // A view can show a related table's column, as `Email (Primary Contact) (Contact)`.
            unwritten.extend(names().map(|name| format!("* ({name})")));
        }
    }
    let Ok(modified) = query.column("modifiedon") else { return };
    let read_only = |name: &str, aliases| {
        let mut def = ColumnDef::new(name, Type::Text);
        (def.generated, def.aliases) = (true, aliases);
        Field { def, ..Field::new(modified) }
    };
    fields.push(read_only("(other tables)", unwritten));

    let column = Column { name: EXPORTED.into(), shape: Shape::Primitive(Type::Timestamp), ..modified.clone() };
    let mut field = Field { coding: Coding::Exported, ..Field::new(&column) };
    (field.def.aliases, field.def.is_precondition) = (exported, true);
    fields.push(field);
}
