//! Prints a changed manifest so that its diff in Git shows the change and nothing else.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use serde_json::{Map, Value};
use serde_saphyr::FlowMap;
use shardmap::engine::spec::Spec;

use super::tree::Node;
use super::{Manifest, strict};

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

fn write_entry(yaml: &mut String, indent: usize, key: &str, value: &Value) -> Result<()> {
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
fn flow(value: &Value) -> Result<String> {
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

/// Replaces whole lines of a file, which it counts from 0.
struct Editor<'a> {
    lines: Vec<&'a str>,
    newline: &'static str,
    edits: Vec<(Range<usize>, String)>,
}

impl<'a> Editor<'a> {
    fn new(text: &'a str) -> Self {
        let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
        Self { lines: text.lines().collect(), newline, edits: Vec::new() }
    }

    /// Turns the block map `node`, which reads as `old`, into `new`.
    fn update(
        &mut self,
        node: &Node,
        old: &Map<String, Value>,
        new: &Map<String, Value>,
    ) -> Option<()> {
        let (last_key, _) = node.entries().last()?;
        let indent = self.indent_of(last_key)?;
        for key in old.keys().filter(|key| !new.contains_key(*key)) {
            self.edits.push((self.entry_lines(&node.entry(key)?.0)?, String::new()));
        }
        for (name, value) in new.iter().filter(|&(key, value)| old.get(key) != Some(value)) {
            let Some((key, written)) = node.entry(name) else {
                let end = self.entry_lines(last_key)?.end;
                self.replace(end..end, indent, name, value)?;
                continue;
            };
            let is_block = written.line > key.line;
            match (old.get(name), value) {
                (Some(Value::Object(old)), Value::Object(new)) if is_block => {
                    self.update(written, old, new)?;
                }
                (Some(Value::Array(old)), Value::Array(new)) if is_block => {
                    self.update_list(self.entry_lines(key)?, written, old, new)?;
                }
                _ => self.replace(self.entry_lines(key)?, indent, name, value)?,
            }
        }
        Some(())
    }

    /// An item that stays keeps its lines, and the comments above them.
    fn update_list(
        &mut self,
        entry: Range<usize>,
        node: &Node,
        old: &[Value],
        new: &[Value],
    ) -> Option<()> {
        let dash = self.lines.get(node.items().first()?.line - 1)?.find("- ")?;
        let ends: Vec<usize> =
            node.items().iter().map(|item| self.block_end(item.line, dash, false)).collect();
        let starts = std::iter::once(entry.start + 1).chain(ends.iter().copied());
        let written = old.iter().zip(starts.zip(&ends)).into_group_map();

        let mut text = String::new();
        for item in new {
            match written.get(item).map(|same| same[0]) {
                Some((start, &end)) => text += &self.lines.get(start..end)?.join("\n"),
                None => text += &format!("{}- {}", " ".repeat(dash), flow(item).ok()?),
            }
            text.push('\n');
        }
        self.edits.push((entry.start + 1..entry.end, text));
        Some(())
    }

    fn replace(
        &mut self,
        lines: Range<usize>,
        indent: usize,
        key: &str,
        value: &Value,
    ) -> Option<()> {
        let mut text = String::new();
        write_entry(&mut text, indent, key, value).ok()?;
        self.edits.push((lines, text));
        Some(())
    }

    /// `None` unless `key` starts its line.
    fn indent_of(&self, key: &Node) -> Option<usize> {
        Some(indent(self.lines.get(key.line.checked_sub(1)?)?))
            .filter(|indent| indent + 1 == key.column)
    }

    fn entry_lines(&self, key: &Node) -> Option<Range<usize>> {
        let indent = self.indent_of(key)?;
        Some(key.line - 1..self.block_end(key.line, indent, true))
    }

    /// The end of the lines from `start` on that are indented beyond `margin`. Under a key, the
    /// dashes of a list may stand at the margin itself.
    fn block_end(&self, start: usize, margin: usize, is_under_key: bool) -> usize {
        let is_inside = |line: &str| {
            indent(line) > margin
                || (is_under_key
                    && line
                        .get(margin..)
                        .is_some_and(|rest| indent(line) == margin && rest.starts_with("- ")))
        };
        let content = self
            .lines
            .iter()
            .enumerate()
            .skip(start)
            .filter(|(_, line)| !is_blank_or_comment(line));
        content.take_while(|(_, line)| is_inside(line)).last().map_or(start, |(last, _)| last + 1)
    }

    fn finish(mut self) -> String {
        self.edits.sort_by_key(|(lines, _)| lines.start);
        let mut text = String::new();
        let mut next = 0;
        let end = (self.lines.len()..self.lines.len(), String::new());
        for (lines, replacement) in self.edits.iter().chain([&end]) {
            for line in self.lines.iter().take(lines.start).skip(next) {
                text.extend([line, "\n"]);
            }
            text += replacement;
            next = lines.end;
        }
        text.replace('\n', self.newline)
    }
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

fn is_blank_or_comment(line: &str) -> bool {
    line.trim_start().chars().next().is_none_or(|first| first == '#')
}
