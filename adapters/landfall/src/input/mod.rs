//! Data that a program holds, as an extract.

#[cfg(feature = "folder")]
mod file;
mod rows;

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use landfall_core::chrono::{DateTime, Utc};
use landfall_core::futures::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use landfall_core::polars::prelude::DataFrame;
use landfall_core::{Batch, Delivery, Error, ErrorKind, Field, Request, Result};
use serde::Serialize;

/// What [`Pipeline::load`](crate::Pipeline::load) and [`Pipeline::propose`](crate::Pipeline::propose) take.
///
/// Each is a new extract as of now, whatever its name, unless it has the [id](Self::id) of an earlier one.
///
/// ```
/// use landfall::{Input, MemorySink, Pipeline};
///
/// #[derive(serde::Serialize, serde::Deserialize, PartialEq, Debug)]
/// struct Price {
///     sku: String,
///     cents: i64,
/// }
///
/// # landfall::block_on(async {
/// let prices = Pipeline::builder("prices").upsert(["sku"]).sink(MemorySink::new()).build()?;
/// prices.load(Input::rows([Price { sku: "007".into(), cents: 250 }])).await?;
/// prices.load(Input::bytes("prices.csv", "sku;cents\n007;275\n")).await?;
///
/// let now: Vec<Price> = prices.current().deserialize().await?;
/// assert_eq!(now, [Price { sku: "007".into(), cents: 275 }]);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Input(Delivery);

/// A part of an [`Input::pages`]: a frame, or a `Vec` of rows as for [`Input::rows`].
#[derive(Clone)]
pub struct Page(Cells);

#[derive(Clone)]
enum Cells {
    Frame(DataFrame),
    /// An array of objects, or why the rows give none.
    Json(Result<Arc<str>, String>),
}

impl fmt::Debug for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Page(..)")
    }
}

impl From<DataFrame> for Page {
    fn from(frame: DataFrame) -> Self {
        Self(Cells::Frame(frame))
    }
}

impl<T: Serialize> From<Vec<T>> for Page {
    fn from(rows: Vec<T>) -> Self {
        Self(Cells::Json(serde_json::to_string(&rows).map(Arc::from).map_err(|cause| cause.to_string())))
    }
}

impl Page {
    /// In pieces of about the size of a batch.
    fn split(self) -> Vec<Self> {
        let Cells::Frame(frame) = &self.0 else { return vec![self] };
        let rows = frame.height().div_ceil(frame.estimated_size().div_ceil(Batch::FULL).max(1)).max(1);
        (0..frame.height().max(1)).step_by(rows).map(|first| frame.slice(first as i64, rows).into()).collect()
    }

    fn batches(self, first_line: u64) -> Result<Vec<Batch>> {
        match self.0 {
            Cells::Frame(frame) => Ok(vec![Batch::from_frame(&frame, first_line)?]),
            Cells::Json(Ok(json)) => rows::batches(&json, first_line),
            Cells::Json(Err(cause)) => Err(Error::input(format!("a row cannot be serialized: {cause}"))),
        }
    }
}

/// The batches of some pages, with their rows numbered from 1.
fn batches(pages: BoxStream<'static, Result<Page>>, request: &Request) -> BoxStream<'static, Result<Batch>> {
    let pieces = pages.map_ok(|page| stream::iter(page.split()).map(Ok::<_, Error>)).try_flatten().fuse().boxed();
    let next = |(mut pieces, request, rows): (BoxStream<'static, Result<Page>>, Request, Option<u64>)| async move {
        let batches = match (pieces.try_next().await?, rows) {
            (Some(page), _) => request.workers.run(move || page.batches(rows.unwrap_or(0) + 1)).await?,
            (None, Some(_)) => return Ok::<_, Error>(None),
            // No row has named the columns, so those that the pipeline needs stand for them.
            (None, None) => {
                let names = (0..).zip(request.needed.iter().filter_map(|headers| headers.first()));
                vec![Batch::new(
                    names.map(|(position, name)| Field { name: name.clone(), ty: None, position }).collect(),
                )]
            }
        };
        let rows = batches.iter().fold(rows, |rows, batch| Some(rows.unwrap_or(0) + batch.lines().len() as u64));
        Ok(Some((stream::iter(batches).map(Ok), (pieces, request, rows))))
    };
    stream::try_unfold((pieces, request.clone(), None), next).try_flatten().boxed()
}

impl Input {
    /// A file of any [format that a folder reads](crate::Folder), but for zip. Its `name` ends in its extension.
    ///
    /// It is read with the options of the pipeline's own folder, if it has one. Where several sheets fit, the one
    /// that is named as the pipeline is read.
    #[cfg(feature = "folder")]
    pub fn bytes(name: impl Into<String>, bytes: impl AsRef<[u8]> + Send + 'static) -> Self {
        Self(file::delivery(name.into(), bytes::Bytes::from_owner(bytes), None))
    }

    /// The same, read with these options.
    #[cfg(feature = "folder")]
    pub fn bytes_with(
        name: impl Into<String>,
        bytes: impl AsRef<[u8]> + Send + 'static,
        options: crate::ReadOptions,
    ) -> Self {
        Self(file::delivery(name.into(), bytes::Bytes::from_owner(bytes), Some(options)))
    }

    /// A frame. Its columns keep their types.
    pub fn frame(frame: DataFrame) -> Self {
        Self::page("frame", frame.into())
    }

    /// Structs or maps, with the values that they have in JSON. A field that is always an ISO 8601 date or timestamp
    /// is stored as one, and other text stays text. A float that is not finite is an empty cell, as in JSON.
    pub fn rows(rows: impl IntoIterator<Item = impl Serialize>) -> Self {
        Self::page("rows", Vec::from_iter(rows).into())
    }

    fn page(name: &str, page: Page) -> Self {
        Self(Delivery::new(name, move |request, _| batches(stream::iter([Ok(page.clone())]).boxed(), request)))
    }

    /// One extract that comes in pages, as from an API. If the stream gives an error, nothing is loaded.
    ///
    /// Pages past the pipeline's memory budget wait in a temporary file. The stream can be loaded only once.
    pub fn pages<P, E>(pages: impl Stream<Item = Result<P, E>> + Send + 'static) -> Self
    where
        P: Into<Page>,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        let failed = |cause: E| Error::new(ErrorKind::Unavailable, "a page cannot be read").caused_by(cause);
        let pages = Mutex::new(Some(pages.map(move |page| page.map(P::into).map_err(failed)).boxed()));
        Self(Delivery::new("pages", move |request, _| {
            let used = || stream::iter([Err(Error::config("a stream of pages can be loaded only once"))]).boxed();
            batches(pages.lock().unwrap_or_else(PoisonError::into_inner).take().unwrap_or_else(used), request)
        }))
    }

    /// Its name in reports and in `_file`. Any number of inputs can share one.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.0.name = name.into();
        self
    }

    /// Makes it the same extract as any other with this id, such as a message's. One that comes again loads nothing,
    /// and one with other rows is an edit of it.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.0.id = Some(id.into());
        self
    }

    /// The time of its rows, if that is not now. Rows of later extracts then stay.
    pub fn as_of(mut self, time: DateTime<Utc>) -> Self {
        self.0.as_of = Some(time);
        self
    }

    /// Lets it past the brake, and the other checks that [`accept`](crate::PipelineBuilder::accept) lifts.
    pub fn accept(mut self) -> Self {
        self.0.is_accepted = true;
        self
    }
}

impl From<Input> for Delivery {
    fn from(input: Input) -> Self {
        input.0
    }
}
