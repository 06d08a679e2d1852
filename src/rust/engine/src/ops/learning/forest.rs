//! Decision trees flattened for the cache, and the walk of a block of rows through them.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use crate::ops::graph::Workers;
use crate::tensor::{DType, Tensor};
use crate::{Result, ensure, interrupt};

/// Rows that descend a tree together, so that the processor waits for their nodes at the same time.
const ROWS_TOGETHER: usize = 8;
/// A block of rows visits one tree before the next, while both stay in the cache. It has at most this many bytes
/// of features and scores.
const BLOCK_BYTES: usize = 96 << 10;
/// The least and the most walks of one row through one tree that make a block, and so a thread's task: some
/// microseconds, and some tens of milliseconds.
const BLOCK_WALKS: [usize; 2] = [1 << 9, 1 << 19];
/// A batch is cut into this many blocks where their size allows, so that each thread has some.
const BLOCKS: usize = 32;

/// Flags above a slot's feature.
const NAN_GOES_FIRST: u32 = 1 << 31;
const TESTS_SET: u32 = 1 << 30;
const FEATURE: u32 = TESTS_SET - 1;

pub enum Test {
    AtMost(f64),
    Below(f64),
    AtLeast(f64),
    Above(f64),
    Among(Vec<f64>),
    NotEqual(f64),
}

/// An index into the branches or the leaves.
#[derive(Clone, Copy)]
pub enum Link {
    Branch(usize),
    Leaf(usize),
}

pub struct Branch {
    pub feature: usize,
    pub test: Test,
    /// Whether NaN passes, even where the comparison fails.
    pub nan_passes: bool,
    /// Where a value goes if it passes, and if it does not.
    pub next: [Link; 2],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Aggregate {
    Average,
    Sum,
    Min,
    Max,
}

/// An ensemble as any of ONNX's operators gives it. Branches may share what follows them.
pub struct Trees {
    pub roots: Vec<Link>,
    pub branches: Vec<Branch>,
    /// For each leaf, its targets and their weights.
    pub leaves: Vec<Vec<(usize, f64)>>,
    pub targets: usize,
    pub aggregate: Aggregate,
}

/// The precision of thresholds and sums.
pub trait Real: bytemuck::Pod + PartialOrd + std::ops::Add<Output = Self> + Into<f64> + Send + Sync {
    const DTYPE: DType;

    fn nearest(x: f64) -> Self;
    /// The greatest value that is at most `x`, so that `<=` is exact whatever the threshold's own precision.
    fn at_most(x: f64) -> Self;
}

impl Real for f32 {
    const DTYPE: DType = DType::F32;

    fn nearest(x: f64) -> Self {
        x as f32
    }

    fn at_most(x: f64) -> Self {
        if f64::from(x as f32) > x { (x as f32).next_down() } else { x as f32 }
    }
}

impl Real for f64 {
    const DTYPE: DType = DType::F64;

    fn nearest(x: f64) -> Self {
        x
    }

    fn at_most(x: f64) -> Self {
        x
    }
}

/// A value up to `threshold` goes to slot `first`, and any other to the slot after it. A leaf sends all values
/// to itself, so that the walk has no test for leaves.
#[derive(Clone, Copy)]
struct Slot<T> {
    threshold: T,
    feature: u32,
    first: u32,
}

pub struct Forest<T> {
    /// Two for each branch, then one for each root.
    slots: Vec<Slot<T>>,
    roots: Range<usize>,
    /// For each slot, a leaf's part of `votes`, or a branch's part of `members`.
    parts: Vec<Range<u32>>,
    votes: Vec<(u32, T)>,
    /// Each part is sorted.
    members: Vec<f64>,
    has_sets: bool,
    aggregate: Aggregate,
    targets: usize,
    /// The fewest that a row must have.
    pub features: usize,
}

impl Trees {
    /// Errors for all that could take a walk outside its tables, or round in a circle.
    fn check(&self) -> Result<()> {
        let exists = |link: &Link| match *link {
            Link::Branch(index) => index < self.branches.len(),
            Link::Leaf(index) => index < self.leaves.len(),
        };
        let mut links = self.branches.iter().flat_map(|branch| &branch.next).chain(&self.roots);
        ensure!(links.all(exists), Model, "a tree leads to a node that it does not have");
        let votes_fit = self.leaves.iter().flatten().all(|vote| vote.0 < self.targets);
        ensure!(votes_fit, Model, "a leaf votes outside its {} target(s)", self.targets);
        let features_fit = self.branches.iter().all(|branch| branch.feature <= FEATURE as usize);
        ensure!(features_fit && self.branches.len() <= FEATURE as usize, Limit, "its trees are too large");
        ensure!(!self.has_cycle(), Model, "a tree has a cycle");
        Ok(())
    }

    /// Takes away branches that have no parents, until none is left or only cycles are.
    fn has_cycle(&self) -> bool {
        let children = |branch: usize| {
            let index = |link| if let Link::Branch(index) = link { Some(index) } else { None };
            self.branches[branch].next.into_iter().filter_map(index)
        };
        let mut parents = vec![0; self.branches.len()];
        (0..self.branches.len()).flat_map(children).for_each(|child| parents[child] += 1);
        let mut ready: Vec<usize> = (0..parents.len()).filter(|&branch| parents[branch] == 0).collect();
        while let Some(branch) = ready.pop() {
            for child in children(branch) {
                parents[child] -= 1;
                if parents[child] == 0 {
                    ready.push(child);
                }
            }
        }
        parents.iter().any(|&left| left > 0)
    }
}

/// A test as `<=` or as membership, which are the two that a walk makes.
struct PlainTest {
    threshold: f64,
    /// Sorted, and without NaN.
    set: Option<Vec<f64>>,
    /// Whether it is the opposite of the test that it stands for.
    is_opposite: bool,
}

impl PlainTest {
    fn of(test: &Test) -> Self {
        let below = |x: f64| if x == f64::NEG_INFINITY { f64::NAN } else { x.next_down() };
        let at_most = |threshold| Self { threshold, set: None, is_opposite: false };
        match *test {
            Test::AtMost(x) => at_most(x),
            Test::Below(x) => at_most(below(x)),
            Test::AtLeast(x) | Test::Above(x) if x.is_nan() => at_most(x),
            Test::AtLeast(x) => at_most(below(x)).opposite(),
            Test::Above(x) => at_most(x).opposite(),
            Test::Among(ref set) => Self::among(set),
            Test::NotEqual(x) => Self::among(&[x]).opposite(),
        }
    }

    fn among(members: &[f64]) -> Self {
        let mut set: Vec<f64> = members.iter().copied().filter(|member| !member.is_nan()).collect();
        set.sort_by(f64::total_cmp);
        Self { threshold: f64::NAN, set: Some(set), is_opposite: false }
    }

    fn opposite(self) -> Self {
        Self { is_opposite: true, ..self }
    }
}

/// Appends `items`, and returns where they lie.
fn append<T>(list: &mut Vec<T>, items: impl IntoIterator<Item = T>) -> Range<u32> {
    let start = list.len() as u32;
    list.extend(items);
    start..list.len() as u32
}

fn part<'a, T>(list: &'a [T], range: &Range<u32>) -> &'a [T] {
    &list[range.start as usize..range.end as usize]
}

impl<T: Real> Forest<T> {
    pub fn new(trees: &Trees) -> Result<Self> {
        trees.check()?;
        let mut votes = Vec::new();
        let mut members = Vec::new();
        let vote = |&(target, weight): &(usize, f64)| (target as u32, T::nearest(weight));
        let leaves: Vec<_> =
            trees.leaves.iter().map(|leaf| append(&mut votes, leaf.iter().map(vote))).collect();

        let mut branches = Vec::new();
        let mut links = Vec::new();
        for branch in &trees.branches {
            let PlainTest { threshold, set, is_opposite } = PlainTest::of(&branch.test);
            let nan_passes = branch.nan_passes || matches!(branch.test, Test::NotEqual(_));
            let mut feature = branch.feature as u32;
            if nan_passes != is_opposite {
                feature |= NAN_GOES_FIRST;
            }
            if set.is_some() {
                feature |= TESTS_SET;
            }
            let slot = Slot { threshold: T::at_most(threshold), feature, first: links.len() as u32 };
            branches.push((slot, append(&mut members, set.into_iter().flatten())));
            let [passed, failed] = branch.next;
            links.extend(if is_opposite { [failed, passed] } else { [passed, failed] });
        }

        let place = |(link, at): (&Link, u32)| match *link {
            Link::Branch(index) => branches[index].clone(),
            Link::Leaf(index) => {
                let slot = Slot { threshold: T::nearest(f64::INFINITY), feature: NAN_GOES_FIRST, first: at };
                (slot, leaves[index].clone())
            }
        };
        let (slots, parts) = links.iter().chain(&trees.roots).zip(0..).map(place).unzip();
        Ok(Self {
            slots,
            roots: links.len()..links.len() + trees.roots.len(),
            parts,
            votes,
            has_sets: !members.is_empty(),
            members,
            aggregate: trees.aggregate,
            targets: trees.targets,
            features: trees.branches.iter().map(|branch| branch.feature + 1).max().unwrap_or(1),
        })
    }

    /// `[rows, features]` to `[rows, targets]`. A target that no leaf votes for scores 0.
    pub fn scores(&self, x: &Tensor, workers: &Workers) -> Result<Tensor> {
        let rows = x.shape()[0];
        let width = x.shape()[1];
        let [least, most] = BLOCK_WALKS.map(|walks| walks / self.roots.len().max(1));
        let cached = BLOCK_BYTES / size_of::<T>() / (width + self.targets);
        let size = (rows / BLOCKS).max(least).min(most).min(cached).max(1).next_multiple_of(ROWS_TOGETHER);
        Tensor::build(T::DTYPE, &[rows, self.targets], |scores: &mut [T]| {
            let scores = scores.chunks_mut(size * self.targets.max(1)).map(Mutex::new);
            let blocks: Vec<_> = x.as_slice::<T>().chunks(size * width).zip(scores).collect();
            interrupt::skipping_tasks(|| {
                workers(blocks.len(), &|index| {
                    let (rows, scores) = &blocks[index];
                    self.score_block(rows, width, &mut scores.lock().unwrap_or_else(PoisonError::into_inner));
                });
                Ok(())
            })
        })
    }

    fn score_block(&self, rows: &[T], width: usize, scores: &mut [T]) {
        if matches!(self.aggregate, Aggregate::Sum | Aggregate::Average) {
            self.visit_votes(rows, width, |at, weight| scores[at] = scores[at] + weight);
        } else {
            let mut has_vote = vec![false; scores.len()];
            self.visit_votes(rows, width, |at, weight| {
                if !std::mem::replace(&mut has_vote[at], true)
                    || (weight < scores[at]) == (self.aggregate == Aggregate::Min)
                {
                    scores[at] = weight;
                }
            });
        }
        if self.aggregate == Aggregate::Average {
            let count = self.roots.len().max(1) as f64;
            scores.iter_mut().for_each(|score| *score = T::nearest((*score).into() / count));
        }
    }

    /// Gives each vote with its place among the scores. A row's votes come in the order of the trees, so that
    /// its sums do not depend on the batch that it is in.
    fn visit_votes(&self, rows: &[T], width: usize, mut visit: impl FnMut(usize, T)) {
        let mut vote = |row: usize, leaf: usize| {
            for &(target, weight) in part(&self.votes, &self.parts[leaf]) {
                visit(row * self.targets + target as usize, weight);
            }
        };
        let count = rows.len() / width;
        let grouped = count - count % ROWS_TOGETHER;
        for root in self.roots.clone() {
            for first in (0..grouped).step_by(ROWS_TOGETHER) {
                let leaves =
                    self.descend(rows, std::array::from_fn(|i| (first + i) * width), [root; ROWS_TOGETHER]);
                (first..).zip(leaves).for_each(|(row, leaf)| vote(row, leaf));
            }
        }
        // A row that is left over descends several trees at once instead.
        for row in grouped..count {
            for first in self.roots.clone().step_by(ROWS_TOGETHER) {
                let roots = std::array::from_fn(|i| (first + i).min(self.roots.end - 1));
                let leaves = self.descend(rows, [row * width; ROWS_TOGETHER], roots);
                leaves.into_iter().take(self.roots.end - first).for_each(|leaf| vote(row, leaf));
            }
        }
    }

    fn descend(
        &self,
        rows: &[T],
        starts: [usize; ROWS_TOGETHER],
        roots: [usize; ROWS_TOGETHER],
    ) -> [usize; ROWS_TOGETHER] {
        if self.has_sets {
            self.walk::<true>(rows, starts, roots)
        } else {
            self.walk::<false>(rows, starts, roots)
        }
    }

    /// The leaf that each of the rows at `starts` reaches from its slot in `at`.
    #[inline]
    fn walk<const SETS: bool>(
        &self,
        rows: &[T],
        starts: [usize; ROWS_TOGETHER],
        mut at: [usize; ROWS_TOGETHER],
    ) -> [usize; ROWS_TOGETHER] {
        let mut moved = true;
        while std::mem::take(&mut moved) {
            for (at, start) in at.iter_mut().zip(starts) {
                let slot = self.slots[*at];
                let x = rows[start + (slot.feature & FEATURE) as usize];
                let is_nan = x.partial_cmp(&x).is_none();
                let mut goes_first = (x <= slot.threshold) | (is_nan & (slot.feature & NAN_GOES_FIRST != 0));
                if SETS && slot.feature & TESTS_SET != 0 {
                    let set = part(&self.members, &self.parts[*at]);
                    let x = x.into();
                    goes_first |= set.get(set.partition_point(|&member| member < x)) == Some(&x);
                }
                let next = slot.first as usize + usize::from(!goes_first);
                moved |= next != *at;
                *at = next;
            }
        }
        at
    }
}
