//! `shardmap plan`.

use serde_json::json;

use super::*;

const TWO: &str =
    "shards: [{id: a, start: 0, end: 29, owners: [p]}, {id: b, start: 30, end: 59, owners: [q]}]";
const ONE: &str = "shards: [{id: a, start: 0, end: 29, owners: [p]}]";

#[test]
fn json_is_the_map_with_the_status_that_it_settles_on() {
    let map = json(offline("plan -f examples/overlapping-ranges.yaml -o json", "").success());
    let shards = map["status"]["shards"].as_array().unwrap().iter();
    let ranges: Value =
        shards.map(|shard| json!([shard["id"], shard["start"], shard["end"]])).collect();
    assert_eq!(ranges, json!([["a", 0, 50], ["b", 10, 60], ["c", 51, 79], ["d", 80, 99]]));
    assert_eq!((&map["kind"], &map["metadata"]["name"]), (&json!("ShardMap"), &json!("orders")));
    assert!(is(&map["status"], "Ready"));
}

#[test]
fn a_change_shows_its_bars_moves_and_balance() {
    let moved = TWO.replace("29", "44").replace("30", "45");
    let plan = plan_change(&map(TWO), &map(&moved), "--strict").success();
    let bar = |parts: &[(&str, usize)]| parts.iter().map(|(c, n)| c.repeat(*n)).collect::<String>();
    for drawn in [bar(&[("=", 30), ("+", 15), (" ", 15)]), bar(&[(" ", 30), ("-", 15), ("=", 15)])]
    {
        assert!(plan.contains(&format!("|{drawn}|")), "{plan}");
    }
    assert_says(&plan, "RANGE FROM TO 30..44 q p");
    assert_says(&plan, "p 50% -> 75%");
    assert_says(&plan, "1.00 -> 1.50 by positions");
    assert_says(&plan_change(&map(TWO), &map(TWO), "").success(), "Nothing moves.");
}

#[test]
fn a_hole_of_one_position_shows_on_the_widest_axis() {
    let spec = "gapPolicy: Allow, shards: [{id: a, start: '-9223372036854775808', end: 0}, \
                {id: b, start: 2, end: '9223372036854775807'}]";
    let plan = offline("plan -f -", map(spec)).success();
    assert_says(&plan, &format!("(after) |{}.{}|", "1".repeat(30), "1".repeat(29)));
}

#[test]
fn a_new_ring_node_takes_every_move() {
    let old = example("sessions");
    let plan =
        plan_change(&old, &format!("{old}      - {{name: store-4}}\n"), "--all-moves").success();
    let moves: Vec<_> = plan.lines().filter(|line| line.contains("..")).collect();
    assert!(moves.len() > 20 && moves.iter().all(|line| line.contains("store-4")), "{plan}");
}

#[test]
fn bounded_loads_show_in_the_imbalance() {
    let imbalance = |manifest: String| -> f64 {
        let plan = offline("plan -f -", manifest).success();
        plan.split(" by shards").next().unwrap().rsplit(' ').next().unwrap().parse().unwrap()
    };
    let bounded = example("time-partitions");
    assert!(imbalance(bounded.replace("maxLoadPercent: 110", "")) > 1.1);
    assert!(imbalance(bounded) <= 1.1);
}

#[test]
fn strict_fails_on_a_dropped_shard_and_still_prints_the_plan() {
    let nested = map("shards: [{id: a, start: 0, end: 9}, {id: b, start: 2, end: 5}]");
    let lenient = offline("plan -f -", &nested).success();
    assert_says(&lenient, "Dropped shards b 2..5 is already covered by a");
    let strict = offline("plan -f - --strict", &nested);
    assert_eq!(strict.stdout, lenient);
    assert_says(&strict.failure(), "m drops 1 shard, starting with b");
}

#[test]
fn a_discard_stalls_unless_it_is_named_and_fails_strict_either_way() {
    let old = map(&format!("{TWO}, migration: {{mode: Acknowledged}}"));
    let new =
        |named| map(&format!("{ONE}, migration: {{mode: Acknowledged, discardRanges: [{named}]}}"));
    assert_says(&plan_change(&old, &new(""), "").failure(), "would be Stalled (WouldDiscardData)");

    let named = new("{start: 30, end: 59}");
    assert_says(&plan_change(&old, &named, "").success(), "lose their last copy 30..59");
    assert_says(&plan_change(&old, &named, "--strict").failure(), "discards positions 30..59");
}

#[test]
fn ranges_that_cannot_meet_their_rules_fail() {
    let stalled = offline("plan -f -", map(&format!("{ONE}, limit: 2, minDepth: 2")));
    assert_says(&stalled.failure(), "positions 0..29 cannot be covered by 2");
}

#[test]
fn several_maps_are_each_planned_against_their_old_selves() {
    let (orders, photos) = (example("overlapping-ranges"), example("photo-cache"));
    let (old, new) = (format!("{}---\n{orders}", map(ONE)), format!("{orders}---\n{photos}"));
    let ran = plan_change(&old, &new, "");
    assert_says(&ran.stderr, "the ShardMap m is not in <stdin>");
    assert_says(&ran.success(), "Nothing moves. ShardMap photos (Ring, Immediate, new)");

    let list = json(plan_change(&old, &new, "-o json").success());
    assert_eq!(list["items"][1]["metadata"]["name"], "photos");
    assert_eq!(
        json(plan_change(&old, &new, "-o json --name photos").success())["kind"],
        "ShardMap"
    );
}

#[test]
fn an_immediate_plan_does_not_say_that_data_moves() {
    let moved = TWO.replace("[q]", "[r]");
    let plan = plan_change(&map(TWO), &map(&moved), "").success();
    assert_says(&plan, "Reassigned: 1 range; 50% of positions change holders, and in Immediate");
    let acknowledged = |spec| map(&format!("{spec}, migration: {{mode: Acknowledged}}"));
    let plan = plan_change(&acknowledged(TWO), &acknowledged(&moved), "").success();
    assert_says(&plan, "Moves: 1 range; 50% of positions change holders RANGE");
}

#[test]
fn more_replicas_than_nodes_get_a_warning_and_shares_add_up() {
    let ring = |replicas| {
        let nodes = "[{name: p}, {name: q}, {name: r, weight: 0}]";
        map(&format!("placement: Ring, ring: {{replicas: {replicas}, nodes: {nodes}}}"))
    };
    let warning = "replicas is 3, but the ring has only 2 nodes with a weight";
    assert_says(&offline("plan -f - --strict", ring(3)).success(), warning);
    assert_says(&offline("plan -f - --strict -o json", ring(3)).stderr, warning);
    let plan = offline("plan -f - --strict", ring(2)).success();
    assert_says(&plan, "p 50% q 50% r 0%");
    assert!(!plan.contains("Warning"), "{plan}");
}

#[test]
fn times_are_dates_unless_they_stand_for_ever() {
    let old = example("time-partitions");
    let plan = plan_change(&old, &old.replace("name: store-4", "name: store-9"), "").success();
    assert_says(&plan, "ShardMap history (TimeRange, Acknowledged)");
    assert_says(&plan, "day-2026-10-01 2026-10-01T00:00:00Z..2026-10-01T23:59:59Z");
    assert!(!plan.contains("179"), "{plan}");

    let open_ended =
        "placement: TimeRange, shards: [{id: a, start: 0, end: '9223372036854775807'}]";
    let plan = offline("plan -f -", map(open_ended)).success();
    assert_says(&plan, "a 1970-01-01T00:00:00Z..9223372036854775807");
}

#[test]
fn the_memory_of_the_filters_is_what_real_ones_take_and_gets_a_warning_if_great() {
    let filtered = |keys: u64| {
        let owners = ["p", "p", "p", "q"].iter().enumerate();
        let shards = owners.map(
            |(n, node)| json!({"id": format!("s{n}"), "start": n, "end": n, "owners": [node]}),
        );
        map(&format!(
            "placement: ExplicitRange, migration: {{mode: Acknowledged}}, \
             filter: {{expectedKeys: {keys}}}, shards: {}",
            shards.collect::<Value>()
        ))
    };
    let one = shardmap::engine::filter::Filter::new(1_000_000, 0.01).to_bytes().len() as f64;
    let [router, node] = [4.0, 3.0].map(|filters| filters * one / f64::from(1 << 20));
    let plan = offline("plan -f - --strict", filtered(1_000_000)).success();
    assert_says(&plan, &format!("Each router {router:.1} MiB The fullest node {node:.1} MiB"));
    assert!(!plan.contains("Warning"), "{plan}");

    let plan = plan_change(&filtered(1_000_000), &filtered(1_000_000_000), "--strict").success();
    assert_says(&plan, &format!("Each router {router:.1} MiB -> 5."));
    assert_says(&plan, "Warning: Even with no keys, the filters take 5.");
    assert!(!offline("plan -f -", example("sessions")).success().contains("filters"));
}
