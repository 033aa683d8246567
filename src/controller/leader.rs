//! Leader election. It only saves work: two leaders at once are harmless.
//!
//! As in client-go, a Lease runs out when this process has seen it unchanged for its duration. The
//! times in it are for people, so no two clocks need agree.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::{Api, Client};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{info, warn};

use super::{NAME, maps::as_controller};
use crate::api::call::with_deadline;

const LEASE_SECONDS: i32 = 15;
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
/// A leader that has not renewed for this long stops, before a standby can start.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
/// How often a standby looks at the Lease.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// Leaves time for a second try.
const CALL_DEADLINE: Duration = Duration::from_secs(4);

pub(super) struct Election {
    leases: Api<Lease>,
    identity: String,
    /// The Lease as it was last read, and since when it has been so.
    seen: (LeaseSpec, Instant),
}

impl Election {
    pub fn new(client: &Client, identity: &str) -> Self {
        let leases = Api::default_namespaced(with_deadline(client, CALL_DEADLINE));
        Self { leases, identity: identity.to_owned(), seen: (LeaseSpec::default(), Instant::now()) }
    }

    /// Waits for the Lease, then runs `work` until the Lease is lost or cannot be renewed.
    pub async fn while_leading(&mut self, work: impl Future<Output = ()>) {
        info!(identity = self.identity, "waiting for the lease");
        let acquired = loop {
            match self.hold().await {
                Some(at) => break at,
                None => sleep(POLL_INTERVAL).await,
            }
        };
        tokio::select! {
            () = work => {}
            () = self.keep(acquired) => {}
        }
    }

    /// Lets a standby take over without waiting for the Lease to run out.
    pub async fn resign(mut self) {
        if let Err(error) = self.release().await {
            warn!(%error, "cannot release the lease; it runs out within {LEASE_SECONDS} s");
        }
    }

    async fn keep(&mut self, mut renewed: Instant) {
        loop {
            sleep(RENEW_INTERVAL).await;
            match timeout_at(renewed + RENEW_DEADLINE, self.hold()).await {
                Ok(Some(at)) => renewed = at,
                Ok(None) if self.is_anothers() => return warn!("lost the lease"),
                Ok(None) => {}
                Err(_) => return warn!("cannot renew the lease within {RENEW_DEADLINE:?}"),
            }
        }
    }

    /// Takes or renews the Lease if it may, and returns from when that counts.
    async fn hold(&mut self) -> Option<Instant> {
        let asked = Instant::now();
        match self.try_hold().await {
            Ok(is_held) => is_held.then_some(asked),
            Err(kube::Error::Api(status)) if status.is_conflict() || status.is_already_exists() => {
                None
            }
            Err(error) => {
                warn!(%error, "cannot take part in the election");
                None
            }
        }
    }

    async fn try_hold(&mut self) -> kube::Result<bool> {
        let mut lease = self.read().await?;
        if self.is_anothers() {
            return Ok(false);
        }
        let (spec, now) = (lease.spec.get_or_insert_default(), MicroTime(Timestamp::now()));
        if !self.is_ours() {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.unwrap_or(0).saturating_add(1));
        }
        (spec.renew_time, spec.lease_duration_seconds) = (Some(now), Some(LEASE_SECONDS));
        match lease.metadata.resource_version {
            Some(_) => self.leases.replace(NAME, &as_controller(), &lease).await?,
            None => self.leases.create(&as_controller(), &lease).await?,
        };
        Ok(true)
    }

    async fn release(&mut self) -> kube::Result<()> {
        loop {
            let mut lease = self.read().await?;
            if !self.is_ours() {
                return Ok(());
            }
            let lease_transitions = self.seen.0.lease_transitions;
            lease.spec = Some(LeaseSpec { lease_transitions, ..LeaseSpec::default() });
            match self.leases.replace(NAME, &as_controller(), &lease).await {
                // The last renewal was still on its way.
                Err(kube::Error::Api(status)) if status.is_conflict() => {}
                outcome => return outcome.map(drop),
            }
        }
    }

    /// The Lease, or a blank one if there is none.
    async fn read(&mut self) -> kube::Result<Lease> {
        let mut lease = self.leases.get_opt(NAME).await?.unwrap_or_default();
        lease.metadata.name = Some(NAME.to_owned());
        let spec = lease.spec.clone().unwrap_or_default();
        if spec != self.seen.0 {
            self.seen = (spec, Instant::now());
        }
        Ok(lease)
    }

    fn is_ours(&self) -> bool {
        self.seen.0.holder_identity.as_ref() == Some(&self.identity)
    }

    fn is_anothers(&self) -> bool {
        let (spec, since) = &self.seen;
        let seconds = spec.lease_duration_seconds.unwrap_or(LEASE_SECONDS).unsigned_abs();
        spec.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty())
            && !self.is_ours()
            && since.elapsed() < Duration::from_secs(seconds.into())
    }
}
