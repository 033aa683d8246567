//! Ring lookups, hashing included, against `consistent_hash_ring`.

use std::hint::black_box;

use consistent_hash_ring::RingBuilder;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use shardmap::engine::ring::{Ring, hash};

use crate::measure::{self, best_of, seconds};

const ROUNDS: usize = 51;

fn names(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{prefix}-{number}")).collect()
}

fn nanos_each<T>(keys: &[&str], lookup: impl Fn(&str) -> T) -> f64 {
    let all = || keys.iter().for_each(|key| _ = black_box(&lookup(key)));
    // The first pass brings back the tables that the other contestant evicted.
    all();
    seconds(all) * 1e9 / keys.len() as f64
}

pub fn lookups() {
    let mut rng = StdRng::seed_from_u64(1);
    let text: String = (0..200_000).map(|_| format!("{:016x} ", rng.random::<u64>())).collect();
    let keys: Vec<&str> = text.split_whitespace().collect();
    let [floor] = best_of(ROUNDS, || [nanos_each(&keys, |key| hash(key.as_bytes()))]);
    println!("- the ring's hash alone: {floor:.1} ns\n");
    println!("| Points | Owners | Peer, ns | shardmap, ns | Ratio |\n|---|---|---|---|---|");
    for (nodes, vnodes) in [(20, 50), (100, 256), (1000, 256)] {
        let names = names("store", nodes);
        let ring = Ring::with_nodes(vnodes as u32, names.clone());
        let peer = RingBuilder::default().vnodes(vnodes).nodes_iter(&names).build();
        let [peer_one, one, peer_three, three] = best_of(ROUNDS, || {
            [
                nanos_each(&keys, |key| *peer.get(key)),
                nanos_each(&keys, |key| ring.owner(key)),
                nanos_each(&keys, |key| {
                    peer.replicas(key).take(3).for_each(|node| _ = black_box(node))
                }),
                nanos_each(&keys, |key| ring.owners(key, black_box(3))),
            ]
        });
        for (owners, peer, ours) in [(1, peer_one, one), (3, peer_three, three)] {
            println!(
                "| {nodes}x{vnodes} | {owners} | {peer:.1} | {ours:.1} | {:.1} |",
                peer / ours
            );
        }
    }
}

pub fn growth() {
    measure::growth("Build a ring, nodes", 100, |nodes| {
        seconds(|| Ring::with_nodes(256, names("store", nodes)))
    });
    measure::growth("Arcs for 3 replicas, nodes", 100, |nodes| {
        let ring = Ring::with_nodes(256, names("store", nodes));
        seconds(|| ring.arcs(3))
    });
    measure::growth("Bounded loads, shards (100 a node)", 10_000, |shards| {
        let ring = Ring::with_nodes(256, names("store", shards / 100));
        let ids = names("shard", shards);
        seconds(|| ring.assign(&ids, 3, Some(110), []))
    });
}
