//! Moves a session's loose entries into packs, in the background.
//!
//! Each page moves in one transaction that leaves the set of entries as it was. So the packer may be
//! stopped at any moment, and its work does not count as a change.

use std::{
    sync::{Weak, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use tokio::time::sleep;

use super::{failure::Failure, session::Session, transaction::Transaction};
use crate::node::store::{Entry, Error};

const TICK: Duration = Duration::from_secs(1);
/// Writes wait for a page, and reads for its transaction.
const PAGE_ENTRIES: usize = 256;
/// Fewer loose entries are not worth a pass.
const FEWEST_ENTRIES: usize = 1024;
/// While entries keep coming, a pass waits for this many for each pack that the last one rewrote,
/// and for each entry that it had to leave loose.
const ENTRIES_PER_REWRITE: usize = 4;

/// It ends with its session.
pub async fn run(session: Weak<Session>) -> Option<()> {
    // The first pass is for what earlier sessions have left, and for all of a store of format 1.
    let (mut enough, mut before) = (0, 0);
    loop {
        sleep(TICK).await;
        let loosened = session.upgrade()?.loosened.load(Relaxed);
        let has_paused = std::mem::replace(&mut before, loosened) == loosened;
        if loosened >= enough || has_paused && loosened >= FEWEST_ENTRIES {
            match pass(&session).await {
                Ok(work) => {
                    session.upgrade()?.loosened.fetch_sub(loosened, Relaxed);
                    enough = FEWEST_ENTRIES.max(ENTRIES_PER_REWRITE * work);
                }
                Err(error) => tracing::debug!(%error, "cannot pack the index; trying again"),
            }
        }
    }
}

/// Returns how much it has rewritten or passed over. It works for half of the time at most.
async fn pass(session: &Weak<Session>) -> Result<usize, Error> {
    let (mut after, mut work) = (None, 0);
    while let Some(session) = session.upgrade() {
        let writing = session.writing.lock().await;
        let began = Instant::now();
        session.watch(&[]).await?;
        let page = session.loose_entries(after.as_ref(), PAGE_ENTRIES).await?;
        // A short page is the last, or a pass would follow rising keys for ever.
        after = page.get(PAGE_ENTRIES - 1).cloned();
        work += pack_page(&session, page).await?;
        if after.is_none() {
            break;
        }
        drop(writing);
        drop(session);
        sleep(began.elapsed()).await;
    }
    Ok(work)
}

async fn pack_page(session: &Session, page: Vec<Entry>) -> Result<usize, Failure> {
    let (mut edits, mut transaction) =
        (session.index().packing(page).await?, Transaction::default());
    let work = edits.packs.old.len() + edits.added_loose.drain(..).count();
    session.index().edit(&mut transaction, &edits);
    transaction.run_uncounted(&session.connection).await?;
    Ok(work)
}
