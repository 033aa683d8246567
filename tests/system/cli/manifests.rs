//! Reading files as people and their tools write them.

use super::*;

const ORDERS: &str = "overlapping-ranges";

fn planned(input: impl AsRef<[u8]>) -> String {
    offline("plan -f -", input).success()
}

fn refusal(input: impl AsRef<[u8]>) -> String {
    let ran = offline("plan -f -", input);
    assert_eq!(ran.status.code(), Some(1), "{ran:?}");
    ran.stderr
}

#[test]
fn every_way_of_saving_a_manifest_gives_the_same_plan() {
    let plain = example(ORDERS);
    let as_json = offline("plan -f - -o json", &plain).success();
    let others =
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: c}\ndata: {mode: 0644, a: .nan}\n";
    let utf16 = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms: [(&str, Vec<u8>); 8] = [
        ("a byte-order mark and CRLF", format!("\u{feff}{}", plain.replace('\n', "\r\n")).into()),
        ("UTF-16", utf16),
        (
            "other documents",
            format!("---\n{others}---\n# none\n---\n{plain}---\n{others}...\n").into(),
        ),
        ("JSON", as_json.clone().into()),
        ("JSON with tabs", as_json.replace("  ", "\t").into()),
        (
            "a List",
            format!(r#"{{"apiVersion": "v1", "kind": "List", "items": [{as_json}]}}"#).into(),
        ),
        ("its own YAML", offline("plan -f - -o yaml", &plain).success().into()),
        (
            "other numerals",
            plain
                .replace("50}", "'50'}")
                .replace("60}", "6e1}")
                .replace("70}", "0x46}")
                .replace("99}", "9_9}")
                .into(),
        ),
    ];
    let expected = planned(&plain);
    assert_says(&expected, "c 51..79");
    for (form, bytes) in forms {
        assert_eq!(planned(bytes), expected, "{form}");
    }
}

#[test]
fn anchors_and_merge_keys_are_followed() {
    let spec = "limit: 2, shards: [&a {id: a, start: 0, end: 9, owners: [p]}, {<<: *a, id: b}]";
    assert_says(&planned(map(spec)), "b 0..9 p");
}

#[test]
fn a_refusal_names_the_line_the_field_and_the_way_out() {
    for (written, wrong, expected) in [
        ("start: 10", "start: 010", "<stdin>:12: spec.shards[1].start: kubectl reads 010 as 8"),
        ("id: b", "id: no", r#"spec.shards[1].id: kubectl reads no as a boolean; write "no""#),
        ("id: b", "id: 1e3", r#"kubectl reads 1e3 as a number; write "1e3""#),
        ("id: b", "id: a", "<stdin>:10: spec.shards: a appears twice"),
        ("end: 99", "end: 9007199254740993", "<stdin>:14: spec.shards[3].end:"),
        (
            "gapPolicy",
            "gap_policy",
            "<stdin>:9: spec.gap_policy: unknown field; did you mean gapPolicy?",
        ),
        ("limit: 2", "limit: 2\n  limit: 3", "spec.limit: is given twice"),
        ("kind: ShardMap", "kind: Shardmap", "<stdin>:4: kind: must be ShardMap"),
        ("v1alpha1", "v1", "apiVersion: must be shardmap.dev/v1alpha1"),
        ("name: orders", "name: Orders", "<stdin>:6: metadata.name: must be"),
    ] {
        assert_says(&refusal(example(ORDERS).replace(written, wrong)), expected);
    }
}

#[test]
fn a_file_with_no_map_or_the_same_map_twice_is_refused() {
    assert_says(&refusal(""), "holds no document with `kind: ShardMap`");
    assert_says(&refusal(format!("{0}---\n{0}", map(""))), "holds the ShardMap m twice");
    assert_says(&refusal(b"kind: \xff"), "is not valid UTF-8");
    assert_says(&offline("plan -f absent.yaml", "").failure(), "cannot read absent.yaml");
}

#[test]
fn oversized_and_deeply_nested_input_is_refused() {
    assert_says(&refusal("#".repeat(17 << 20)), "larger than 16 MiB");
    assert_says(&refusal("[".repeat(100) + &"]".repeat(100)), "nested more than 64 levels");
    assert_says(&refusal("[".repeat(1 << 20)), "cannot read <stdin>");
    assert_says(&refusal("- ".repeat(1 << 20)), "nested more than 64 levels");
    let aliases = (0..30).map(|level| format!("k{0}: &k{0} [*k{level}, *k{level}]\n", level + 1));
    assert_eq!(
        refusal(format!("k0: &k0 x\n{}", aliases.collect::<String>())),
        "error: cannot read <stdin>: it has more than 600000 values once its aliases are expanded\n"
    );
}

#[test]
fn text_from_a_file_cannot_drive_the_terminal() {
    let stderr = refusal(map(r#""\e[2Jlimit": 1"#));
    assert!(stderr.contains(r"\u{1b}[2J") && !stderr.contains('\x1b'), "{stderr:?}");
}
