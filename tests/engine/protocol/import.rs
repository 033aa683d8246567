//! An import beside clients' writes that only some holders have.

use shardmap::engine::{
    clock::Now,
    protocol::{Change, import::Import, router::Round},
    record::{Record, Version},
};

use super::{filtered, value};

const CLIENTS: Version = Version { time: 1000, writer: 1 << 40 };

fn sent(round: Round) -> Record {
    let Round::Send(mut records) = round else { panic!("{round:?}") };
    records.pop().unwrap()
}

#[test]
fn an_import_takes_its_value_back_once_it_learns_of_a_clients_write() {
    let (view, now) = (filtered(&["ab", "ab"]).view(), Now::exactly(5));
    let begin = || {
        let mut import =
            Import::new(Change::new("key".into(), Some("".into()), Some(0), None, now), 8);
        let own = sent(import.handle_found(&view, &[], now));
        assert!(own.value.is_some() && own.version < CLIENTS);
        (import, own)
    };

    // The holder that the lookup did not ask has one.
    let (mut import, own) = begin();
    let tombstone = sent(import.handle_held(&view, CLIENTS));
    assert!(tombstone.value.is_none() && tombstone.version > own.version);
    assert_eq!((import.handle_held(&view, CLIENTS), import.has_won()), (Round::Done, false));

    // One has come meanwhile, at another position.
    let (mut import, own) = begin();
    assert_eq!(import.handle_held(&view, own.version), Round::LookUp(Vec::new()));
    let found = [own.clone(), Record { version: CLIENTS, ..value(1) }];
    assert_eq!(sent(import.handle_found(&view, &found, now)), tombstone);

    // It is only an earlier import's.
    let (mut import, own) = begin();
    let earlier = Version { time: 9, writer: 2 };
    assert_eq!(import.handle_held(&view, earlier), Round::LookUp(Vec::new()));
    assert!(sent(import.handle_found(&view, &[own], now)).version > earlier);
}
