//! Sequences and optionals. Both exist only while a graph is lowered, and cost nothing when it runs.

use super::control::as_tensor;
use crate::graph::Graph;
use crate::ops::arrays::slicing::{cut, part_sizes};
use crate::ops::prelude::*;
use crate::ops::scalars::read_number;
use crate::ops::unrolling::check_unrolled;
use crate::tensor::{Nested, Scalar};

fn items<'a>(node: &Node<'a>) -> Result<&'a [Item]> {
    match node.required_item(0)? {
        Nested::Sequence(items) => Ok(items),
        other => bail!(Model, "input 0 is {}, not a sequence", other.kind()),
    }
}

fn take_items(node: &Node) -> Result<Vec<Item>> {
    match node.take_item() {
        Some(Nested::Sequence(items)) => Ok(items),
        Some(other) => bail!(Model, "input 0 is {}, not a sequence", other.kind()),
        None => bail!(Model, "input 0 is missing"),
    }
}

/// A sequence holds tensors of one type.
pub fn require_fit(items: &[Item], x: &Value) -> Result<()> {
    if let Some(Nested::Tensor(first)) = items.first() {
        ensure!(first.dtype() == x.dtype(), Model, "it mixes the types {} and {}", first.dtype(), x.dtype());
    }
    Ok(())
}

/// One of `places` in a sequence of `len`: the one that an input gives, or else the last.
fn position(node: &Node, b: &mut Builder, input: usize, len: usize, places: usize) -> Result<usize> {
    let given = node.optional(input)?.map(|position| read_number(b, position, "position")).transpose()?;
    let given = given.map_or(places as i64 - 1, |position| position.to_i64());
    let at = if given < 0 { given + len as i64 } else { given };
    ensure!((0..places as i64).contains(&at), Model, "position {given} is outside a sequence of {len}");
    Ok(at as usize)
}

fn of_tensors(tensors: Vec<Value>) -> Vec<Item> {
    vec![Nested::Sequence(tensors.into_iter().map(Item::from).collect())]
}

fn construct(node: &Node, _: &mut Builder) -> Result<Vec<Item>> {
    let tensors = node.inputs()?;
    ensure!(tensors.iter().all(|x| x.dtype() == tensors[0].dtype()), Model, "its inputs differ in type");
    Ok(of_tensors(tensors))
}

fn at(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let items = items(node)?;
    node.input(1)?;
    Ok(vec![items[position(node, b, 1, items.len(), items.len())?].clone()])
}

fn insert(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let mut items = take_items(node)?;
    let x = node.input(1)?;
    require_fit(&items, x)?;
    items.insert(position(node, b, 2, items.len(), items.len() + 1)?, x.clone().into());
    Ok(vec![Nested::Sequence(items)])
}

fn erase(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let mut items = take_items(node)?;
    items.remove(position(node, b, 1, items.len(), items.len())?);
    Ok(vec![Nested::Sequence(items)])
}

/// One size gives equal parts, but for a shorter last one. With none, each index is a part.
fn split(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let x = node.input(0)?;
    let axis = x.axis(node.attr_or("axis", 0)?)?;
    let len = x.shape()[axis];
    let given = node.optional(1)?;
    if let Some(list) = given.filter(|sizes| sizes.rank() > 0) {
        check_unrolled(list.len(), "parts")?;
        return cut(x, axis, &part_sizes(&node.ints(b, 1)?)?).map(of_tensors);
    }
    let size = given.map_or(Ok(1), |size| read_number(b, size, "size").map(Scalar::to_i64))?;
    ensure!(size > 0, Model, "it cannot make parts of size {size}");
    let size = size as usize;
    let keeps_axis = given.is_some() || node.attr_or("keepdims", true)?;
    check_unrolled(len.div_ceil(size), "parts")?;
    let part = |start| match keeps_axis {
        true => x.slice(axis, start, size.min(len - start), 1),
        false => x.select(axis, start),
    };
    Ok(of_tensors((0..len).step_by(size).map(part).collect()))
}

fn concat(node: &Node, b: &mut Builder) -> Result<Value> {
    let mut parts: Vec<Value> =
        items(node)?.iter().map(|item| as_tensor(item, "an element").cloned()).collect::<Result<_>>()?;
    let Some(rank) = parts.first().map(Value::rank) else { bail!(Model, "its sequence is empty") };
    ensure!(parts.iter().all(|part| part.rank() == rank), Model, "its tensors differ in rank");
    let stacks = node.attr_or("new_axis", false)?;
    let axis = Value::axis_of(node.attr("axis")?, rank + usize::from(stacks))?;
    if stacks {
        parts.iter_mut().for_each(|part| *part = part.unsqueeze(axis));
    }
    b.concat(&parts, axis)
}

/// Each call of the body takes one element of each sequence, and the whole of each tensor.
fn map(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let body = node.attr::<&Graph>("body")?;
    let len = items(node)?.len();
    let mut outputs = vec![Vec::new(); body.outputs.len()];
    for index in 0..len {
        let element = |input| match node.required_item(input)? {
            Nested::Sequence(items) if items.len() == len => Ok(items[index].clone()),
            Nested::Sequence(_) => bail!(Model, "its sequences differ in length"),
            whole => Ok(whole.clone()),
        };
        let results = node.call(b, body, (0..node.input_count()).map(element).collect::<Result<_>>()?)?;
        outputs.iter_mut().zip(results).for_each(|(output, result)| output.push(result));
    }
    Ok(outputs.into_iter().map(Nested::Sequence).collect())
}

fn element<'a>(node: &Node<'a>) -> Option<&'a Item> {
    node.item(0).filter(|item| !matches!(item, Nested::Absent))
}

fn get_element(node: &Node, _: &mut Builder) -> Result<Vec<Item>> {
    let Some(item) = element(node) else { bail!(Model, "its optional is empty") };
    Ok(vec![item.clone()])
}

pub const OPERATORS: &[Operator] = &[
    one("ConcatFromSequence", 11, concat),
    many("Optional", 15, |node, _| Ok(vec![element(node).cloned().unwrap_or(Nested::Absent)])),
    many("OptionalGetElement", 15, get_element),
    one("OptionalHasElement", 15, |node, _| Value::filled(DType::Bool, &[], element(node).is_some())),
    many("SequenceAt", 11, at),
    many("SequenceConstruct", 11, construct),
    many("SequenceEmpty", 11, |_, _| Ok(of_tensors(Vec::new()))),
    many("SequenceErase", 11, erase).taking(),
    many("SequenceInsert", 11, insert).taking(),
    one("SequenceLength", 11, |node, _| Value::filled(DType::I64, &[], items(node)?.len())),
    many("SequenceMap", 17, map),
    many("SplitToSequence", 11, split),
];
