//! Reading and writing one Parquet file, a column at a time.

mod read;
mod write;

pub(crate) use self::read::Opened;
pub(crate) use self::write::{Chunk, Writer, Written};
