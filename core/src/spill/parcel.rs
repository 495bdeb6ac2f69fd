//! Rows on their way from one round of a run to the next. On one machine they stay in its pool. On a cluster they go
//! through the exchange, and the coordinator only passes their address on.

use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::exchange::{Address, not_shared};
use super::{Frames, Layout, PooledFrame, SpillPool, layout};
use crate::Result;

/// How many parcels are fetched at once.
const AT_ONCE: usize = 8;

/// What can be in a [`Parcel`].
pub(crate) trait Wire: Sized + Send + Sync + 'static {
    /// Its rows, and about their bytes.
    fn size(&self) -> (usize, usize);

    fn write(self, out: &mut Vec<u8>, pool: &SpillPool) -> Result<()>;

    /// Reads what was written at the start of `bytes`, and moves past it.
    fn read(bytes: &mut &[u8], pool: &Arc<SpillPool>) -> Result<Self>;
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) struct Parcel<T> {
    /// The number of its items.
    pub count: usize,
    pub rows: usize,
    pub bytes: usize,
    place: Place<T>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(bound = "")]
enum Place<T> {
    Empty,
    #[serde(skip)]
    Here(Vec<T>),
    Sent(Address),
}

impl<T> Default for Parcel<T> {
    fn default() -> Self {
        Self { count: 0, rows: 0, bytes: 0, place: Place::Empty }
    }
}

impl<T: Wire> Parcel<T> {
    pub(crate) async fn new(items: Vec<T>, pool: &SpillPool) -> Result<Self> {
        let (rows, bytes) = items.size();
        let count = items.len();
        let place = match &pool.exchange {
            _ if items.is_empty() => Place::Empty,
            Some(exchange) => Place::Sent(exchange.send(items, |item, out| item.write(out, pool)).await?),
            None => Place::Here(items),
        };
        Ok(Self { count, rows, bytes, place })
    }

    /// Its items, each as it is fetched.
    pub(crate) fn items(self, pool: &Arc<SpillPool>) -> BoxStream<'_, Result<T>> {
        match (self.place, &pool.exchange) {
            (Place::Empty, _) => stream::empty().boxed(),
            (Place::Here(items), _) => stream::iter(items).map(Ok).boxed(),
            (Place::Sent(address), Some(exchange)) => exchange.receive(address, |mut bytes| T::read(&mut bytes, pool)),
            (Place::Sent(_), None) => stream::iter([Err(not_shared())]).boxed(),
        }
    }

    pub(crate) async fn open(self, pool: &Arc<SpillPool>) -> Result<Vec<T>> {
        self.items(pool).try_collect().await
    }

    /// The items of several, in order.
    pub(crate) async fn open_all(parcels: Vec<Self>, pool: &Arc<SpillPool>) -> Result<Vec<T>> {
        let opening: Vec<_> = parcels.into_iter().map(|parcel| parcel.open(pool)).collect();
        stream::iter(opening).buffered(AT_ONCE).try_concat().await
    }
}

/// [`Frames`] in parcels.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct FrameParcels {
    pub parcels: Vec<Parcel<PooledFrame>>,
    #[serde(with = "layout")]
    pub layout: Layout,
}

impl FrameParcels {
    pub(crate) fn height(&self) -> usize {
        self.parcels.iter().map(|parcel| parcel.rows).sum()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.parcels.iter().map(|parcel| parcel.bytes).sum()
    }

    pub(crate) async fn open(self, pool: &Arc<SpillPool>) -> Result<Frames> {
        Ok(Frames { frames: Parcel::open_all(self.parcels, pool).await?, layout: self.layout })
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn size(&self) -> (usize, usize) {
        self.iter().map(T::size).fold((0, 0), |sum, size| (sum.0 + size.0, sum.1 + size.1))
    }

    fn write(self, out: &mut Vec<u8>, pool: &SpillPool) -> Result<()> {
        out.extend((self.len() as u64).to_le_bytes());
        self.into_iter().try_for_each(|item| item.write(out, pool))
    }

    fn read(bytes: &mut &[u8], pool: &Arc<SpillPool>) -> Result<Self> {
        (0..super::read_length(bytes)?).map(|_| T::read(bytes, pool)).collect()
    }
}

impl<T: Wire> Wire for Option<T> {
    fn size(&self) -> (usize, usize) {
        self.as_ref().map(T::size).unwrap_or_default()
    }

    fn write(self, out: &mut Vec<u8>, pool: &SpillPool) -> Result<()> {
        Vec::from_iter(self).write(out, pool)
    }

    fn read(bytes: &mut &[u8], pool: &Arc<SpillPool>) -> Result<Self> {
        Ok(Vec::read(bytes, pool)?.pop())
    }
}
