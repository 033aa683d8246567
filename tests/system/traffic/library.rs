//! The router inside another program.

use std::time::Duration;

use shardmap::router::{Config, Error, PutOptions, Router};

use super::*;

#[tokio::test]
async fn a_key_is_put_at_a_position_found_by_its_filter_and_deleted() {
    let deployment = Deployment::start(StoreKind::Folder, 1, &explicit_map(3)).await;
    let client = deployment.namespace.client.clone();
    let router = Router::connect(Config::new(MAP), client).await.unwrap();
    let at = |position| PutOptions::default().at(position);
    let readable = async || router.get("a").await.ok();
    assert_eq!(eventually("the node's address", readable).await, None);

    assert_eq!(router.put("a", "1", PutOptions::default()).await, Err(Error::NeedsPosition));
    router.put("a", "1", at(2)).await.unwrap();
    router.put("a", "2", at(0).expiring_in(Duration::from_secs(999))).await.unwrap();
    let record = router.get("a").await.unwrap().unwrap();
    assert_eq!((record.position, record.value), (2, Some("2".into())));
    assert!(record.expires_at.is_some());

    let is_narrow = async || (router.shards_for("a").unwrap() == ["s2"]).then_some(());
    eventually("the filters to rule out the other shards", is_narrow).await;
    let (node, finding) = router.explain("a").await.unwrap().nodes.remove(0);
    assert_eq!(format!("{node}: {}", finding.unwrap()), "store-0: stored at 2, filter says maybe");

    assert_eq!((router.delete("a").await, router.delete("a").await), (Ok(true), Ok(false)));
    assert_eq!(call(&deployment.routers[0].client().await, "GET a").await, Ok(None::<u64>));
    router.close().await;
}
