//! How many shards, and how much load, lie on each position: a segment tree over the shards' bounds.

use std::ops::{ControlFlow, Range};

use super::{Rules, Span};

#[derive(Clone, Copy, Default)]
struct Use {
    shards: u64,
    load: u128,
}

impl Use {
    fn plus(self, other: Self) -> Self {
        Self { shards: self.shards + other.shards, load: self.load + other.load }
    }

    fn max(self, other: Self) -> Self {
        Self { shards: self.shards.max(other.shards), load: self.load.max(other.load) }
    }

    fn fits(self, cap: Self) -> bool {
        self.shards <= cap.shards && self.load <= cap.load
    }
}

#[derive(Clone, Copy, Default)]
struct TreeNode {
    /// Claimed on all of its cells.
    own: Use,
    /// The most on any of its cells, not counting what its ancestors own.
    peak: Use,
}

pub(super) struct Occupancy {
    /// The first position of each cell. No shard starts or ends inside a cell.
    cells: Vec<i64>,
    /// Node 1 is the root, and `2n` and `2n + 1` are the children of `n`.
    tree: Vec<TreeNode>,
    cap: Use,
}

impl Occupancy {
    /// An empty tree for `spans` and for the pieces that their bounds cut each other into.
    pub(super) fn new(spans: impl Iterator<Item = Span>, rules: &Rules) -> Self {
        let bounds = spans.flat_map(|span| [Some(span.start), span.end.checked_add(1)]);
        let mut cells: Vec<i64> = bounds.flatten().collect();
        cells.sort_unstable();
        cells.dedup();
        let tree = vec![TreeNode::default(); 2 * cells.len().next_power_of_two()];
        let load = rules.load_limit.map_or(u128::MAX, u128::from);
        Self { cells, tree, cap: Use { shards: rules.limit.into(), load } }
    }

    /// Puts one more shard on `span`.
    pub(super) fn claim(&mut self, span: Span, load: u64) {
        self.add(1, &self.cells_of(span), Use { shards: 1, load: load.into() });
    }

    /// The part of `span` after its last position with no room for a shard of this load.
    pub(super) fn free_tail(&self, span: Span, load: u64) -> Option<Span> {
        match self.each_full(span, load, ControlFlow::Break) {
            ControlFlow::Continue(()) => Some(span),
            ControlFlow::Break(full) => {
                (full.end < span.end).then(|| Span::new(full.end + 1, span.end))
            }
        }
    }

    /// Visits the cells of `span` with no room for a shard of this load, from last to first.
    pub(super) fn each_full<T>(
        &self,
        span: Span,
        load: u64,
        mut visit: impl FnMut(Span) -> ControlFlow<T>,
    ) -> ControlFlow<T> {
        self.search(1, &self.cells_of(span), Use { shards: 1, load: load.into() }, &mut visit)
    }

    fn cells_of(&self, span: Span) -> Range<usize> {
        self.cells.partition_point(|&first| first < span.start)
            ..self.cells.partition_point(|&first| first <= span.end)
    }

    fn cells_under(&self, node: usize) -> Range<usize> {
        let leaves = self.tree.len() / 2;
        let height = leaves.ilog2() - node.ilog2();
        (node << height) - leaves..((node + 1) << height) - leaves
    }

    fn add(&mut self, node: usize, cells: &Range<usize>, amount: Use) {
        let under = self.cells_under(node);
        if cells.start <= under.start && under.end <= cells.end {
            let TreeNode { own, peak } = self.tree[node];
            self.tree[node] = TreeNode { own: own.plus(amount), peak: peak.plus(amount) };
        } else if cells.start < under.end && under.start < cells.end {
            self.add(2 * node, cells, amount);
            self.add(2 * node + 1, cells, amount);
            let below = self.tree[2 * node].peak.max(self.tree[2 * node + 1].peak);
            self.tree[node].peak = below.plus(self.tree[node].own);
        }
    }

    fn search<T>(
        &self,
        node: usize,
        cells: &Range<usize>,
        above: Use,
        visit: &mut impl FnMut(Span) -> ControlFlow<T>,
    ) -> ControlFlow<T> {
        let (under, TreeNode { own, peak }) = (self.cells_under(node), self.tree[node]);
        if under.end <= cells.start || cells.end <= under.start || above.plus(peak).fits(self.cap) {
            return ControlFlow::Continue(());
        }
        if under.len() == 1 {
            let end = self.cells.get(under.end).map_or(i64::MAX, |next| next - 1);
            return visit(Span::new(self.cells[under.start], end));
        }
        self.search(2 * node + 1, cells, above.plus(own), visit)?;
        self.search(2 * node, cells, above.plus(own), visit)
    }
}
