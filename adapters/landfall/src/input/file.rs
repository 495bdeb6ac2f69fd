//! The bytes of a file, as an extract.

use std::io::Cursor;

use bytes::Bytes;
use landfall_core::futures::stream::{self, StreamExt};
use landfall_core::{Code, Delivery, Request, Result};
use landfall_xlsx::{Batches, ReadOptions, read};

pub(super) fn delivery(name: String, bytes: Bytes, options: Option<ReadOptions>) -> Delivery {
    let mut delivery = Delivery::new(name.clone(), move |request, source| {
        let options = options.as_ref().or_else(|| source.read_options()?.downcast_ref());
        let batches = open(name.clone(), bytes.clone(), options.cloned().unwrap_or_default(), request.clone());
        let workers = request.workers.clone();
        let next = move |mut batches: Batches| {
            let workers = workers.clone();
            async move { workers.run(move || Ok(batches.next().transpose()?.map(|batch| (batch, batches)))).await }
        };
        stream::try_unfold(batches, next).boxed()
    });
    delivery.is_file = true;
    delivery
}

fn open(name: String, bytes: Bytes, options: ReadOptions, request: Request) -> Batches {
    let choose = move || {
        let read = |options: &ReadOptions| read(&name, Cursor::new(bytes.clone()), options, &request.needed).peekable();
        let mut found = read(&options);
        if matches!(found.peek(), Some(Err(error)) if error.code() == Code::SeveralSheets) {
            let mut own = read(&ReadOptions { sheet: Some(request.pipeline.clone()), ..options });
            if own.peek().is_some_and(Result::is_ok) {
                return own;
            }
        }
        found
    };
    Box::new(std::iter::once_with(choose).flatten())
}
