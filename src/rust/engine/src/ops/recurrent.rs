//! RNN, GRU and LSTM. One product projects the inputs of all time steps, and each step adds a few more.

use super::named_activation::{Formula, find_activation};
use super::prelude::*;
use super::shape::require_shape;
use super::unrolling::check_unrolled;
use crate::interrupt;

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
    let (mut lists, clip) = ([list("activation_alpha")?, list("activation_beta")?], node.attr_opt("clip")?);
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

/// What one direction applies at each time step.
struct Cell<'a> {
    kind: Kind,
    hidden: usize,
    /// `[hidden, gates * hidden]`.
    recurrence: Value,
    /// The recurrence's, which only a GRU that resets last cannot add to the projected input.
    bias: Value,
    peepholes: Option<Value>,
    activations: &'a [Activation],
}

impl Cell<'_> {
    /// `count` gates from `first`, along the last axis.
    fn gates(&self, x: &Value, first: usize, count: usize) -> Value {
        x.slice(x.rank() - 1, first * self.hidden, count * self.hidden, 1)
    }

    fn split<const N: usize>(&self, x: &Value) -> [Value; N] {
        std::array::from_fn(|gate| self.gates(x, gate, 1))
    }

    /// `h` times the recurrence of some gates, plus their part of `x`.
    fn recur(&self, b: &mut Builder, h: &Value, x: &Value, first: usize, count: usize) -> Result<Value> {
        let x = self.gates(x, first, count);
        if h.uniform().is_some_and(|h| !h.is_true()) {
            return Ok(x);
        }
        let product = b.matmul(h, &self.gates(&self.recurrence, first, count))?;
        b.map([&product, &x], |[product, x]| product + x)
    }

    /// The next state, from the projected input `x`. The hidden state is first, and then an LSTM's cell state.
    fn step(&self, b: &mut Builder, x: &Value, state: &[Value]) -> Result<Vec<Value>> {
        let (h, f) = (&state[0], self.activations[0]);
        let next = match self.kind {
            Kind::Simple => {
                let sum = self.recur(b, h, x, 0, 1)?;
                b.map([&sum], |[sum]| f.of(sum))?
            }
            Kind::Gru { resets_last: true } => {
                let ([xz, xr, xn], g) = (self.split(x), self.activations[1]);
                let [hz, hr, hn] = self.split(&self.recur(b, h, &self.bias, 0, 3)?);
                b.map([h, &xz, &xr, &xn, &hz, &hr, &hn], |[h, xz, xr, xn, hz, hr, hn]| {
                    blend(f.of(xz + hz), h, g.of(xn + f.of(xr + hr) * hn))
                })?
            }
            Kind::Gru { resets_last: false } => {
                let ([z, r], g) = (self.split(&self.recur(b, h, x, 0, 2)?), self.activations[1]);
                let reset = b.map([h, &r], |[h, r]| f.of(r) * h)?;
                let new = self.recur(b, &reset, x, 2, 1)?;
                b.map([&new, &z, h], |[new, z, h]| blend(f.of(z), h, g.of(new)))?
            }
            Kind::Lstm { is_coupled } => return self.lstm_step(b, x, h, &state[1], is_coupled),
        };
        Ok(vec![next])
    }

    fn lstm_step(
        &self,
        b: &mut Builder,
        x: &Value,
        h: &Value,
        c: &Value,
        is_coupled: bool,
    ) -> Result<Vec<Value>> {
        let [input, output, forget, new] = self.split(&self.recur(b, h, x, 0, 4)?);
        let peep = |b: &mut Builder, gate: Value, index, c: &Value| match &self.peepholes {
            Some(p) => b.map([&gate, &self.gates(p, index, 1), c], |[gate, p, c]| gate + p * c),
            None => Ok(gate),
        };
        // `clip` bounds the gates, and leaves the cell state alone.
        let (f, g) = (self.activations[0], self.activations[1]);
        let squash = Activation { clip: None, ..self.activations[2] };
        let (input, forget) = (peep(b, input, 0, c)?, peep(b, forget, 2, c)?);
        let c = b.map([&input, &forget, &new, c], |[input, forget, new, c]| {
            let kept = if is_coupled { -f.of(input) + 1 } else { f.of(forget) };
            kept * c + f.of(input) * g.of(new)
        })?;
        let output = peep(b, output, 1, &c)?;
        Ok(vec![b.map([&output, &c], |[output, c]| f.of(output) * squash.of(c))?, c])
    }

    /// The hidden states of all time steps, then the last state. A row keeps its state where it is not `live`,
    /// so a reverse pass starts at each row's own end.
    fn run(
        &self,
        b: &mut Builder,
        projected: &Value,
        mut state: Vec<Value>,
        live: Option<&Value>,
        is_reverse: bool,
    ) -> Result<Vec<Value>> {
        let steps = projected.shape()[0];
        let mut history = vec![state[0].unsqueeze(0).slice(0, 0, 0, 1); steps.max(1)];
        for time in (0..steps).map(|step| if is_reverse { steps - 1 - step } else { step }) {
            interrupt::check()?;
            let mut next = self.step(b, &projected.select(0, time), &state)?;
            if let Some(live) = live {
                for (new, old) in next.iter_mut().zip(&state) {
                    *new =
                        b.map([new, old, &live.select(0, time)], |[new, old, live]| live.select(new, old))?;
                }
            }
            history[time] = next[0].unsqueeze(0);
            state = next;
        }
        state.insert(0, b.concat(&history, 0)?);
        if let Some(live) = live.filter(|_| steps > 0) {
            for (index, y) in state.iter_mut().enumerate() {
                let live = if index == 0 { live.clone() } else { live.select(0, 0) };
                *y = b.map([y, &live], |[y, live]| live.select(y, 0))?;
            }
        }
        Ok(state)
    }
}

fn blend<'t>(kept: Term<'t>, old: Term<'t>, new: Term<'t>) -> Term<'t> {
    (-kept + 1) * new + kept * old
}

fn shaped<'a>(node: &Node<'a>, index: usize, shape: &[usize]) -> Result<Option<&'a Value>> {
    let value = node.optional(index)?;
    value.iter().try_for_each(|value| require_shape(format_args!("input {index}"), value, shape))?;
    Ok(value)
}

fn recurrent(node: &Node, b: &mut Builder, kind: Kind) -> Result<Vec<Item>> {
    let (gates, states, defaults): (usize, usize, &[&str]) = match kind {
        Kind::Simple => (1, 1, &["Tanh"]),
        Kind::Gru { .. } => (3, 1, &["Sigmoid", "Tanh"]),
        Kind::Lstm { .. } => (4, 2, &["Sigmoid", "Tanh", "Tanh"]),
    };
    let reversed: &[bool] = match node.attr_or("direction", "forward")? {
        "forward" => &[false],
        "reverse" => &[true],
        "bidirectional" => &[false, true],
        other => bail!(Model, "`{other}` is not a direction"),
    };
    let (directions, is_batch_first) = (reversed.len(), node.attr_or("layout", false)?);
    let time_first = |x: &Value| if is_batch_first { x.move_axis(1, 0) } else { x.clone() };
    let x = time_first(node.input_from_rank(0, 3)?);
    let &[steps, batch, features] = x.shape() else { bail!(Model, "its input has more than 3 axes") };
    ensure!(x.dtype().is_float(), Model, "it cannot take {}", x.dtype());
    check_unrolled(steps, "time steps").map_err(|error| error.hint("Run the sequence in parts."))?;
    let (w, r) = (node.input(1)?, node.input_from_rank(2, 3)?);
    let hidden = node.attr_or("hidden_size", r.shape()[2])?;
    let width = gates * hidden;
    shaped(node, 1, &[directions, width, features])?;
    shaped(node, 2, &[directions, width, hidden])?;
    let or_zeros = |index, shape: &[usize]| {
        shaped(node, index, shape)?.cloned().map_or_else(|| Value::filled(x.dtype(), shape, 0), Ok)
    };
    let biases = or_zeros(3, &[directions, 2 * width])?;
    let state_shape = if is_batch_first { [batch, directions, hidden] } else { [directions, batch, hidden] };
    let initial = (0..states).map(|index| Ok(time_first(&or_zeros(5 + index, &state_shape)?)));
    let initial: Vec<Value> = initial.collect::<Result<_>>()?;
    let peepholes = shaped(node, 7, &[directions, 3 * hidden])?;
    let activations = activations(node, defaults, directions)?;
    let live = shaped(node, 4, &[batch])?.map(|lengths| {
        let times = Value::iota(lengths.dtype(), steps)?.aligned(0, 3);
        b.map([&times, &lengths.aligned(1, 3)], |[time, length]| time.lt(length))
    });
    let live = live.transpose()?;

    let rows = b.reshape(&x, &[steps * batch, features])?;
    let mut outputs = vec![Vec::new(); 1 + states];
    for (direction, &is_reverse) in reversed.iter().enumerate() {
        let [input_bias, bias] =
            [0, width].map(|start| biases.select(0, direction).slice(0, start, width, 1));
        let projected = b.matmul(&rows, &w.select(0, direction).permute(&[1, 0]))?;
        let projected = b.map([&projected, &input_bias, &bias], |[x, input_bias, bias]| match kind {
            Kind::Gru { resets_last: true } => x + input_bias,
            _ => x + input_bias + bias,
        })?;
        let cell = Cell {
            kind,
            hidden,
            recurrence: r.select(0, direction).permute(&[1, 0]),
            bias,
            peepholes: peepholes.map(|p| p.select(0, direction)),
            activations: &activations[direction * defaults.len()..],
        };
        let projected = b.reshape(&projected, &[steps, batch, width])?;
        let state = initial.iter().map(|state| state.select(0, direction)).collect();
        for (parts, y) in outputs.iter_mut().zip(cell.run(b, &projected, state, live.as_ref(), is_reverse)?) {
            parts.push(y.unsqueeze(y.rank() - 2));
        }
    }
    let join = |parts: &Vec<Value>| {
        let axis = parts[0].rank() - 3;
        let y = b.concat(parts, axis)?;
        Ok(if is_batch_first { y.move_axis(axis + 1, 0) } else { y }.into())
    };
    outputs.iter().map(join).collect()
}

pub const OPERATORS: &[Operator] = &[
    many("GRU", 1, |node, b| {
        recurrent(node, b, Kind::Gru { resets_last: node.attr_or("linear_before_reset", false)? })
    }),
    many("LSTM", 1, |node, b| {
        recurrent(node, b, Kind::Lstm { is_coupled: node.attr_or("input_forget", false)? })
    }),
    many("RNN", 1, |node, b| recurrent(node, b, Kind::Simple)),
];
