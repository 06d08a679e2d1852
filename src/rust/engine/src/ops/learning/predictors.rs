//! The linear models and support vector machines of `ai.onnx.ml`.

use super::scores::{ML, best_label, class_labels, feature_rows, finish, floats, opposed, precision};
use crate::interrupt;
use crate::ops::prelude::*;
use crate::program::{Binary, Reduction};
use crate::tensor::{Scalar, Tensor};

/// An RBF kernel's exponent is a difference of terms of about this size at most, for float32 to do.
const LARGEST_FLOAT32_EXPONENT: f64 = 100.0;
/// libsvm keeps the probability of a pair of classes this far from 0 and 1.
const LEAST_PROBABILITY: f64 = 1e-7;

/// `coefficients` or `support_vectors`, converted once for a model, with rows of `width`.
fn matrix(node: &Node, b: &mut Builder, name: &str, dtype: DType, width: usize) -> Result<Value> {
    let slot = 2 * usize::from(name == "coefficients") + usize::from(dtype == DType::F64);
    let values = node.derived(b, slot, &[], |_| floats(node, name, dtype))?;
    let fits = !values.is_empty() && values.len().is_multiple_of(width);
    ensure!(fits, Model, "the {} values of `{name}` do not make rows of {width}", values.len());
    b.reshape(&values, &[values.len() / width, width])
}

/// Each row of `x` times each row of the coefficients, plus the attribute `offsets`.
fn affine(node: &Node, b: &mut Builder, x: &Value, offsets: &str) -> Result<Value> {
    let weights = matrix(node, b, "coefficients", x.dtype(), x.shape()[1])?;
    let scores = b.matmul(x, &weights.permute(&[1, 0]))?;
    let offsets = floats(node, offsets, x.dtype())?;
    if offsets.is_empty() {
        return Ok(scores);
    }
    b.map([&scores, &offsets.broadcast_to(scores.shape())?], |[score, offset]| score + offset)
}

/// A label and a score for each class. One score for two classes is the second's margin.
fn classify(node: &Node, b: &mut Builder, scores: Value) -> Result<Vec<Item>> {
    let labels = class_labels(node)?;
    let scores = if (labels.len(), scores.shape()[1]) == (2, 1) { opposed(b, &scores)? } else { scores };
    Ok(vec![best_label(b, &labels, &scores)?.into(), finish(node, b, &scores)?.into()])
}

/// `multi_class` says how the model was fitted, and `post_transform` already holds what follows from it.
fn linear_classifier(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let x = feature_rows(node, b, precision(node)?)?;
    let scores = affine(node, b, &x, "intercepts")?;
    classify(node, b, scores)
}

fn linear_regressor(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = feature_rows(node, b, precision(node)?)?;
    let scores = affine(node, b, &x, "intercepts")?;
    let targets = node.attr_or::<usize>("targets", 1)?;
    ensure!(scores.shape()[1] == targets, Model, "its coefficients do not fit {targets} target(s)");
    finish(node, b, &scores)
}

/// The kernel of each row with each of `count` support vectors.
fn kernel(node: &Node, b: &mut Builder, x: &Value, count: usize) -> Result<Value> {
    let parameters: &[f32] = node.attr_or("kernel_params", &[][..])?;
    let [gamma, offset, degree] = [0, 1, 2].map(|i| parameters.get(i).map_or(0.0, |&x| f64::from(x)));
    let vectors = matrix(node, b, "support_vectors", x.dtype(), x.shape()[1])?;
    ensure!(vectors.shape()[0] == count, Model, "its support vectors do not fit {} feature(s)", x.shape()[1]);
    let kind = node.attr_or("kernel_type", "LINEAR")?;
    if kind == "RBF" {
        return radial(node, b, x, &vectors, gamma);
    }
    let dots = b.matmul(x, &vectors.permute(&[1, 0]))?;
    match kind {
        "LINEAR" => Ok(dots),
        "POLY" => b.map([&dots], |[dot]| (dot * gamma + offset).binary(Binary::Pow, degree)),
        "SIGMOID" => b.map([&dots], |[dot]| (dot * gamma + offset).tanh()),
        other => bail!(Model, "`{other}` is not a known kernel"),
    }
}

/// Points that a matrix product can find distances to: their mean, the points less that mean, and the squares
/// of their distances from it.
struct Centred {
    mean: Tensor,
    points: Tensor,
    squares: Tensor,
}

fn square_norms(b: &mut Builder, x: &Value) -> Result<Value> {
    let squares = b.map([x], |[x]| x * x)?;
    b.reduce(Reduction::Sum, &squares, &[1])
}

/// `|x - v|^2` is `|x|^2 + |v|^2 - 2 x.v`, a matrix product. That cancels digits, so the origin is moved among the
/// vectors, and features on a large scale are done in float64.
fn radial(node: &Node, b: &mut Builder, x: &Value, vectors: &Value, gamma: f64) -> Result<Value> {
    let centred = node.prepared(|| {
        let mut centre = |dtype| {
            let vectors = b.cast(vectors, dtype)?;
            let mean = b.mean(&vectors, &[0])?;
            let points = b.map([&vectors, &mean], |[vector, mean]| vector - mean)?;
            let squares = square_norms(b, &points)?.select(1, 0);
            Ok(Centred { mean: b.read(&mean)?, points: b.read(&points)?, squares: b.read(&squares)? })
        };
        let first: Result<Centred> = centre(x.dtype());
        let is_small =
            |c: &Centred| c.squares.values().all(|x| x.to_f64() * gamma <= LARGEST_FLOAT32_EXPONENT);
        if first.as_ref().is_ok_and(is_small) { first } else { centre(DType::F64) }
    })?;
    let [mean, points, squares] =
        [&centred.mean, &centred.points, &centred.squares].map(|x| Value::from(x.clone()));
    let moved = b.map([x, &mean], |[x, mean]| x.cast(mean.dtype()) - mean)?;
    let norms = square_norms(b, &moved)?;
    let dots = b.matmul(&moved, &points.permute(&[1, 0]))?;
    b.map([&dots, &norms, &squares], |[dot, norm, square]| {
        ((norm + square - dot * 2).max(0) * -gamma).cast(x.dtype()).exp()
    })
}

fn svm_regressor(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = feature_rows(node, b, precision(node)?)?;
    let x = match node.attr_or("n_supports", 0)? {
        0 => x,
        count => kernel(node, b, &x, count)?,
    };
    let mut scores = affine(node, b, &x, "rho")?;
    ensure!(scores.shape()[1] == 1, Model, "it has too many coefficients");
    if node.attr_or("one_class", false)? {
        scores = b.map([&scores], |[x]| x.gt(0).select(x.literal(1), -1))?;
    }
    finish(node, b, &scores)
}

/// Each pair of classes, the lesser first.
fn pairs(classes: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..classes).flat_map(move |i| (i + 1..classes).map(move |j| (i, j)))
}

/// The columns of `x` at `indices`.
fn pick_columns(b: &mut Builder, x: &Value, indices: impl Iterator<Item = usize>) -> Result<Value> {
    let indices: Vec<usize> = indices.collect();
    b.gather(&x.unsqueeze(1), &[Value::constant(DType::I32, &[indices.len()], indices)?])
}

/// There is a machine for each pair of classes, and the class that wins the most pairs is the label.
fn svm_classifier(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let x = feature_rows(node, b, precision(node)?)?;
    let counts: Vec<usize> = node.attr_or("vectors_per_class", Vec::new())?;
    let classes = counts.len();
    if counts.iter().sum::<usize>() == 0 {
        let scores = affine(node, b, &x, "rho")?;
        return classify(node, b, scores);
    }
    let margins = pair_margins(node, b, &x, &counts)?;
    let wins = count_wins(b, &margins, classes)?;
    let label = best_label(b, &class_labels(node)?, &wins)?;

    let slopes = floats(node, "prob_a", x.dtype())?;
    let offsets = floats(node, "prob_b", x.dtype())?;
    let scores = if !slopes.is_empty() {
        probabilities(b, &margins, [&slopes, &offsets], classes)?
    } else if classes == 2 {
        opposed(b, &margins)?
    } else {
        margins
    };
    Ok(vec![label.into(), finish(node, b, &scores)?.into()])
}

/// In a table with a run of columns for each class, one for each of the others: that of `class` against `rival`.
fn column_against(class: usize, rival: usize, classes: usize) -> usize {
    class * (classes - 1) + if rival > class { rival - 1 } else { rival }
}

/// `[rows, pairs]`, above 0 where the first class of a pair wins. `counts` has the support vectors of each class.
fn pair_margins(node: &Node, b: &mut Builder, x: &Value, counts: &[usize]) -> Result<Value> {
    let classes = counts.len();
    let total = counts.iter().sum();
    let kernel = kernel(node, b, x, total)?;
    let weights = matrix(node, b, "coefficients", x.dtype(), total)?;
    let rivals = weights.shape()[0];
    let rho = floats(node, "rho", x.dtype())?;
    let fits = rivals + 1 == classes && rho.len() == classes * rivals / 2;
    ensure!(fits, Model, "its coefficients and `rho` do not fit {classes} classes");

    // What the vectors of each class add against each of the others.
    let mut parts = Vec::new();
    let mut start = 0;
    for &count in counts {
        let of_class = |all: &Value| all.slice(1, start, count, 1);
        parts.push(b.matmul(&of_class(&kernel), &of_class(&weights).permute(&[1, 0]))?);
        start += count;
    }
    let parts = b.concat(&parts, 1)?;
    let own = pick_columns(b, &parts, pairs(classes).map(|(i, j)| column_against(i, j, classes)))?;
    let other = pick_columns(b, &parts, pairs(classes).map(|(i, j)| column_against(j, i, classes)))?;
    b.map([&own, &other, &rho], |[own, other, rho]| own + other + rho)
}

/// `[rows, classes]`: how many pairs each class wins.
fn count_wins(b: &mut Builder, margins: &Value, classes: usize) -> Result<Value> {
    let rivals = classes - 1;
    let mut matches = vec![0; classes * rivals];
    let mut is_first = vec![false; classes * rivals];
    for (pair, (i, j)) in pairs(classes).enumerate() {
        matches[column_against(i, j, classes)] = pair;
        matches[column_against(j, i, classes)] = pair;
        is_first[column_against(i, j, classes)] = true;
    }
    let played = pick_columns(b, margins, matches.into_iter())?;
    let is_first = Value::constant(DType::Bool, &[classes * rivals], is_first)?;
    let won =
        b.map([&played, &is_first], |[margin, is_first]| margin.gt(0).equals(is_first).cast(DType::I32))?;
    let won = b.reshape(&won, &[margins.shape()[0], classes, rivals])?;
    Ok(b.reduce(Reduction::Sum, &won, &[2])?.select(2, 0))
}

/// `[rows, classes]`. Platt's scaling gives the chance of each pair, and the host couples those.
fn probabilities(
    b: &mut Builder,
    margins: &Value,
    [slopes, offsets]: [&Value; 2],
    classes: usize,
) -> Result<Value> {
    let (rows, pairs) = (margins.shape()[0], margins.shape()[1]);
    ensure!(slopes.len() == pairs && offsets.len() == pairs, Model, "`prob_a` and `prob_b` do not fit `rho`");
    let chances = b.map([margins, slopes, offsets], |[margin, slope, offset]| {
        (-(margin * slope + offset)).sigmoid().clamp(LEAST_PROBABILITY, 1.0 - LEAST_PROBABILITY)
    })?;
    let coupled = move |inputs: &[Tensor]| Ok(vec![couple_rows(&inputs[0], rows, classes)?]);
    Ok(b.host(&[&chances], coupled)?.remove(0))
}

fn couple_rows(chances: &Tensor, rows: usize, classes: usize) -> Result<Tensor> {
    Tensor::build(DType::F32, &[rows, classes], |shares: &mut [f32]| {
        let mut chances = chances.values().map(Scalar::to_f64);
        for row in shares.chunks_mut(classes) {
            for (share, probability) in row.iter_mut().zip(couple(&mut chances, classes)?) {
                *share = probability as f32;
            }
        }
        Ok(())
    })
}

/// Class probabilities from the chance that the first of each pair wins, by Wu, Lin and Weng's second method:
/// coordinate descent on `p'Qp` where `p` sums to 1. It stops where libsvm does, which shows in the third digit.
fn couple(chances: impl Iterator<Item = f64>, classes: usize) -> Result<Vec<f64>> {
    let mut q = vec![vec![0.0; classes]; classes];
    for ((i, j), wins) in pairs(classes).zip(chances) {
        let loses = 1.0 - wins;
        q[i][i] += loses * loses;
        q[j][j] += wins * wins;
        q[i][j] = -wins * loses;
        q[j][i] = q[i][j];
    }
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let gradient = |p: &[f64]| q.iter().map(|row| dot(row, p)).collect::<Vec<_>>();
    let mut p = vec![1.0 / classes as f64; classes];
    for _ in 0..classes.max(100) {
        interrupt::check()?;
        let mut slopes = gradient(&p);
        let level = dot(&slopes, &p);
        if slopes.iter().all(|slope| (slope - level).abs() < 0.005 / classes as f64) {
            break;
        }
        for (class, row) in q.iter().enumerate() {
            let step = (dot(&slopes, &p) - slopes[class]) / row[class];
            p[class] += step;
            slopes.iter_mut().zip(row).for_each(|(slope, q)| *slope += step * q);
            p.iter_mut().chain(&mut slopes).for_each(|x| *x /= 1.0 + step);
        }
    }
    Ok(p)
}

pub const OPERATORS: &[Operator] = &[
    many("LinearClassifier", 1, linear_classifier).domain(ML),
    one("LinearRegressor", 1, linear_regressor).domain(ML),
    many("SVMClassifier", 1, svm_classifier).domain(ML).host(),
    one("SVMRegressor", 1, svm_regressor).domain(ML),
];
