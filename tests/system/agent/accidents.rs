//! What operators and machines do to agents.

use std::fs;

use shardmap::engine::Span;

use super::*;

#[tokio::test]
async fn an_agent_on_the_wrong_folder_stops_its_service_until_it_is_put_right_or_recovered() {
    let mut cluster = Cluster::of_two_shards().await;
    let (own, aside) = (cluster.state("a"), cluster.state("aside"));
    let is_stalled =
        |status: &Status| status.condition(Condition::STALLED).unwrap().reason == "StoreMissing";
    for is_found_again in [true, false] {
        cluster.agents[0].process = None;
        fs::rename(&own, &aside).unwrap();
        cluster.agents[0].restart();
        cluster.ns.status_where("m", is_stalled).await;
        cluster.served_by("-b").await;
        assert_eq!(cluster.agents[0].get("/v1/assignment").await.1["ranges"], json!([]));

        if is_found_again {
            cluster.agents[0].process = None;
            fs::remove_dir_all(&own).and_then(|()| fs::rename(&aside, &own)).unwrap();
            cluster.agents[0].restart();
        } else {
            assert!(cluster.shardmap(&["recover", "m", "--yes"]).contains("0..9"));
        }
        cluster.served_by("ab").await;
        cluster.ns.ready("m").await;
    }
    assert!(
        !cluster.all.take_calls().iter().any(|call| ["copy", "release"].contains(&&*call.hook))
    );
}

#[tokio::test]
async fn an_agent_on_a_copy_of_the_folder_starts_no_second_service_and_gives_way() {
    let cluster = Cluster::of_two_shards().await;
    let (copy, twin) = (cluster.state("copy"), cluster.all.start("twin"));
    fs::create_dir(&copy).unwrap();
    fs::copy(cluster.state("a").join("agent.json"), copy.join("agent.json")).unwrap();
    let mut second = Agent::of(&cluster.ns, "a", twin.port, twin.port, &copy).process.unwrap();
    let owner = cluster.agents[1].get_where("/v1/owners?position=0", |it| {
        let address = it["owners"][0]["address"].as_str().unwrap_or_default();
        assert!(!address.ends_with(&format!(":{}", twin.port)), "others are sent to the copy");
        second.log().contains("correct --name")
    });
    owner.await;
    assert!(!second.exit().await.success());
    assert_eq!(cluster.all.take_story(), [format!("twin freeze {} -", Span::ALL)]);
    cluster.served_by("ab").await;
}

#[tokio::test]
async fn a_map_that_is_made_again_before_the_target_has_activated_finishes_the_handover() {
    let cluster = Cluster::of_two_shards().await;
    cluster.services[2].answer("activate", 500, "not yet");
    cluster.ns.put("m", &pinned("cb")).await;
    cluster.says("not yet").await;

    cluster.ns.kubectl(&["delete", "shardmap", "m"]).success();
    cluster.ns.put("m", &pinned("cb")).await;
    cluster.ns.status_where("m", |status| status.adopted.is_some()).await;
    cluster.served_by("-b").await;
    cluster.all.take_calls();
    cluster.services[2].mend();
    cluster.ns.ready("m").await;
    assert_eq!(cluster.all.take_story(), ["c activate 0..9 a", "a release 0..9 c"]);
}

#[tokio::test]
async fn the_ranges_of_a_lost_stateless_node_go_to_others_until_it_is_back() {
    let mut spec = pinned("abca");
    spec["migration"]["stateless"] = true.into();
    let mut cluster = Cluster::start(&spec).await;
    cluster.agents[0].process = None;
    cluster.services[0].die();
    cluster.shardmap(&["declare-lost", "m", "a"]);
    cluster.served_by("bbcc").await;
    cluster.agents[1]
        .get_where("/v1/owners?position=30", |it| it["owners"][0]["name"] == "c")
        .await;

    cluster.says("a is lost: start it again").await;
    let described = cluster.ns.kubectl(&["describe", "shardmap", "m"]).success();
    for talk in ["DataLost", "last copy", "recover", "discard"] {
        assert!(!described.contains(talk), "{described}");
    }
    cluster.agents[0].restart();
    cluster.served_by("abca").await;
    cluster.ns.ready("m").await;
}

#[tokio::test]
async fn an_agent_refuses_a_map_or_a_folder_that_it_cannot_use_and_a_node_refuses_its_map() {
    let (ns, folder) = (Namespace::new().await, TempDir::new().unwrap());
    let refusal = |args: &str| {
        let args = format!("{args} --map=m --listen=127.0.0.1:0");
        run(&mut ns.shardmap(&Vec::from_iter(args.split(' '))), "").failure()
    };
    let agent = |flags: &str| {
        refusal(&format!("agent --name=a --state={} {flags}", folder.path().display()))
    };
    let sound = "--hooks=http://127.0.0.1:1 --advertise=a:1";
    ns.put("m", &json!({"migration": {"mode": "Acknowledged"}})).await;
    assert!(agent(sound).contains("migration.handover Exclusive"));
    assert!(agent("--hooks=https://127.0.0.1:1 --advertise=a:1").contains("invalid --hooks"));
    assert!(agent("--hooks=http://127.0.0.1:1 --advertise=0.0.0.0:1").contains("cannot connect"));
    assert!(agent("--hooks=http://127.0.0.1:1").contains("--advertise"));

    ns.kubectl(&["delete", "shardmap", "m"]).success();
    ns.put("m", &pinned("a")).await;
    assert!(refusal("router").contains("handover is Exclusive"));
    let store = folder.path().join("store");
    assert!(
        refusal(&format!("node --name=a --store={}", store.display())).contains("shardmap agent")
    );

    let first = Agent::of(&ns, "a", 1, 1, folder.path());
    first.get("/v1/assignment").await;
    assert!(agent(sound).contains("another agent is using it"));
    drop(first);
    let file = folder.path().join("agent.json");
    let later =
        fs::read_to_string(&file).unwrap().replace(r#""formatVersion":1"#, r#""formatVersion":2"#);
    for (content, cause) in [(&*later, "a later release"), ("{", "is damaged")] {
        fs::write(&file, content).unwrap();
        assert!(agent(sound).contains(cause));
        assert_eq!(fs::read_to_string(&file).unwrap(), content);
    }
}
