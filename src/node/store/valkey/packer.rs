//! Moves a session's loose entries into packs, in the background.
//!
//! Each page moves in one transaction that leaves the set of entries as it was. So the packer may be
//! stopped at any moment, and its work does not count as a change.

use std::{
    sync::{Weak, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use tokio::time::sleep;

use super::{
    failure::Failure,
    index::IndexEdits,
    pack::{self, Repacking},
    session::Session,
    transaction::Transaction,
};
use crate::node::store::{Entry, Error};

const TICK: Duration = Duration::from_secs(1);
/// Writes wait for a page, and reads for its transaction.
const PAGE_ENTRIES: usize = 256;
/// Fewer loose entries are not worth a pass.
const FEWEST_ENTRIES: usize = 1024;
/// While entries keep coming, a pass waits for this many for each pack that the last one rewrote.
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
                Ok(rewritten) => {
                    session.upgrade()?.loosened.fetch_sub(loosened, Relaxed);
                    enough = FEWEST_ENTRIES.max(ENTRIES_PER_REWRITE * rewritten);
                }
                Err(error) => tracing::debug!(%error, "cannot pack the index; trying again"),
            }
        }
    }
}

/// Returns how many packs it has rewritten. It works for half of the time at most.
async fn pass(session: &Weak<Session>) -> Result<usize, Error> {
    let (mut after, mut rewritten) = (None, 0);
    while let Some(session) = session.upgrade() {
        let Some((last, packs, took)) = pack_page(&session, after.as_ref()).await? else { break };
        (after, rewritten) = (Some(last), rewritten + packs);
        drop(session);
        sleep(took).await;
    }
    Ok(rewritten)
}

/// The last entry of the page, how many packs were rewritten for it, and how long that took.
async fn pack_page(
    session: &Session,
    after: Option<&Entry>,
) -> Result<Option<(Entry, usize, Duration)>, Failure> {
    let _writing = session.writing.lock().await;
    let began = Instant::now();
    session.watch(&[]).await?;
    let mut page = session.loose_entries(after, PAGE_ENTRIES).await?;
    let Some(last) = page.last().cloned() else { return Ok(None) };
    page.retain(pack::can_hold);
    let packs = Repacking::adding(session.packs_of(&page).await?, &page);
    let (rewritten, mut transaction) = (packs.old.len(), Transaction::default());
    let edits = IndexEdits { removed_loose: page, packs, ..IndexEdits::default() };
    session.edit_index(&mut transaction, &edits);
    transaction.run_uncounted(&session.connection).await?;
    Ok(Some((last, rewritten, began.elapsed())))
}
