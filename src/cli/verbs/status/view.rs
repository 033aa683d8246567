//! A map's status, for people.

use bytesize::ByteSize;
use jiff::SignedDuration;
use shardmap::api::ShardMap;
use shardmap::engine::status::{Condition, CopyProgress, Migration, OutOfSync, Status, Step};

use crate::cli::output::{escaped, text};

const BAR_WIDTH: usize = 20;

pub struct View<'a> {
    pub name: &'a str,
    map: &'a ShardMap,
}

impl<'a> View<'a> {
    pub fn of(map: &'a ShardMap) -> Self {
        Self { name: map.metadata.name.as_deref().unwrap_or_default(), map }
    }

    /// The Stalled condition if it is True, or else the Ready condition. None until the controller
    /// has seen the current spec.
    pub fn verdict(&self) -> Option<&'a Condition> {
        let status = self.map.status.as_ref()?;
        let stalled = status.condition(Condition::STALLED).filter(|stalled| stalled.is_true());
        let is_current = Some(status.observed_generation) == self.map.metadata.generation;
        stalled.or(status.condition(Condition::READY)).filter(|_| is_current)
    }

    /// The state, the steps, the nodes and the controller's summary.
    pub fn page(&self) -> String {
        let mut page = self.headline();
        let Some(status) = self.map.status.as_ref().filter(|status| !status.conditions.is_empty())
        else {
            return page;
        };
        page += &format!("\nSteps, at sequence {}\n{}", status.sequence, steps(status));
        if !status.nodes.is_empty() {
            page += &format!("\nNodes\n{}", nodes(status));
        }
        let summary = status.summary.iter().map(|line| [line.clone()]);
        page + "\nSummary\n" + &text::table(&[], summary)
    }

    /// What is under way, in one line.
    pub fn line(&self) -> String {
        match self.verdict().and(self.map.status.as_ref()).and_then(|s| s.migration.as_ref()) {
            Some(migration) => {
                let line = format!("{:<20}  {}", migration.step, activity(migration));
                escaped(line.trim_end()) + "\n"
            }
            None => self.headline(),
        }
    }

    fn headline(&self) -> String {
        let state = match self.verdict() {
            None => "is waiting for the controller to see its spec".to_owned(),
            Some(verdict) if verdict.is_true() => {
                format!("is {}: {}", verdict.kind, verdict.message)
            }
            Some(verdict) => format!("is not Ready ({}): {}", verdict.reason, verdict.message),
        };
        let status = self.map.status.as_ref();
        let degraded =
            status.and_then(|it| it.condition(Condition::DEGRADED)).filter(|it| it.is_true());
        let degraded = degraded
            .map(|it| escaped(&format!("{} is Degraded: {}", self.name, it.message)) + "\n");
        escaped(&format!("{} {state}", self.name)) + "\n" + &degraded.unwrap_or_default()
    }
}

fn steps(status: &Status) -> String {
    let rollback = status.step().filter(|step| step.is_rollback());
    let rows = Step::ALL.into_iter().chain(rollback).map(|step| {
        let under_way = status.migration.as_ref().filter(|migration| migration.step == step);
        let mark = match (status.is(step.name()), under_way) {
            (true, _) => "[x]",
            (false, Some(_)) => "[>]",
            (false, None) => "[ ]",
        };
        [format!("{mark} {step}"), under_way.map(activity).unwrap_or_default()]
    });
    text::table(&[], rows)
}

fn activity(migration: &Migration) -> String {
    let copy = migration.progress.as_ref().filter(|_| migration.step == Step::DataCopied);
    let waiting = match migration.waiting_for.as_slice() {
        [] if migration.step_done_at.is_some() => "done".to_owned(),
        [] => String::new(),
        few @ ([_] | [_, _] | [_, _, _]) => format!("waiting for {}", few.join(", ")),
        many => format!("waiting for {} nodes", many.len()),
    };
    copy.map(|copy| progress(copy) + "  ").unwrap_or_default() + &waiting
}

fn progress(copy: &CopyProgress) -> String {
    let bytes = |bytes| ByteSize(bytes).display().iec();
    // Where the nodes cannot tell what is to come, their total only keeps up with the copy.
    if copy.bytes_done >= copy.bytes_total {
        return format!("{} copied", bytes(copy.bytes_done));
    }
    let part_of = |whole: usize| {
        (u128::from(copy.bytes_done) * whole as u128 / u128::from(copy.bytes_total)) as usize
    };
    let (bar, percent) = ("#".repeat(part_of(BAR_WIDTH)), part_of(100));
    let (done, total) = (bytes(copy.bytes_done), bytes(copy.bytes_total));
    let left = copy.seconds_left.and_then(|seconds| i64::try_from(seconds).ok());
    let left = left.map(|left| format!(", {:#} left", SignedDuration::from_secs(left)));
    format!("[{bar:-<BAR_WIDTH$}] {percent:>3}%  {done} of {total}{}", left.unwrap_or_default())
}

fn nodes(status: &Status) -> String {
    let columns = if status.replication.is_some() { 5 } else { 4 };
    let rows = status.nodes.iter().map(|node| {
        let store = match (&node.store_id, &node.lost_store_id) {
            (Some(store), _) => store.clone(),
            (None, Some(lost)) => format!("lost {lost}"),
            (None, None) => "-".to_owned(),
        };
        let shards = if status.ring.is_some() { "-".to_owned() } else { node.shards.to_string() };
        let in_sync = match status.out_of_sync.iter().find(|listed| listed.node == node.name) {
            Some(OutOfSync { returning_sequence: Some(_), .. }) => "catching up".to_owned(),
            Some(OutOfSync { since, .. }) => format!("no, since {since}"),
            None => if node.store_id.is_some() { "yes" } else { "-" }.to_owned(),
        };
        [node.name.clone(), node.share.clone(), shards, store, in_sync][..columns].to_vec()
    });
    text::table(&["NODE", "SHARE", "SHARDS", "STORE", "IN SYNC"][..columns], rows)
}
