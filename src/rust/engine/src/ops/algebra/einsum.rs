//! Einstein summation, as matrix products of two operands at a time.

use std::collections::BTreeMap;

use crate::interrupt;
use crate::ops::prelude::*;
use crate::program::Reduction;
use crate::tensor::Layout;

/// The next two factors to multiply are chosen among this many, since the search grows with its square.
const MOST_CANDIDATES: usize = 12;

/// Sorted, labels are in the order of an output that the equation leaves out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// An axis under `...`. The last is -1, so that they broadcast from the right.
    Hidden(isize),
    Letter(char),
}

type Sizes = BTreeMap<Label, usize>;

/// A tensor whose axes have distinct labels.
struct Factor {
    value: Value,
    labels: Vec<Label>,
}

/// The labels of a term whose ellipsis, if it has one, stands for `hidden` axes.
fn labels_of(term: &str, hidden: usize) -> Result<Vec<Label>> {
    let (before, after, hidden) = term.split_once("...").map_or((term, "", 0), |(x, y)| (x, y, hidden));
    let is_valid = before.chars().chain(after.chars()).all(|letter| letter.is_ascii_alphabetic());
    ensure!(is_valid, Model, "`{term}` is not letters with at most one `...`");
    let hidden = (-(hidden as isize)..0).map(Label::Hidden);
    Ok(before.chars().map(Label::Letter).chain(hidden).chain(after.chars().map(Label::Letter)).collect())
}

impl Factor {
    /// A repeated label takes a diagonal, and an axis that broadcasts is dropped.
    fn new(x: &Value, labels: &[Label], sizes: &Sizes) -> Self {
        let mut layout = x.layout().permute(&[]);
        let mut kept = Vec::new();
        for (axis, label) in
            labels.iter().enumerate().filter(|(axis, label)| x.shape()[*axis] == sizes[label])
        {
            let stride = x.layout().strides[axis];
            match kept.iter().position(|known| known == label) {
                Some(first) => layout.strides[first] += stride,
                None => {
                    layout = layout.insert_axis(kept.len(), sizes[label], stride);
                    kept.push(*label);
                }
            }
        }
        Self { value: x.with_layout(layout), labels: kept }
    }

    /// With these axes in this order. One that it lacks has size 1, and one left out stays at index 0.
    fn arranged(&self, labels: &[Label]) -> Value {
        let own = self.value.layout();
        let axis = |label| self.labels.iter().position(|own| own == label);
        let (shape, strides) = labels
            .iter()
            .map(|label| axis(label).map_or((1, 0), |at| (own.shape[at], own.strides[at])))
            .unzip();
        self.value.with_layout(Layout { shape, strides, offset: own.offset })
    }

    /// Summed over all axes but the `needed`.
    fn keeping(self, b: &mut Builder, needed: impl Fn(&Label) -> bool) -> Result<Self> {
        let (kept, summed): (Vec<usize>, Vec<usize>) =
            (0..self.labels.len()).partition(|&axis| needed(&self.labels[axis]));
        if summed.is_empty() {
            return Ok(self);
        }
        let value = b.reduce(Reduction::Sum, &self.value, &summed)?.permute(&kept);
        Ok(Self { value, labels: kept.iter().map(|&axis| self.labels[axis]).collect() })
    }
}

/// The product of two factors, summed over all axes but the `needed`.
fn contract(b: &mut Builder, left: Factor, right: Factor, needed: &[Label], sizes: &Sizes) -> Result<Factor> {
    let left = left.keeping(b, |label| needed.contains(label) || right.labels.contains(label))?;
    let right = right.keeping(b, |label| needed.contains(label) || left.labels.contains(label))?;
    let (shared, rows): (Vec<Label>, Vec<Label>) = left.labels.iter().partition(|l| right.labels.contains(l));
    let (batch, depth): (Vec<Label>, Vec<Label>) = shared.iter().partition(|label| needed.contains(label));
    let columns: Vec<Label> = right.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
    let labels = [&batch[..], &rows, &columns].concat();
    if depth.is_empty() {
        let value = b.map([&left.arranged(&labels), &right.arranged(&labels)], |[x, y]| x * y)?;
        return Ok(Factor { value, labels });
    }

    let shape = |labels: &[Label]| labels.iter().map(|label| sizes[label]).collect::<Vec<_>>();
    let mut matrices = |factor: &Factor, down: &[Label], across: &[Label]| {
        let merged = [down, across].map(|labels| shape(labels).iter().product());
        b.reshape(&factor.arranged(&[&batch, down, across].concat()), &[&shape(&batch)[..], &merged].concat())
    };
    let x = matrices(&left, &rows, &depth)?;
    let y = matrices(&right, &depth, &columns)?;
    let product = b.matmul(&x, &y)?;
    Ok(Factor { value: b.reshape(&product, &shape(&labels))?, labels })
}

/// The labels of each input, those of the output, and the size of each label.
fn parse(equation: &str, inputs: &[Value]) -> Result<(Vec<Vec<Label>>, Vec<Label>, Sizes)> {
    let equation = equation.replace(' ', "");
    let (terms, result) = equation.split_once("->").map_or((&*equation, None), |(x, y)| (x, Some(y)));
    let count = terms.split(',').count();
    ensure!(count == inputs.len(), Model, "its equation has {count} terms for {} inputs", inputs.len());

    let mut operands = Vec::new();
    let mut sizes = Sizes::new();
    for (term, x) in terms.split(',').zip(inputs) {
        operands.push(input_labels(term, x, &mut sizes)?);
    }
    let output = output_labels(result, &operands, &sizes)?;
    Ok((operands, output, sizes))
}

/// It adds the size of each to `sizes`, where 1 gives way to any other.
fn input_labels(term: &str, x: &Value, sizes: &mut Sizes) -> Result<Vec<Label>> {
    let labels = labels_of(term, (x.rank() + "...".len()).saturating_sub(term.len()))?;
    ensure!(labels.len() == x.rank(), Model, "`{term}` does not fit shape {}", show(x.shape()));
    let mut own = Sizes::new();
    for (label, &size) in labels.iter().zip(x.shape()) {
        let is_square = *own.entry(*label).or_insert(size) == size;
        ensure!(is_square, Model, "`{term}` takes no diagonal of shape {}", show(x.shape()));
        let known = sizes.entry(*label).or_insert(size);
        if size != 1 {
            ensure!(*known == size || *known == 1, Model, "an axis has the sizes {known} and {size}");
            *known = size;
        }
    }
    Ok(labels)
}

/// Those of the term after the arrow. Without one, the hidden labels and those that occur once.
fn output_labels(result: Option<&str>, operands: &[Vec<Label>], sizes: &Sizes) -> Result<Vec<Label>> {
    let is_hidden = |label: &Label| matches!(label, Label::Hidden(_));
    let occurs_once = |label: &Label| operands.iter().flatten().filter(|other| *other == label).count() == 1;
    let output: Vec<Label> = match result {
        Some(term) => labels_of(term, sizes.keys().copied().filter(is_hidden).count())?,
        None => sizes.keys().copied().filter(|label| is_hidden(label) || occurs_once(label)).collect(),
    };
    let is_valid = |at: usize| sizes.contains_key(&output[at]) && !output[..at].contains(&output[at]);
    ensure!(
        (0..output.len()).all(is_valid),
        Model,
        "its output repeats a letter, or has one that no input has"
    );
    Ok(output)
}

fn einsum(node: &Node, b: &mut Builder) -> Result<Value> {
    let inputs = node.inputs()?;
    let (operands, output, sizes) = parse(node.attr("equation")?, &inputs)?;
    let mut factors: Vec<Factor> =
        inputs.iter().zip(&operands).map(|(x, labels)| Factor::new(x, labels, &sizes)).collect();
    loop {
        interrupt::check()?;
        let needed_beside = |(i, j): (usize, usize)| -> Vec<Label> {
            let others = factors.iter().enumerate().filter(|&(at, _)| at != i && at != j);
            others.flat_map(|(_, factor)| &factor.labels).chain(&output).copied().collect()
        };
        // The pair with the smallest product goes first.
        let product_len = |&(i, j): &(usize, usize)| {
            let needed = needed_beside((i, j));
            let has = |label: &Label| factors[i].labels.contains(label) || factors[j].labels.contains(label);
            let kept = sizes.iter().filter(|(label, _)| has(label) && needed.contains(label));
            kept.map(|(_, &size)| size).fold(1, usize::saturating_mul)
        };
        let pairs = (0..factors.len().min(MOST_CANDIDATES)).flat_map(|j| (0..j).map(move |i| (i, j)));
        let Some((i, j)) = pairs.min_by_key(product_len) else { break };
        let needed = needed_beside((i, j));
        let right = factors.remove(j);
        let left = factors.remove(i);
        factors.insert(i, contract(b, left, right, &needed, &sizes)?);
    }
    Ok(factors.remove(0).keeping(b, |label| output.contains(label))?.arranged(&output))
}

pub const OPERATORS: &[Operator] = &[one("Einsum", 12, einsum)];
