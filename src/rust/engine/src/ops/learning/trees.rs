//! The tree ensembles of `ai.onnx.ml`: two ways of listing trees, read into one form.

use rustc_hash::{FxHashMap, FxHashSet};

use super::forest::{Aggregate, Branch, Forest, Link, Real, Test, Trees};
use super::scores::{
    ML, TRANSFORMS, best_label, class_labels, feature_rows, finish, opposed, precision, transform,
};
use crate::error;
use crate::ops::prelude::*;
use crate::tensor::Tensor;

/// In the order of the numbers that `TreeEnsemble` gives them.
const MODES: [&str; 6] = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"];
const MEMBERSHIP: i64 = 6;

fn comparison(mode: i64, threshold: f64) -> Result<Test> {
    Ok(match mode {
        0 => Test::AtMost(threshold),
        1 => Test::Below(threshold),
        2 => Test::AtLeast(threshold),
        3 => Test::Above(threshold),
        4 => Test::Among(vec![threshold]),
        5 => Test::NotEqual(threshold),
        _ => bail!(Model, "{mode} is not a kind of branch"),
    })
}

fn index(value: i64) -> Result<usize> {
    usize::try_from(value).map_err(|_| error!(Model, "its trees hold the index {value}"))
}

/// Attributes of integers that have `len` values each.
fn columns<'a, const N: usize>(node: &Node<'a>, names: [&str; N], len: usize) -> Result<[&'a [i64]; N]> {
    let mut columns = [&[][..]; N];
    for (column, name) in columns.iter_mut().zip(names) {
        *column = node.attr_or(name, &[][..])?;
        ensure!(column.len() == len, Model, "attribute `{name}` has {} values, not {len}", column.len());
    }
    Ok(columns)
}

/// An attribute of floats, or its twin that is a tensor.
fn reals(node: &Node, name: &str) -> Result<Vec<f64>> {
    match node.attr_opt::<&Tensor>(&format!("{name}_as_tensor"))? {
        Some(tensor) if !tensor.is_empty() => Ok(tensor.to_f64s()),
        _ => Ok(node.attr_or::<&[f32]>(name, &[])?.iter().map(|&x| x.into()).collect()),
    }
}

fn nan_passes<'a>(node: &Node<'a>) -> Result<impl Fn(usize) -> bool + 'a> {
    let flags: &[i64] = node.attr_or("nodes_missing_value_tracks_true", &[][..])?;
    Ok(move |row: usize| flags.get(row).is_some_and(|&flag| flag != 0))
}

/// `TreeEnsemble` lists branches and leaves apart, and refers to them by position.
fn by_position(node: &Node) -> Result<Trees> {
    let numbers = |name| node.attr_opt::<&Tensor>(name).map(|x| x.map(Tensor::to_f64s).unwrap_or_default());
    let modes = numbers("nodes_modes")?;
    let splits = numbers("nodes_splits")?;
    let weights = numbers("leaf_weights")?;
    ensure!(modes.len() == splits.len(), Model, "it has {} modes for {} splits", modes.len(), splits.len());
    let names = [
        "nodes_featureids",
        "nodes_truenodeids",
        "nodes_trueleafs",
        "nodes_falsenodeids",
        "nodes_falseleafs",
    ];
    let [features, yes, yes_ends, no, no_ends] = columns(node, names, modes.len())?;
    let members = numbers("membership_values")?;
    let nan_passes = nan_passes(node)?;
    let mut sets = members.split_inclusive(|member| member.is_nan());
    let link = |id, ends| index(id).map(if ends != 0 { Link::Leaf } else { Link::Branch });
    let branch = |row: usize| {
        let test = match modes[row] as i64 {
            MEMBERSHIP => {
                Test::Among(sets.next().ok_or_else(|| error!(Model, "it has too few sets"))?.into())
            }
            mode => comparison(mode, splits[row])?,
        };
        let next = [link(yes[row], yes_ends[row])?, link(no[row], no_ends[row])?];
        Ok(Branch { feature: index(features[row])?, test, nan_passes: nan_passes(row), next })
    };
    let [targets] = columns(node, ["leaf_targetids"], weights.len())?;
    let aggregates = [Aggregate::Average, Aggregate::Sum, Aggregate::Min, Aggregate::Max];
    let Some(&aggregate) = aggregates.get(node.attr_or::<usize>("aggregate_function", 1)?) else {
        bail!(Model, "its aggregate function is not known");
    };
    Ok(Trees {
        roots: node.attr::<Vec<usize>>("tree_roots")?.into_iter().map(Link::Branch).collect(),
        branches: (0..modes.len()).map(branch).collect::<Result<_>>()?,
        leaves: targets
            .iter()
            .zip(weights)
            .map(|(&id, w)| Ok(vec![(index(id)?, w)]))
            .collect::<Result<_>>()?,
        targets: node.attr("n_targets")?,
        aggregate,
    })
}

/// The older operators list all nodes together, each under its tree's id and its own. The attributes of the
/// leaves' votes start with `prefix`.
fn by_id(node: &Node, prefix: &str, targets: usize) -> Result<Trees> {
    let modes = node.attr::<&[String]>("nodes_modes")?;
    let thresholds = reals(node, "nodes_values")?;
    ensure!(
        modes.len() == thresholds.len(),
        Model,
        "it has {} modes for {} values",
        modes.len(),
        thresholds.len()
    );
    let names =
        ["nodes_treeids", "nodes_nodeids", "nodes_featureids", "nodes_truenodeids", "nodes_falsenodeids"];
    let [tree_ids, ids, features, yes, no] = columns(node, names, modes.len())?;
    let nodes = NodeIds::new(tree_ids, ids, modes)?;
    let links = &nodes.links;

    let mut branches = Vec::new();
    let mut has_parent = vec![false; modes.len()];
    let nan_passes = nan_passes(node)?;
    for row in (0..modes.len()).filter(|&row| matches!(links[row], Link::Branch(_))) {
        let Some(mode) = MODES.iter().position(|&mode| mode == modes[row]) else {
            bail!(Model, "`{}` is not a kind of node", modes[row]);
        };
        let children = [nodes.row_of(tree_ids[row], yes[row])?, nodes.row_of(tree_ids[row], no[row])?];
        children.iter().for_each(|&child| has_parent[child] = true);
        let test = comparison(mode as i64, thresholds[row])?;
        let next = children.map(|child| links[child]);
        branches.push(Branch { feature: index(features[row])?, test, nan_passes: nan_passes(row), next });
    }
    // A tree's root is its first node that has no parent.
    let mut rooted = FxHashSet::default();
    let roots = (0..modes.len()).filter(|&row| !has_parent[row] && rooted.insert(tree_ids[row]));
    let roots = roots.map(|row| links[row]).collect();
    let leaves = leaf_votes(node, prefix, &nodes)?;
    Ok(Trees { roots, branches, leaves, targets, aggregate: named_aggregate(node)? })
}

/// Finds the nodes that the older operators list.
struct NodeIds {
    /// Under a tree's id and a node's.
    rows: FxHashMap<(i64, i64), usize>,
    /// For each row, its place among the branches or the leaves.
    links: Vec<Link>,
    leaves: usize,
}

impl NodeIds {
    fn new(tree_ids: &[i64], ids: &[i64], modes: &[String]) -> Result<Self> {
        let mut nodes = Self { rows: FxHashMap::default(), links: Vec::new(), leaves: 0 };
        for (row, mode) in modes.iter().enumerate() {
            let (tree, id) = (tree_ids[row], ids[row]);
            ensure!(nodes.rows.insert((tree, id), row).is_none(), Model, "tree {tree} has two nodes {id}");
            if mode == "LEAF" {
                nodes.links.push(Link::Leaf(nodes.leaves));
                nodes.leaves += 1;
            } else {
                nodes.links.push(Link::Branch(row - nodes.leaves));
            }
        }
        Ok(nodes)
    }

    fn row_of(&self, tree: i64, id: i64) -> Result<usize> {
        self.rows.get(&(tree, id)).copied().ok_or_else(|| error!(Model, "tree {tree} has no node {id}"))
    }
}

/// For each leaf, its targets and their weights.
fn leaf_votes(node: &Node, prefix: &str, nodes: &NodeIds) -> Result<Vec<Vec<(usize, f64)>>> {
    let weights = reals(node, &format!("{prefix}_weights"))?;
    let names = ["treeids", "nodeids", "ids"].map(|name| format!("{prefix}_{name}"));
    let [tree_ids, ids, target_ids] = columns(node, names.each_ref().map(String::as_str), weights.len())?;
    let mut leaves = vec![Vec::new(); nodes.leaves];
    for (row, weight) in weights.into_iter().enumerate() {
        // Old converters also give weights to branches, which no row ends at.
        if let Link::Leaf(leaf) = nodes.links[nodes.row_of(tree_ids[row], ids[row])?] {
            leaves[leaf].push((index(target_ids[row])?, weight));
        }
    }
    Ok(leaves)
}

fn named_aggregate(node: &Node) -> Result<Aggregate> {
    Ok(match node.attr_or("aggregate_function", "SUM")? {
        "AVERAGE" => Aggregate::Average,
        "SUM" => Aggregate::Sum,
        "MIN" => Aggregate::Min,
        "MAX" => Aggregate::Max,
        other => bail!(Model, "`{other}` is not a known aggregate function"),
    })
}

/// How a classifier of two classes scores the second, if its leaves all vote for one.
#[derive(Clone, Copy)]
enum Lone {
    /// No weight is negative, as in a random forest.
    Probability(usize),
    Margin(usize),
}

impl Lone {
    fn of(trees: &Trees) -> Option<Self> {
        let votes = || trees.leaves.iter().flatten();
        let class = votes().next()?.0;
        let kind = if votes().all(|vote| vote.1 >= 0.0) { Self::Probability } else { Self::Margin };
        (trees.targets == 2 && votes().all(|vote| vote.0 == class)).then(|| kind(class))
    }
}

/// The aggregated votes, `[rows, targets]`.
fn votes(node: &Node, b: &mut Builder, read: &dyn Fn() -> Result<Trees>) -> Result<(Value, Option<Lone>)> {
    fn at<T: Real>(
        node: &Node,
        b: &mut Builder,
        read: &dyn Fn() -> Result<Trees>,
    ) -> Result<(Value, Option<Lone>)> {
        let prepared =
            node.prepared(|| read().and_then(|trees| Ok((Forest::<T>::new(&trees)?, Lone::of(&trees)))))?;
        let x = feature_rows(node, b, T::DTYPE)?;
        let given = x.shape()[1];
        let needed = prepared.0.features;
        let lone = prepared.1;
        ensure!(given >= needed, Model, "its input has {given} feature(s), but its trees read {needed}");
        let workers = node.lowering.folded.workers.clone();
        let scores = b.host(&[&x], move |inputs| Ok(vec![prepared.0.scores(&inputs[0], &workers)?]));
        Ok((scores?.remove(0), lone))
    }
    if precision(node)? == DType::F64 { at::<f64>(node, b, read) } else { at::<f32>(node, b, read) }
}

fn add_base(b: &mut Builder, scores: &Value, base: &[f64]) -> Result<Value> {
    if base.is_empty() {
        return Ok(scores.clone());
    }
    let targets = scores.shape()[1];
    ensure!(base.len() == targets, Model, "it has {} base values for {targets} target(s)", base.len());
    b.map([scores, &Value::constant(scores.dtype(), &[targets], base.iter().copied())?], |[x, base]| x + base)
}

fn ensemble(node: &Node, b: &mut Builder) -> Result<Value> {
    let Some(name) = TRANSFORMS.get(node.attr_or::<usize>("post_transform", 0)?) else {
        bail!(Model, "its transform is not known");
    };
    let (scores, _) = votes(node, b, &|| by_position(node))?;
    let scores = transform(b, name, &scores)?;
    b.cast(&scores, node.input(0)?.dtype())
}

fn regressor(node: &Node, b: &mut Builder) -> Result<Value> {
    let (scores, _) = votes(node, b, &|| by_id(node, "target", node.attr_or("n_targets", 1)?))?;
    let scores = add_base(b, &scores, &reals(node, "base_values")?)?;
    finish(node, b, &scores)
}

fn classifier(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let labels = class_labels(node)?;
    let base = reals(node, "base_values")?;
    let (scores, lone) = votes(node, b, &|| by_id(node, "class", labels.len()))?;
    let scores = match lone {
        None if base.len() == 1 && labels.len() == 2 => add_base(b, &scores, &[base[0], 0.0])?,
        None => add_base(b, &scores, &base)?,
        Some(Lone::Probability(class) | Lone::Margin(class)) => {
            let base = if base.len() == 2 { &base[class..=class] } else { &base };
            let second = add_base(b, &scores.slice(1, class, 1, 1), base)?;
            let is_squashed = !matches!(node.attr_or("post_transform", "NONE")?, "NONE" | "PROBIT");
            if is_squashed || matches!(lone, Some(Lone::Margin(_))) {
                opposed(b, &second)?
            } else {
                let first = b.map([&second], |[p]| -p + 1)?;
                b.concat(&[first, second], 1)?
            }
        }
    };
    Ok(vec![best_label(b, &labels, &scores)?.into(), finish(node, b, &scores)?.into()])
}

pub const OPERATORS: &[Operator] = &[
    one("TreeEnsemble", 5, ensemble).domain(ML).host(),
    many("TreeEnsembleClassifier", 1, classifier).domain(ML).host(),
    one("TreeEnsembleRegressor", 1, regressor).domain(ML).host(),
];
