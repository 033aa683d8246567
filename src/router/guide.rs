//! Chooses the nodes that a lookup asks: by the key's position, or by the filters.

use super::{Error, atlas::Atlas, sieve::Sifted};
use crate::engine::{
    protocol::{Nodes, Unroutable, View},
    record::MAX_KEY_BYTES,
};

pub(super) struct Guide<'a> {
    atlas: &'a Atlas,
    view: &'a View,
    sifted: Option<&'a Sifted>,
    /// Holders of the parts that no filter rules out for any key.
    always: Result<Nodes<'a>, Unroutable>,
}

impl<'a> Guide<'a> {
    pub(super) fn new(atlas: &'a Atlas, view: &'a View, sifted: Option<&'a Sifted>) -> Self {
        let always = sifted.map(|sifted| view.askees(sifted.unknown(), |node| atlas.cost(node)));
        Self { atlas, view, sifted, always: always.unwrap_or_else(|| Ok(Nodes::new())) }
    }

    /// The nodes for `key`, which has this `index` among the sifted. It may name one twice.
    pub(super) fn askees(
        &self,
        key: &[u8],
        index: usize,
        for_write: bool,
    ) -> Result<Nodes<'a>, Error> {
        let cost = |node: &str| self.atlas.cost(node);
        if let Some(position) = position_of(self.view, key)? {
            let mut readers = self.view.readers(position)?;
            if readers.len() > 1 {
                readers = readers.into_iter().min_by_key(|node| cost(node)).into_iter().collect();
            }
            return Ok(readers);
        }
        let matched = self.sifted.into_iter().flat_map(|sifted| sifted.matched(index));
        let mut nodes = self.view.askees(matched, cost)?;
        nodes.extend_from_slice(self.always.as_ref().map_err(|&error| error)?);
        if for_write {
            self.view.add_retiring(&mut nodes, cost);
        }
        Ok(nodes)
    }
}

/// The position of a key that is within the limit, where the key tells it.
pub(super) fn position_of(view: &View, key: &[u8]) -> Result<Option<i64>, Error> {
    if key.len() > MAX_KEY_BYTES {
        return Err(Error::KeyTooLong(key.len()));
    }
    Ok(view.placement().position_of(key)?)
}
