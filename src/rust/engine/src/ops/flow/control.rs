//! Branches and loops.

use super::iteration::{Iteration, call_counted};
use crate::graph::{Graph, Port, Spec};
use crate::ops::arrays::padding::zero;
use crate::ops::prelude::*;
use crate::ops::scalars::read_number;
use crate::ops::unrolling::check_unrolled;
use crate::tensor::{Nested, Scalar};

pub fn as_tensor<'a>(item: &'a Item, what: &str) -> Result<&'a Value> {
    match item {
        Nested::Tensor(value) => Ok(value),
        other => bail!(Model, "{what} is {}, not a tensor", other.kind()),
    }
}

fn branch(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let condition = node.input(0)?;
    let side = |b: &mut Builder, holds: bool| {
        node.call(b, node.attr(if holds { "then_branch" } else { "else_branch" })?, Vec::new())
    };
    if b.varies(condition.view()) && condition.len() == 1 {
        return b.either(condition, side);
    }
    let holds = read_number(b, condition, "condition")?.is_true();
    side(b, holds)
}

/// The scan outputs, which are the body's from `first` on, after no iteration. Where the body declares no
/// type, `trial` lowers it once to find out.
fn unscanned(body: &Graph, first: usize, trial: impl FnOnce() -> Result<Vec<Item>>) -> Result<Vec<Value>> {
    let declared = |port: &Port| match &port.spec {
        Spec::Tensor { dtype, shape } => {
            Some((*dtype, shape.iter().flatten().map(|dim| dim.fixed().unwrap_or(0)).collect()))
        }
        _ => None,
    };
    let found = |item: &Item| as_tensor(item, "a scan output").map(|x| (x.dtype(), x.shape().to_vec()));
    let outlines: Vec<(DType, Vec<usize>)> = match body.outputs[first..].iter().map(declared).collect() {
        Some(outlines) => outlines,
        None => trial()?[first..].iter().map(found).collect::<Result<_>>()?,
    };
    outlines.iter().map(|(dtype, shape)| zeros(*dtype, &[&[0], &shape[..]].concat())).collect()
}

fn zeros(dtype: DType, shape: &[usize]) -> Result<Value> {
    zero(dtype)?.broadcast_to(shape)
}

/// The body's condition ends the loop even when the node is given none, as exporters expect of `break`.
fn repeat(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let body: &Graph = node.attr("body")?;
    let carried: Vec<Item> =
        (2..node.input_count()).map(|index| node.required_item(index).cloned()).collect::<Result<_>>()?;
    let first_scan = carried.len() + 1;
    let fits = body.inputs.len() == carried.len() + 2 && body.outputs.len() >= first_scan;
    ensure!(fits, Model, "its body does not fit {} carried value(s)", carried.len());
    let trips = node.optional(0)?.map(|trips| read_number(b, trips, "trip count")).transpose()?;
    let trips = trips.map_or(i64::MAX, Scalar::to_i64);
    let condition = node.optional(1)?.cloned().map_or_else(|| Value::filled(DType::Bool, &[], true), Ok)?;
    if read_number(b, &condition, "condition")?.is_true() && trips > 0 {
        return Iteration::new(node, body, true, carried, &[]).run(b, trips as u64, Some(condition));
    }
    let trial = || call_counted(node, b, body, &Value::filled(DType::I64, &[], 0)?, carried.clone());
    let scanned = unscanned(body, first_scan, trial)?;
    Ok(carried.into_iter().chain(scanned.into_iter().map(Item::from)).collect())
}

/// Scans the first axis of `inputs`. Returns the last states, then the scan outputs.
fn scan_forward(node: &Node, b: &mut Builder, states: &[Value], inputs: &[Value]) -> Result<Vec<Value>> {
    let body: &Graph = node.attr("body")?;
    let count = states.len();
    let len = inputs[0].shape()[0];
    ensure!(inputs.iter().all(|x| x.shape()[0] == len), Model, "its scan inputs differ in length");
    ensure!(body.outputs.len() >= count, Model, "its body does not give {count} state(s)");
    let given = count + inputs.len();
    ensure!(
        body.inputs.len() == given,
        Model,
        "its subgraph takes {} inputs, but is given {given}",
        body.inputs.len()
    );
    let carried: Vec<Item> = states.iter().cloned().map(Item::from).collect();
    if len > 0 {
        let outputs = Iteration::new(node, body, false, carried, inputs).run(b, len as u64, None)?;
        return outputs.iter().map(|output| as_tensor(output, "a state").cloned()).collect();
    }
    let scanned = unscanned(body, count, || {
        let slices = inputs.iter().map(|x| zeros(x.dtype(), &x.shape()[1..]).map(Item::from));
        node.call(b, body, carried.into_iter().map(Ok).chain(slices).collect::<Result<_>>()?)
    })?;
    Ok([states, &scanned].concat())
}

/// An attribute with a number for each of `count` scan inputs or outputs, all 0 by default.
fn each(node: &Node, name: &str, count: usize) -> Result<Vec<i64>> {
    let numbers = node.attr_or(name, vec![0i64; count])?;
    ensure!(numbers.len() == count, Model, "attribute `{name}` needs {count} value(s)");
    Ok(numbers)
}

fn directed(x: Value, direction: i64) -> Result<Value> {
    ensure!(direction == 0 || direction == 1, Model, "{direction} is not a direction");
    Ok(if direction == 1 { x.reverse(0) } else { x })
}

fn scan(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let first = usize::from(node.opset() < 9);
    let all: Vec<Value> =
        (first..node.input_count()).map(|i| node.input(i).cloned()).collect::<Result<_>>()?;
    let count: usize = node.attr("num_scan_inputs")?;
    ensure!((1..=all.len()).contains(&count), Model, "it cannot scan {count} of {} inputs", all.len());
    let (states, inputs) = all.split_at(all.len() - count);
    if node.opset() < 9 {
        return scan_batch(node, b, states, inputs);
    }

    let axes = each(node, "scan_input_axes", count)?;
    let directions = each(node, "scan_input_directions", count)?;
    let arranged = |(i, x): (usize, &Value)| directed(x.move_axis(x.axis(axes[i])?, 0), directions[i]);
    let inputs: Vec<Value> = inputs.iter().enumerate().map(arranged).collect::<Result<_>>()?;
    let mut outputs = scan_forward(node, b, states, &inputs)?;
    let scanned = &mut outputs[states.len()..];
    let axes = each(node, "scan_output_axes", scanned.len())?;
    let directions = each(node, "scan_output_directions", scanned.len())?;
    for (i, y) in scanned.iter_mut().enumerate() {
        *y = directed(y.clone(), directions[i])?.move_axis(0, y.axis(axes[i])?);
    }
    Ok(outputs.into_iter().map(Item::from).collect())
}

/// Opset 8 scans each row of a batch for its own length, and pads the outputs.
fn scan_batch(node: &Node, b: &mut Builder, states: &[Value], inputs: &[Value]) -> Result<Vec<Item>> {
    let Some(&[batch, longest]) = inputs[0].shape().first_chunk() else {
        bail!(Model, "its scan inputs need a batch axis and a sequence axis");
    };
    let fits = inputs.iter().all(|x| x.shape().starts_with(&[batch, longest]))
        && states.iter().all(|x| x.shape().starts_with(&[batch]));
    ensure!(fits, Model, "its inputs differ in batch size or length");
    check_unrolled(batch, "rows")?;
    let lengths = if node.item(0).is_some() { node.ints(b, 0)? } else { vec![longest as i64; batch] };
    let fits = lengths.len() == batch && lengths.iter().all(|len| (0..=longest as i64).contains(len));
    ensure!(fits, Model, "it needs {batch} length(s) from 0 to {longest}");
    let directions = each(node, "directions", inputs.len())?;

    // The shapes come from rows that are scanned. Where there is none, from a row of zeros.
    let mut rows: Vec<Option<Vec<Value>>> = vec![None; batch];
    let scan_row = |b: &mut Builder, pick: &dyn Fn(&Value) -> Result<Value>, len: usize| {
        let cut = |(x, &direction)| directed(pick(x)?.slice(0, 0, len, 1), direction);
        let inputs: Vec<Value> = inputs.iter().zip(&directions).map(cut).collect::<Result<_>>()?;
        scan_forward(node, b, &states.iter().map(pick).collect::<Result<Vec<_>>>()?, &inputs)
    };
    for (row, &len) in lengths.iter().enumerate().filter(|entry| *entry.1 > 0) {
        rows[row] = Some(scan_row(b, &|x| Ok(x.select(0, row)), len as usize)?);
    }
    let pattern = match rows.iter().flatten().next() {
        Some(row) => row.clone(),
        None => scan_row(b, &|x| zeros(x.dtype(), &x.shape()[1..]), 0)?,
    };

    let mut outputs = Vec::new();
    for (index, pattern) in pattern.iter().enumerate() {
        let of_rows = rows.iter().map(|outputs| outputs.as_ref().map(|outputs| &outputs[index]));
        let joined = match states.get(index) {
            Some(initial) => join_states(b, pattern, initial, of_rows)?,
            None => join_padded(b, pattern, longest, of_rows)?,
        };
        outputs.push(joined.into());
    }
    Ok(outputs)
}

/// The last state of each row, or its initial one if it was not scanned. `pattern` is like any of them.
fn join_states<'a>(
    b: &mut Builder,
    pattern: &Value,
    initial: &Value,
    rows: impl Iterator<Item = Option<&'a Value>>,
) -> Result<Value> {
    let mut parts = vec![empty_batch(&zeros(pattern.dtype(), pattern.shape())?)];
    for (row, state) in rows.enumerate() {
        parts.push(state.cloned().unwrap_or_else(|| initial.select(0, row)).unsqueeze(0));
    }
    b.concat(&parts, 0)
}

/// The scan output of each row, with zeros after it up to the `longest`. `pattern` is like any of them.
fn join_padded<'a>(
    b: &mut Builder,
    pattern: &Value,
    longest: usize,
    rows: impl Iterator<Item = Option<&'a Value>>,
) -> Result<Value> {
    let blank = zeros(pattern.dtype(), &[&[longest], &pattern.shape()[1..]].concat())?;
    let mut parts = vec![empty_batch(&blank)];
    for row in rows {
        let padded = match row {
            Some(y) => b.concat(&[y.clone(), blank.slice(0, 0, longest - y.shape()[0], 1)], 0)?,
            None => blank.clone(),
        };
        parts.push(padded.unsqueeze(0));
    }
    b.concat(&parts, 0)
}

/// No rows like this one. It gives a concatenation its shape where there are no others.
fn empty_batch(row: &Value) -> Value {
    row.unsqueeze(0).slice(0, 0, 0, 1)
}

pub const OPERATORS: &[Operator] = &[many("If", 1, branch), many("Loop", 1, repeat), many("Scan", 8, scan)];
