//! A map, its controller and its nodes in one value, on a clock that moves when told.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};
use shardmap::engine::{
    arrangement::Arrangement,
    clock::OtherClocks,
    layout::Layout,
    migration::{Event, FILTER_LEASE, Member, Next, Observation, RecoveryRequest, advance},
    protocol::{Standing, State, View},
    spec::{Mode, Spec},
    status::{Condition, FORMAT_VERSION, Held, Report, Status, Step, Suspects},
};

pub const NODES: [&str; 4] = ["a", "b", "c", "d"];

#[derive(Clone, Debug)]
pub struct Map {
    pub uid: String,
    pub spec: Spec,
    pub generation: i64,
    pub status: Status,
    pub members: BTreeMap<String, Member>,
    pub nodes: BTreeMap<&'static str, Node>,
    pub now: Timestamp,
    /// If they differ from `now`.
    pub other_clocks: Option<OtherClocks>,
    pub recovery_request: Option<RecoveryRequest>,
    /// Every status stored since the last edit.
    pub writes: Vec<Status>,
    /// Every event announced since the last edit.
    pub events: Vec<Event>,
}

/// A node whose duties take no time.
#[derive(Clone, Debug)]
pub struct Node {
    pub store_id: String,
    pub state: Option<State>,
    pub is_up: bool,
    /// The nodes that it finds silent.
    pub suspects: Vec<String>,
}

/// A patch that pins shards `s0`, `s1`, … over 0..9, 10..19, …, each to the nodes whose one-letter
/// names it is given.
pub fn pinned(owners: &[&str]) -> Value {
    let shard = |(index, owners): (usize, &&str)| {
        let (start, owners) = (index * 10, owners.chars().collect::<Vec<_>>());
        json!({"id": format!("s{index}"), "start": start, "end": start + 9, "owners": owners})
    };
    json!({"shards": owners.iter().enumerate().map(shard).collect::<Vec<_>>()})
}

/// A patch that gives a map a ring of the nodes with these one-letter names.
pub fn ring(nodes: &str) -> Value {
    let nodes: Vec<_> = nodes.chars().map(|name| json!({"name": name})).collect();
    json!({"ring": {"nodes": nodes, "vnodes": 8}})
}

impl Map {
    /// A map that no controller has seen yet.
    pub fn new(spec: Value) -> Self {
        let node = |name| Node {
            store_id: format!("{name}-store"),
            state: None,
            is_up: true,
            suspects: Vec::new(),
        };
        let mut map = Self {
            uid: "uid".to_owned(),
            spec: Spec::default(),
            generation: 0,
            status: Status::default(),
            members: BTreeMap::new(),
            nodes: NODES.map(|name| (name, node(name))).into(),
            now: "2030-01-01T00:00:00Z".parse().unwrap(),
            other_clocks: None,
            recovery_request: None,
            writes: Vec::new(),
            events: Vec::new(),
        };
        map.edit(spec);
        map
    }

    pub fn acknowledged(spec: Value) -> Self {
        let mut map = Self::new(spec);
        map.spec.migration.mode = Mode::Acknowledged;
        map
    }

    /// An Acknowledged map that has settled on [`pinned`] shards.
    pub fn settled(owners: &[&str]) -> Self {
        let mut map = Self::acknowledged(pinned(owners));
        map.run().assert_ready();
        map
    }

    /// The same, on its way to other owners, with `step` just begun.
    pub fn migrating(from: &[&str], to: &[&str], step: Step) -> Self {
        let mut map = Self::settled(from);
        map.edit(pinned(to)).run_to(step);
        map
    }

    /// Applies a merge patch to the spec.
    pub fn edit(&mut self, patch: Value) -> &mut Self {
        let mut spec = serde_json::to_value(&self.spec).unwrap();
        merge(&mut spec, patch);
        self.spec = serde_json::from_value(spec).unwrap();
        self.generation += 1;
        self.writes.clear();
        self.events.clear();
        self
    }

    /// Applies a merge patch to `spec.migration`.
    pub fn steer(&mut self, patch: Value) -> &mut Self {
        self.edit(json!({"migration": patch}))
    }

    pub fn observation(&self) -> Observation<'_> {
        let mut seen = Observation::new(&self.spec, &self.status, self.now);
        (seen.uid, seen.generation) = (&self.uid, self.generation);
        (seen.members, seen.members_are_fresh) = (&self.members, true);
        seen.other_clocks = self.other_clocks.or(seen.other_clocks);
        seen.recovery_request = self.recovery_request.clone();
        seen
    }

    pub fn next(&self) -> Next {
        advance(&self.observation())
    }

    /// One pass of the controller. Returns whether it wrote.
    pub fn reconcile(&mut self) -> bool {
        let Next { status, events, .. } = self.next();
        self.members.retain(|name, _| status.node(name).is_some());
        for node in &status.nodes {
            self.members.entry(node.name.clone()).or_default();
        }
        if status == self.status {
            assert_eq!(events, [], "an event with no write would be announced for ever");
            return false;
        }
        // A controller knows only what was stored.
        self.status = serde_json::from_value(json!(status)).unwrap();
        assert_eq!(self.status, status, "the status does not survive being stored");
        self.writes.push(status);
        self.events.extend(events);
        true
    }

    /// Lets a node act on the status and report. Returns whether its member changed.
    pub fn report(&mut self, name: &'static str) -> bool {
        let standing = self.standing(name);
        let node = self.nodes.get_mut(name).unwrap();
        if !node.is_up || self.spec.migration.mode != Mode::Acknowledged {
            return false;
        }
        if standing == Standing::Behind {
            node.state = Some(State::new(name, &self.uid, self.spec.placement, &self.status));
        }
        let mut report = Report::new(&self.uid, &node.store_id, 0);
        report.format_version = FORMAT_VERSION;
        match standing {
            Standing::Behind | Standing::Current => {
                report.sequence = self.status.sequence;
                report.survived_loss_at = self.status.latest_loss();
                report.heard_sequence = self.status.replication.map_or(0, |_| self.status.sequence);
                let suspects = node.suspects.iter().map(|it| (it.clone(), "timed out".to_owned()));
                report.suspects = Some(Suspects::new(self.status.sequence, suspects.collect()));
            }
            Standing::Estranged | Standing::Witness => {
                let mut held = node.state.as_ref().map_or_else(Held::default, State::held);
                held.agrees = standing == Standing::Witness;
                report.held = Some(held);
            }
            _ => {}
        }
        let Some(member) = self.members.get_mut(name) else { return false };
        std::mem::replace(&mut member.report, report) != member.report
    }

    pub fn report_all(&mut self) -> bool {
        NODES.map(|name| self.report(name)).contains(&true)
    }

    /// Runs until nothing changes without time passing.
    pub fn run(&mut self) -> &mut Self {
        self.run_until(|_| false)
    }

    /// Runs until `step` has just begun: no node has heard of it.
    pub fn run_to(&mut self, step: Step) -> &mut Self {
        self.run_until(|status| status.step() == Some(step));
        assert_eq!(self.status.step(), Some(step), "{:?}", self.status.summary);
        self
    }

    fn run_until(&mut self, done: impl Fn(&Status) -> bool) -> &mut Self {
        for _ in 0..200 {
            let wrote = self.reconcile();
            if done(&self.status) || !(self.report_all() || wrote) {
                return self;
            }
        }
        panic!("it never comes to rest: {:#?}", self.status);
    }

    pub fn wait(&mut self, seconds: u64) -> &mut Self {
        self.now += Duration::from_secs(seconds);
        self
    }

    pub fn set_up(&mut self, name: &str, is_up: bool) -> &mut Self {
        self.nodes.get_mut(name).unwrap().is_up = is_up;
        self
    }

    /// Has each of the `accusers` find exactly the `suspects` silent. Both are one-letter names.
    pub fn accuse(&mut self, accusers: &str, suspects: &str) -> &mut Self {
        for (_, node) in self.nodes.iter_mut().filter(|(name, _)| accusers.contains(**name)) {
            node.suspects = suspects.chars().map(String::from).collect();
        }
        self
    }

    /// Gives a node an empty store.
    pub fn wipe(&mut self, name: &str) -> &mut Self {
        let node = self.nodes.get_mut(name).unwrap();
        node.store_id.push('+');
        node.state = None;
        self
    }

    /// Stops a node, and says in its member that its store is gone.
    pub fn declare_lost(&mut self, name: &str) -> &mut Self {
        let store_id = self.nodes[name].store_id.clone();
        self.members.get_mut(name).unwrap().lost_store_id = Some(store_id);
        self.set_up(name, false)
    }

    /// Declares a store lost, and runs the controller alone until its node is struck.
    pub fn strike(&mut self, name: &str) -> &mut Self {
        assert!(self.declare_lost(name).reconcile());
        assert!(self.wait(FILTER_LEASE.as_secs()).reconcile());
        assert!(!self.status.holders().contains(&name.to_owned()));
        self
    }

    /// Deletes the map and its members, and makes it again from its spec.
    pub fn recreate(&mut self) -> &mut Self {
        self.uid.push('+');
        self.status = Status::default();
        self.members.clear();
        self.edit(json!({}))
    }

    /// Puts back all that etcd held at the time of `backup`. The nodes keep what they have.
    pub fn restore(&mut self, backup: &Self) -> &mut Self {
        *self = Self { nodes: self.nodes.clone(), now: self.now, ..backup.clone() };
        self.edit(json!({}))
    }

    pub fn standing(&self, name: &str) -> Standing {
        let Node { store_id, state, .. } = &self.nodes[name];
        Standing::of(name, store_id, state.as_ref(), &self.uid, &self.status)
    }

    pub fn view(&self) -> View {
        View::new(&self.uid, self.spec.placement, &self.status)
    }

    /// The holders of `position` in the old layout and in the new one, or "lost".
    pub fn holders(&self, position: i64) -> [String; 2] {
        <[_; 2]>::from(self.status.arrangements()).map(|side| {
            match Layout::of(&side).at(position) {
                Some(segment) if segment.holders.is_empty() => "lost".to_owned(),
                Some(segment) => segment.holders.concat(),
                None => String::new(),
            }
        })
    }

    pub fn ready(&self) -> &Condition {
        self.status.condition(Condition::READY).unwrap()
    }

    /// The steps that were under way since the last edit.
    pub fn steps(&self) -> Vec<Step> {
        let mut steps: Vec<_> = self.writes.iter().filter_map(Status::step).collect();
        steps.dedup();
        steps
    }

    /// How often an event with this reason was announced since the last edit.
    pub fn announced(&self, reason: &str) -> usize {
        self.events.iter().filter(|event| event.reason == reason).count()
    }

    #[track_caller]
    pub fn assert_ready(&mut self) -> &mut Self {
        assert!(self.ready().is_true(), "{:?}", self.status.summary);
        let wanted = Arrangement::of(&self.spec).unwrap();
        assert_eq!(Layout::of(&self.status.arrangement()), Layout::of(&wanted));
        assert_eq!(self.status.digest, wanted.digest());
        self.assert_health([true, false, false], "Settled")
    }

    #[track_caller]
    pub fn assert_reconciling(&mut self, reason: &str) -> &mut Self {
        self.assert_health([false, true, false], reason)
    }

    #[track_caller]
    pub fn assert_stalled(&mut self, reason: &str) -> &mut Self {
        self.assert_health([false, false, true], reason)
    }

    #[track_caller]
    fn assert_health(&mut self, truths: [bool; 3], reason: &str) -> &mut Self {
        let kinds = [Condition::READY, Condition::RECONCILING, Condition::STALLED];
        let health = (kinds.map(|kind| self.status.is(kind)), &*self.ready().reason);
        assert_eq!(health, (truths, reason), "{:?}", self.status.summary);
        self
    }
}

fn merge(target: &mut Value, patch: Value) {
    let Value::Object(patch) = patch else { return *target = patch };
    if !target.is_object() {
        *target = json!({});
    }
    for (key, value) in patch {
        match value {
            Value::Null => drop(target.as_object_mut().unwrap().remove(&key)),
            value => merge(&mut target[key], value),
        }
    }
}
