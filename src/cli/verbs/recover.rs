//! `shardmap recover`: puts quarantined stores back in service, with whatever data they have.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use shardmap::api::{ShardMap, ShardMember};
use shardmap::engine::migration::{Candidate, Member, Observation, Proposal, RecoveryRequest};
use shardmap::engine::spec::Handover;
use shardmap::engine::status::Status;

use crate::cli::client::Maps;
use crate::cli::flags::ClusterFlags;
use crate::cli::input::manifest::check_name;
use crate::cli::output::{self, text};

/// How long the controller may take to start. A standby needs 15 seconds to take over.
const START_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// Name of the ShardMap
    #[arg(value_parser = check_name)]
    name: String,
    /// The nodes whose stores to accept [default: every node with a quarantined or replaced store]
    #[arg(value_name = "NODE")]
    nodes: Vec<String>,
    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,
}

impl Args {
    pub async fn run(self, cluster: &ClusterFlags) -> Result<()> {
        let (name, maps) = (&self.name, Maps::of(cluster).await?);
        let (map, members) = (maps.get(name).await?, maps.members(name).await?);
        let proposal = propose(&map, &members, &self.nodes);
        let proposal = proposal.with_context(|| format!("cannot recover {name}"))?;
        output::print(&describe(&proposal, &map))?;
        ensure!(self.yes || confirm()?, "nothing was changed; answer yes, or pass --yes");

        for member in &members {
            let accepted = proposal.request.stores.get(&member.spec.node);
            if accepted.is_some() && accepted == member.spec.lost_store_id.as_ref() {
                maps.declare_lost(name, &member.spec.node, None).await?;
            }
        }
        let annotation =
            |value| json!({"metadata": {"annotations": {RecoveryRequest::ANNOTATION: value}}});
        maps.patch(&map, annotation(Some(serde_json::to_string(&proposal.request)?))).await?;
        let started =
            tokio::time::timeout(START_TIMEOUT, await_start(&maps, name, &proposal)).await;
        maps.patch(&map, annotation(None)).await?;
        started.ok().context(
            "the controller did not start it: check that it runs this release, and run this again",
        )??;
        output::print(&format!("\nStarted. Follow it with: shardmap status {name} --watch\n"))
    }
}

fn propose(map: &ShardMap, members: &[ShardMember], nodes: &[String]) -> Result<Proposal> {
    let members = members.iter().filter(|member| member.has_expected_name());
    let members: BTreeMap<String, Member> =
        members.map(|it| (it.spec.node.clone(), it.into())).collect();
    let (status, uid) = (map.status.clone().unwrap_or_default(), map.uid().unwrap_or_default());
    let mut seen = Observation::new(&map.spec, &status, Timestamp::now());
    (seen.uid, seen.members) = (&uid, &members);
    Ok(Proposal::of(&seen, nodes)?)
}

fn confirm() -> Result<bool> {
    output::print("Go on from these stores? [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).context("cannot read the answer")?;
    Ok(matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
}

/// A request is valid only at the sequence that it names. Once the status has moved past that, the
/// recovery has either started or never will.
async fn await_start(maps: &Maps, name: &str, proposal: &Proposal) -> Result<()> {
    let RecoveryRequest { sequence, .. } = &proposal.request;
    loop {
        let status: Status = maps.get(name).await?.status.unwrap_or_default();
        if status.sequence != *sequence {
            ensure!(
                status.last_recovery_sequence == sequence + 1,
                "{name} changed in the meantime, and nothing was recovered: run this again"
            );
            return Ok(());
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn describe(proposal: &Proposal, map: &ShardMap) -> String {
    let rows = proposal.stores.iter().map(|store| {
        let held =
            if store.positions.is_empty() { "-".into() } else { store.positions.to_string() };
        [store.node.clone(), condition(store), origin(store, map), held]
    });
    let found = text::table(&["NODE", "ITS STORE", "LAST USED BY", "POSITIONS"], rows);
    let Proposal { merged, emptied, still_lost, replaced, partial_copies, stores, .. } = proposal;
    let as_found = if map.spec.migration.handover == Handover::Exclusive {
        "are served as their services have them, which no agent can see. On an empty volume, they \
         come up empty."
    } else {
        "get the newest of what these stores have. Writes that none of them has are missing, and if \
         one is old, keys that were deleted since come back."
    };
    let outcomes = [
        (merged, as_found),
        (&proposal.unreleased, "may still be on their old holder, which deletes them next."),
        (
            emptied,
            "are in none of these stores. Their keys are missing, and will read as not found.",
        ),
        (still_lost, "are in none of these stores, and stay lost."),
        (
            replaced,
            "have a trusted holder. Once that has answered, what these stores have of them \
                    is deleted and copied anew.",
        ),
    ];
    let outcomes = outcomes.iter().filter(|(positions, _)| !positions.is_empty());
    let outcomes = outcomes.map(|(positions, outcome)| format!("Positions {positions} {outcome}"));
    let copies =
        partial_copies.iter().map(|node| format!("What {node} has copied so far is merged in."));
    let owners = stores.iter().filter_map(|store| store.quarantine.as_ref()?.owners.first());
    let taken = owners
        .map(|owner| format!("The store of {owner} is taken over, and is then no longer theirs."));
    let lines = outcomes.chain(copies).chain(taken).map(|line| [line]);
    let pause = "These nodes serve nothing until it is done.";
    format!("Found\n{found}\nWhat may be missing\n{}\n{pause}\n", text::table(&[], lines))
}

fn condition(store: &Candidate) -> String {
    match &store.quarantine {
        Some(found) if found.empty => format!("{}, and is empty", found.cause.phrase()),
        Some(found) => found.cause.phrase().to_owned(),
        None if store.is_recorded => "is the recorded one".to_owned(),
        None => "is empty".to_owned(),
    }
}

fn origin(store: &Candidate, map: &ShardMap) -> String {
    let Some(found) = &store.quarantine else { return "-".to_owned() };
    let owner = match (found.owners.first(), &found.origin) {
        (Some(owner), _) => owner,
        (_, Some(origin)) if map.uid().as_ref() == Some(&origin.shard_map_uid) => "this map",
        (_, Some(_)) => "an earlier map of this name",
        (None, None) => "unknown",
    };
    let at = found.origin.as_ref().map(|origin| format!(", at sequence {}", origin.sequence));
    format!("{owner}{}", at.unwrap_or_default())
}
