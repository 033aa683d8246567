//! What a spec may ask for, but its author hardly meant.

use shardmap::engine::preview::FilterMemory;
use shardmap::engine::spec::Spec;
use shardmap::engine::usage::{Intake, Profile};

use super::Planned;
use crate::cli::output::text::{bytes, count, names};

/// Half the memory limits of the example store's pods.
const GREAT_IN_A_ROUTER: u64 = 256 << 20;
const GREAT_IN_A_NODE: u64 = 128 << 20;

const STARTS_RETIRING: &str = "spec.partitions.keep is new, so every older partition is deleted at \
    once. --from-cluster lists them.";
const GUESSED: &str = "A calendar's owners depend on its past, so these moves are a guess and have \
    no plan id. --from-cluster is exact.";

pub fn of(planned: &Planned) -> Vec<String> {
    let Planned { manifest, old, preview, transfer, .. } = planned;
    let Some(change) = &preview.change else { return Vec::new() };
    let memory = FilterMemory::of(&change.wanted.arrangement, &manifest.spec);
    let is_guess = old.as_ref().is_some_and(|old| old.is_guess) && !change.plan.moves.is_empty();
    let warnings = [
        planned.starts_retiring().then(|| STARTS_RETIRING.to_owned()),
        is_guess.then(|| GUESSED.to_owned()),
        too_few_nodes(&manifest.spec),
        memory.and_then(great_memory),
        preview.settled.coverage_warning.clone(),
        old.as_ref().and_then(|old| unmeasured(old.profile.as_ref()?)),
    ];
    let targets = transfer.iter().flat_map(|transfer| &transfer.targets);
    warnings.into_iter().chain(targets.map(lack_of_room)).flatten().collect()
}

fn unmeasured(Profile { unmeasured, .. }: &Profile) -> Option<String> {
    let nodes = names(unmeasured);
    (!unmeasured.is_empty())
        .then(|| format!("More may be copied. No report, or still counting: {nodes}."))
}

fn lack_of_room((node, intake): (&String, &Intake)) -> Option<String> {
    let free = intake.free_bytes.filter(|_| intake.lacks_room())?;
    Some(format!(
        "{node} lacks the room: it has {} free, and needs about {} before it can release anything.",
        bytes(free),
        bytes(intake.needed_bytes())
    ))
}

fn too_few_nodes(spec: &Spec) -> Option<String> {
    let ring = spec.ring.as_ref()?;
    let is_used = spec.shards.is_empty() || spec.shards.iter().any(|it| it.owners.is_empty());
    let nodes = ring.members().iter().filter(|node| node.weight > 0).count();
    (is_used && (1..ring.replicas as usize).contains(&nodes)).then(|| {
        format!(
            "spec.ring.replicas is {}, but the ring has only {} with a weight, so each key gets \
             {}.",
            ring.replicas,
            count(nodes, "node"),
            count(nodes, "replica")
        )
    })
}

fn great_memory(FilterMemory { router, node, .. }: FilterMemory) -> Option<String> {
    (router > GREAT_IN_A_ROUTER || node > GREAT_IN_A_NODE).then(|| {
        format!(
            "Even with no keys, the filters take {} in each router and {} in a node. Allow for \
             that in their memory limits, or lower spec.filter.expectedKeys, which counts the \
             keys of one shard.",
            bytes(router),
            bytes(node)
        )
    })
}
