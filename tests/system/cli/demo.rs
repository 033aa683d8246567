//! The README's first command.

use std::process::Command;

use super::*;
use crate::harness::Process;

#[tokio::test]
async fn the_demo_misses_no_key_stays_up_and_leaves_nothing_behind() {
    let scratch = tempfile::tempdir().unwrap();
    let mut command = Command::new(format!("{ROOT}/scripts/demo"));
    command.arg("--stay").env("SHARDMAP", env!("CARGO_BIN_EXE_shardmap"));
    let mut demo = Process::spawn(command.env("TMPDIR", scratch.path()));
    // Each part gets the harness's full patience.
    for part in ["A store on four nodes", "A fifth node joins", "kubectl shardmap locate"] {
        eventually(part, async || {
            assert!(demo.is_running());
            demo.log().contains(part).then_some(())
        })
        .await;
    }

    let log = demo.log();
    for shown in [
        "c 51..79",
        "store-4 0% ->",
        "SourceFiltersRebuilt",
        "A ring of 5",
        "store-0 is out of sync",
        "Missed: 0 of",
    ] {
        assert_says(&log, shown);
    }
    assert!(!log.contains("failover: 0 reads"), "{log}");
    let (story, _) = log.split_once("Still running").unwrap();
    let fits = story.lines().count() <= 76 && story.lines().all(|line| line.len() <= 100);
    assert!(fits, "it does not fit two screens:\n{story}");
    let export = log.lines().find(|line| line.contains("export KUBECONFIG")).unwrap();
    let own = run(&mut Command::new("bash"), format!("{export}\nkubectl shardmap status sessions"));
    assert_says(&own.success(), "store-4");

    demo.terminate().await;
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0);
}
