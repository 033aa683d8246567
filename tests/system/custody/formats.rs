//! A status that something other than this controller wrote.

use super::*;

fn patch_status(deployment: &Deployment, path: &str, value: Value) {
    let patch = json!([{"op": "add", "path": format!("/status/{path}"), "value": value}]);
    let map = ["patch", "shardmap", MAP, "--subresource=status", "--type=json", "-p"];
    deployment.namespace.kubectl(&[&map[..], &[&patch.to_string()]].concat()).success();
}

#[tokio::test]
async fn nobody_acts_on_owners_that_were_edited_by_hand() {
    let shard = json!({"id": "all", "start": 0, "end": u32::MAX, "owners": ["store-0"]});
    let spare = json!({"id": "spare", "start": 0, "end": 0, "owners": ["store-1"]});
    let spec = json!({"placement": "HashRange", "limit": 2, "shards": [shard, spare]});
    let mut deployment = Deployment::start(StoreKind::Folder, 2, &spec).await;
    let client = deployment.routers[0].client().await;
    fill(&client, KEYS).await;

    patch_status(&deployment, "shards/0/owners", json!(["store-1"]));
    deployment.stalled("LayoutEdited").await;
    deployment.start_nodes().await;
    assert_filled(&client, KEYS).await;
    assert_eq!(count_errors(&deployment.hasty_client().await).await, KEYS);

    patch_status(&deployment, "shards/0/owners", json!(["store-0"]));
    assert_eq!(deployment.namespace.ready(MAP).await.sequence, 8);
    assert_filled(&deployment.patient_client().await, KEYS).await;
}

#[tokio::test]
async fn members_report_the_format_that_they_read_and_the_controller_writes_the_lowest() {
    let (mut deployment, client) = Deployment::filled(Kind::Folder, 1, 1).await;
    let readable = deployment.report_where(0, |_| true).await.format_version;
    assert_eq!((readable, deployment.status().await.format_version), (4, 1));

    deployment.controller = None;
    patch_status(&deployment, "formatVersion", json!(readable + 1));
    let objects =
        |report: &Report| report.message.as_ref().is_some_and(|it| it.contains("upgrade"));
    deployment.report_where(0, objects).await;
    patch_status(&deployment, "formatVersion", json!(readable));
    assert_filled(&client, KEYS).await;

    deployment.controller = Some(deployment.namespace.controller());
    deployment.namespace.status_where(MAP, |status| status.format_version == 1).await;
}
