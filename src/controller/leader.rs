//! Leader election. It only saves work: two leaders at once are harmless.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client};
use kube_lease_manager::{LeaseManager, LeaseManagerBuilder, LeaseManagerError};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::NAME;
use crate::retry::Backoff;

const LEASE_SECONDS: u64 = 15;
/// The leader renews the Lease when this much of it is left.
const GRACE_SECONDS: u64 = 10;
/// How often a standby looks at the Lease.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A dead connection must not keep a standby out of the election.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(60);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Election {
    client: Client,
    identity: String,
}

impl Election {
    pub fn new(client: Client, identity: &str) -> Self {
        Self { client, identity: identity.to_owned() }
    }

    /// Waits for the Lease, then runs `work` until the Lease is lost or cannot be renewed.
    pub async fn while_leading(&self, work: impl Future<Output = ()>) {
        info!(identity = self.identity, "waiting for the lease");
        let mut backoff = Backoff::new(POLL_INTERVAL / 2, POLL_INTERVAL);
        let lease = loop {
            match timeout(ACQUIRE_TIMEOUT, self.try_acquire()).await.unwrap_or(Ok(None)) {
                Ok(Some(lease)) => break lease,
                Ok(None) => {}
                Err(error) => {
                    warn!(%error, "cannot take part in the election");
                    backoff.wait().await;
                }
            }
        };
        tokio::select! {
            () = work => {}
            renewal = lease.changed() => match renewal {
                Ok(_) => warn!("lost the lease"),
                Err(error) => warn!(%error, "cannot renew the lease"),
            },
        }
    }

    /// Lets a standby take over without waiting for the Lease to run out.
    pub async fn resign(self) {
        let release = async { self.lease().await?.release().await };
        if !matches!(timeout(RELEASE_TIMEOUT, release).await, Ok(Ok(()))) {
            warn!("cannot release the lease; it runs out within {LEASE_SECONDS} s");
        }
    }

    /// A manager that has seen another holder sleeps until that lease would run out, so on a
    /// resignation we give up, and start again with a new one.
    async fn try_acquire(&self) -> Result<Option<LeaseManager>, LeaseManagerError> {
        let lease = self.lease().await?;
        let won = tokio::select! {
            won = lease.changed() => won?,
            () = self.resignation() => false,
        };
        Ok(won.then_some(lease))
    }

    async fn resignation(&self) {
        let leases = Api::<Lease>::default_namespaced(self.client.clone());
        let mut was_held = false;
        loop {
            // The manager reports an API server that is out of reach.
            if let Ok(lease) = leases.get(NAME).await {
                let is_held = lease.spec.is_some_and(|spec| spec.holder_identity.is_some());
                if was_held && !is_held {
                    return;
                }
                was_held = is_held;
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn lease(&self) -> Result<LeaseManager, LeaseManagerError> {
        LeaseManagerBuilder::new(self.client.clone(), NAME)
            .with_namespace(self.client.default_namespace())
            .with_identity(&self.identity)
            .with_duration(LEASE_SECONDS)
            .with_grace(GRACE_SECONDS)
            .build()
            .await
    }
}
