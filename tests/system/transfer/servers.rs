//! From Valkey and to it.

use super::*;

#[tokio::test]
async fn an_import_keeps_ttls_and_bytes_spares_what_clients_wrote_and_names_what_it_leaves_out() {
    let deployment = Deployment::start(StoreKind::Folder, 2, &ring_map(2, 2)).await;
    let valkey = Valkey::start(&[]).await;
    let (source, map) =
        (connect(valkey.url()).await.unwrap(), deployment.routers[0].client().await);
    fill(&source, 3000).await;
    send(&source, &[&b"SET"[..], b"\0\xff\r\n", &[0xfe; 1 << 20], b"EX", b"5000"]).await;
    send(&source, &["SET", "", ""]).await;
    let mut expected = contents(&source).await;
    let odd = ["HSET h\x1b a b", "RPUSH list a", "SETRANGE huge 1048576 x"];
    call_all::<()>(&source, odd.map(String::from)).await;
    call_all::<()>(&map, ["SET key-1 newer", "DEL key-2"].map(String::from)).await;
    expected.insert("key-1".into(), ("newer".into(), false));
    expected.remove(&b"key-2"[..]);

    let (from, to, checkpoint) = (valkey.url(), url(&deployment), deployment.path("checkpoint"));
    let checkpoint = checkpoint.to_str().unwrap();
    cut_short("import", &from, &to, checkpoint).await;
    let Ran { status, stdout, stderr } =
        transfer("import", &from, &to, &["--checkpoint", checkpoint]);
    assert!(!status.success() && stderr.contains("add --skip-other-types"), "{stderr}");
    assert!(stderr.starts_with("Going on after "), "{stderr}");
    for line in [
        "Copied 3000 keys",
        "Left 2 keys as the target's clients had written",
        r#"Left out 1 key of the type hash: "h\x1b"."#,
        r#"Left out 1 key beyond the size limits: "huge"."#,
        "Compared 3002 keys, and found no difference.",
    ] {
        assert!(stdout.contains(line), "{line}\n{stdout}");
    }
    assert!(contents(&map).await == expected);
    let ttl = send(&map, &[&b"TTL"[..], b"\0\xff\r\n"]).await;
    assert!(matches!(ttl, redis::Value::Int(4800..=5001)), "{ttl:?}");

    // A flush lets an import start over, even one that was cut short.
    call::<()>(&map, "FLUSHDB").await.unwrap();
    cut_short("import", &from, &to, checkpoint).await;
    call::<()>(&map, "FLUSHDB").await.unwrap();
    let flags = ["--skip-other-types", "--skip-oversized", "-ojson", "--checkpoint", checkpoint];
    let again = transfer("import", &from, &to, &flags);
    assert!(again.stderr.starts_with("Starting over"), "{}", again.stderr);
    assert!(again.success().contains(r#""copied": 3001"#));

    let alike = transfer("export", &to, &from, &[]).success();
    assert!(alike.starts_with("Copied 3001 keys"), "{alike}");
    call::<()>(&map, "SET key-1 newer").await.unwrap();
    assert!(transfer("export", &to, &from, &[]).failure().contains("empty it first"));
    assert_eq!(call(&source, "GET key-1").await, Ok(1));
    // A target that was emptied since the kill gets every key again.
    call::<()>(&source, "FLUSHDB").await.unwrap();
    cut_short("export", &to, &from, checkpoint).await;
    call::<()>(&source, "FLUSHDB").await.unwrap();
    transfer("export", &to, &from, &["--checkpoint", checkpoint]).success();
    assert!(contents(&source).await == contents(&map).await);

    assert!(transfer("export", &to, "host:6379", &[]).failure().contains("must be redis://host"));
    let clash = transfer("export", &to, checkpoint, &["--checkpoint", checkpoint]);
    assert!(clash.failure().contains("--checkpoint must differ"));
    call::<()>(&source, "FLUSHDB").await.unwrap();
    assert!(transfer("import", &from, &to, &["--prune"]).failure().contains("has no keys"));
    call::<()>(&source, "CONFIG SET requirepass other").await.unwrap();
    assert!(transfer("import", &from, &to, &[]).failure().contains("needs --password-file"));
    call::<()>(&source, "ACL SETUSER default nopass").await.unwrap();

    let secret = from.replace("//", "//:hunter2@");
    let swapped = transfer("import", &to, &secret, &[]).failure();
    assert!(!swapped.contains("hunter2"), "{swapped}");
    assert!(transfer("import", &to, &from, &[]).failure().contains("must be a shardmap router"));
}

#[tokio::test]
async fn a_write_that_races_an_import_wins_and_a_source_that_changes_fails_the_comparison() {
    let (deployment, valkey) = (replicated(StoreKind::Valkey, 2).await, Valkey::start(&[]).await);
    let (source, map) =
        (connect(valkey.url()).await.unwrap(), deployment.routers[1].client().await);
    fill(&source, 2000).await;
    let args = [
        "import",
        "--from",
        &valkey.url(),
        "--to",
        &url(&deployment),
        "--max-keys-per-second=2000",
    ];
    let mut import = Process::spawn(&mut shardmap(&args));
    let mut written = 0;
    while import.is_running() {
        if written < 1000 {
            let [set, delete] = [written, 1000 + written].map(|n| format!("key-{n}"));
            call_all::<()>(&map, [format!("SET {set} newer"), format!("DEL {delete}")]).await;
            written += 1;
        }
        call::<()>(&source, "INCR restless").await.unwrap();
    }
    assert!(!import.exit().await.success());
    assert!(import.log().contains(r#"Found a difference in 1 key and copied again: "restless""#));
    for (n, found) in call_all::<Option<String>>(&map, (0..2000).map(|n| format!("GET key-{n}")))
        .await
        .iter()
        .enumerate()
    {
        let expected = if n % 1000 < written {
            (n < 1000).then(|| "newer".into())
        } else {
            Some(n.to_string())
        };
        assert_eq!(*found, expected, "key-{n}");
    }
}
