//! What a spec may ask for, but its author hardly meant.

use shardmap::engine::preview::FilterMemory;
use shardmap::engine::spec::Spec;

use super::Planned;
use crate::cli::output::text::{bytes, count};

/// Half the memory limits of the example store's pods.
const GREAT_IN_A_ROUTER: u64 = 256 << 20;
const GREAT_IN_A_NODE: u64 = 128 << 20;

pub fn of(Planned { manifest, preview, .. }: &Planned) -> Vec<String> {
    let Some(change) = &preview.change else { return Vec::new() };
    let memory = FilterMemory::of(&change.wanted.arrangement, &manifest.spec);
    let warnings = [
        too_few_nodes(&manifest.spec),
        memory.and_then(great_memory),
        preview.settled.coverage_warning.clone(),
    ];
    warnings.into_iter().flatten().collect()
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
