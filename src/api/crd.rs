//! The CustomResourceDefinitions.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::ShardMember;
use crate::engine::{spec::Spec, status::Status};

// kube derives a resource from its spec, and the engine's spec must build without kube.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "shardmap.dev",
    version = "v1alpha1",
    kind = "ShardMap",
    root = "Definition",
    doc = "Which keys live where. Changing the spec starts an ordered migration.",
    namespaced,
    status = "Status",
    shortname = "smap",
    scale(
        spec_replicas_path = ".spec.ring.statefulSet.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    printcolumn(name = "Placement", type_ = "string", json_path = ".spec.placement", priority = 1),
    printcolumn(name = "Mode", type_ = "string", json_path = ".spec.migration.mode", priority = 1),
    printcolumn(name = "Shards", type_ = "integer", json_path = ".status.shardsShown"),
    printcolumn(name = "Dropped", type_ = "integer", json_path = ".status.droppedCount"),
    printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.nodeCount"),
    printcolumn(
        name = "Sequence",
        type_ = "integer",
        json_path = ".status.sequence",
        priority = 1
    ),
    printcolumn(name = "Step", type_ = "string", json_path = ".status.migration.step"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].status"#
    ),
    printcolumn(
        name = "Degraded",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Degraded")].status"#
    ),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].message"#
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(transparent)]
pub struct DefinitionSpec(Spec);

/// The definitions of ShardMap and ShardMember.
pub fn crds() -> [CustomResourceDefinition; 2] {
    let mut crds = [Definition::crd(), ShardMember::crd()];
    crds.iter_mut().filter_map(root_schema).for_each(polish);
    let status =
        root_schema(&mut crds[0]).and_then(|map| map.properties.as_mut()?.get_mut("status"));
    // Flux and `helm --wait` take an object with no status for healthy.
    status.expect("a ShardMap has a status").default =
        Some(JSON(json!({"observedGeneration": -1})));
    crds
}

fn root_schema(crd: &mut CustomResourceDefinition) -> Option<&mut JSONSchemaProps> {
    crd.spec.versions.first_mut()?.schema.as_mut()?.open_api_v3_schema.as_mut()
}

/// `kubectl explain` wraps lines itself, and Kubernetes knows no unsigned formats.
fn polish(schema: &mut JSONSchemaProps) {
    if let Some(description) = &mut schema.description {
        *description = description.replace('\n', " ");
    }
    if schema.type_.as_deref() == Some("integer") {
        schema.format = Some("int64".to_owned());
    }
    schema.properties.iter_mut().flat_map(|fields| fields.values_mut()).for_each(polish);
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        polish(item);
    }
}
