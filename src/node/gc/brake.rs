//! Slows the writers of expiring values while the collector is behind, or they could outrun it for
//! ever: it has one batch in the store's queue, and they have as many as they like.

use std::time::Duration;

use tokio::{sync::watch, time::timeout};

/// A write that waited any longer would be sent again by its router.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// Each write is charged for the work that it will cause, and waits until the collector has allowed
/// that much. There are accounts only while the collector is behind.
#[derive(Default)]
pub(super) struct Brake(watch::Sender<Option<Accounts>>);

#[derive(Default)]
struct Accounts {
    /// The work that writes have brought.
    charged: usize,
    /// How much of it may go on to the store.
    allowed: usize,
}

impl Brake {
    /// Returns when the collector has done enough to take on this much more work, and says whether
    /// it was behind.
    pub(super) async fn admit(&self, work: usize) -> bool {
        if work == 0 {
            return false;
        }
        let mut turn = None;
        self.0.send_if_modified(|accounts| {
            if let Some(accounts) = accounts {
                accounts.charged += work;
                turn = Some(accounts.charged);
            }
            false
        });
        let Some(turn) = turn else { return false };
        // Accounts that do not include this charge were opened after a release.
        let is_over = |it: &Accounts| it.allowed >= turn || it.charged < turn;
        let mut accounts = self.0.subscribe();
        _ = timeout(LONGEST_WAIT, accounts.wait_for(|it| it.as_ref().is_none_or(is_over))).await;
        true
    }

    /// The collector has done this much work and is still behind. Writers get half, so that it
    /// catches up, and cannot save up more than that.
    pub(super) fn apply(&self, work: usize) {
        self.0.send_modify(|accounts| {
            let accounts = accounts.get_or_insert_default();
            accounts.allowed = accounts.allowed.min(accounts.charged) + work / 2;
        });
    }

    pub(super) fn release(&self) {
        self.0.send_if_modified(|accounts| accounts.take().is_some());
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::{FutureExt, poll};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn writers_get_half_of_what_a_collector_that_is_behind_does() {
        let brake = Brake::default();
        assert_eq!(brake.admit(1000).now_or_never(), Some(false));
        (0..9).for_each(|_| brake.apply(100));
        assert_eq!(brake.admit(50).now_or_never(), Some(true));

        let (mut first, mut second) = (pin!(brake.admit(100)), pin!(brake.admit(1000)));
        for _ in 0..2 {
            assert!(poll!(&mut first).is_pending() && poll!(&mut second).is_pending());
            brake.apply(100);
        }
        assert!(poll!(&mut first).is_ready() && poll!(&mut second).is_pending());
        assert!(brake.admit(0).now_or_never().is_some());
        brake.release();
        brake.apply(0);
        assert!(poll!(&mut second).is_ready());
    }

    #[tokio::test(start_paused = true)]
    async fn a_collector_that_is_stuck_does_not_stop_writes() {
        let brake = Brake::default();
        brake.apply(0);
        assert!(timeout(2 * LONGEST_WAIT, brake.admit(1)).await.is_ok());
    }
}
