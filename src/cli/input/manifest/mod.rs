//! Users' manifests: read as kubectl and the API server would, and edited in place.

mod editor;
mod error;
mod metadata;
mod rewrite;
mod scalar;
mod strict;
mod tree;

use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use serde_json::Value;
use shardmap::api::ShardMap;
use shardmap::engine::{preview::Preview, spec::Spec, status::Status};

use self::error::FieldError;
pub use self::metadata::check_name;
pub use self::rewrite::to_yaml;
use self::strict::Document;
use self::tree::Node;
use super::Input;

/// One ShardMap of a file.
pub struct Manifest {
    pub metadata: ObjectMeta,
    pub spec: Spec,
    /// The document as the user wrote it, with no defaults.
    json: Value,
    node: Node,
    file: Rc<File>,
}

struct File {
    input: Input,
    text: String,
    /// How many objects it holds, of any kind.
    objects: usize,
}

impl Manifest {
    /// Every ShardMap in `input`. There is at least one.
    pub fn read_all(input: &Input) -> Result<Vec<Self>> {
        Self::all_in(input, input.read()?)
    }

    /// The ShardMap called `name`, or the only one.
    pub fn read_one(input: &Input, name: Option<&str>) -> Result<Self> {
        Self::one_in(input, input.read()?, name)
    }

    /// The same, for `text` that was read from `input`.
    pub fn one_in(input: &Input, text: String, name: Option<&str>) -> Result<Self> {
        let manifests = Self::all_in(input, text)?;
        let names = manifests.iter().map(Self::name).join(", ");
        let named = manifests.into_iter().filter(|map| name.is_none_or(|name| map.name() == name));
        named.exactly_one().map_err(|_| match name {
            Some(name) => {
                anyhow!("{input} must hold one ShardMap called {name}, but holds {names}")
            }
            None => anyhow!("{input} holds several ShardMaps ({names}); choose one with --name"),
        })
    }

    /// A ShardMap that spells out nothing but its name.
    pub fn blank(name: &str) -> Result<Self> {
        check_name(name).map_err(|problem| anyhow!("the name {problem}"))?;
        let mut json = serde_json::to_value(ShardMap::new(name, Spec::default()))?;
        json["spec"] = serde_json::json!({});
        Self::one_in(&Input::Stdin, json.to_string(), None)
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// The namespace, if the file gives one, and the name.
    fn identity(&self) -> (Option<&str>, &str) {
        (self.metadata.namespace.as_deref(), self.name())
    }

    /// Whether applying it would change `old`. A namespace that a file leaves out may be any.
    pub fn replaces(&self, old: &Self) -> bool {
        let namespaces = self.identity().0.zip(old.identity().0);
        self.name() == old.name() && namespaces.is_none_or(|(ours, theirs)| ours == theirs)
    }

    /// Fails if the API server would not let a map go from `old` to this.
    pub fn check_change_from(&self, old: &Spec) -> Result<()> {
        let allowed = self.spec.validate_change_from(old);
        allowed.map_err(|invalid| self.field_error(&invalid.field, &invalid.problem))
    }

    /// The status that came with it from a cluster, or else the one that its spec has at `now`.
    pub fn status(&self, now: Timestamp) -> Result<Status> {
        let written = self.json.get("status").map(serde_path_to_error::deserialize::<_, Status>);
        let written = written.transpose().map_err(|error| {
            self.field_error(&format!("status.{}", error.path()), &error.inner().to_string())
        })?;
        if let Some(status) = written.filter(|status| status.sequence > 0) {
            return Ok(status);
        }
        let preview = Preview::in_service(&self.spec, now);
        match preview.stall() {
            Some(stall) => Err(self.field_error("spec", &stall.message)),
            None => Ok(preview.settled),
        }
    }

    /// Whether [`status`](Self::status) has to guess which partitions there are, and where.
    pub fn is_bare_calendar(&self) -> bool {
        self.spec.partitions.is_some() && self.json["status"]["calendar"].is_null()
    }

    /// An error that points at `field` in the file.
    pub fn field_error(&self, field: &str, problem: &str) -> anyhow::Error {
        self.file.locate(&self.node, FieldError::new(field, problem))
    }

    fn all_in(input: &Input, text: String) -> Result<Vec<Self>> {
        let manifests = Self::parse(input, text)?;
        ensure!(!manifests.is_empty(), "{input} holds no document with `kind: ShardMap`");
        Ok(manifests)
    }

    fn parse(input: &Input, text: String) -> Result<Vec<Self>> {
        let documents = tree::parse(&text).with_context(|| format!("cannot read {input}"))?;
        let objects = documents.into_iter().flat_map(Node::into_objects).collect_vec();
        let file = Rc::new(File { input: input.clone(), text, objects: objects.len() });
        let maps = objects.into_iter().filter(is_shard_map);
        let manifests = maps.map(|node| match Self::check(&node, &file.text) {
            Ok((json, Document { metadata, spec })) => {
                Ok(Self { metadata, spec, json, node, file: file.clone() })
            }
            Err(error) => Err(file.locate(&node, error)),
        });
        let manifests: Vec<Self> = manifests.try_collect()?;
        if let Some((_, name)) = manifests.iter().map(Self::identity).duplicates().next() {
            bail!("{input} holds the ShardMap {name} twice");
        }
        Ok(manifests)
    }

    fn check(node: &Node, text: &str) -> Result<(Value, Document), FieldError> {
        let (api_version, kind) = (ShardMap::api_version(&()), ShardMap::kind(&()));
        for (field, expected) in [("apiVersion", api_version), ("kind", kind)] {
            if node.get(field).and_then(Node::as_str) != Some(&expected) {
                return Err(FieldError::new(field, format!("must be {expected}")));
            }
        }
        let json = strict::to_json(node, text)?;
        let document = strict::admit(&json)?;
        Ok((json, document))
    }
}

/// The spec of a document that the API server would take.
pub fn admit(document: &Value) -> Result<Spec> {
    Ok(strict::admit(document)?.spec)
}

impl File {
    fn locate(&self, document: &Node, error: FieldError) -> anyhow::Error {
        anyhow!("{}:{}: {error}", self.input, document.line_of(&error.field))
    }
}

/// Includes near misses, so that a typo fails a check instead of escaping it.
fn is_shard_map(object: &Node) -> bool {
    let field = |name| object.get(name).and_then(Node::as_str).unwrap_or_default();
    let is_our_group = field("apiVersion").split('/').next() == Some(&ShardMap::group(&()));
    field("kind").eq_ignore_ascii_case(&ShardMap::kind(&()))
        || (is_our_group && field("kind") != "ShardMember")
}
