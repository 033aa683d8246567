//! Drives the engine's [`Import`] of one key.

use bytes::Bytes;

use super::{Error, Inner, read::Try, tries::Errand, write::placed};
use crate::engine::protocol::{
    Change,
    import::Import,
    replication::Route,
    router::{Purpose, Round},
};

impl Inner {
    /// Returns false if it has changed nothing, as a client has written the key.
    pub(super) async fn import(&self, mut change: Change, errand: &Errand) -> Result<bool, Error> {
        self.metrics.writes.inc();
        let (mut tries, key) = (self.tries(errand), change.key.clone());
        // The position is from another map, and a key that tells its own has no use for it.
        change.position.take_if(|_| !tries.view.placement().uses_filters());
        let mut import = Import::new(placed(&tries.view, change)?, rand::random());
        while let Err(error) = self.try_import(tries.current(), &key, &mut import).await {
            tries.after(error, false).await?;
        }
        Ok(import.has_won())
    }

    async fn try_import(
        &self,
        how: Try<'_>,
        key: &Bytes,
        import: &mut Import,
    ) -> Result<(), Error> {
        let Try { view, deadline, .. } = how;
        let route = if view.is_replicated() { Route::Relay } else { Route::Direct };
        let mut round = Round::LookUp(Vec::new());
        loop {
            round = match round {
                Round::LookUp(survey) => {
                    let found = self.find(key, Purpose::Write(survey), how).await?;
                    import.handle_found(view, &found, self.clock.now())
                }
                Round::Send(records) => {
                    let held = self.send(view, route, &records, deadline).await?;
                    import.handle_held(view, held.into_iter().max().unwrap_or_default())
                }
                Round::Done => return Ok(()),
                Round::NeedsPosition => return Err(Error::NeedsPosition),
            };
        }
    }
}
