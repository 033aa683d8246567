//! Prints a changed manifest so that its diff in Git shows the change and nothing else.

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use serde_json::Value;
use serde_saphyr::FlowMap;
use shardmap::engine::spec::Spec;

use super::{Manifest, editor::Editor, strict};
use crate::cli::output::note;

impl Manifest {
    /// The document with `spec` in place of its own. What did not change stays as it was written.
    pub fn edited(&self, spec: &Spec) -> Result<Value> {
        let (old, new) = (serde_json::to_value(&self.spec)?, serde_json::to_value(spec)?);
        let mut json = self.json.clone();
        json["spec"] = merged(&self.json["spec"], &old, &new);
        strict::admit(&json).context("the result would be refused")?;
        Ok(json)
    }

    /// The whole file with `spec` in place of this document's, comments and other documents kept.
    pub fn rewritten(&self, spec: &Spec) -> Result<String> {
        if *spec == self.spec {
            return Ok(self.file.text.clone());
        }
        let json = &self.edited(spec)?;
        if let Some(text) = self.spliced(json) {
            return Ok(text);
        }
        ensure!(
            self.file.objects == 1,
            "the ShardMap in {} is not in block style, so it cannot be changed among the file's \
             other objects; print it alone with -o yaml",
            self.file.input
        );
        if self.file.text.trim_start().starts_with('{') {
            return Ok(serde_json::to_string_pretty(json)? + "\n");
        }
        if self.file.text.contains('#') {
            note(
                "warning: comments are kept only where the spec is in block style, without anchors",
            );
        }
        to_yaml(json)
    }

    /// `None` if the lines to change are not in block style, as in JSON, or come from an anchor.
    fn spliced(&self, json: &Value) -> Option<String> {
        let mut editor = Editor::new(&self.file.text);
        editor.update(&self.node, self.json.as_object()?, json.as_object()?)?;
        let reread = Self::parse(&self.file.input, editor.finish()).ok()?;
        reread.iter().find(|map| map.json == *json).map(|map| map.file.text.clone())
    }
}

/// Applies the difference between `old` and `new`, which spell out defaults, to what was `written`.
fn merged(written: &Value, old: &Value, new: &Value) -> Value {
    match (old, new) {
        _ if old == new => written.clone(),
        (Value::Object(old), Value::Object(new)) => {
            let mut fields = written.as_object().cloned().unwrap_or_default();
            fields.retain(|key, _| new.contains_key(key) || !old.contains_key(key));
            for (key, value) in new.iter().filter(|&(key, value)| old.get(key) != Some(value)) {
                let old = old.get(key).unwrap_or(&Value::Null);
                fields.insert(key.clone(), merged(&written[key], old, value));
            }
            Value::Object(fields)
        }
        (Value::Array(old), Value::Array(new)) => {
            let written = old.iter().zip(written.as_array().into_iter().flatten()).into_group_map();
            new.iter().map(|item| written.get(item).map_or(item, |same| same[0]).clone()).collect()
        }
        _ => new.clone(),
    }
}

/// A whole document, with each item of a list on one line.
pub fn to_yaml(document: &Value) -> Result<String> {
    let mut yaml = String::new();
    for (key, value) in document.as_object().into_iter().flatten() {
        write_entry(&mut yaml, 0, key, value)?;
    }
    Ok(yaml)
}

pub(super) fn write_entry(
    yaml: &mut String,
    indent: usize,
    key: &str,
    value: &Value,
) -> Result<()> {
    let (margin, key) = (" ".repeat(indent), flow(&key.into())?);
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            *yaml += &format!("{margin}{key}:\n");
            for (key, value) in fields {
                write_entry(yaml, indent + 2, key, value)?;
            }
        }
        Value::Array(items) if !items.is_empty() => {
            *yaml += &format!("{margin}{key}:\n");
            for item in items {
                *yaml += &format!("{margin}  - {}\n", flow(item)?);
            }
        }
        _ => *yaml += &format!("{margin}{key}: {}\n", flow(value)?),
    }
    Ok(())
}

/// `value` on one line.
pub(super) fn flow(value: &Value) -> Result<String> {
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    let yaml = match value {
        Value::Array(_) => {
            serde_saphyr::to_string_with_options(&serde_saphyr::FlowSeq(value), options)
        }
        Value::Object(_) => serde_saphyr::to_string_with_options(&FlowMap(value), options),
        _ => serde_saphyr::to_string_with_options(value, options),
    };
    Ok(yaml?.trim_end().to_owned())
}
