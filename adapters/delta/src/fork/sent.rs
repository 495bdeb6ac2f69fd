//! Parts as they go between the processes of a run. The stored format leaves out what only the log has of them.

use deltalake_core::arrow::datatypes::DataType;
use deltalake_core::kernel::DeletionVectorDescriptor;
use landfall_core::Result;
use serde::{Deserialize, Serialize};

use crate::field::{Field, Layout, Mapping, Role};
use crate::files::{File, Marks, Partition};
use crate::vector::Vector;

#[derive(Serialize, Deserialize)]
pub(super) struct SentFile(File, Partition, Option<DeletionVectorDescriptor>, Marks);

impl SentFile {
    pub(super) fn of(file: &File) -> Self {
        let vector = file.vector.as_ref().map(|vector| vector.descriptor.clone());
        Self(file.clone(), file.partition.clone(), vector, file.marks.clone())
    }

    pub(super) fn received(self) -> Result<File> {
        let Self(file, partition, vector, marks) = self;
        Ok(File { partition, vector: vector.map(Vector::new).transpose()?, marks, ..file })
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct SentLayout {
    fields: Vec<(Field, Option<DataType>, bool, Role)>,
    partitions: Vec<usize>,
    mapping: Option<Mapping>,
}

impl SentLayout {
    pub(super) fn of(Layout { fields, partitions, mapping }: &Layout) -> Self {
        let fields = fields.iter().map(|field| (field.clone(), field.nested.clone(), field.is_mapped, field.role));
        Self { fields: fields.collect(), partitions: partitions.clone(), mapping: *mapping }
    }

    pub(super) fn received(self) -> Layout {
        let fields =
            self.fields.into_iter().map(|(field, nested, is_mapped, role)| Field { nested, is_mapped, role, ..field });
        Layout { fields: fields.collect(), partitions: self.partitions, mapping: self.mapping }
    }
}
