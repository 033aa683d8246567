//! A set of shards that stays rebalanced as shards come and go.

use std::collections::HashMap;

use itertools::Itertools;

use super::{Error, Rules, Shard, Span, cover::cover, trim::Claims};

/// Shards that remember the ranges they asked for, so that they grow back when room appears.
///
/// [`Online::kept`] always equals a [`rebalance`](super::rebalance) of those ranges. An edit
/// recomputes only from its place in the order, since earlier shards never yield. The exception is
/// a `min_depth` above 1, which can grow shards anywhere. An edit that fails changes nothing.
#[derive(Clone, Debug)]
pub struct Online {
    rules: Rules,
    /// By (start, id) as asked for.
    entries: Vec<Entry>,
    start_of: HashMap<String, i64>,
}

#[derive(Clone, Debug)]
struct Entry {
    asked: Shard,
    /// Its start after trimming, unless it is dropped.
    trimmed_start: Option<i64>,
    /// Its range after holes are closed too.
    settled: Option<Span>,
    /// The largest trimmed end up to and including this entry.
    reach: Option<i64>,
}

/// What an edit did to one shard. `None` is a shard that is absent or dropped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// The shard's id.
    pub id: String,
    /// Its range before the edit.
    pub before: Option<Span>,
    /// Its range now.
    pub after: Option<Span>,
}

impl Online {
    /// Starts with these shards. A domain or a minimum depth needs enough of them to be met.
    pub fn new(rules: Rules, shards: impl IntoIterator<Item = Shard>) -> Result<Self, Error> {
        rules.check()?;
        let mut online = Self { rules, entries: Vec::new(), start_of: HashMap::new() };
        let shards = shards.into_iter().sorted_unstable_by(Shard::order).collect_vec();
        for shard in &shards {
            online.check_new(shard)?;
            online.start_of.insert(shard.id.clone(), shard.span.start);
        }
        online.rewrite(0, i64::MIN, shards.into_iter().map(Entry::new).collect())?;
        Ok(online)
    }

    /// Adds a shard, and returns what changed. An id that is already there is an error.
    pub fn add(&mut self, shard: Shard) -> Result<Vec<Change>, Error> {
        self.check_new(&shard)?;
        let (id, start) = (shard.id.clone(), shard.span.start);
        let place = self.place_of(start, &id);
        let tail = [Entry::new(shard)].into_iter().chain(self.entries[place..].iter().cloned());
        let changes = self.rewrite(place, start, tail.collect())?;
        self.start_of.insert(id, start);
        Ok(changes)
    }

    /// Takes out the shard with this id, if there is one, and returns what changed.
    pub fn remove(&mut self, id: &str) -> Result<Vec<Change>, Error> {
        let Some(&start) = self.start_of.get(id) else { return Ok(Vec::new()) };
        let place = self.place_of(start, id);
        let before = self.entries[place].settled;
        let mut changes = self.rewrite(place, start, self.entries[place + 1..].to_vec())?;
        changes.extend(before.map(|_| Change { id: id.to_owned(), before, after: None }));
        self.start_of.remove(id);
        Ok(changes)
    }

    /// The shards that keep a position, by (start, id).
    pub fn kept(&self) -> Vec<Shard> {
        let kept = |entry: &Entry| Some(Shard { span: entry.settled?, ..entry.asked.clone() });
        self.entries.iter().filter_map(kept).sorted_unstable_by(Shard::order).collect()
    }

    fn check_new(&self, shard: &Shard) -> Result<(), Error> {
        if self.start_of.contains_key(&shard.id) {
            return Err(Error::DuplicateId(shard.id.clone()));
        }
        self.rules.check_shard(shard)
    }

    fn place_of(&self, start: i64, id: &str) -> usize {
        self.entries
            .partition_point(|entry| (entry.asked.span.start, &*entry.asked.id) < (start, id))
    }

    /// Replaces the entries from `place` on with `tail`, in which none starts before `start`.
    fn rewrite(
        &mut self,
        place: usize,
        start: i64,
        mut tail: Vec<Entry>,
    ) -> Result<Vec<Change>, Error> {
        let is_local = self.rules.min_depth <= 1;
        let mut reach = self.entries[..place].last().and_then(|entry| entry.reach);
        // Earlier shards matter if they reach into the tail, or may grow over a hole before it.
        let horizon = reach.filter(|_| is_local).map_or(i64::MIN, |reach| reach.min(start));
        let first = self.entries[..place].partition_point(|entry| entry.reach < Some(horizon));
        let (neighbours, mut trimmed): (Vec<usize>, Vec<Shard>) = (first..place)
            .filter_map(|index| Some((index, self.entries[index].trimmed()?)))
            .filter(|(_, shard)| shard.span.end >= horizon)
            .unzip();

        let asked = tail.iter().map(|entry| &entry.asked);
        let mut claims = Claims::new(trimmed.iter().chain(asked), &self.rules);
        for neighbour in &trimmed {
            claims.admit(neighbour);
        }
        for entry in &mut tail {
            entry.trimmed_start = claims.admit(&entry.asked);
            reach = reach.max(entry.trimmed_start.map(|_| entry.asked.span.end));
            entry.reach = reach;
            trimmed.extend(entry.trimmed());
        }
        trimmed.sort_by(Shard::order);
        let mut rules = self.rules;
        if let Some(domain) = rules.domain.as_mut().filter(|_| is_local && !neighbours.is_empty()) {
            domain.start = trimmed[0].span.start;
        }
        cover(&mut trimmed, &rules)?;

        let covered: HashMap<_, _> = trimmed.iter().map(|shard| (&shard.id, shard.span)).collect();
        let mut changes = Vec::new();
        for index in neighbours {
            let entry = &mut self.entries[index];
            let span = covered[&entry.asked.id];
            // A neighbour's start answers to holes further back, which have not changed.
            let start = entry.settled.filter(|_| is_local).unwrap_or(span).start;
            changes.extend(entry.settle(Some(Span::new(start, span.end))));
        }
        for entry in &mut tail {
            changes.extend(entry.settle(covered.get(&entry.asked.id).copied()));
        }
        self.entries.splice(place.., tail);
        Ok(changes)
    }
}

impl Entry {
    fn new(asked: Shard) -> Self {
        Self { asked, trimmed_start: None, settled: None, reach: None }
    }

    fn trimmed(&self) -> Option<Shard> {
        let span = Span::new(self.trimmed_start?, self.asked.span.end);
        Some(Shard { span, ..self.asked.clone() })
    }

    fn settle(&mut self, after: Option<Span>) -> Option<Change> {
        let before = std::mem::replace(&mut self.settled, after);
        (before != after).then(|| Change { id: self.asked.id.clone(), before, after })
    }
}
