//! The ShardMap resource: the engine's spec and status under Kubernetes metadata.

use kube::Resource;
use kube::api::ObjectMeta;
use serde::ser::SerializeStruct;
use serde::{Deserialize, Serialize, Serializer};

use super::crd;
use crate::engine::{spec::Spec, status::Status};

/// Which keys live where.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Resource)]
#[resource(inherit = crd::Definition)]
pub struct ShardMap {
    /// The name, namespace, UID and versions.
    pub metadata: ObjectMeta,
    /// What the user asks for.
    pub spec: Spec,
    /// What is in force. Until the controller has seen the map, `observedGeneration` is -1.
    pub status: Option<Status>,
}

impl ShardMap {
    /// A map with no status.
    pub fn new(name: &str, spec: Spec) -> Self {
        let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
        Self { metadata, spec, status: None }
    }
}

impl Serialize for ShardMap {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let fields = 4 + usize::from(self.status.is_some());
        let mut object = serializer.serialize_struct("ShardMap", fields)?;
        object.serialize_field("apiVersion", &Self::api_version(&()))?;
        object.serialize_field("kind", &Self::kind(&()))?;
        object.serialize_field("metadata", &self.metadata)?;
        object.serialize_field("spec", &self.spec)?;
        if let Some(status) = &self.status {
            object.serialize_field("status", status)?;
        }
        object.end()
    }
}
