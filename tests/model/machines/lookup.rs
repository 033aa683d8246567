//! A router's [`Lookup`], and its choice of nodes.

use itertools::Itertools;
use shardmap::engine::protocol::{
    View,
    router::{Found, Lookup, Purpose, ReplicaSelector},
};

use crate::{
    controller::Map,
    memo::{Interned, Interner, Memo},
    published::{indexes, range},
    scope::{NODES, POSITIONS},
    set::Set,
    store::{Records, Stored},
    world::System,
};

pub type Looking = Interned<Lookup<()>>;

/// For a write, the positions that it surveys. A read has `None`.
pub type Survey = Option<Set>;

#[derive(Default)]
pub struct Lookups {
    all: Interner<Lookup<()>>,
    targets: Memo<(Map, Set, Survey), &'static [Set]>,
    starts: Memo<(Set, bool), Looking>,
    replies: Memo<(Looking, Map, usize, Option<Records>), Looking>,
}

impl System {
    pub fn targets(&self, map: Map, ruled_out: Set, survey: Survey) -> &'static [Set] {
        self.lookups
            .targets
            .get((map, ruled_out, survey), |_| targets(map.view, ruled_out, survey).leak())
    }

    pub fn start_lookup(&self, nodes: Set, for_write: bool) -> Looking {
        self.lookups.starts.get((nodes, for_write), |_| {
            let names = nodes.map(|node| NODES[node]).collect_vec();
            self.lookups.all.get(Lookup::new(Ok(&names), &purpose(for_write.then_some(Set::EMPTY))))
        })
    }

    /// `node` replies with the records that it `holds`, or fails.
    pub fn reply(&self, lookup: Looking, map: Map, node: usize, holds: Option<Records>) -> Looking {
        self.lookups.replies.get((lookup, map, node, holds), |_| {
            let mut lookup = Lookup::clone(&lookup);
            reply(&mut lookup, map.view, node, holds);
            self.lookups.all.get(lookup)
        })
    }
}

/// What a lookup that is done has found, unless it has failed.
pub fn found(lookup: Looking) -> Option<Found> {
    Lookup::clone(&lookup).finish().unwrap().ok()
}

/// The positions at which a read believes what `node` has.
pub fn counted(view: &View, node: usize) -> Set {
    let mut lookup = Lookup::new(Ok(&[NODES[node]]), &Purpose::Read);
    reply(&mut lookup, view, node, Some(Records([Some(Stored::FIRST); POSITIONS])));
    lookup.finish().unwrap().unwrap().iter().map(|record| record.position as usize).collect()
}

/// Each set of nodes that a lookup may ask, if filters have ruled these ranges out.
pub fn targets(view: &View, ruled_out: Set, survey: Survey) -> Vec<Set> {
    let position = (!view.placement().uses_filters()).then_some(0);
    let parts = view.parts().iter().enumerate().filter(|_| position.is_none());
    let maybe =
        parts.filter(|(_, part)| part.holders.is_empty() || !ruled_out.has(range(part.span)));
    let choose = |favourite| {
        let selector = ReplicaSelector::new(view, [], |name| name != favourite);
        selector.targets(position, maybe.clone().map(|(index, _)| index), &purpose(survey)).ok()
    };
    NODES.into_iter().filter_map(choose).map(indexes).unique().collect()
}

fn purpose(survey: Survey) -> Purpose {
    survey.map_or(Purpose::Read, |at| Purpose::Write(at.map(|at| at as i64).collect()))
}

fn reply(lookup: &mut Lookup<()>, view: &View, node: usize, holds: Option<Records>) {
    for record in holds.into_iter().flat_map(Records::to_vec) {
        lookup.handle_record(view, NODES[node], record);
    }
    lookup.handle_reply(holds.map(drop).ok_or(()));
}
