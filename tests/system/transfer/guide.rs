//! The commands of `docs/do/import.md`, under an application that never stops trying to write.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use itertools::Itertools;

use super::*;
use crate::docs::page;
use crate::harness::{BINARY, valkey::twemproxy};

const KEYS: usize = 300;

/// Counts up, and now and then deletes. It knows what each key must hold from the acknowledgements.
#[derive(Default)]
struct Application {
    /// 0 once it is to stop.
    port: AtomicU16,
    acknowledged: AtomicUsize,
    refused: AtomicUsize,
}

impl Application {
    async fn run(&self) -> [u64; KEYS] {
        let (mut counts, mut client) = ([0; KEYS], None);
        for turn in 0.. {
            let port = self.port.load(Relaxed);
            if port == 0 {
                break;
            } else if client.as_ref().is_none_or(|(at, _)| *at != port) {
                client = Some((port, plain_client(port).await));
            }
            let (key, deletes) = (turn % KEYS, turn % 7 == 0);
            let line = format!("{} key-{key}", if deletes { "DEL" } else { "INCR" });
            match call::<u64>(&client.as_ref().unwrap().1, &line).await {
                Ok(reply) => {
                    assert_eq!(
                        reply,
                        if deletes { counts[key].min(1) } else { counts[key] + 1 },
                        "{line}"
                    );
                    counts[key] = if deletes { 0 } else { reply };
                    self.acknowledged.fetch_add(1, Relaxed)
                }
                Err(error) if error.code().is_some() => self.refused.fetch_add(1, Relaxed),
                Err(error) => panic!("{line}: {error}"),
            };
            tokio::time::sleep(Duration::from_millis(turn as u64 % 8 / 7)).await;
        }
        counts
    }

    async fn goes_on(&self, count: &AtomicUsize, more: usize) {
        let wanted = count.load(Relaxed) + more;
        eventually("the application", async || (count.load(Relaxed) > wanted).then_some(())).await;
    }

    async fn switch_to(&self, port: u16) {
        self.port.store(port, Relaxed);
        self.goes_on(&self.acknowledged, KEYS + 50).await;
    }
}

/// twemproxy hangs up on the `CLIENT` command.
async fn plain_client(port: u16) -> MultiplexedConnection {
    let server = redis::IntoConnectionInfo::into_connection_info(("127.0.0.1", port)).unwrap();
    let settings = server.redis_settings().clone().set_skip_set_lib_name();
    let server = server.set_redis_settings(settings);
    eventually("a connection", async || connect(server.clone()).await.ok()).await
}

#[tokio::test]
async fn an_application_moves_from_twemproxy_and_back_and_loses_no_write() {
    let mut deployment = replicated(StoreKind::Valkey, 2).await;
    let read_only = deployment.add_router(&["--forbid", "writes"]).await.port;
    let servers = [Valkey::start(&[]).await, Valkey::start(&[]).await, Valkey::start(&[]).await];
    let (proxy, _proxy) = twemproxy(&servers, &deployment.path("twemproxy.yaml")).await;

    let guide = page("do/import.md");
    let mut blocks = guide.split("```sh\n").skip(2).map(|rest| rest.split("```").next().unwrap());
    let mut step = async |router: u16| {
        let folder = Path::new(BINARY).parent().unwrap().display();
        let mut shell = Command::new("bash");
        shell.args(["-euc", blocks.next().unwrap()]);
        shell.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
        shell.env("OLD", servers.iter().map(Valkey::url).join(" "));
        shell.envs(
            [("PROXY", proxy), ("ROUTER", router)]
                .map(|(name, port)| (name, format!("redis://127.0.0.1:{port}"))),
        );
        let mut process = Process::spawn(&mut shell);
        assert!(process.exit().await.success());
        process.log()
    };
    let (application, router) =
        (Application { port: proxy.into(), ..Application::default() }, deployment.routers[0].port);
    let operator = async {
        application.switch_to(proxy).await;
        step(router).await;
        application.switch_to(proxy).await;
        step(router).await;
        application.goes_on(&application.refused, 10).await;
        assert!(step(router).await.contains("that no source has any more"));
        application.switch_to(router).await;

        application.port.store(read_only, Relaxed);
        application.goes_on(&application.refused, 10).await;
        step(read_only).await;
        step(read_only).await;
        application.switch_to(proxy).await;
        application.port.store(0, Relaxed);
    };
    let (counts, ()) = tokio::join!(application.run(), operator);
    let found = call_all::<Option<u64>>(
        &plain_client(proxy).await,
        (0..KEYS).map(|n| format!("GET key-{n}")),
    )
    .await;
    assert_eq!(found, counts.map(|count| Some(count).filter(|&it| it > 0)));
    assert_eq!(blocks.next(), None);
}
