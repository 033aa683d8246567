//! All that the page shows of one map. `page/types.d.ts` describes the same.

use std::collections::HashMap;

use serde::Serialize;

use super::{
    key_space::{Column, columns},
    verdict::{Task, Verdict, tasks},
};
use crate::{
    api::{ShardMap, ShardMember},
    engine::{
        SpanSet,
        plan::{Move, Plan},
        spec::{Bound, Placement},
        status::{Condition, CopyProgress, NodeStatus, Report, Status, Step},
        usage::{Overview, Profile, Transfer},
    },
};

const LISTED_MOVES: usize = 200;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Detail<'a> {
    verdict: Verdict,
    placement: Placement,
    is_measured: bool,
    summary: Vec<String>,
    tasks: Vec<Task>,
    steps: Vec<StepView>,
    waiting_for: &'a [String],
    progress: Option<CopyProgress>,
    moves: Vec<MoveView>,
    move_count: usize,
    /// The ids of the shards of which some part moves.
    moving_shards: Vec<&'a str>,
    columns: Vec<Column>,
    /// Beside the nodes of the overview.
    members: Vec<MemberView<'a>>,
    overview: Overview,
}

#[derive(Serialize)]
struct StepView {
    name: Step,
    state: &'static str,
}

/// With bounds that survive a JavaScript number.
#[derive(Serialize)]
struct MoveView {
    start: Bound,
    end: Bound,
    from: Vec<String>,
    to: Vec<String>,
}

#[derive(Serialize)]
struct MemberView<'a> {
    share: &'a str,
    shards: usize,
    sync: &'static str,
    message: Option<&'a str>,
}

impl Detail<'_> {
    pub fn json(map: &ShardMap, members: &[ShardMember]) -> String {
        let mut status = map.status.clone().unwrap_or_default();
        // A status that was tampered with could ask for a ring of any size.
        if let Err(unusable) = status.check() {
            status = Status {
                summary: vec![unusable.to_string()],
                conditions: status.conditions,
                ..Status::default()
            };
        }
        let profile =
            if status.nodes.is_empty() { Profile::default() } else { map.profile(members) };
        serde_json::json!(Detail::of(map, &status, members, &profile)).to_string()
    }
}

impl<'a> Detail<'a> {
    fn of(
        map: &ShardMap,
        status: &'a Status,
        members: &'a [ShardMember],
        profile: &Profile,
    ) -> Self {
        let (migration, (old, new)) = (status.migration.as_ref(), status.arrangements());
        let moves = migration.map(|_| Plan::between(&old, &new).moves).unwrap_or_default();
        let moving: SpanSet = moves.iter().map(Move::span).collect();
        let moving_shards = status.shards.iter().filter(|shard| moving.overlaps(shard.span()));
        let listed = |Move { start, end, from, to }| MoveView {
            start: Bound(start),
            end: Bound(end),
            from,
            to,
        };

        let mut progress = migration.and_then(|migration| migration.progress.clone());
        // Where the nodes cannot tell what is to come, their total only keeps up with the copy.
        if let Some(copy) =
            progress.as_mut().filter(|it| it.bytes_done >= it.bytes_total && !status.is_copied())
        {
            copy.bytes_total = Transfer::between(&old, &new, profile).total().bytes as u64;
        }

        let is_measured = map.spec.migration.is_measured();
        let mut overview = Overview::of(&map.spec, status, profile);
        overview.unmeasured.retain(|_| is_measured);
        let reports: HashMap<_, _> = members.iter().filter_map(ShardMember::report).collect();
        Self {
            verdict: Verdict::of(map),
            placement: map.spec.placement,
            is_measured,
            summary: status.summary.clone(),
            tasks: tasks(map, status, &overview),
            steps: steps(status),
            waiting_for: migration.map_or(&[], |it| &it.waiting_for),
            progress,
            move_count: moves.len(),
            moves: moves.into_iter().take(LISTED_MOVES).map(listed).collect(),
            moving_shards: moving_shards.map(|shard| &*shard.id).collect(),
            columns: columns(&status.arrangement(), profile, &moving),
            members: status.nodes.iter().map(|node| member(status, node, &reports)).collect(),
            overview,
        }
    }
}

/// None while no migration runs.
fn steps(status: &Status) -> Vec<StepView> {
    let Some(current) = status.step() else { return Vec::new() };
    let view = |name: Step| match status.is(name.name()) {
        true => StepView { name, state: "done" },
        false => StepView { name, state: if name == current { "active" } else { "ahead" } },
    };
    Step::ALL.into_iter().chain(Some(current).filter(|it| it.is_rollback())).map(view).collect()
}

fn member<'a>(
    status: &'a Status,
    node: &'a NodeStatus,
    reports: &HashMap<&str, &'a Report>,
) -> MemberView<'a> {
    let report = reports.get(&*node.name).copied();
    // Without replication, a dead node is not out of sync, and its last report says all is well.
    let is_suspected = status.is(Condition::DEGRADED)
        && reports
            .values()
            .filter_map(|it| it.suspects.as_ref())
            .any(|it| it.nodes.contains_key(&node.name));
    let listed = status.out_of_sync.iter().find(|listed| listed.node == node.name);
    let sync = match (report, listed) {
        (Some(report), _) if report.quarantine.is_some() => "quarantined",
        _ if node.store_id.is_none() && node.lost_store_id.is_some() => "store lost",
        (None, _) => "no report",
        (_, Some(listed)) if listed.returning_sequence.is_some() => "catching up",
        (_, Some(_)) => "out of sync",
        (Some(report), _) if report.failure.is_some() => "failing",
        _ if is_suspected => "suspected",
        (Some(report), _) if node.store_id.as_ref().is_some_and(|it| *it != report.store_id) => {
            "wrong store"
        }
        _ => "in sync",
    };
    let said = report.and_then(|report| report.failure.as_ref().or(report.message.as_ref()));
    let message = said.or(listed.map(|listed| &listed.cause)).map(String::as_str);
    MemberView { share: &node.share, shards: node.shards, sync, message }
}
