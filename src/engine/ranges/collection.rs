//! A set of shards that is rebalanced on request.

use std::collections::BTreeMap;

use super::{Error, Rebalanced, Rules, Shard, rebalance};

/// Shards with distinct ids. A rebalance replaces their ranges with the trimmed ones.
#[derive(Clone, Debug)]
pub struct Collection {
    rules: Rules,
    by_id: BTreeMap<String, Shard>,
}

impl Collection {
    /// An empty collection.
    pub fn new(rules: Rules) -> Self {
        Self { rules, by_id: BTreeMap::new() }
    }

    /// Adds a shard as it is. An id that is already there is an error.
    pub fn add(&mut self, shard: Shard) -> Result<(), Error> {
        self.rules.check_shard(&shard)?;
        if self.by_id.contains_key(&shard.id) {
            return Err(Error::DuplicateId(shard.id));
        }
        self.by_id.insert(shard.id.clone(), shard);
        Ok(())
    }

    /// Takes out the shard with this id, if there is one.
    pub fn remove(&mut self, id: &str) -> Option<Shard> {
        self.by_id.remove(id)
    }

    /// The shards, by id.
    pub fn shards(&self) -> impl ExactSizeIterator<Item = &Shard> {
        self.by_id.values()
    }

    /// Rebalances the shards and forgets the dropped ones. An error changes nothing.
    pub fn rebalance(&mut self) -> Result<Rebalanced, Error> {
        let outcome = rebalance(self.shards().cloned().collect(), &self.rules)?;
        self.by_id = outcome.kept.iter().map(|shard| (shard.id.clone(), shard.clone())).collect();
        Ok(outcome)
    }
}
