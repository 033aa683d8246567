//! To a file and from it.

use std::fs;

use serde_json::json;

use super::*;

#[tokio::test]
async fn an_export_goes_on_after_a_kill_keeps_positions_and_is_imported_only_whole() {
    let shards =
        json!([{"id": "a", "start": -500, "end": 0}, {"id": "b", "start": 1, "end": 2000}]);
    let spec = json!({"placement": "ExplicitRange", "shards": shards, "ring": ring(0..2, 2)});
    let deployment = Deployment::start(StoreKind::Folder, 2, &spec).await;
    let (router, map) = (url(&deployment), deployment.routers[0].client().await);
    let set =
        |n: i64| format!("SHARDMAP.SETAT {} k{n} {n} PXAT {}", n - 500, 9_000_000_000_000 + n);
    call_all::<()>(&map, (0..1500).map(set)).await;
    let records = async || {
        call_all::<redis::Value>(&map, (0..1500).map(|n| format!("SHARDMAP.RECORD k{n}"))).await
    };
    let before = records().await;

    let [file, checkpoint] =
        ["map.export", "checkpoint"].map(|it| deployment.path(it).display().to_string());
    cut_short("export", &router, &file, &checkpoint).await;
    assert!(transfer("import", &file, &router, &[]).failure().contains("it was cut short after"));
    let resumed = transfer("export", &router, &file, &["--checkpoint", &checkpoint]);
    assert!(resumed.stderr.starts_with("Going on after "));
    assert!(resumed.success().starts_with("Copied 1500 keys"));
    assert!(transfer("export", &router, &file, &[]).failure().contains("exists"));

    call::<()>(&map, "FLUSHDB").await.unwrap();
    let whole = fs::read(&file).unwrap();
    let changed = |at: usize| [&whole[..at], &[whole[at] + 1], &whole[at + 1..]].concat();
    for (bytes, cause) in [
        (changed(0), "it is not a file that"),
        (changed(16), "it has format 2"),
        (changed(whole.len() - 40), "it is damaged at byte"),
        (whole[..whole.len() - 21].into(), "it was cut short after 1500 keys"),
        (whole.repeat(2), "it is damaged at byte"),
    ] {
        fs::write(&file, bytes).unwrap();
        let error = transfer("import", &file, &router, &[]).failure();
        assert!(error.contains(cause), "{cause}: {error}");
    }
    assert_eq!(call(&map, "DBSIZE").await, Ok(0));
    fs::write(&file, whole).unwrap();
    assert!(transfer("import", &file, &router, &[]).success().contains("Compared 1500 keys"));
    assert_eq!(records().await, before);
}
