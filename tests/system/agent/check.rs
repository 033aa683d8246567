//! `shardmap check-hooks`

use tokio::task::spawn_blocking;

use super::*;
use crate::harness::{Ran, shardmap};

async fn check(service: &Service, flags: &[&str]) -> Ran {
    let url = format!("http://127.0.0.1:{}", service.port);
    let mut command =
        shardmap(&["check-hooks", &url, "--range=-5..5", &format!("--probe={url}/at/0")]);
    command.args(flags);
    spawn_blocking(move || run(&mut command, "")).await.unwrap()
}

#[tokio::test]
async fn a_sound_service_passes_and_one_that_has_been_in_use_is_left_alone() {
    let services = Services::default();
    let service = services.start("a");
    assert_eq!(check(&service, &[]).await.success().matches("ok  ").count(), 7);
    services.take_calls();
    assert!(check(&service, &[]).await.failure().contains("it may be in use"));
    assert_eq!(services.take_story(), [""; 0]);
    check(&service, &["--force"]).await.success();
}

#[tokio::test]
async fn each_fault_is_named() {
    let faults = [
        (Service::take_late_calls as fn(&Service), "a late activate must be refused with 409"),
        (
            |it| it.answer("activate", 200, ""),
            "it must serve the range, but the probe answered 421",
        ),
        (
            |it| it.answer("release", 404, "no such shard"),
            "release: it must answer 200, but answered 404: no such shard",
        ),
        (
            |it| it.answer("copy", 202, "half"),
            "copy: the body of a 202 must be empty, or have bytesDone",
        ),
        (|it| it.answer("copy", 202, ""), "copy: it still answers 202 after 1s"),
    ];
    for (spoil, finding) in faults {
        let service = Services::default().start("a");
        spoil(&service);
        let ran = check(&service, &["--timeout-seconds=1"]).await;
        assert!(!ran.status.success() && ran.stdout.contains(finding), "{ran:?}");
    }
}
