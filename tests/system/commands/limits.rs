//! Transactions and scripts at their limits, and beyond them.

use super::*;
use crate::harness::eventually;

const UNCHANGED: &str = "ERR nothing was changed: ";

#[tokio::test]
async fn a_script_reaches_nothing_outside_and_changes_nothing_once_it_is_over_a_limit() {
    let deployment = replicated(StoreKind::Folder, 2).await;
    let client = deployment.routers[0].client().await;
    let run = async |body: &str| {
        let words = ["EVAL", &format!("redis.call('incr', KEYS[1]) {body}"), "1", "n"];
        let has_run = async || Some(text(&client, &words).await).filter(|it| !it.contains("stuck"));
        eventually("earlier scripts to end", has_run).await
    };
    for (body, limit) in [
        ("while true do end", "steps"),
        ("while true do pcall(function() while true do end end) end", "steps"),
        ("local function f() while true do end end while true do xpcall(f, f) end", "steps"),
        ("local s = 'x' while true do s = s .. s end", "memory"),
        ("local t = {} t[1] = t return t", "levels"),
        ("local t = {'x'} for i = 1, 30 do t = {t, t} end return t", "bytes"),
        ("string.find(('a'):rep(2000), 'a-a-a-a-a-b')", "steps"),
        ("for _ in (('^a'):rep(2000)):gmatch('^.*.*.*.*b') do end", "steps"),
        ("pcall(function() local s = 'x' while true do s = s .. s end end)", "memory"),
        ("table.insert({}, -2 ^ 28, 1)", "1s"),
    ] {
        let reply = run(body).await;
        // On a busy machine the time may run out first.
        let is_named = reply.contains(limit) || reply.ends_with("may take 1s");
        assert!(reply.starts_with(UNCHANGED) && is_named, "{body}: {reply}");
    }
    expect(&client, &[("EXISTS n", "0")]).await;

    let missing = ["os", "io", "require", "loadstring", "load", "dofile", "debug", "coroutine"];
    let missing = missing.map(|name| (format!("return {name}"), "nonexistent global"));
    let others = [
        ("string.find('a', ('a?'):rep(100000))", "a pattern may have"),
        ("local t = {} for i = 1, 30 do t = {t, t} end cjson.encode(t)", "Cannot serialise"),
        ("cjson.decode(('['):rep(100000))", "recursion limit"),
        ("local function f() return 1 + f() end f()", "stack overflow"),
        ("unpack({}, 0, 2 ^ 31 - 2)", "too many results"),
        ("unpack({}, 0, 2 ^ 31 - 1)", "32 bits"),
        ("redis.call('flushdb')", "not allowed from script"),
        (
            "local t = {} for i = 1, 7900 do t[i] = 'k' end redis.call('ping', unpack(t))",
            "wrong number",
        ),
    ];
    for (body, cause) in missing.into_iter().chain(others.map(|(body, it)| (body.into(), it))) {
        let reply = run(&body).await;
        assert!(reply.contains(cause), "{body}: {reply}");
    }
    // As in Valkey, an ordinary error does not undo what came before it.
    expect(&client, &[("GET n", "16"), ("EVAL \x1bLuaQ 0", "ERR Error compiling")]).await;
}

#[tokio::test]
async fn the_largest_values_pass_through_transactions_and_larger_ones_change_nothing() {
    let deployment = replicated(StoreKind::Folder, 2).await;
    let client = deployment.routers[0].client().await;
    let largest = "x".repeat(1 << 20);
    for n in 0..5 {
        expect(&client, &[(&format!("SETRANGE {{t}}{n} 1048575 x"), "1048576")]).await;
    }
    assert_eq!(text(&client, &["GETSET", "{t}0", &largest]).await.len(), largest.len());
    assert_eq!(text(&client, &["GETEX", "{t}0", "PERSIST"]).await, largest);
    let lengths: Vec<String> = call_all(&client, (0..5).map(|n| format!("GETEX {{t}}{n}"))).await;
    assert!(lengths.iter().all(|value| value.len() == largest.len()));
    expect(&client, &[("APPEND {t}0 x", "ERR string exceeds maximum allowed size")]).await;

    expect(&client, &[("MULTI", "OK")]).await;
    for n in 5..10 {
        expect(&client, &[(&format!("COPY {{t}}0 {{t}}{n}"), "QUEUED")]).await;
    }
    expect(&client, &[("EXEC", UNCHANGED), ("EXISTS {t}5 {t}9", "0")]).await;
    let keys = (0..1025).map(|n| format!("{{t}}{n}")).collect::<Vec<_>>().join(" ");
    expect(&client, &[(&format!("WATCH {keys}"), UNCHANGED), ("MULTI", "OK")]).await;
    let queued = async || text(&client, &["SET", "a", &largest]).await;
    while queued().await == "QUEUED" {}
    expect(&client, &[("EXEC", "EXECABORT"), ("EXISTS a", "0")]).await;

    // These took any keys before there were transactions.
    let five = "{t}0 {t}1 {t}2 {t}3 {t}4";
    assert_eq!(call::<Vec<String>>(&client, &format!("MGET {five}")).await.unwrap().len(), 5);
    expect(&client, &[(&format!("EXISTS {keys}"), "5"), (&format!("DEL {five}"), "5")]).await;
}
