//! What the controller keeps of one map's ShardMembers.

use std::collections::BTreeMap;

use kube::ResourceExt;
use kube::core::DeserializeGuard;

use super::memory;
use crate::api::ShardMember;
use crate::engine::migration::Member;

/// What an entry takes beside its report, with the slack of the trees that hold it.
const ENTRY_BYTES: usize = 2 * size_of::<Member>() + 512;
const LONGEST_PROBLEM: usize = 500;

/// A member as it is stored. One that cannot be parsed counts as no report, and stops no watch.
pub(super) type Stored = DeserializeGuard<ShardMember>;

#[derive(Clone, Default)]
pub(super) struct Roster {
    /// What the valid ones say, by node.
    pub members: BTreeMap<String, Member>,
    /// All of them, by their own name.
    pub objects: BTreeMap<String, Object>,
    /// About how much memory this takes.
    pub bytes: usize,
}

#[derive(Clone, PartialEq)]
pub(super) struct Object {
    /// Its node, if it is valid.
    pub node: Option<String>,
    pub owner_uids: Vec<String>,
    /// Why it cannot be parsed.
    pub problem: Option<String>,
    bytes: usize,
}

impl Roster {
    /// False if that changes nothing that is kept here, as with a report of usage.
    pub fn insert(&mut self, stored: Stored) -> bool {
        let name = stored.name_any();
        let before = self.remove(&name);
        let owner_uids = Vec::from_iter(stored.owner_references().iter().map(|it| it.uid.clone()));
        let bytes = ENTRY_BYTES + owner_uids.iter().map(|uid| uid.len() + 32).sum::<usize>();
        let mut object = Object { node: None, owner_uids, problem: None, bytes };
        match stored.0 {
            Ok(member) if member.has_expected_name() => {
                let mut report = member.status.unwrap_or_default();
                // These are large, and only for people.
                report.usage = None;
                report.held.iter_mut().for_each(|held| held.patch = None);
                object.bytes += serde_json::to_vec(&report).map_or(0, |json| memory::weight(&json));
                object.node = Some(member.spec.node.clone());
                self.members
                    .insert(member.spec.node, Member::new(report, member.spec.lost_store_id));
            }
            Ok(_) => {}
            Err(invalid) => object.problem = Some(format!("{:.LONGEST_PROBLEM$}", invalid.error)),
        }
        self.bytes += object.bytes;
        let member = object.node.as_ref().and_then(|node| self.members.get(node));
        let is_news =
            before.is_none_or(|before| (&before.0, before.1.as_ref()) != (&object, member));
        self.objects.insert(name, object);
        is_news
    }

    pub fn remove(&mut self, name: &str) -> Option<(Object, Option<Member>)> {
        let object = self.objects.remove(name)?;
        self.bytes -= object.bytes;
        let member = object.node.as_ref().and_then(|node| self.members.remove(node));
        Some((object, member))
    }
}

/// The name of the map that a member belongs to.
pub(super) fn map_of(stored: &Stored) -> String {
    match (&stored.0, stored.owner_references()) {
        (Ok(member), _) => member.spec.shard_map.clone(),
        (Err(_), [owner, ..]) => owner.name.clone(),
        (Err(_), []) => stored.name_any().rsplit_once('.').unwrap_or_default().0.to_owned(),
    }
}
