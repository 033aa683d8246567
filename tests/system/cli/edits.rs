//! The verbs that print a changed manifest.

use serde_json::json;

use super::*;

const DAY: i64 = 86_400;
/// 2026-10-01, where the example's partitions start.
const FIRST: i64 = 1_790_812_800;

#[test]
fn split_keeps_comments_other_documents_and_line_ends() {
    let other = "---\n# kept\nkind: ConfigMap\n";
    let written = format!("{}{other}", example("overlapping-ranges")).replace('\n', "\r\n");
    let halves = "start: 80, end: 89}\r\n    - {id: d-2, start: 90, end: 99}";
    let expected = written.replace("start: 80, end: 99}", halves);
    assert_eq!(offline("split d --at 90 -f -", written).success(), expected);
}

#[test]
fn split_copies_pins_and_works_on_flow_style_and_json() {
    let flow = map("shards: [{id: a, start: -9, end: 9, owners: [p], load: 3}]");
    let once = offline("split a --at -1 --new-id b -f -", flow).success();
    let twice = offline("split b --at 9 -f - -o json", once).success();
    let thrice = json(offline("split b --at 5 -f -", twice).success());
    let shard =
        |id, start, end| json!({"id": id, "start": start, "end": end, "owners": ["p"], "load": 3});
    let expected = [shard("a", -9, -2), shard("b", -1, 4), shard("b-3", 5, 8), shard("b-2", 9, 9)];
    assert_eq!(thrice["spec"], json!({"shards": expected}));
}

#[test]
fn a_split_that_cannot_be_is_refused() {
    for (args, expected) in [
        ("z --at 5", "there is no shard z"),
        ("d --at 80", "d covers 80..99, so a split at 80 would leave one half empty"),
        ("d --at 100", "would leave one half empty"),
        ("a --at 30", "a-2 would be dropped"),
        ("c --at 30", "c would be dropped"),
        ("d --at 90 --new-id a", "there is a shard a already"),
        ("d --at 90 --new-id ?", "spec.shards[4].id"),
    ] {
        let ran = offline(&format!("split {args} -f -"), example("overlapping-ranges"));
        assert_says(&ran.failure(), expected);
    }
}

#[test]
fn roll_adds_ahead_retires_behind_and_names_exactly_what_it_discards() {
    let old = example("time-partitions");
    let roll = |day: &str, input: &str| {
        offline(&format!("roll -f - --ahead 14d --keep 86d --now {day}T12:00:00Z"), input).success()
    };
    let new = roll("2026-12-28", &old);
    assert!(new.starts_with("# 100 daily partitions"));
    assert!(!new.contains("day-2026-10-02") && new.contains("day-2026-10-03"), "{new}");
    assert!(new.contains("day-2027-01-11") && !new.contains("day-2027-01-12"), "{new}");
    assert_eq!(roll("2026-12-28", &new), new);

    let later = roll("2026-12-29", &new);
    let planned = json(plan_change(&old, &later, "-o json").success());
    let discarded = json!([{"start": FIRST, "end": FIRST + 3 * DAY - 1}]);
    assert_eq!(planned["spec"]["migration"]["discardRanges"], discarded);
    assert_eq!(planned["status"]["shards"][0]["start"], FIRST + 3 * DAY);
}

#[test]
fn roll_discards_nothing_unless_told_what_to_keep() {
    let args = "roll -f - --ahead 1h --every 1h --now 2027-01-09T00:30:00Z -o json";
    let spec = json(offline(args, example("time-partitions")).success())["spec"].take();
    let start = FIRST + 100 * DAY + 3600;
    let last = json!({"id": "day-2027-01-09-0100", "start": start, "end": start + 3599});
    assert_eq!((&spec["shards"][101], &spec["shards"][102]), (&last, &Value::Null));
    assert_eq!(spec["migration"]["discardRanges"], Value::Null);
}

#[test]
fn roll_moves_a_domain_along_and_skips_what_is_already_too_old() {
    let old = map(
        "placement: TimeRange, domain: {start: -5, end: 9}, shards: [{id: t0, start: 0, end: 9}]",
    );
    let rolled = offline("roll -f - --ahead 0s --keep 0s --now 1970-01-01T00:01:45Z -o json", old);
    let spec = json(rolled.success())["spec"].take();
    assert_eq!(spec["shards"], json!([{"id": "t-1970-01-01-000140", "start": 100, "end": 109}]));
    assert_eq!(spec["domain"], json!({"start": 100, "end": 109}));
    assert_eq!(spec["migration"]["discardRanges"], json!([{"start": -5, "end": 99}]));
}

#[test]
fn roll_keeps_a_partition_that_grew_over_a_hole_into_the_kept_time() {
    let old = map(
        "placement: TimeRange, shards: [{id: a, start: 0, end: 9}, {id: b, start: 100, end: 109}]",
    );
    let roll = |keep| {
        offline(&format!("roll -f - --ahead 0s --keep {keep} --now 1970-01-01T00:01:45Z"), &old)
            .success()
    };
    assert_eq!(roll("6s"), old);
    assert_says(&roll("5s"), "discardRanges: - {start: 0, end: 99}");
}

#[test]
fn a_roll_that_cannot_be_is_refused() {
    for (name, args, expected) in [
        ("sessions", "--ahead 1d", "only a map with placement TimeRange"),
        ("time-partitions", "--ahead 9000w --every 1s", "more than 5000 shards"),
        ("time-partitions", "--ahead 1d --every 0s", "a second or more"),
        ("time-partitions", "--ahead 1month", "such as 14d"),
    ] {
        assert_says(&offline(&format!("roll -f - {args}"), example(name)).failure(), expected);
    }
}

#[test]
fn pause_and_resume_change_one_line_of_a_file() {
    let written = example("sessions");
    let paused = offline("pause sessions -f -", &written).success();
    assert_eq!(paused, written.replace("Acknowledged\n", "Acknowledged\n    paused: true\n"));
    assert_eq!(offline("resume sessions -f -", paused).success(), written);
    assert_says(
        &offline("pause other -f -", written).failure(),
        "called other, but holds sessions",
    );
}

#[test]
fn a_shard_that_changes_keeps_its_comments_and_its_style() {
    let head = "apiVersion: shardmap.dev/v1alpha1\nkind: ShardMap\nmetadata: {name: m}\nspec:\n  shards:\n";
    let flow = "    # Above.\n    - {id: a, start: 0, end: END}  # Beside.\n";
    let block =
        "    - id: a  # First.\n      start: 0\n      # Between.\n      end: END  # Last.\n";
    for shard in [flow, block] {
        let split = offline("split a --at 5 -f -", format!("{head}{}", shard.replace("END", "9")));
        let halves = shard.replace("END", "4") + "    - {id: a-2, start: 5, end: 9}\n";
        assert_eq!(split.success(), format!("{head}{halves}"));
    }
    let covered = "    - {id: a, start: 0, end: 9}\n    - {id: b, start: 2, end: 3}  # Goes.\n";
    let trimmed = offline("rebalance -f -", format!("{head}{covered}")).success();
    assert_eq!(trimmed, format!("{head}    # Goes.\n    - {{id: a, start: 0, end: 9}}\n"));
}
