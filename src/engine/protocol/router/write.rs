//! One write, as rounds of messages.
//!
//! Where the key gives its position, a write is sent, and sent once more if a holder outbids it. In
//! a filtered map a key may lie at several positions, and its holders may differ on what they have.
//! A value that is only hidden by a higher version elsewhere would return once that is purged. So a
//! write takes these rounds, and skips those that it has no need of:
//!
//! 1. *Find* the key, on one holder of each range whose filter says maybe.
//! 2. *Survey* every holder of the positions where it seems dead. One may have a value all the same,
//!    which a failed put has left or a failed delete has missed.
//! 3. Send an *intent* to every holder of a new position: a tombstone too low to hide anything. If
//!    the value then reaches only some of them, the others still lead a later write to it.
//! 4. *Send* the change to every position where the key is live.
//! 5. *Check* that no other write has put the key somewhere else meanwhile, or else send it again.
//!    Of two such writes at least one sees the other, since each looks after it has written.
//!
//! With replication the rounds are the same, but each record goes only to its primary.

use std::collections::HashMap;

use itertools::Itertools;

use super::{Change, newest, outbid};
use crate::engine::{
    clock::Now,
    protocol::{Nodes, Unroutable, View, expiry::tombstone_of, replication::Route},
    record::{Record, Version},
    spec::Placement,
};

/// How many seconds back a key may go to take the place of its own dead record.
const REUSE_SECONDS: i64 = 900;

/// A put or a delete under way. It does no I/O: each call says which round comes next.
///
/// Call [`start`](Self::start), then hand in the outcome of each round, all under one view. When a
/// round fails, start again with the same `Write`, which remembers what may still be on its way.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Write {
    change: Change,
    version: Version,
    /// The second in which it began, if it is the clock that gives a new key its position.
    second: Option<i64>,
    stage: Stage,
    /// The positions whose holders have all been asked in this try.
    surveyed: Vec<i64>,
    was_live: bool,
    is_in_doubt: bool,
}

/// What a [`Write`] needs next.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Round {
    /// Look the key up, also on all holders of these positions, and call
    /// [`Write::handle_found`]. The values do not matter, only whether there is one.
    LookUp(Vec<i64>),
    /// Send the records to their [recipients](View::recipients), and call [`Write::handle_held`]
    /// once all have answered.
    Send(Vec<Record>),
    /// Acknowledge the write.
    Done,
    /// Refuse it: the key is live nowhere, and nothing says where it should go.
    NeedsPosition,
}

/// The round that is under way.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Stage {
    Find,
    Survey,
    Intent { found: Vec<Record>, unsurveyed: Vec<i64> },
    Send,
    Outbid,
    Check,
}

impl Write {
    /// A write that begins `now`. No other write may share the writer in its `version`.
    pub fn new(change: Change, version: Version, placement: Placement, now: Now) -> Self {
        let follows_clock = placement == Placement::TimeRange
            && change.position.is_none()
            && change.value.is_some();
        let second = follows_clock.then_some((now.likeliest / 1000).cast_signed());
        let (surveyed, was_live, is_in_doubt) = Default::default();
        Self { change, version, second, stage: Stage::Find, surveyed, was_live, is_in_doubt }
    }

    /// What a node is to do with the records of a round.
    pub fn route(&self, view: &View) -> Route {
        match view.route() {
            Route::Order if self.is_in_doubt => Route::Retry,
            route => route,
        }
    }

    /// A primary may have taken its records, although the round has failed.
    pub fn handle_doubt(&mut self) {
        self.is_in_doubt = true;
    }

    /// Whether that has happened.
    pub fn is_in_doubt(&self) -> bool {
        self.is_in_doubt
    }

    /// Whether a lookup before the write has found the key live.
    pub fn was_live(&self) -> bool {
        self.was_live
    }

    /// Begins a try.
    pub fn start(&mut self, view: &View, now: Now) -> Result<Round, Unroutable> {
        self.surveyed.clear();
        if view.placement().uses_filters() || self.change.value.is_none() {
            self.stage = Stage::Find;
            return Ok(Round::LookUp(Vec::new()));
        }
        self.send(view, &[], now)
    }

    /// Takes the records that a lookup has found and that count.
    pub fn handle_found(
        &mut self,
        view: &View,
        found: &[Record],
        now: Now,
    ) -> Result<Round, Unroutable> {
        if self.stage != Stage::Check {
            self.was_live |= newest(found.iter().cloned(), now.earliest).is_some();
        } else if self.has_settled(view, found, now) {
            return Ok(Round::Done);
        }
        // A primary goes above them itself, and knows a retry by the version that it came with.
        if view.route() != Route::Order {
            let versions = found.iter().map(|record| record.version);
            self.version = outbid(self.version, versions).unwrap_or(self.version);
        }
        if !view.placement().uses_filters() {
            return self.send(view, found, now);
        }

        let is_in_doubt =
            |&position: &i64| !is_live_at(found, position, now) && view.keeping(position).len() > 1;
        if self.stage == Stage::Find {
            let positions = found.iter().map(|record| record.position);
            let in_doubt = positions.filter(is_in_doubt).sorted().dedup().collect_vec();
            if !in_doubt.is_empty() {
                return Ok(self.survey(in_doubt));
            }
        }
        if let Some(second) = self.second {
            self.change.position = Some(reusable(view, found, second).unwrap_or(second));
        }
        let mut new = self.change.positions(view, found, now.earliest)?;
        new.retain(|position| self.change.value.is_some() && is_in_doubt(position));
        if new.is_empty() {
            return self.send(view, found, now);
        }
        let intents = new.iter().map(|&position| self.intent(found, position, now)).collect();
        new.retain(|position| !self.surveyed.contains(position));
        self.stage = Stage::Intent { found: found.to_vec(), unsurveyed: new };
        Ok(Round::Send(intents))
    }

    /// Takes the versions that the holders have named in their answers.
    pub fn handle_held(
        &mut self,
        view: &View,
        held: impl IntoIterator<Item = Version>,
        now: Now,
    ) -> Result<Round, Unroutable> {
        let highest = held.into_iter().max();
        match std::mem::replace(&mut self.stage, Stage::Check) {
            // A holder has kept a record that no lookup has seen. If that is an old tombstone, it
            // may be purged at any moment, and cannot stand in for the intent.
            Stage::Intent { unsurveyed, .. }
                if !unsurveyed.is_empty() && highest > Some(self.lowest_intent()) =>
            {
                Ok(self.survey(unsurveyed))
            }
            Stage::Intent { found, .. } => self.send(view, &found, now),
            _ if self.change.tried.is_empty() => Ok(Round::Done),
            Stage::Send if let Some(higher) = outbid(self.version, highest) => {
                (self.version, self.stage) = (higher, Stage::Outbid);
                let positions = self.change.tried.iter();
                Ok(Round::Send(positions.map(|&at| self.change.record(at, higher)).collect()))
            }
            _ if view.placement().uses_filters() => Ok(Round::LookUp(self.change.tried.clone())),
            _ => Ok(Round::Done),
        }
    }

    fn survey(&mut self, positions: Vec<i64>) -> Round {
        self.stage = Stage::Survey;
        self.surveyed.extend(positions);
        Round::LookUp(self.surveyed.clone())
    }

    fn send(&mut self, view: &View, found: &[Record], now: Now) -> Result<Round, Unroutable> {
        let records = self.change.records(view, found, self.version, now.earliest)?;
        self.stage = Stage::Send;
        Ok(if self.change.value.is_some() && self.change.tried.is_empty() {
            Round::NeedsPosition
        } else if records.is_empty() {
            Round::Done
        } else {
            Round::Send(records)
        })
    }

    /// The intent must replace any dead record at `position`, since that may be purged at any moment.
    /// So its version is just above theirs, and above the tombstone that an expired one will become.
    fn intent(&self, found: &[Record], position: i64, now: Now) -> Record {
        let dead = found.iter().filter(|record| record.position == position);
        let above = dead.map(|record| tombstone_of(record).version.successor()).max();
        let version = above.unwrap_or(self.lowest_intent());
        Record {
            value: None,
            expires_at: Some(now.latest),
            ..self.change.record(position, version)
        }
    }

    /// Below every write, and different from the intents of earlier ones.
    fn lowest_intent(&self) -> Version {
        Version { time: 0, writer: self.version.time }
    }

    /// Whether no value is left that this write should have replaced, and its own is not hidden.
    ///
    /// Being overwritten is no reason to go on, so writers of one key do not chase each other.
    fn has_settled(&self, view: &View, found: &[Record], now: Now) -> bool {
        let is_hidden = |own: &Record| {
            found.iter().any(|other| other.position != own.position && other.version > own.version)
        };
        // An expired value counts too, unless it lies where it cannot be buried.
        let matters = |record: &&Record| {
            record.is_live(now.earliest)
                || record.value.is_some() && view.writers(record.position).is_ok()
        };
        found.iter().filter(matters).all(|record| {
            self.change.tried.contains(&record.position)
                && !(record.version == self.version && is_hidden(record))
        })
    }
}

impl View {
    /// The primary and the writers of `position`. Records that agree in these can share a request.
    pub fn destination(&self, position: i64) -> Option<(Option<&str>, Nodes<'_>)> {
        let primary = self.is_replicated().then(|| self.primary(position)).transpose().ok()?;
        Some((primary, self.writers(position).ok()?))
    }

    /// The records that each node must answer for before a round is over.
    pub fn recipients<'a>(
        &self,
        records: &'a [Record],
    ) -> Result<HashMap<&str, Vec<&'a Record>>, Unroutable> {
        let mut recipients = HashMap::<_, Vec<_>>::new();
        for record in records {
            let nodes = match self.is_replicated() {
                true => [self.primary(record.position)?].into_iter().collect(),
                false => self.writers(record.position)?,
            };
            for node in nodes {
                recipients.entry(node).or_default().push(record);
            }
        }
        Ok(recipients)
    }
}

fn is_live_at(found: &[Record], position: i64, now: Now) -> bool {
    found.iter().any(|record| record.position == position && record.is_live(now.earliest))
}

/// A recent position of the key that is as good as `second`. Without this, a key that keeps expiring
/// and being set again would leave a dead record at every second.
fn reusable(view: &View, found: &[Record], second: i64) -> Option<i64> {
    let is_alike = |position| {
        view.parts().iter().all(|part| part.span.contains(position) == part.span.contains(second))
    };
    (found.iter().map(|record| record.position))
        .filter(|position| (second - REUSE_SECONDS..=second).contains(position))
        .filter(|&position| is_alike(position) && view.writers(position).is_ok())
        .max()
}
