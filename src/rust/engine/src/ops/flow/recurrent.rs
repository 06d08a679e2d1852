//! RNN, GRU and LSTM. One product projects the inputs of all time steps, and one step then runs the cell over them.

use std::ops::Range;

use crate::lower::{Operands, Recurrence, phase};
use crate::ops::arrays::shape::require_shape;
use crate::ops::elementwise::named_activation::{Formula, find_activation};
use crate::ops::prelude::*;
use crate::ops::quantized::quantization::Scaling;
use crate::program::Cell;
use crate::program::CellOperand::{Input, Parameter, Product, State};

/// A function, its `alpha` and `beta`, and the bound on its input.
#[derive(Clone, Copy)]
struct Activation {
    function: Formula,
    alpha: f64,
    beta: f64,
    clip: Option<f64>,
}

impl Activation {
    fn of(self, x: Term) -> Term {
        (self.function)(self.clip.map_or(x, |clip| x.clamp(-clip, clip)), self.alpha, self.beta)
    }
}

/// Those of all directions. Only a function that takes a parameter uses one up from the lists.
fn activations(node: &Node, defaults: &[&str], directions: usize) -> Result<Vec<Activation>> {
    let names: Vec<&str> = match node.attr_opt::<&[String]>("activations")? {
        Some(names) => names.iter().map(String::as_str).collect(),
        None => defaults.repeat(directions),
    };
    let needed = defaults.len() * directions;
    ensure!(names.len() >= needed, Model, "it needs {needed} activations, but has {}", names.len());
    let list = |name| node.attr_or::<&[f32]>(name, &[]).map(|list| list.iter().map(|&x| f64::from(x)));
    let mut lists = [list("activation_alpha")?, list("activation_beta")?];
    let clip = node.attr_opt("clip")?;
    let activation = |name: &str| {
        let Some((function, [alpha, beta])) = find_activation(name, |index| lists[index].next()) else {
            bail!(Model, "`{name}` is not a known activation");
        };
        Ok(Activation { function, alpha, beta, clip })
    };
    names.into_iter().map(activation).collect()
}

#[derive(Clone, Copy)]
enum Kind {
    Simple,
    /// `linear_before_reset`.
    Gru {
        resets_last: bool,
    },
    /// `input_forget`.
    Lstm {
        is_coupled: bool,
    },
}

impl Kind {
    fn gates(self) -> usize {
        match self {
            Self::Simple => 1,
            Self::Gru { .. } => 3,
            Self::Lstm { .. } => 4,
        }
    }

    /// Those that the node takes and gives: the hidden state, and then an LSTM's cell state.
    fn states(self) -> usize {
        if let Self::Lstm { .. } = self { 2 } else { 1 }
    }

    fn default_activations(self) -> &'static [&'static str] {
        match self {
            Self::Simple => &["Tanh"],
            Self::Gru { .. } => &["Sigmoid", "Tanh"],
            Self::Lstm { .. } => &["Sigmoid", "Tanh", "Tanh"],
        }
    }
}

const HIDDEN: usize = 0;

fn gate<'t>(unit: &Operands<'t>, index: usize) -> Term<'t> {
    unit.get(Product(index)) + unit.get(Input(index))
}

fn blend<'t>(kept: Term<'t>, old: Term<'t>, new: Term<'t>) -> Term<'t> {
    (-kept + 1) * new + kept * old
}

fn simple_cell(dtype: DType, f: Activation) -> Result<Cell> {
    Ok(Cell { phases: vec![phase(dtype, HIDDEN, 0..1, |unit| [(HIDDEN, f.of(gate(&unit, 0)))])?] })
}

/// Its gates are update, reset and new. Its parameters are the recurrence's biases.
fn gru_cell(dtype: DType, f: Activation, g: Activation, resets_last: bool) -> Result<Cell> {
    const RESET_HIDDEN: usize = 1;
    const UPDATE: usize = 2;
    if resets_last {
        let whole = phase(dtype, HIDDEN, 0..3, |unit| {
            let recurred = |index| unit.get(Product(index)) + unit.get(Parameter(index));
            let [update, reset] = [0, 1].map(|index| f.of(unit.get(Input(index)) + recurred(index)));
            let new = g.of(unit.get(Input(2)) + reset * recurred(2));
            [(HIDDEN, blend(update, unit.get(State(HIDDEN)), new))]
        });
        return Ok(Cell { phases: vec![whole?] });
    }
    let gates = phase(dtype, HIDDEN, 0..2, |unit| {
        [(UPDATE, f.of(gate(&unit, 0))), (RESET_HIDDEN, f.of(gate(&unit, 1)) * unit.get(State(HIDDEN)))]
    });
    let hidden = phase(dtype, RESET_HIDDEN, 2..3, |unit| {
        [(HIDDEN, blend(unit.get(State(UPDATE)), unit.get(State(HIDDEN)), g.of(gate(&unit, 2))))]
    });
    Ok(Cell { phases: vec![gates?, hidden?] })
}

/// Its gates are input, output, forget and new. Its parameters are the peepholes of the first three.
fn lstm_cell(dtype: DType, activations: &[Activation], is_coupled: bool, peeps: bool) -> Result<Cell> {
    const MEMORY: usize = 1;
    let f = activations[0];
    let g = activations[1];
    // `clip` bounds the gates, and leaves the cell state alone.
    let squash = Activation { clip: None, ..activations[2] };
    let whole = phase(dtype, HIDDEN, 0..4, |unit| {
        let opening = |index, memory| {
            f.of(if peeps {
                gate(&unit, index) + unit.get(Parameter(index)) * memory
            } else {
                gate(&unit, index)
            })
        };
        let old = unit.get(State(MEMORY));
        let input = opening(0, old);
        let kept = if is_coupled { -input + 1 } else { opening(2, old) };
        let memory = kept * old + input * g.of(gate(&unit, 3));
        [(HIDDEN, opening(1, memory) * squash.of(memory)), (MEMORY, memory)]
    });
    Ok(Cell { phases: vec![whole?] })
}

fn shaped<'a>(node: &Node<'a>, index: usize, shape: &[usize]) -> Result<Option<&'a Value>> {
    let value = node.optional(index)?;
    value.iter().try_for_each(|value| require_shape(format_args!("input {index}"), value, shape))?;
    Ok(value)
}

/// A node's inputs, with their shapes checked and time first.
struct Layer {
    kind: Kind,
    /// Of each direction.
    is_reverse: &'static [bool],
    x: Value,
    input_weights: Value,
    recurrence: Value,
    /// The input's, and then the recurrence's.
    biases: Value,
    initial: Vec<Value>,
    peepholes: Option<Value>,
    /// `[time, batch]`: whether a row is that long.
    live: Option<Value>,
}

impl Layer {
    fn read(
        node: &Node,
        b: &mut Builder,
        kind: Kind,
        weights: [Value; 2],
        is_batch_first: bool,
    ) -> Result<Self> {
        let is_reverse: &[bool] = match node.attr_or("direction", "forward")? {
            "forward" => &[false],
            "reverse" => &[true],
            "bidirectional" => &[false, true],
            other => bail!(Model, "`{other}` is not a direction"),
        };
        let directions = is_reverse.len();
        let time_first = |x: &Value| if is_batch_first { x.move_axis(1, 0) } else { x.clone() };
        let x = time_first(node.input_from_rank(0, 3)?);
        let &[steps, batch, features] = x.shape() else { bail!(Model, "its input has more than 3 axes") };
        ensure!(x.dtype().is_float(), Model, "it cannot take {}", x.dtype());
        let [input_weights, recurrence] = weights;
        let hidden = node.attr_or("hidden_size", recurrence.shape()[2])?;
        let width = kind.gates() * hidden;
        require_shape("input 1", &input_weights, &[directions, width, features])?;
        require_shape("input 2", &recurrence, &[directions, width, hidden])?;
        let or_zeros = |index, shape: &[usize]| {
            shaped(node, index, shape)?.cloned().map_or_else(|| Value::filled(x.dtype(), shape, 0), Ok)
        };
        let biases = or_zeros(3, &[directions, 2 * width])?;
        let state_shape =
            if is_batch_first { [batch, directions, hidden] } else { [directions, batch, hidden] };
        let initial = (0..kind.states()).map(|index| Ok(time_first(&or_zeros(5 + index, &state_shape)?)));
        let initial = initial.collect::<Result<_>>()?;
        let peepholes = shaped(node, 7, &[directions, 3 * hidden])?.cloned();
        let live = shaped(node, 4, &[batch])?.map(|lengths| {
            let times = Value::iota(lengths.dtype(), steps)?.unsqueeze(1);
            b.map([&times, lengths], |[time, length]| time.lt(length))
        });
        let live = live.transpose()?;
        Ok(Self { kind, is_reverse, x, input_weights, recurrence, biases, initial, peepholes, live })
    }

    fn cell(&self, activations: &[Activation]) -> Result<Cell> {
        let dtype = self.x.dtype();
        match self.kind {
            Kind::Simple => simple_cell(dtype, activations[0]),
            Kind::Gru { resets_last } => gru_cell(dtype, activations[0], activations[1], resets_last),
            Kind::Lstm { is_coupled } => lstm_cell(dtype, activations, is_coupled, self.peepholes.is_some()),
        }
    }

    /// From the order of time to that of a direction's turns, or back.
    fn directed(&self, direction: usize, x: &Value) -> Value {
        if self.is_reverse[direction] { x.reverse(0) } else { x.clone() }
    }

    /// `x` in the order of each direction's turns, along a new first axis.
    fn for_each_direction(&self, b: &mut Builder, directions: &Range<usize>, x: &Value) -> Result<Value> {
        let parts = directions.clone().map(|direction| self.directed(direction, x).unsqueeze(0));
        b.concat(&Vec::from_iter(parts), 0)
    }

    /// `[turns, states, directions, batch, hidden]`, for directions that share a cell. A row keeps its state
    /// where it is not live, so a reverse pass starts at each row's own end.
    fn run(&self, b: &mut Builder, directions: Range<usize>, cell: Cell) -> Result<Value> {
        let own = |x: &Value| x.slice(0, directions.start, directions.len(), 1);
        let count = directions.len();
        let gates = self.kind.gates();
        let hidden = self.recurrence.shape()[2];
        let &[steps, batch, features] = self.x.shape() else { unreachable!("`read` has checked it") };
        let [input_bias, bias] =
            [0, 1].map(|half| own(&self.biases).slice(1, half * gates * hidden, gates * hidden, 1));

        let rows = self.for_each_direction(b, &directions, &self.x)?;
        let rows = b.reshape(&rows, &[count, steps * batch, features])?;
        let inputs = b.matmul(&rows, &own(&self.input_weights).permute(&[0, 2, 1]))?;
        let adds_bias_later = matches!(self.kind, Kind::Gru { resets_last: true });
        let inputs =
            b.map([&inputs, &input_bias.unsqueeze(1), &bias.unsqueeze(1)], |[x, input_bias, bias]| {
                if adds_bias_later { x + input_bias } else { x + input_bias + bias }
            })?;

        let mut initial: Vec<Value> = self.initial.iter().map(|state| own(state).unsqueeze(0)).collect();
        initial.resize(cell.states(), Value::filled(initial[0].dtype(), initial[0].shape(), 0)?);
        let (parameters, each) = match &self.peepholes {
            Some(peepholes) => (own(peepholes), 3),
            None => (bias, gates),
        };
        let live =
            self.live.as_ref().map(|live| self.for_each_direction(b, &directions, live)).transpose()?;
        let recurrence = Recurrence {
            inputs: b.reshape(&inputs, &[count, steps, batch, gates, hidden])?.move_axis(1, 0),
            weights: b.reshape(&own(&self.recurrence), &[count, gates, hidden, hidden])?.move_axis(3, 2),
            initial: b.concat(&initial, 0)?,
            parameters: b.reshape(&parameters, &[count, each, hidden])?.move_axis(1, 0),
            live: live.map(|live| live.move_axis(1, 0)),
        };
        b.recur(cell, &recurrence)
    }

    /// The hidden states of all time steps, and then the last states, from one direction's states at each turn.
    fn outputs(&self, b: &mut Builder, direction: usize, turns: &Value) -> Result<Vec<Value>> {
        let mut outputs = vec![self.directed(direction, &turns.select(1, HIDDEN))];
        let Some(last) = turns.shape()[0].checked_sub(1) else {
            outputs.extend(self.initial.iter().map(|state| state.select(0, direction)));
            return Ok(outputs);
        };
        outputs.extend((0..self.kind.states()).map(|state| turns.select(0, last).select(0, state)));
        if let Some(live) = &self.live {
            for (index, y) in outputs.iter_mut().enumerate() {
                let live = if index == 0 { live.unsqueeze(2) } else { live.select(0, 0).unsqueeze(1) };
                *y = b.map([y, &live], |[y, live]| live.select(y, 0))?;
            }
        }
        Ok(outputs)
    }
}

fn recurrent(node: &Node, b: &mut Builder, kind: Kind) -> Result<Vec<Item>> {
    with_weights(node, b, kind, [node.input(1)?.clone(), node.input_from_rank(2, 3)?.clone()])
}

/// Input `index` as floats in LSTM's layout. Its scale is input `scale`, and its zero point the next.
fn dequantized_weights(node: &Node, b: &mut Builder, index: usize, scale: usize) -> Result<Value> {
    node.derived(b, index, &[index, scale, scale + 1], |b| {
        let codes = node.input_of_rank::<3>(index)?.0.permute(&[0, 2, 1]);
        let spread = |index| node.input(index)?.aligned(0, 3).broadcast_to(codes.shape());
        Scaling { scale: spread(scale)?, zero: spread(scale + 1)? }.dequantize(b, &codes)
    })
}

/// The inputs and the states stay floats, where onnxruntime rounds them to bytes for each product.
fn quantized_lstm(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let weights = [dequantized_weights(node, b, 1, 8)?, dequantized_weights(node, b, 2, 10)?];
    with_weights(node, b, Kind::Lstm { is_coupled: node.attr_or("input_forget", false)? }, weights)
}

/// `weights` are the input's and the recurrence's.
fn with_weights(node: &Node, b: &mut Builder, kind: Kind, weights: [Value; 2]) -> Result<Vec<Item>> {
    let is_batch_first = node.attr_or("layout", false)?;
    let layer = Layer::read(node, b, kind, weights, is_batch_first)?;
    let defaults = kind.default_activations();
    let activations = activations(node, defaults, layer.is_reverse.len())?;
    let cells = activations.chunks(defaults.len()).take(layer.is_reverse.len()).map(|own| layer.cell(own));
    let cells: Vec<Cell> = cells.collect::<Result<_>>()?;

    let mut outputs = vec![Vec::new(); 1 + kind.states()];
    let mut first = 0;
    for alike in cells.chunk_by(PartialEq::eq) {
        let turns = layer.run(b, first..first + alike.len(), alike[0].clone())?;
        for index in 0..alike.len() {
            for (parts, y) in
                outputs.iter_mut().zip(layer.outputs(b, first + index, &turns.select(2, index))?)
            {
                parts.push(y.unsqueeze(y.rank() - 2));
            }
        }
        first += alike.len();
    }
    let join = |parts: &Vec<Value>| {
        let axis = parts[0].rank() - 3;
        let y = b.concat(parts, axis)?;
        Ok(if is_batch_first { y.move_axis(axis + 1, 0) } else { y }.into())
    };
    outputs.iter().map(join).collect()
}

pub const OPERATORS: &[Operator] = &[
    many("DynamicQuantizeLSTM", 1, quantized_lstm).domain("com.microsoft"),
    many("GRU", 1, |node, b| {
        recurrent(node, b, Kind::Gru { resets_last: node.attr_or("linear_before_reset", false)? })
    }),
    many("LSTM", 1, |node, b| {
        recurrent(node, b, Kind::Lstm { is_coupled: node.attr_or("input_forget", false)? })
    }),
    many("RNN", 1, |node, b| recurrent(node, b, Kind::Simple)),
];
