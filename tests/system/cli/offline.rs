//! `locate` on a file, `size`, `completions`, and what all verbs share.

use std::process::{Command, Stdio};

use serde_json::json;
use shardmap::engine::ring::{Ring, hash};

use super::*;

#[test]
fn locate_finds_every_shard_over_a_key_or_its_tag() {
    let pinned = map(
        "limit: 2, shards: [{id: a, start: -9, end: 5, owners: [p]}, {id: b, start: 0, end: 9, owners: [q, p]}]",
    );
    let located = json(offline("locate m user{3}:name -f - -o json", &pinned).success());
    let expected =
        json!({"position": 3, "shards": ["a", "b"], "reads": ["p", "q"], "writes": ["p", "q"]});
    assert_eq!(located, expected);
    assert_says(&offline("locate m -4 -f -", &pinned).success(), "Position -4 Shards a Reads p");
    assert_says(&offline("locate m 10 -f -", &pinned).failure(), "nothing covers position 10");
    assert_says(&offline("locate m ten -f -", &pinned).failure(), "must be a 64-bit integer");
}

#[test]
fn locate_on_a_ring_agrees_with_the_library() {
    let ring = Ring::with_nodes(128, ["store-0", "store-1", "store-2", "store-3"]);
    for key in ["cat.jpg", "dog.jpg", "ünï"] {
        let args = format!("locate sessions {key} -f examples/sessions.yaml -o json");
        let located = json(offline(&args, "").success());
        assert_eq!(located["position"], hash(key.as_bytes()));
        assert_eq!(located["reads"], json!(ring.owners(key, 2).as_slice()));
    }
}

#[test]
fn locate_needs_a_position_where_the_key_does_not_tell_it() {
    let args = "locate history some-key -f examples/time-partitions.yaml";
    assert_says(&offline(args, "").failure(), "give --position, or send SHARDMAP.EXPLAIN");
    assert_says(&offline(&format!("{args} --position 1790899200"), "").success(), "day-2026-10-02");
}

#[test]
fn size_works_out_five_billion_keys_on_a_hundred_shards() {
    let size = |rate| {
        json(offline(&format!("size --keys 5e9 --shards 100 --rate {rate} -o json"), "").success())
    };
    let (loose, tight) = (size(0.01), size(0.001));
    let figure = |sizing: &Value, name: &str| sizing[name].as_f64().unwrap();
    // No Bloom filter can do with less than 9.6 bits a key at 1%.
    assert!((6e9..8e9).contains(&figure(&loose, "routerBytes")), "{loose}");
    assert!((1.5..=1.99).contains(&figure(&loose, "askedIfPresent")), "{loose}");
    assert!(figure(&tight, "askedIfAbsent") <= 0.1, "{tight}");
    assert!(figure(&tight, "routerBytes") > figure(&loose, "routerBytes"));
    assert_says(&offline("size --keys 5_000_000_000 --shards 100", "").success(), "GiB");
    assert_says(&offline("size --keys 9 --shards 1 --rate 1", "").failure(), "1% is 0.01");
}

#[test]
fn bash_completes_the_verbs() {
    let script = offline("completions bash", "").success();
    let complete = r#"COMP_WORDS=(shardmap decl) COMP_CWORD=1; _shardmap shardmap decl shardmap; echo "${COMPREPLY[@]}""#;
    assert_eq!(run(&mut Command::new("bash"), script + complete).success(), "declare-lost\n");
}

#[test]
fn a_closed_pipe_is_no_failure_and_hides_none() {
    let exit_code = |args: &[&str]| {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        shardmap(args).stdout(writer).stderr(Stdio::null()).status().unwrap().code()
    };
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, map("shards: [{id: a, start: 0, end: 9}, {id: b, start: 2, end: 5}]"))
        .unwrap();
    let path = file.path().to_str().unwrap();
    assert_eq!(exit_code(&["plan", "-f", path]), Some(0));
    assert_eq!(exit_code(&["plan", "-f", path, "--strict"]), Some(1));
    assert_eq!(exit_code(&["plan"]), Some(2));
}
