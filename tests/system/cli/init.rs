//! `shardmap init`, and what the verbs that need no cluster make of a calendar.

use itertools::Itertools;

use super::*;

#[tokio::test]
async fn each_kind_of_first_manifest_is_admitted_and_plans_without_a_warning() {
    let ns = Namespace::new().await;
    for (flags, planned) in [
        ("", "ShardMap m (Ring, Acknowledged, new)"),
        ("--nodes only", "only 100%"),
        ("--shards 12", "1.00 by shards"),
        (
            "--shards 2 --range -9223372036854775808..9223372036854775807",
            "s1 0..9223372036854775807",
        ),
        ("--every 1mo --keep 12 --time-zone Asia/Tokyo", "The next rolls"),
    ] {
        let manifest = offline(&format!("init m {flags}"), "").success();
        ns.kubectl_with(&["create", "--dry-run=server", "-f", "-"], &manifest).success();
        let plan = offline("plan -f - --strict", &manifest).success();
        assert_says(&plan, planned);
        assert!(!plan.contains("Warning"), "{plan}");
    }
    let planned =
        json(offline("plan -f - -o json", offline("init m --shards 6", "").success()).success());
    let read = planned["status"]["shards"].as_array().unwrap().iter().map(|it| &it["owners"][0]);
    assert_eq!(Vec::from_iter(read.counts().into_values()), [2, 2, 2]);

    for (flags, cause) in [
        ("--every 5m", "spec.partitions.every"),
        ("--nodes a,a", "unique"),
        ("--replicas 4", "needs as many --nodes"),
        ("--shards 3 --range 0..1", "fewer positions"),
    ] {
        assert_says(&offline(&format!("init m {flags}"), "").failure(), cause);
    }
}

#[test]
fn plan_dates_a_calendars_partitions_and_rolls_and_what_a_lower_keep_would_delete() {
    let (calendar, now) = (example("calendar"), "--now 2030-03-30T12:00:00Z");
    let plan = plan_change(&calendar, &calendar.replace("UTC", "Europe/Berlin"), now).success();
    assert_says(&plan, "day-2030-03-30 2030-03-30T00:00:00Z..2030-03-30T23:59:59Z");
    assert_says(&plan, "2030-04-01T00:00:00+02:00 day-2030-04-08 day-2030-02-28");

    let shorter = plan_change(
        &calendar,
        &calendar.replace("keep: 30", "keep: 3"),
        &format!("{now} --strict"),
    );
    assert_says(&shorter.stdout, "lose their last copy 2030-02-28T00:00:00Z..2030-03-26T23:59:59Z");
    assert_says(&shorter.failure(), "discards positions");
    let unlimited = calendar.replace("keep: 30, ", "");
    assert_says(&plan_change(&unlimited, &calendar, "--strict").failure(), "starts to retire");
    for verb in ["roll --ahead 1d", "split day-2030-03-30 --at 5", "rebalance"] {
        assert_says(&offline(&format!("{verb} -f -"), &calendar).failure(), "has spec.partitions");
    }
}
