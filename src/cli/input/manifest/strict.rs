//! Reads a document as kubectl and the API server would, or says why they would not.
//!
//! serde alone is more lenient: it skips unknown fields and takes a list for a struct.

use std::sync::LazyLock;

use itertools::Itertools;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::Deserialize;
use serde_json::{Map, Value};
use shardmap::engine::spec::Spec;

use super::error::FieldError;
use super::tree::{Node, Tree};
use super::{metadata, scalar};

/// The parts of a ShardMap that a user writes.
#[derive(Deserialize, JsonSchema)]
pub struct Document {
    pub metadata: ObjectMeta,
    pub spec: Spec,
}

static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    let settings = SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<Document>().to_value();
    for unchecked in ["apiVersion", "kind", "status"] {
        schema["properties"][unchecked] = Value::Bool(true);
    }
    schema
});

/// The JSON that kubectl would send for `node`, which was parsed from `text`.
pub fn to_json(node: &Node, text: &str) -> Result<Value, FieldError> {
    convert(node, &SCHEMA, "", text)
}

/// Reads `json` and checks everything that the API server would.
pub fn admit(json: &Value) -> Result<Document, FieldError> {
    for required in ["metadata", "spec"] {
        json.get(required).ok_or_else(|| FieldError::new(required, "is required"))?;
    }
    let document: Document = serde_path_to_error::deserialize(json)
        .map_err(|error| FieldError::new(error.path().to_string(), error.inner().to_string()))?;
    metadata::check(&document.metadata)?;
    document.spec.validate().map_err(|invalid| FieldError::new(invalid.field, invalid.problem))?;
    Ok(document)
}

fn convert(node: &Node, schema: &Value, field: &str, text: &str) -> Result<Value, FieldError> {
    let refuse = |problem| FieldError::new(field, problem);
    let value = match &node.tree {
        Tree::Scalar(value) => {
            scalar::as_kubectl_reads(value, node.spelling(text)).map_err(refuse)?
        }
        Tree::Map(entries) => Value::Object(object(entries, schema, field, text)?),
        Tree::List(items) => {
            let item =
                |(index, item)| convert(item, &schema["items"], &format!("{field}[{index}]"), text);
            items.iter().enumerate().map(item).try_collect()?
        }
    };
    check_type(&value, schema, node.spelling(text)).map_err(refuse)?;
    Ok(value)
}

fn object(
    entries: &[(Node, Node)],
    schema: &Value,
    parent: &str,
    text: &str,
) -> Result<Map<String, Value>, FieldError> {
    let mut object = Map::new();
    for (key, value) in entries {
        let name = key.as_str().unwrap_or_else(|| key.spelling(text));
        let field = if parent.is_empty() { name.to_owned() } else { format!("{parent}.{name}") };
        let schema = match schema["properties"].as_object() {
            Some(known) => {
                known.get(name).ok_or_else(|| FieldError::new(&field, unknown(name, known)))?
            }
            None => &schema["additionalProperties"],
        };
        let value = match value.tree {
            Tree::Scalar(Value::Null) => Value::Null,
            _ => convert(value, schema, &field, text)?,
        };
        if object.insert(name.to_owned(), value).is_some() {
            return Err(FieldError::new(field, "is given twice"));
        }
    }
    // A field that is left empty takes its default.
    object.retain(|_, value| !value.is_null());
    Ok(object)
}

fn unknown(name: &str, known: &Map<String, Value>) -> String {
    let likeness = |other: &&String| strsim::jaro(&name.to_lowercase(), &other.to_lowercase());
    match known.keys().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(closest) if likeness(&closest) > 0.8 => {
            format!("unknown field; did you mean {closest}?")
        }
        _ => format!("unknown field; the fields here are {}", known.keys().join(", ")),
    }
}

fn check_type(value: &Value, schema: &Value, spelling: &str) -> Result<(), String> {
    let found = match value {
        Value::Null => "nothing",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "text",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    };
    let wanted = match schema["type"].as_str() {
        Some("boolean") => "a boolean",
        Some("integer" | "number") => "a number",
        Some("string") => "text",
        Some("array") => "a list",
        Some("object") => "a map",
        _ => return Ok(()),
    };
    match value {
        _ if found == wanted => Ok(()),
        Value::Bool(_) | Value::Number(_) if wanted == "text" => {
            Err(format!("kubectl reads {spelling} as {found}; write \"{spelling}\""))
        }
        _ => Err(format!("must be {wanted}, not {found}")),
    }
}
