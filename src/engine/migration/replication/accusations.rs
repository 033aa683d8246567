//! Which nodes are in trouble, going by what they say of themselves and of each other.

use std::{cmp::Reverse, collections::BTreeMap};

use itertools::Itertools;

use crate::engine::{migration::Transition, prose::quoted};

/// A node in trouble.
pub(super) struct Accused {
    pub(super) node: String,
    /// For people.
    pub(super) cause: String,
    /// There are none if it says so itself, or a person has.
    pub(super) accusers: Vec<String>,
}

impl Accused {
    pub(super) fn is_certain(&self) -> bool {
        self.accusers.is_empty()
    }
}

impl Transition<'_> {
    /// The nodes with data that are in trouble, the likeliest first. Another node's word counts if
    /// that node is in sync, and gave it under the sequence `since` or a later one.
    pub(super) fn accused(&self, since: u64) -> Vec<Accused> {
        let with_data = || self.status.nodes.iter().filter(|node| node.store_id.is_some());
        let mut accusers = BTreeMap::<&str, Vec<(&str, &str)>>::new();
        for accuser in with_data().filter(|node| !self.status.is_out_of_sync(&node.name)) {
            let suspects = self.report(&accuser.name).and_then(|it| it.suspects.as_ref());
            for (node, why) in
                suspects.filter(|it| it.sequence >= since).iter().flat_map(|it| &it.nodes)
            {
                accusers.entry(node).or_default().push((&accuser.name, why));
            }
        }
        let count = |node: &str| accusers.get(node).map_or(0, Vec::len);

        let accuse = |node: &str| {
            if let Some(cause) = self.own_trouble(node) {
                return Some(Accused { node: node.to_owned(), cause, accusers: Vec::new() });
            }
            // A node that is cut off accuses all of its peers, and all of them accuse it.
            let credible = accusers.get(node)?.iter().filter(|(it, _)| count(it) <= count(node));
            let (first, why) = credible.clone().next()?;
            let accusers = credible.map(|(accuser, _)| (*accuser).to_owned()).collect();
            Some(Accused {
                node: node.to_owned(),
                cause: format!("{first}'s probe says {}", quoted(why)),
                accusers,
            })
        };
        let accused = with_data().filter_map(|node| accuse(&node.name));
        accused.sorted_by_key(|it| Reverse((it.is_certain(), count(&it.node)))).collect()
    }

    fn own_trouble(&self, node: &str) -> Option<String> {
        if self.reports_other_store(node) {
            Some("its store is not the recorded one".to_owned())
        } else if self.is_gone(node) {
            Some("its store was declared lost".to_owned())
        } else {
            Some(format!("it says {}", quoted(self.report(node)?.failure.as_ref()?)))
        }
    }
}
