use std::collections::BTreeMap;

use proptest::{collection::vec, prelude::*};
use shardmap::engine::{
    Span,
    ranges::{Collection, Error, Online, Shard, rebalance},
};

use super::{limit, model, shards};
use crate::seeded;

#[test]
fn a_collection_refuses_a_duplicate_id_and_ignores_an_absent_one() {
    let mut collection = Collection::new(limit(1));
    collection.add("a:0:9".parse().unwrap()).unwrap();
    assert_eq!(collection.add("a:5:6".parse().unwrap()), Err(Error::DuplicateId("a".into())));
    assert_eq!(collection.remove("b"), None);
    assert!(collection.shards().eq(&shards("a:0:9")));
}

#[test]
fn a_collection_keeps_its_trimmed_ranges_and_an_online_one_grows_back() {
    let asked = shards("a:0:10 b:3:5 c:5:20");
    let mut collection = Collection::new(limit(1));
    asked.iter().for_each(|shard| collection.add(shard.clone()).unwrap());
    assert_eq!(collection.rebalance().unwrap().kept, shards("a:0:10 c:11:20"));
    collection.remove("a");
    assert_eq!(collection.rebalance().unwrap().kept, shards("c:11:20"));

    let mut online = Online::new(limit(1), asked).unwrap();
    assert_eq!(online.remove("a").unwrap().len(), 3);
    assert_eq!(online.kept(), shards("b:3:5 c:6:20"));
    assert_eq!(online.remove("a"), Ok(Vec::new()));
    assert_eq!(online.add("b:0:1".parse().unwrap()), Err(Error::DuplicateId("b".into())));
}

fn spans(shards: Vec<Shard>) -> BTreeMap<String, Span> {
    shards.into_iter().map(|shard| (shard.id, shard.span)).collect()
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn an_online_collection_equals_a_fresh_rebalance_after_every_edit(
        first in model::shards(6),
        rules in model::rules(2),
        edits in vec((model::shard(), 0..4_u8), 0..24),
    ) {
        let online = Online::new(rules, first.clone());
        prop_assert_eq!(online.as_ref().err().cloned(), rebalance(first.clone(), &rules).err());
        let (Ok(mut online), mut asked) = (online, first) else { return Ok(()) };
        for (mut shard, number) in edits {
            shard.id += &number.to_string();
            let (mut replayed, mut edited) = (spans(online.kept()), asked.clone());
            edited.retain(|other| other.id != shard.id);
            let changes = if edited.len() < asked.len() {
                online.remove(&shard.id)
            } else {
                edited.push(shard.clone());
                online.add(shard)
            };
            prop_assert_eq!(changes.as_ref().err().cloned(), rebalance(edited.clone(), &rules).err());
            if changes.is_ok() {
                asked = edited;
            }
            prop_assert_eq!(online.kept(), rebalance(asked.clone(), &rules).unwrap().kept);
            for change in changes.unwrap_or_default() {
                prop_assert_ne!(change.before, change.after);
                prop_assert_eq!(replayed.remove(&change.id), change.before);
                replayed.extend(change.after.map(|span| (change.id, span)));
            }
            prop_assert_eq!(replayed, spans(online.kept()));
        }
    }
}
