//! The optimisers of `ai.onnx.preview.training`: one update of any number of tensors.

use crate::ops::prelude::*;
use crate::program::Binary;

const TRAINING: &str = "ai.onnx.preview.training";

/// Calls `update` with the rate, the count of updates so far, a tensor, its regularised gradient and its
/// `STATES`. Inputs and outputs list all the tensors, then all of each other kind.
fn optimise<const STATES: usize>(
    node: &Node,
    b: &mut Builder,
    update: impl Fn(&mut Builder, [&Value; 4], [&Value; STATES]) -> Result<Vec<Value>>,
) -> Result<Vec<Item>> {
    let inputs = node.inputs()?;
    let decay = node.attr_or("norm_coefficient", 0.0)?;
    let count = inputs.len().saturating_sub(2) / (2 + STATES);
    ensure!(
        inputs.len() == 2 + count * (2 + STATES),
        Model,
        "it needs {} inputs for each tensor",
        2 + STATES
    );
    let mut outputs = vec![Vec::new(); 1 + STATES];
    for tensor in 0..count {
        let input = |kind: usize| &inputs[2 + kind * count + tensor];
        let x = input(0);
        let rate = b.cast(&inputs[0], x.dtype())?;
        let time = b.cast(&inputs[1], x.dtype())?;
        let gradient = b.map([x, input(1)], |[x, gradient]| x * decay + gradient)?;
        let updated = update(b, [&rate, &time, x, &gradient], std::array::from_fn(|state| input(2 + state)))?;
        outputs.iter_mut().zip(updated).for_each(|(kind, value)| kind.push(Item::from(value)));
    }
    Ok(outputs.concat())
}

fn adagrad(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let decay = node.attr_or("decay_factor", 0.0)?;
    let epsilon = node.attr_or("epsilon", 1e-6)?;
    optimise(node, b, |b, [rate, time, x, gradient], [squares]| {
        let squares = b.map([squares, gradient], |[h, g]| h + g * g)?;
        let x = b.map([x, gradient, &squares, rate, time], |[x, g, h, rate, time]| {
            x - rate / (time * decay + 1) * g / (h.sqrt() + epsilon)
        })?;
        Ok(vec![x, squares])
    })
}

fn adam(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let alpha = node.attr_or("alpha", 0.9)?;
    let beta = node.attr_or("beta", 0.999)?;
    let epsilon = node.attr_or("epsilon", 1e-6)?;
    let decay = node.attr_or("norm_coefficient_post", 0.0)?;
    optimise(node, b, |b, [rate, time, x, gradient], [means, squares]| {
        let means = b.map([means, gradient], |[v, g]| v * alpha + g * (1.0 - alpha))?;
        let squares = b.map([squares, gradient], |[h, g]| h * beta + g * g * (1.0 - beta))?;
        let rate = b.map([rate, time], |[rate, time]| {
            let warmed = |factor: f64| -time.literal(factor).binary(Binary::Pow, time) + 1;
            time.gt(0).select(rate * warmed(beta).sqrt() / warmed(alpha), rate)
        })?;
        let x = b.map([x, &means, &squares, &rate], |[x, v, h, rate]| {
            (x - rate * v / (h.sqrt() + epsilon)) * (1.0 - decay)
        })?;
        Ok(vec![x, means, squares])
    })
}

fn momentum(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let alpha: f64 = node.attr("alpha")?;
    let beta: f64 = node.attr("beta")?;
    let mode = node.attr("mode")?;
    ensure!(["standard", "nesterov"].contains(&mode), Model, "`{mode}` is not a known mode");
    optimise(node, b, |b, [rate, time, x, gradient], [velocity]| {
        let velocity =
            b.map([velocity, gradient, time], |[v, g, time]| v * alpha + time.gt(0).select(g * beta, g))?;
        let x = b.map([x, gradient, &velocity, rate], |[x, g, v, rate]| {
            x - rate * if mode == "nesterov" { g + v * alpha } else { v }
        })?;
        Ok(vec![x, velocity])
    })
}

pub const OPERATORS: &[Operator] = &[
    many("Adagrad", 1, adagrad).domain(TRAINING),
    many("Adam", 1, adam).domain(TRAINING),
    many("Momentum", 1, momentum).domain(TRAINING),
];
