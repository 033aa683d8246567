//! One line for each map, with a version that rises when it or one of its members changes.

use std::{collections::BTreeMap, future::ready, mem, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{
    Client, ResourceExt,
    core::{DeserializeGuard, PartialObjectMeta},
    runtime::watcher::Event,
};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;

use super::verdict::Verdict;
use crate::{
    api::{
        ShardMap, ShardMember,
        collection::Collection,
        pulse::{Need, Pulse},
        watch::watch,
    },
    telemetry::{Check, Telemetry},
};

const RESYNC: Duration = Duration::from_secs(20 * 60);

/// By namespace and name.
type Lines = BTreeMap<(String, String), Line>;

pub(super) struct Index {
    namespace: Option<String>,
    state: Mutex<State>,
    /// Of the watches of maps and of members.
    pulses: [Arc<Pulse>; 2],
}

#[derive(Default)]
struct State {
    lines: Lines,
    /// The list under way.
    listed: Lines,
    version: u64,
}

#[derive(Serialize)]
struct Line {
    namespace: String,
    name: String,
    verdict: Verdict,
    version: u64,
}

impl Index {
    pub fn new(namespace: Option<&str>) -> Self {
        let telemetry = &Telemetry::default();
        let pulses =
            [Pulse::of::<ShardMap>, Pulse::of::<ShardMember>].map(|of| of(telemetry, Need::Always));
        // A page that outlives this process must not take the next one's versions for those it has.
        let state = State { version: rand::random::<u32>().into(), ..State::default() };
        Self { namespace: namespace.map(Into::into), state: state.into(), pulses }
    }

    /// Never returns.
    pub async fn keep(&self, client: &Client) {
        let (namespace, [of_maps, of_members]) = (self.namespace.as_deref(), self.pulses.clone());
        let maps = watch(Collection::new(client, namespace), RESYNC, of_maps);
        let members = watch(Collection::new(client, namespace), RESYNC, of_members);
        tokio::join!(
            maps.for_each(|event| {
                self.state.lock().see_map(event);
                ready(())
            }),
            members.for_each(|event| {
                self.state.lock().see_member(event);
                ready(())
            }),
        );
    }

    pub fn has(&self, namespace: &str, name: &str) -> bool {
        self.state.lock().lines.contains_key(&(namespace.into(), name.into()))
    }

    pub fn to_json(&self) -> String {
        let problem = self.pulses.iter().find_map(|pulse| pulse.unready());
        let maps = json!(Vec::from_iter(self.state.lock().lines.values()));
        json!({"namespace": self.namespace, "problem": problem, "maps": maps}).to_string()
    }
}

impl State {
    fn see_map(&mut self, event: Event<DeserializeGuard<ShardMap>>) {
        self.version += 1;
        let entry = |map: DeserializeGuard<ShardMap>| {
            let (namespace, name) = (map.namespace().unwrap_or_default(), map.name_any());
            let verdict = map.0.as_ref().map_or(Verdict::Unreadable, Verdict::of);
            (
                (namespace.clone(), name.clone()),
                Line { namespace, name, verdict, version: self.version },
            )
        };
        match event {
            Event::Init => self.listed.clear(),
            Event::InitApply(map) => self.listed.extend([entry(map)]),
            Event::InitDone => self.lines = mem::take(&mut self.listed),
            Event::Apply(map) => self.lines.extend([entry(map)]),
            Event::Delete(map) => _ = self.lines.remove(&entry(map).0),
        }
    }

    fn see_member(&mut self, event: Event<PartialObjectMeta<ShardMember>>) {
        let (Event::InitApply(member) | Event::Apply(member) | Event::Delete(member)) = event
        else {
            return;
        };
        self.version += 1;
        for owner in member.owner_references() {
            let key = (member.namespace().unwrap_or_default(), owner.name.clone());
            self.lines.entry(key).and_modify(|line| line.version = self.version);
        }
    }
}
