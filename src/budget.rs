//! A daemon's memory budget, in shares. Work reserves its bytes before it takes them.
//!
//! Nobody waits for a share while holding some of it, so every wait ends. Kinds of work that must
//! not hold each other up have a share each.

use std::{fmt, sync::Arc};

use itertools::Itertools;
use prometheus_client::{
    encoding::{EncodeMetric, MetricEncoder},
    metrics::MetricType,
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Bytes that callers get in the order in which they ask. Clones share them.
#[derive(Clone, Debug)]
pub(crate) struct Share {
    free: Arc<Semaphore>,
    size: u32,
}

/// Bytes of a share, until this is dropped.
#[derive(Debug, Default)]
pub(crate) struct Reservation {
    bytes: usize,
    permit: Option<OwnedSemaphorePermit>,
}

impl Share {
    pub(crate) fn new(bytes: usize) -> Self {
        let size = bytes.try_into().unwrap_or(u32::MAX).max(1);
        Self { free: Arc::new(Semaphore::new(size as usize)), size }
    }

    pub(crate) fn size(&self) -> usize {
        self.size as usize
    }

    pub(crate) fn used(&self) -> usize {
        self.size() - self.free.available_permits()
    }

    /// Waits for `bytes`. Work that is larger than the share takes all of it, and so runs alone.
    pub(crate) fn reserve(&self, bytes: usize) -> impl Future<Output = Reservation> + use<> {
        let permit = self.free.clone().acquire_many_owned(bytes.min(self.size()) as u32);
        async move { Reservation { bytes, permit: permit.await.ok() } }
    }

    /// Adds `bytes` to a reservation of this share, if they are free now.
    pub(crate) fn try_extend(&self, reservation: &mut Reservation, bytes: usize) -> bool {
        let more = u32::try_from(bytes).ok();
        let more = more.and_then(|bytes| self.free.clone().try_acquire_many_owned(bytes).ok());
        let Some(more) = more else { return false };
        reservation.bytes += bytes;
        match &mut reservation.permit {
            Some(permit) => permit.merge(more),
            none => *none = Some(more),
        }
        true
    }
}

impl Reservation {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Gives back what it has beyond `bytes`.
    pub(crate) fn shrink_to(&mut self, bytes: usize) {
        self.bytes = self.bytes.min(bytes);
        if let Some(permit) = self.permit.as_mut().filter(|permit| permit.num_permits() > bytes) {
            permit.split(permit.num_permits() - bytes);
        }
    }
}

/// A gauge of the bytes that are reserved, by the name of their share.
#[derive(Clone, Debug)]
pub(crate) struct Usage(pub(crate) Vec<(&'static str, Share)>);

impl EncodeMetric for Usage {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        for (name, shares) in &self.0.iter().chunk_by(|(name, _)| *name) {
            let used: usize = shares.map(|(_, share)| share.used()).sum();
            encoder.encode_family(&[("share", name)])?.encode_gauge(&used)?;
        }
        Ok(())
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Gauge
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::poll;

    use super::*;

    #[tokio::test]
    async fn callers_are_served_in_order_and_one_that_is_too_large_runs_alone() {
        let share = Share::new(100);
        let mut first = share.reserve(60).await;
        let (mut huge, mut tiny) = (pin!(share.reserve(usize::MAX)), pin!(share.reserve(1)));
        assert!(poll!(&mut huge).is_pending() && poll!(&mut tiny).is_pending());
        assert!(!share.try_extend(&mut first, 1));

        drop(first);
        let mut huge = huge.await;
        huge.shrink_to(100);
        assert!(poll!(&mut tiny).is_pending());
        huge.shrink_to(90);
        let mut tiny = tiny.await;
        assert!(share.try_extend(&mut tiny, 9));
        assert_eq!((huge.bytes(), tiny.bytes(), share.used()), (90, 10, 100));
    }
}
