//! The types and shapes of a call, which decide what it is lowered to.

use super::caches::{RunCaches, Way};
use super::specialization::Call;
use crate::graph::{Dim, Graph, ValueId};
use crate::tensor::{Axes, DType, Nested, Tensor};
use crate::{Error, ErrorKind, Result, error};

/// All that lowering depends on, apart from the values that it reads.
#[derive(Clone, PartialEq)]
pub struct Signature {
    inputs: Vec<(ValueId, Outline)>,
    outputs: Vec<ValueId>,
    kept: Vec<ValueId>,
    /// The output of which one row is asked for, and the number of such rows.
    picked: Option<(ValueId, usize)>,
    way: Way,
    /// That of a merged decoder whose caches grow in place.
    branch: Option<(ValueId, bool)>,
}

/// With whether each tensor is on a device.
type Outline = Nested<(DType, Axes, bool)>;

impl Signature {
    pub fn new(call: &Call, way: Way) -> Result<Self> {
        let mut outline =
            |tensor: &Tensor| Ok((tensor.dtype(), tensor.shape().into(), tensor.is_on_device()));
        let plain = call.inputs.iter().map(|(id, value)| Ok((*id, value.try_map(&mut outline)?)));
        let mut inputs: Vec<_> = plain.collect::<Result<_>>()?;
        let of_caches = call.caches.into_iter().flat_map(RunCaches::lowered);
        inputs.extend(of_caches.map(|(id, dtype, shape)| (id, Nested::Tensor((dtype, shape.into(), false)))));
        let picked = call.picked.map(|(id, rows)| (*id, rows.len()));
        Ok(Self {
            inputs,
            outputs: call.wanted.to_vec(),
            kept: call.kept.to_vec(),
            picked,
            way,
            branch: call.caches.and_then(|caches| caches.found.branch),
        })
    }

    /// Blames the inputs for a node's failure where free axes of one name have different sizes. That alone is
    /// no error, because exporters reuse names for axes that may differ.
    pub fn explain(&self, graph: &Graph, error: Error) -> Error {
        if error.kind != ErrorKind::Model {
            return error;
        }
        let mut free: Vec<(&str, usize, &str)> = Vec::new();
        for (id, outline) in &self.inputs {
            let port = graph.inputs.iter().find(|port| port.value == *id);
            let (Some(port), Nested::Tensor((_, shape, _))) = (port, outline) else { continue };
            for (dim, &size) in port.spec.dims().unwrap_or_default().iter().zip(shape) {
                let Dim::Free(name) = dim else { continue };
                let differs =
                    |known: &&(&str, usize, &str)| !name.is_empty() && known.0 == name && known.1 != size;
                if let Some((_, other, place)) = free.iter().find(differs) {
                    return error!(
                        Input,
                        "axis `{name}` is {other} in `{place}` and {size} in `{}`", port.name
                    )
                    .hint(format!("That fails at {}.", error.message));
                }
                free.push((name, size, &port.name));
            }
        }
        if free.is_empty() || error.hint.is_some() {
            return error;
        }
        error.hint("If the model is sound, the sizes of the inputs do not suit it.")
    }
}
