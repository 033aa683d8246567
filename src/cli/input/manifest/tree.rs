//! YAML as a tree that remembers where each value was written.

use std::fmt;

use anyhow::{Result, anyhow};
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess};
use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{
    DuplicateKeyPolicy, Error, NonFiniteFloatPolicy, Spanned, UserMessageFormatter,
};

/// Enough for a CustomResourceDefinition in the same file.
const MAX_DEPTH: usize = 64;
/// Counted after aliases are expanded. The largest ShardMap has about a quarter of this.
const MAX_VALUES: usize = 600_000;
const MAX_DOCUMENTS: usize = 10_000;

/// A value and its place in the file.
#[derive(serde::Deserialize)]
#[serde(from = "Spanned<Tree>")]
pub struct Node {
    pub tree: Tree,
    /// Counted from 1. For an alias, the alias's own line.
    pub line: usize,
    /// Counted from 1.
    pub column: usize,
    /// The bytes that spell a scalar.
    bytes: std::ops::Range<usize>,
}

pub enum Tree {
    Scalar(Value),
    List(Vec<Node>),
    /// Keys and values in the file's order, duplicates included.
    Map(Vec<(Node, Node)>),
}

/// The documents of a file, without the empty ones.
pub fn parse(text: &str) -> Result<Vec<Node>> {
    // Other kinds in the file may hold anything, so only the budget is strict here.
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        emit_comments: false,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_VALUES,
            max_events: 2 * MAX_VALUES,
            max_documents: MAX_DOCUMENTS,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        let (cause, is_in_alias) = without_aliases(&error);
        let when = if is_in_alias { " once its aliases are expanded" } else { "" };
        match limit_broken(cause) {
            Some(limit) => anyhow!("{limit}{when}"),
            None => anyhow!(error.render_with_formatter(&UserMessageFormatter)),
        }
    })
}

/// The error inside those of the aliases that led to it, and whether there were any.
fn without_aliases(error: &Error) -> (&Error, bool) {
    match error {
        Error::AliasError { error, .. } => (without_aliases(error).0, true),
        error => (error, false),
    }
}

/// The parser's own words for a limit are debug output.
fn limit_broken(error: &Error) -> Option<String> {
    Some(match error {
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => {
            format!("it is nested more than {MAX_DEPTH} levels deep")
        }
        Error::Budget { breach: BudgetBreach::Nodes { .. }, .. } => {
            format!("it has more than {MAX_VALUES} values")
        }
        Error::Budget { breach: BudgetBreach::Documents { .. }, .. } => {
            format!("it has more than {MAX_DOCUMENTS} documents")
        }
        Error::Budget { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasExpansionLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => {
            "it is too large or too complex".to_owned()
        }
        _ => return None,
    })
}

impl Node {
    pub fn as_str(&self) -> Option<&str> {
        match &self.tree {
            Tree::Scalar(value) => value.as_str(),
            _ => None,
        }
    }

    /// The items of a list, and nothing for any other value.
    pub fn items(&self) -> &[Node] {
        match &self.tree {
            Tree::List(items) => items,
            _ => &[],
        }
    }

    /// The keys and values of a map, and nothing for any other value.
    pub fn entries(&self) -> &[(Node, Node)] {
        match &self.tree {
            Tree::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn entry(&self, name: &str) -> Option<&(Node, Node)> {
        self.entries().iter().find(|(key, _)| key.as_str() == Some(name))
    }

    pub fn get(&self, name: &str) -> Option<&Node> {
        self.entry(name).map(|(_, value)| value)
    }

    /// The items of a document such as `kind: List`, or else the document itself.
    pub fn into_objects(self) -> Vec<Node> {
        let is_list =
            self.get("kind").and_then(Node::as_str).is_some_and(|kind| kind.ends_with("List"));
        match self.tree {
            Tree::Map(entries) if is_list => entries
                .into_iter()
                .flat_map(|(key, value)| match value.tree {
                    Tree::List(items) if key.as_str() == Some("items") => items,
                    _ => Vec::new(),
                })
                .collect(),
            _ => vec![self],
        }
    }

    /// How a scalar is spelled in `text`, the file that it was parsed from.
    pub fn spelling<'a>(&self, text: &'a str) -> &'a str {
        text.get(self.bytes.clone()).unwrap_or_default()
    }

    /// The line of a field such as `spec.shards[3].id`, or else of its nearest parent.
    pub fn line_of(&self, field: &str) -> usize {
        let (mut line, mut node) = (self.line, self);
        for step in field.split(['.', '[', ']']).filter(|step| !step.is_empty()) {
            let item = step.parse().ok().and_then(|index: usize| node.items().get(index));
            (line, node) = match (item, node.entry(step)) {
                (Some(item), _) => (item.line, item),
                (_, Some((key, value))) => (key.line, value),
                _ => break,
            };
        }
        line
    }
}

impl From<Spanned<Tree>> for Node {
    fn from(Spanned { value, referenced, defined }: Spanned<Tree>) -> Self {
        let start = defined.span().byte_offset().unwrap_or(0) as usize;
        let length = defined.span().byte_len().unwrap_or(0) as usize;
        Self {
            tree: value,
            line: referenced.line() as usize,
            column: referenced.column() as usize,
            bytes: start..start + length,
        }
    }
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TreeVisitor)
    }
}

struct TreeVisitor;

impl<'de> de::Visitor<'de> for TreeVisitor {
    type Value = Tree;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any YAML value")
    }

    fn visit_unit<E>(self) -> Result<Tree, E> {
        Ok(Tree::Scalar(Value::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Tree, E> {
        Ok(Tree::Scalar(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Tree, E> {
        Ok(Tree::Scalar(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Tree, E> {
        Ok(Tree::Scalar(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Tree, E> {
        Ok(Tree::Scalar(value.into()))
    }

    fn visit_str<E>(self, value: &str) -> Result<Tree, E> {
        Ok(Tree::Scalar(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Tree, A::Error> {
        let items = std::iter::from_fn(|| list.next_element().transpose());
        items.collect::<Result<_, _>>().map(Tree::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Tree, A::Error> {
        let entries = std::iter::from_fn(|| map.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Tree::Map)
    }
}
