//! The members of every map, as far as they fit. The rest are read when their map is reconciled.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use kube::ResourceExt;
use kube::runtime::watcher::Event;
use tokio::sync::watch;

use super::roster::{Roster, Stored, map_of};

/// There are two of these while the members are listed again.
const TOTAL_BYTES: usize = 32 << 20;
/// Holds 1,000 members with ordinary reports.
const MAP_BYTES: usize = 8 << 20;
const KEY_BYTES: usize = 512;

/// A namespace, and the name of a map.
type Key = (String, String);

#[derive(Default)]
struct Rosters {
    /// `None` for a map whose members did not fit. It stays so until the next list.
    by_map: HashMap<Key, Option<Arc<Roster>>>,
    bytes: usize,
    /// Whether some map's members are not even in `by_map`.
    is_full: bool,
}

impl Rosters {
    fn change(&mut self, key: Key, change: impl FnOnce(&mut Roster)) {
        if !self.by_map.contains_key(&key) {
            self.is_full |= self.bytes + KEY_BYTES > TOTAL_BYTES;
            if self.is_full {
                return;
            }
            self.bytes += KEY_BYTES;
        }
        let entry = self.by_map.entry(key).or_insert_with(|| Some(Arc::default()));
        let Some(mut roster) = entry.take() else { return };
        self.bytes -= roster.bytes;
        change(Arc::make_mut(&mut roster));
        if roster.bytes <= MAP_BYTES && self.bytes + roster.bytes <= TOTAL_BYTES {
            self.bytes += roster.bytes;
            *entry = Some(roster);
        }
    }

    fn insert(&mut self, stored: Stored) -> bool {
        let mut is_news = true;
        self.change(key(&stored), |roster| is_news = roster.insert(stored));
        is_news
    }
}

fn key(stored: &Stored) -> Key {
    (stored.namespace().unwrap_or_default(), map_of(stored))
}

/// Fills the cache from a watch.
#[derive(Default)]
pub(super) struct Writer {
    current: watch::Sender<Option<Rosters>>,
    listed: Rosters,
}

impl Writer {
    pub fn cache(&self) -> MemberCache {
        MemberCache(self.current.subscribe())
    }

    /// False if the event is known to change nothing for a reconcile.
    pub fn apply(&mut self, event: Event<Stored>) -> bool {
        let mut is_news = true;
        self.current.send_modify(|current| match (event, current) {
            (Event::Init, _) => self.listed = Rosters::default(),
            (Event::InitApply(stored), _) => _ = self.listed.insert(stored),
            (Event::InitDone, current) => *current = Some(mem::take(&mut self.listed)),
            (Event::Apply(stored), Some(current)) => is_news = current.insert(stored),
            (Event::Delete(stored), Some(current)) => {
                current.change(key(&stored), |roster| _ = roster.remove(&stored.name_any()));
            }
            (Event::Apply(_) | Event::Delete(_), None) => {}
        });
        is_news
    }
}

#[derive(Clone)]
pub(super) struct MemberCache(watch::Receiver<Option<Rosters>>);

impl MemberCache {
    /// Returns once the members have been listed. Until then they would all look silent.
    pub async fn filled(mut self) {
        // This fails only if the watch has ended, which outlives every reconcile.
        _ = self.0.wait_for(Option::is_some).await;
    }

    /// The members of this map, if they are known.
    pub fn get(&self, namespace: &str, map: &str) -> Option<Arc<Roster>> {
        let current = self.0.borrow();
        let rosters = current.as_ref()?;
        match rosters.by_map.get(&(namespace.to_owned(), map.to_owned())) {
            Some(roster) => roster.clone(),
            None => (!rosters.is_full).then(Arc::default),
        }
    }
}

#[cfg(test)]
mod tests {
    use kube::core::DeserializeGuard;

    use super::*;
    use crate::{api::ShardMember, engine::status::Report};

    fn member(map: usize, node: usize, bytes: usize) -> Stored {
        let mut member = ShardMember::of(&format!("m{map}"), &format!("n{node}"));
        member.status = Some(Report { message: Some("x".repeat(bytes)), ..Report::default() });
        DeserializeGuard(Ok(member))
    }

    #[test]
    fn a_map_has_all_of_its_members_in_the_cache_or_is_unknown() {
        let mut writer = Writer::default();
        let cache = writer.cache();
        let count = |map: usize| cache.get("", &format!("m{map}")).map(|it| it.members.len());
        assert_eq!(count(0), None);
        writer.apply(Event::InitDone);
        assert_eq!(count(0), Some(0));

        (0..9).for_each(|node| _ = writer.apply(Event::Apply(member(0, node, 1 << 20))));
        (1..5).for_each(|map| _ = writer.apply(Event::Apply(member(map, 0, 7 << 20))));
        (5..9000).for_each(|map| _ = writer.apply(Event::Apply(member(map, 0, 0))));
        assert_eq!([0, 1, 5, 8999].map(count), [None, Some(1), Some(1), None]);

        writer.apply(Event::Delete(member(1, 0, 0)));
        writer.apply(Event::Apply(member(8999, 1, 0)));
        assert_eq!([1, 8999].map(count), [Some(0), None]);

        writer.apply(Event::Init);
        writer.apply(Event::InitApply(member(0, 0, 0)));
        writer.apply(Event::InitDone);
        assert_eq!([0, 5].map(count), [Some(1), Some(0)]);
    }

    #[test]
    fn a_change_of_usage_alone_is_no_news() {
        let (mut writer, mut measured) = (Writer::default(), member(0, 0, 1));
        measured.0.as_mut().unwrap().status.as_mut().unwrap().usage = Some(Default::default());
        writer.apply(Event::InitDone);
        let changes = [member(0, 0, 1), measured, member(0, 0, 2)];
        assert_eq!(changes.map(|it| writer.apply(Event::Apply(it))), [true, false, true]);
    }
}
