//! `shardmap rebalance`.

use serde_json::json;

use super::*;

#[test]
fn text_goes_in_and_comes_out_under_each_gap_policy() {
    for (flags, expected) in [
        ("--limit 1", "a:-5:10\nb:11:29\nc:30:40\n"),
        ("--limit 1 --gap-policy ExtendNext", "a:-5:10\nb:11:20\nc:21:40\n"),
        ("--limit 2 --gap-policy Allow", "a:-5:10\nb:5:20\nc:30:40\n"),
    ] {
        let piped = offline(&format!("rebalance {flags}"), "\u{feff}c:30:40\r\na:-5:10 b:5:20\r\n");
        assert_eq!(piped.success(), expected);
        assert_eq!(
            offline(&format!("rebalance {flags} a:-5:10 b:5:20 c:30:40"), "").success(),
            expected
        );
    }
}

#[test]
fn a_dropped_shard_is_named_beside_the_output() {
    let ran = offline("rebalance a:0:9 b:2:5", "");
    assert_eq!(ran.stderr, "dropped b: 2..5 is already covered by a\n");
    assert_eq!(ran.success(), "a:0:9\n");
}

#[test]
fn a_printed_manifest_quotes_what_kubectl_would_misread() {
    let shards = "no:0:1 007:2:3 2024-01-01:4:5 1e3:6:9223372036854775807";
    let manifest = offline(&format!("rebalance {shards} --name odd -o yaml"), "").success();
    for quoted in ["no", "007", "2024-01-01", "1e3", "9223372036854775807"] {
        assert!(manifest.replace('\'', "\"").contains(&format!("\"{quoted}\"")), "{manifest}");
    }
    assert_eq!(offline("rebalance -o text", manifest).success(), shards.replace(' ', "\n") + "\n");
}

#[test]
fn a_manifest_changes_only_where_it_must() {
    let written = example("overlapping-ranges");
    let expected = written.replace("start: 20, end: 70", "start: 51, end: 79");
    assert_eq!(offline("rebalance -f examples/overlapping-ranges.yaml", "").success(), expected);
}

#[test]
fn least_moved_spares_the_large_shard_and_shows_both_costs() {
    let command = "rebalance --objective least-moved small:0:9 large:5:104";
    let ran = offline(command, "");
    assert_says(&ran.stderr, "cost: 10 with least-moved, 100 with earlier-wins");
    assert_eq!(offline("rebalance -o text", ran.success()).success(), "small:0:4\nlarge:5:104\n");

    let sized = offline(&format!("{command} --size small=500,large=100 -o text"), "");
    assert_eq!(sized.success(), "small:0:9\nlarge:10:104\n");
}

#[test]
fn both_halves_of_a_split_keep_their_pins() {
    let pinned =
        map("shards: [{id: a, start: 0, end: 99, owners: [p]}, {id: b, start: 40, end: 49}]");
    let ran = offline(
        "rebalance --objective least-moved --allow-split --size a=100,b=999 -o json",
        pinned,
    );
    let expected = json!([
        {"id": "a", "start": 0, "end": 39, "owners": ["p"]},
        {"id": "b", "start": 40, "end": 49},
        {"id": "a-2", "start": 50, "end": 99, "owners": ["p"]},
    ]);
    assert_eq!(json(ran.success())["spec"]["shards"], expected);
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    for (args, input, expected) in [
        ("", "a:0:1\nb:9:2", "line 2: \"b:9:2\": start is above end"),
        ("--limit 0", "", "0 is not in 1.."),
        ("--gap-policy Close", "", "expected one of `ExtendPrevious`"),
        ("--allow-split", "", "need --objective least-moved"),
        ("--objective least-moved --size z=1", "a:0:1", "there is no shard z"),
        ("--objective least-moved --size a=1", "a:0:1 b:0:1", "give one for b too"),
        ("", "\n", "has no shards"),
        ("-o yaml", "a!:0:1", "spec.shards[0].id"),
    ] {
        assert_says(&offline(&format!("rebalance {args}"), input).failure(), expected);
    }
}
