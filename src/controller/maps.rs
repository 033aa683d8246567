//! Reads ShardMaps and writes their status.

use kube::api::{GetParams, ObjectMeta, PartialObjectMeta, PostParams};
use kube::core::Request;
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;

use super::NAME;
use crate::{api::ShardMap, engine::status::Status};

/// Only metadata is watched, so memory does not grow with the size of the maps at rest.
pub(super) type MapMetadata = PartialObjectMeta<ShardMap>;

const ONLY_METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

pub(super) fn api(client: &Client, map: &impl Resource) -> Api<ShardMap> {
    Api::namespaced(client.clone(), &map.namespace().unwrap_or_default())
}

/// The map as it is stored, so that it can be weighed before it is parsed.
pub(super) async fn read_json(client: &Client, map: &MapMetadata) -> kube::Result<Option<Vec<u8>>> {
    let request = requests(&map.metadata).get(&map.name_any(), &GetParams::default());
    match client.request_text(request.map_err(kube::Error::BuildRequest)?).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
        json => Ok(Some(json?.into_bytes())),
    }
}

fn requests(map: &ObjectMeta) -> Request {
    Request::new(ShardMap::url_path(&(), map.namespace.as_deref()))
}

/// Whether nobody has written the map since it was read. Check this before deleting anything that
/// the map does not need: the controller may have been suspended, and its copy be old.
pub(super) async fn is_current(client: &Client, map: &ShardMap) -> kube::Result<bool> {
    let latest = api(client, map).get_metadata_opt(&map.name_any()).await?;
    Ok(latest.is_some_and(|latest| latest.resource_version() == map.resource_version()))
}

/// A request that replaces the status, unless the map has changed since it was read.
///
/// The API server spends most of a large write on parsing and printing, so the spec, which it
/// would ignore, is not sent, and nothing but metadata is asked back.
pub(super) fn status_update(
    metadata: &ObjectMeta,
    status: &Status,
) -> kube::Result<http::Request<Vec<u8>>> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Update<'a> {
        api_version: &'a str,
        kind: &'a str,
        metadata: &'a ObjectMeta,
        status: &'a Status,
    }

    let (api_version, kind) = (&ShardMap::api_version(&()), &ShardMap::kind(&()));
    let body = serde_json::to_vec(&Update { api_version, kind, metadata, status })
        .map_err(kube::Error::SerdeError)?;
    let name = metadata.name.as_deref().unwrap_or_default();
    let mut request = requests(metadata)
        .replace_subresource("status", name, &as_controller(), body)
        .map_err(kube::Error::BuildRequest)?;
    request.headers_mut().insert("accept", ONLY_METADATA.parse().expect("it is ASCII"));
    Ok(request)
}

pub(super) fn as_controller() -> PostParams {
    PostParams { field_manager: Some(NAME.to_owned()), ..PostParams::default() }
}

/// The room that the spec and the metadata take in etcd.
pub(super) fn size_without_status(map: &ShardMap) -> usize {
    // The API server fills in the weights that we leave out.
    let nodes = map.spec.ring.as_ref().map_or(0, |ring| ring.nodes.len());
    let json = serde_json::to_vec(&(&map.metadata, &map.spec)).map_or(0, |json| json.len());
    json + nodes * r#","weight":100"#.len()
}
