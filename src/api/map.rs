//! The ShardMap resource: the engine's spec and status under Kubernetes metadata.

use kube::Resource;
use kube::api::ObjectMeta;
use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::Value;

use super::{ShardMember, crd};
use crate::engine::{
    spec::Spec,
    status::{FORMAT_VERSION, Status},
    usage::Profile,
};

/// Which keys live where.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Resource)]
#[resource(inherit = crd::Definition)]
pub struct ShardMap {
    /// The name, namespace, UID and versions.
    pub metadata: ObjectMeta,
    /// What the user asks for.
    pub spec: Spec,
    /// What is in force. Until the controller has seen the map, `observedGeneration` is -1.
    #[serde(default, deserialize_with = "status_of_any_format")]
    pub status: Option<Status>,
}

/// A later format may have steps or fields that this release cannot parse. Its version must still
/// get through, so that it is told apart from an outage.
fn status_of_any_format<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Status>, D::Error> {
    let Some(stored) = Option::<Value>::deserialize(from)? else { return Ok(None) };
    let version = stored["formatVersion"].as_u64().map(|n| n.try_into().unwrap_or(u32::MAX));
    match (serde_json::from_value(stored), version) {
        (Err(_), Some(format_version)) if format_version > FORMAT_VERSION => {
            Ok(Some(Status { format_version, ..Status::default() }))
        }
        (status, _) => status.map(Some).map_err(D::Error::custom),
    }
}

impl ShardMap {
    /// A map with no status.
    pub fn new(name: &str, spec: Spec) -> Self {
        let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
        Self { metadata, spec, status: None }
    }

    /// What its `members` have measured.
    #[doc(hidden)]
    pub fn profile(&self, members: &[ShardMember]) -> Profile {
        let Some((uid, status)) = self.metadata.uid.as_ref().zip(self.status.as_ref()) else {
            return Profile::default();
        };
        Profile::of(uid, status, members.iter().filter_map(ShardMember::report))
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
