use super::tool;
use crate::harness::run;

#[test]
fn promtool_accepts_the_rules_and_each_fires_on_its_fault() {
    run(&mut tool("promtool", &["check", "rules", "deploy/monitoring/alerts.yaml"]), "").success();
    run(&mut tool("promtool", &["test", "rules", "tests/system/deploy/alerts.yaml"]), "").success();
}
