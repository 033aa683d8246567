//! Changes the lines of a YAML file that must change, and keeps every comment.

use std::ops::Range;

use itertools::{Itertools, izip};
use serde::Deserialize;
use serde_json::{Map, Value};
use shardmap::engine::spec::{Bound, ShardSpec};

use super::rewrite::{flow, write_entry};
use super::tree::Node;

/// Replaces whole lines of a file, which it counts from 0.
pub struct Editor<'a> {
    lines: Vec<&'a str>,
    newline: &'static str,
    edits: Vec<(Range<usize>, String)>,
}

/// An item of a list, with the comments above it.
struct Item<'a> {
    value: &'a Value,
    node: &'a Node,
    lines: Range<usize>,
}

impl<'a> Editor<'a> {
    pub fn new(text: &'a str) -> Self {
        let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
        Self { lines: text.lines().collect(), newline, edits: Vec::new() }
    }

    /// Turns the block map `node`, which reads as `old`, into `new`.
    pub fn update(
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

    /// An item that stays keeps its lines, and one that changes keeps its comments. Those of a shard
    /// that goes are left above the one that takes its place.
    fn update_list(
        &mut self,
        entry: Range<usize>,
        node: &Node,
        old: &[Value],
        new: &[Value],
    ) -> Option<()> {
        let dash = self.lines.get(node.items().first()?.line - 1)?.find("- ")?;
        let ends = node.items().iter().map(|item| self.block_end(item.line, dash, false));
        let lines = std::iter::once(entry.start + 1)
            .chain(ends)
            .tuple_windows()
            .map(|(start, end)| start..end);
        let items =
            izip!(old, node.items(), lines).map(|(value, node, lines)| Item { value, node, lines });
        let mut written = items.into_group_map_by(|item| identity(item.value));
        let kept = new.iter().map(|value| written.get_mut(identity(value))?.pop()).collect_vec();
        let mut gone =
            written.into_values().flatten().sorted_by_key(|item| item.lines.start).collect_vec();

        let mut text = String::new();
        for (value, item) in new.iter().zip(kept) {
            let span = ShardSpec::deserialize(value).ok().map(|shard| shard.span());
            let is_inside = |item: &mut Item| {
                let start = Bound::deserialize(&item.value["start"]);
                span.zip(start.ok()).is_some_and(|(span, start)| span.contains(start.0))
            };
            for item in gone.extract_if(.., is_inside) {
                text += &self.comments(item.lines, dash)?;
            }
            text += &match item {
                Some(item) if item.value == value => self.verbatim(item.lines)?,
                Some(item) => self.changed_item(item, value, dash)?,
                None => format!("{}- {}\n", " ".repeat(dash), flow(value).ok()?),
            };
        }
        self.edits.push((entry.start + 1..entry.end, text));
        Some(())
    }

    fn changed_item(
        &self,
        Item { value: old, node, lines }: Item,
        new: &Value,
        dash: usize,
    ) -> Option<String> {
        let first = node.line - 1;
        let mut text = self.verbatim(lines.start..first)?;
        if self.lines.get(first)?.get(dash + 1..)?.trim_start().starts_with('{') {
            let line = format!("{}- {}", " ".repeat(dash), flow(new).ok()?);
            return Some(text + &self.in_place_of(first..lines.end, line, dash)?);
        }
        let keys = node.entries().iter().map(|(key, _)| key);
        let ends = keys.clone().skip(1).map(|key| key.line - 1).chain([lines.end]);
        let margin = keys.clone().next()?.column - 1;
        for (key, end) in keys.zip(ends) {
            let (name, lines) = (key.as_str()?, key.line - 1..end);
            text += &match new.get(name) {
                same if same == old.get(name) => self.verbatim(lines)?,
                None => self.comments(lines, margin)?,
                Some(value) => {
                    let lead = self.lines.get(lines.start)?.get(..margin)?;
                    self.in_place_of(lines, format!("{lead}{name}: {}", flow(value).ok()?), margin)?
                }
            };
        }
        for (name, value) in new.as_object()?.iter().filter(|(name, _)| old.get(name).is_none()) {
            text += &format!("{}{name}: {}\n", " ".repeat(margin), flow(value).ok()?);
        }
        Some(text)
    }

    fn verbatim(&self, lines: Range<usize>) -> Option<String> {
        Some(self.lines.get(lines)?.iter().flat_map(|line| [line, "\n"]).collect())
    }

    /// The comments of `lines`, each on a line of its own.
    fn comments(&self, lines: Range<usize>, margin: usize) -> Option<String> {
        let comments = self.lines.get(lines)?.iter().map(|line| comment(line).trim_start());
        Some(
            comments
                .filter(|it| !it.is_empty())
                .map(|it| format!("{}{it}\n", " ".repeat(margin)))
                .join(""),
        )
    }

    /// `line`, with the comments of the `lines` that it replaces.
    fn in_place_of(&self, lines: Range<usize>, line: String, margin: usize) -> Option<String> {
        let beside = comment(self.lines.get(lines.start)?);
        Some(format!("{line}{beside}\n{}", self.comments(lines.start + 1..lines.end, margin)?))
    }

    fn replace(
        &mut self,
        lines: Range<usize>,
        indent: usize,
        key: &str,
        value: &Value,
    ) -> Option<()> {
        let mut text = self.comments(lines.clone(), indent)?;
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

    pub fn finish(mut self) -> String {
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

/// What makes a shard or a node the same one, however it has changed.
fn identity(item: &Value) -> &Value {
    item.get("id").or(item.get("name")).unwrap_or(item)
}

/// The comment that ends a line, with the space before it. No value in a spec has a `#`.
fn comment(line: &str) -> &str {
    line.find('#').map_or("", |hash| &line[line[..hash].trim_end().len()..])
}
