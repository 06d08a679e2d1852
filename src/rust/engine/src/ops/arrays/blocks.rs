//! Repeating a tensor, and moving blocks of it between axes.

use super::indexing::{look_up, spread};
use super::shape::sizes;
use crate::ops::images::window::Window;
use crate::ops::prelude::*;
use crate::program::Reduction;
use crate::tensor::{Layout, checked_len};

/// Merges each run of axes into one, where `runs` gives their lengths. Where that takes a copy, the merged
/// axes lie in memory in `order`.
pub fn merge_axes(b: &mut Builder, x: &Value, runs: &[usize], order: &[usize]) -> Result<Value> {
    checked_len(x.shape())?;
    let run = |index: usize| {
        let start: usize = runs[..index].iter().sum();
        start..start + runs[index]
    };
    let shape: Vec<usize> = (0..runs.len()).map(|index| x.shape()[run(index)].iter().product()).collect();
    if let Some(layout) = x.layout().reshape(&shape) {
        return Ok(x.with_layout(layout));
    }
    let place = Layout::packed(x.shape(), order.iter().flat_map(|&index| run(index)));
    b.assemble(Layout::packed(&shape, order.iter().copied()), &[(x.clone(), place)])
}

/// The order of the axes in memory, for a result that should lie as `x` does.
pub fn memory_order(x: &Value) -> Vec<usize> {
    let mut order: Vec<usize> = (0..x.rank()).collect();
    // An axis that does not move has no place in memory, and keeps its own.
    let moves = |axis: &usize| x.shape()[*axis] > 1 && x.layout().strides[*axis] != 0;
    let moving = x.layout().order().into_iter().filter(moves);
    (0..x.rank()).filter(moves).zip(moving).for_each(|(place, axis)| order[place] = axis);
    order
}

/// Hands `work` the order of the axes of `x` in memory, and undoes that order in its result.
pub fn in_memory_order(x: &Value, work: impl FnOnce(&[usize]) -> Result<Value>) -> Result<Value> {
    let order = memory_order(x);
    let mut back: Vec<usize> = (0..x.rank()).collect();
    back.sort_by_key(|&place| order[place]);
    Ok(work(&order)?.permute(&back))
}

/// Opset 1 repeats one axis, and later ones all.
fn tile(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let mut repeats = sizes(&node.ints(b, 1)?)?;
    if node.opset() < 6 && node.item(2).is_some() {
        let (&[count], &[axis]) = (&repeats[..], &node.ints(b, 2)?[..]) else {
            bail!(Model, "it needs one count and one axis")
        };
        repeats = vec![1; x.rank()];
        repeats[x.axis(axis)?] = count;
    }
    ensure!(repeats.len() == x.rank(), Model, "it has {} counts for rank {}", repeats.len(), x.rank());
    let copies =
        (0..x.rank()).fold(x.layout().clone(), |layout, axis| layout.insert_axis(2 * axis, repeats[axis], 0));
    merge_axes(b, &x.with_layout(copies), &vec![2; x.rank()], &memory_order(x))
}

fn image_and_block<'a>(node: &Node<'a>) -> Result<(&'a Value, [usize; 4], usize)> {
    let x = node.input(0)?;
    let block = node.attr("blocksize")?;
    ensure!(block > 0, Model, "its block size is 0");
    let Ok(shape) = x.shape().try_into() else { bail!(Model, "its input has rank {}, not 4", x.rank()) };
    Ok((x, shape, block))
}

fn depth_to_space(node: &Node, b: &mut Builder) -> Result<Value> {
    let (x, [batch, channels, height, width], block) = image_and_block(node)?;
    ensure!(channels % (block * block) == 0, Model, "{channels} channels do not fill blocks of {block}");
    let depth = channels / (block * block);
    let blocks = match node.attr_or("mode", "DCR")? {
        "DCR" => b.reshape(x, &[batch, block, block, depth, height, width])?.permute(&[0, 3, 4, 1, 5, 2]),
        "CRD" => b.reshape(x, &[batch, depth, block, block, height, width])?.permute(&[0, 1, 4, 2, 5, 3]),
        other => bail!(Model, "`{other}` is not a known mode"),
    };
    merge_axes(b, &blocks, &[1, 1, 2, 2], &memory_order(x))
}

fn space_to_depth(node: &Node, b: &mut Builder) -> Result<Value> {
    let (x, [batch, channels, height, width], block) = image_and_block(node)?;
    let fits = height % block == 0 && width % block == 0;
    ensure!(fits, Model, "blocks of {block} do not fill an image of {height} x {width}");
    let blocks = b.reshape(x, &[batch, channels, height / block, block, width / block, block])?;
    let order = match node.attr_or("mode", "DCR")? {
        "DCR" => [0, 3, 5, 1, 2, 4],
        "CRD" => [0, 1, 3, 5, 2, 4],
        other => bail!(Model, "`{other}` is not a known mode"),
    };
    merge_axes(b, &blocks.permute(&order), &[1, 3, 1, 1], &memory_order(x))
}

/// Adds up the overlapping windows of an image, an axis at a time.
fn col2im(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let image = sizes(&node.ints(b, 1)?)?;
    let block = sizes(&node.ints(b, 2)?)?;
    let window = Window::new(node, &image, &block)?;
    let space = image.len();
    let taps = checked_len(&block)?;
    let windows = checked_len(&window.outputs)?;
    let fits = x.rank() == 3 && x.shape()[1].is_multiple_of(taps) && x.shape()[2] == windows;
    ensure!(fits, Model, "an input of shape {} is not {windows} blocks of {}", show(x.shape()), show(&block));
    let leading = [x.shape()[0], x.shape()[1] / taps];
    if x.is_empty() {
        return Value::filled(x.dtype(), &[&leading, &image[..]].concat(), 0);
    }
    let mut y = b.reshape(x, &[&leading, &block[..], &window.outputs].concat())?;
    for (index, (axis, &size)) in window.axes.iter().zip(&image).enumerate() {
        // The window in which each tap meets each pixel, if there is one.
        let meeting = |at: usize| {
            let distance = usize::try_from((at % size) as isize - axis.position(0, at / size)).ok()?;
            Some(distance / axis.stride)
                .filter(|&found| distance % axis.stride == 0 && found < window.outputs[index])
        };
        let shape = [axis.taps, size];
        let along = 2 + space;
        let rank = y.rank();
        let meetings = (0..checked_len(&shape)?).map(meeting);
        let place = |table: Value| spread(&table, 2, along, rank);
        let meets =
            place(Value::constant(DType::Bool, &shape, meetings.clone().map(|found| found.is_some()))?);
        let windows = place(Value::constant(DType::I32, &shape, meetings.map(Option::unwrap_or_default))?);
        let found = look_up(b, &y, &[(along, windows)])?;
        let terms = b.map([&found, &meets], |[found, meets]| meets.select(found, 0))?;
        let op = if x.dtype() == DType::Bool { Reduction::Max } else { Reduction::Sum };
        y = b.reduce(op, &terms, &[2])?.select(2, 0);
    }
    Ok(y)
}

/// The windows along one axis, with their elements along a new last one.
fn unfold(node: &Node, _: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let axis = x.axis(node.attr_or("dim", -1)?)?;
    let size: usize = node.attr("size")?;
    let step = node.attr_or("step", 1usize)?;
    let len = x.shape()[axis];
    ensure!(step > 0, Model, "its step is 0");
    ensure!(size <= len, Model, "a window of {size} does not fit an axis of {len}");
    let starts = x.layout().slice(axis, 0, (len - size) / step + 1, step as isize);
    let windows = starts.insert_axis(x.rank(), size, x.layout().strides[axis]);
    checked_len(&windows.shape)?;
    Ok(x.with_layout(windows))
}

pub const OPERATORS: &[Operator] = &[
    one("Col2Im", 18, col2im),
    one("DepthToSpace", 1, depth_to_space),
    one("SpaceToDepth", 1, space_to_depth),
    one("Tile", 1, tile),
    one("UnfoldTensor", 1, unfold).domain("com.microsoft"),
];
