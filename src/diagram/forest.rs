//! Sets of states as multi-valued decision diagrams that share their nodes.
//!
//! Level 0 is at the top, and every path visits every level. A node lists only the values that
//! occur, ascending, so ranges may be huge. Equal sets are the same node.

use super::tables::{Map, map_bytes, table_bytes};
use hashbrown::HashTable;
use num_bigint::BigUint;
use rustc_hash::FxBuildHasher;
use std::cmp::Ordering;
use std::hash::BuildHasher;

/// A set of valuations of the variables from some level down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Node(u32);

impl Node {
    pub const EMPTY: Self = Self(0);
    /// Below the last level: the set whose one member values no variable.
    pub const END: Self = Self(1);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    pub value: i32,
    pub child: Node,
}

#[derive(Clone, Copy)]
struct Head {
    start: usize,
    width: u32,
    level: u32,
    hash: u32,
    /// The saturated form, if known.
    closure: Node,
    /// The number of members, roughly.
    size: f64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Operation {
    Union,
    Intersection,
    Difference,
}

pub struct Forest {
    heads: Vec<Head>,
    edges: Vec<Edge>,
    unique: HashTable<Node>,
    free: Vec<Node>,
    results: Map<(Operation, Node, Node), Node>,
    /// The edges of nodes under construction, innermost last.
    pub pending: Vec<Edge>,
    /// Edges visited so far.
    pub work: u64,
    /// Those of them that were only passed on, with no table to consult.
    pub light_work: u64,
}

impl Forest {
    pub fn new(levels: u32) -> Self {
        let terminal = |size| Head { start: 0, width: 0, level: levels, hash: 0, closure: Node::EMPTY, size };
        Self {
            heads: vec![terminal(0.0), terminal(1.0)],
            edges: Vec::new(),
            unique: HashTable::new(),
            free: Vec::new(),
            results: Map::default(),
            pending: Vec::new(),
            work: 0,
            light_work: 0,
        }
    }

    pub fn edges(&self, node: Node) -> &[Edge] {
        let head = &self.heads[node.index()];
        &self.edges[head.start..][..head.width as usize]
    }

    pub fn edge(&self, node: Node, position: usize) -> Edge {
        self.edges[self.heads[node.index()].start + position]
    }

    pub fn width(&self, node: Node) -> usize {
        self.heads[node.index()].width as usize
    }

    pub fn level(&self, node: Node) -> u32 {
        self.heads[node.index()].level
    }

    pub fn size(&self, node: Node) -> f64 {
        self.heads[node.index()].size
    }

    pub fn child(&self, node: Node, value: i32) -> Node {
        let edges = self.edges(node);
        edges.binary_search_by_key(&value, |edge| edge.value).map_or(Node::EMPTY, |position| edges[position].child)
    }

    pub(super) fn closure(&self, node: Node) -> Option<Node> {
        Some(self.heads[node.index()].closure).filter(|&closure| closure != Node::EMPTY)
    }

    pub(super) fn set_closure(&mut self, node: Node, closure: Node) {
        self.heads[node.index()].closure = closure;
    }

    /// All but the terminals. One that has been freed has no edges.
    pub(super) fn nodes(&self) -> impl Iterator<Item = Node> + use<> {
        (2..self.heads.len() as u32).map(Node)
    }

    /// One more than the largest `Node::index`.
    pub fn slots(&self) -> usize {
        self.heads.len()
    }

    pub fn push(&mut self, value: i32, child: Node) {
        if child != Node::EMPTY {
            self.pending.push(Edge { value, child });
        }
    }

    /// Makes a node of the pending edges from `base` on, whose values ascend.
    pub fn finish(&mut self, base: usize) -> Node {
        let Self { heads, edges, unique, free, pending, work, light_work, .. } = self;
        let new = &pending[base..];
        let Some(first) = new.first() else { return Node::EMPTY };
        (*work, *light_work) = (*work + new.len() as u64, *light_work + new.len() as u64 - 1);
        let hash = new.iter().fold(0u64, |hash, edge| {
            let word = u64::from(edge.value as u32) << 32 | u64::from(edge.child.0);
            (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        });
        let hash = (hash >> 32) as u32;
        let same = |node: &Node| {
            let head = &heads[node.index()];
            head.hash == hash && edges[head.start..][..head.width as usize] == *new
        };
        let node = unique.find(FxBuildHasher.hash_one(hash), same).copied().unwrap_or_else(|| {
            let head = Head {
                start: edges.len(),
                width: new.len() as u32,
                level: heads[first.child.index()].level - 1,
                hash,
                closure: Node::EMPTY,
                size: new.iter().map(|edge| heads[edge.child.index()].size).sum(),
            };
            edges.extend_from_slice(new);
            let node = free.pop().unwrap_or_else(|| {
                heads.push(head);
                Node(heads.len() as u32 - 1)
            });
            heads[node.index()] = head;
            let rehash = |node: &Node| FxBuildHasher.hash_one(heads[node.index()].hash);
            unique.insert_unique(rehash(&node), node, rehash);
            node
        });
        pending.truncate(base);
        node
    }

    /// Like `finish`, for edges in any order. Those with the same value are united.
    pub fn finish_unsorted(&mut self, base: usize) -> Node {
        if !self.pending[base..].is_sorted_by(|a, b| a.value < b.value) {
            self.pending[base..].sort_unstable_by_key(|edge| (edge.value, edge.child));
            let mut last = base;
            for position in base + 1..self.pending.len() {
                let edge = self.pending[position];
                if edge.value == self.pending[last].value {
                    self.pending[last].child = self.union(self.pending[last].child, edge.child);
                } else {
                    last += 1;
                    self.pending[last] = edge;
                }
            }
            self.pending.truncate(last + 1);
        }
        self.finish(base)
    }

    /// The set of one state, given by level.
    pub fn singleton(&mut self, values: impl DoubleEndedIterator<Item = i32>) -> Node {
        values.rfold(Node::END, |child, value| {
            self.push(value, child);
            self.finish(self.pending.len() - 1)
        })
    }

    pub fn union(&mut self, a: Node, b: Node) -> Node {
        match (a.min(b), a.max(b)) {
            (a, b) if a == Node::EMPTY || a == b => b,
            (a, b) => self.combine(Operation::Union, a, b),
        }
    }

    pub fn intersection(&mut self, a: Node, b: Node) -> Node {
        match (a.min(b), a.max(b)) {
            (a, b) if a == Node::EMPTY || a == b => a,
            (a, b) => self.combine(Operation::Intersection, a, b),
        }
    }

    pub fn difference(&mut self, a: Node, b: Node) -> Node {
        match (a, b) {
            (a, b) if a == Node::EMPTY || a == b => Node::EMPTY,
            (a, Node::EMPTY) => a,
            (a, b) => self.combine(Operation::Difference, a, b),
        }
    }

    fn combine(&mut self, operation: Operation, a: Node, b: Node) -> Node {
        if let Some(&result) = self.results.get(&(operation, a, b)) {
            return result;
        }
        let base = self.pending.len();
        let range = |head: Head| (head.start, head.start + head.width as usize);
        let ((mut i, a_end), (mut j, b_end)) = (range(self.heads[a.index()]), range(self.heads[b.index()]));
        let (keeps_a, keeps_b) = (operation != Operation::Intersection, operation == Operation::Union);
        while i < a_end && j < b_end {
            let (left, right) = (self.edges[i], self.edges[j]);
            let order = left.value.cmp(&right.value);
            match order {
                Ordering::Less if keeps_a => self.pending.push(left),
                Ordering::Greater if keeps_b => self.pending.push(right),
                Ordering::Equal => {
                    let child = match operation {
                        Operation::Union => self.union(left.child, right.child),
                        Operation::Intersection => self.intersection(left.child, right.child),
                        Operation::Difference => self.difference(left.child, right.child),
                    };
                    self.push(left.value, child);
                }
                _ => {}
            }
            i += usize::from(order.is_le());
            j += usize::from(order.is_ge());
        }
        if keeps_a {
            self.pending.extend_from_slice(&self.edges[i..a_end]);
        }
        if keeps_b {
            self.pending.extend_from_slice(&self.edges[j..b_end]);
        }
        let result = self.finish(base);
        self.results.insert((operation, a, b), result);
        result
    }

    /// The nodes from `root` down, level by level, ending with the terminal.
    pub fn nodes_below(&self, root: Node) -> Vec<Node> {
        let mut seen = vec![false; self.slots()];
        let mut nodes = vec![root];
        let mut next = 0;
        while let Some(&node) = nodes.get(next) {
            let children = self.edges(node).iter().map(|edge| edge.child);
            nodes.extend(children.filter(|child| !std::mem::replace(&mut seen[child.index()], true)));
            next += 1;
        }
        nodes
    }

    /// The exact number of members.
    pub fn count(&self, root: Node) -> BigUint {
        if self.size(root) < (1u64 << f64::MANTISSA_DIGITS) as f64 {
            return BigUint::from(self.size(root) as u64);
        }
        let nodes = self.nodes_below(root);
        let mut below: Map<Node, BigUint> = [(Node::END, BigUint::from(1u8))].into_iter().collect();
        for level in nodes.chunk_by(|&a, &b| self.level(a) == self.level(b)).rev().skip(1) {
            let count = |node| self.edges(node).iter().map(|edge| &below[&edge.child]).sum();
            below = level.iter().map(|&node| (node, count(node))).collect();
        }
        below.remove(&root).unwrap_or_default()
    }

    /// The first member of a set that is not empty, by level.
    pub fn first(&self, root: Node) -> impl Iterator<Item = i32> {
        std::iter::successors(self.edges(root).first(), |edge| self.edges(edge.child).first()).map(|edge| edge.value)
    }

    /// The members of a small set, each by level.
    pub(super) fn members(&self, root: Node) -> Vec<Vec<i32>> {
        let (mut members, mut state, mut path) = (Vec::new(), Vec::new(), vec![self.edges(root).iter()]);
        while let Some(edges) = path.last_mut() {
            let Some(edge) = edges.next() else {
                path.pop();
                continue;
            };
            state.truncate(path.len() - 1);
            state.push(edge.value);
            members.extend((edge.child == Node::END).then(|| state.clone()));
            path.push(self.edges(edge.child).iter());
        }
        members
    }

    /// Frees the nodes that neither `roots` nor a pending edge lead to. The others keep their
    /// numbers. Returns which are left, by index.
    pub(super) fn collect(&mut self, roots: impl Iterator<Item = Node>) -> Vec<bool> {
        let mut live = vec![false; self.slots()];
        live[..2].fill(true);
        let mut mark = |node: &Node| !std::mem::replace(&mut live[node.index()], true);
        let mut kept: Vec<_> = roots.chain(self.pending.iter().map(|edge| edge.child)).filter(&mut mark).collect();
        let mut next = 0;
        while let Some(&node) = kept.get(next) {
            kept.extend(self.edges(node).iter().map(|edge| edge.child).filter(&mut mark));
            next += 1;
        }
        kept.sort_unstable_by_key(|node| self.heads[node.index()].start);
        self.unique = HashTable::new();
        let mut end = 0;
        for node in kept {
            let head = &mut self.heads[node.index()];
            self.edges.copy_within(head.start..head.start + head.width as usize, end);
            head.start = end;
            end += head.width as usize;
            if !live[head.closure.index()] {
                head.closure = Node::EMPTY;
            }
            let rehash = |node: &Node| FxBuildHasher.hash_one(self.heads[node.index()].hash);
            self.unique.insert_unique(rehash(&node), node, rehash);
        }
        self.edges.truncate(end);
        self.edges.shrink_to_fit();
        self.heads.truncate(live.iter().rposition(|&live| live).map_or(0, |last| last + 1));
        self.heads.shrink_to_fit();
        self.free = (0..self.heads.len() as u32).rev().map(Node).filter(|node| !live[node.index()]).collect();
        self.free.iter().for_each(|node| (self.heads[node.index()].start, self.heads[node.index()].width) = (0, 0));
        self.results.retain(|(_, a, b), result| [a, b, result].iter().all(|node| live[node.index()]));
        self.results.shrink_to_fit();
        live
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.heads[..])
            + size_of_val(&self.edges[..])
            + size_of_val(&self.free[..])
            + self.pending.capacity() * size_of::<Edge>()
            + table_bytes(self.unique.allocation_size(), self.unique.len(), self.unique.capacity())
            + map_bytes(&self.results)
    }
}
