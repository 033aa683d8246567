//! What a run has done, for people and for programs.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use shardmap::engine::export::Item;

use super::{source::Page, target::Verdict};
use crate::cli::output::text;

/// How many keys of one kind JSON names, and how many the text does.
const NAMED: usize = 1000;
const SHOWN: usize = 10;
const NAME_BYTES: usize = 200;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tally {
    pub copied: u64,
    /// Of their keys and values.
    pub bytes: u64,
    /// Those whose time had passed.
    pub expired: u64,
    /// Those that the target has its own write of.
    pub kept: Keys,
    /// By type.
    pub other_types: BTreeMap<String, Keys>,
    pub oversized: Keys,
    pub pruned: u64,
    pub compared: u64,
    pub differing: Keys,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Keys {
    pub count: u64,
    /// The first of them, with any byte that is not printable escaped.
    names: Vec<String>,
}

impl Tally {
    pub fn seen(&self) -> u64 {
        let other_types = self.other_types.values().map(|keys| keys.count).sum::<u64>();
        self.copied + self.expired + self.kept.count + self.oversized.count + other_types
    }

    pub fn note(&mut self, item: &Item, verdict: Verdict) {
        match verdict {
            Verdict::Stored => {
                self.copied += 1;
                self.bytes += (item.key.len() + item.value.len()) as u64;
            }
            Verdict::Kept => self.kept.add(&item.key),
            Verdict::Expired => self.expired += 1,
        }
    }

    pub fn note_skipped(&mut self, page: &Page) {
        for (key, kind) in &page.other_types {
            self.other_types.entry(kind.escape_default().to_string()).or_default().add(key);
        }
        page.oversized.iter().for_each(|key| self.oversized.add(key));
    }

    pub fn page(&self) -> String {
        let keys = |count: u64| text::count(count as usize, "key");
        let mut page = format!("Copied {} ({}).\n", keys(self.copied), text::bytes(self.bytes));
        let mut line = |count: u64, before: &str, after: &str| {
            page.extend((count > 0).then(|| format!("{before} {}{after}.\n", keys(count))));
        };
        let named = |what: &str, keys: &Keys| {
            let shown = keys.names.iter().take(SHOWN).map(|name| format!("\"{name}\"")).join(", ");
            let more = if keys.count > SHOWN as u64 { ", and more: see -o json" } else { "" };
            format!(" {what}: {shown}{more}")
        };
        line(self.expired, "Left out", " that had expired");
        line(self.kept.count, "Left", &named("as the target's clients had written", &self.kept));
        for (kind, of_kind) in &self.other_types {
            line(of_kind.count, "Left out", &named(&format!("of the type {kind}"), of_kind));
        }
        line(self.oversized.count, "Left out", &named("beyond the size limits", &self.oversized));
        line(self.pruned, "Deleted", " that no source has any more");
        match self.differing.count {
            0 => line(self.compared, "Compared", ", and found no difference"),
            count => {
                line(count, "Found a difference in", &named("and copied again", &self.differing))
            }
        }
        page
    }
}

impl Keys {
    pub fn add(&mut self, key: &[u8]) {
        self.count += 1;
        if self.names.len() < NAMED {
            self.names.push(key[..key.len().min(NAME_BYTES)].escape_ascii().to_string());
        }
    }
}
