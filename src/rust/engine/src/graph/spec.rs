//! What a graph declares of its inputs and outputs, and whether a value fits.

use std::fmt;

use crate::tensor::{DType, Nested, Tensor, show};
use crate::{Result, bail, ensure, error};

#[derive(Clone, Debug, PartialEq)]
pub enum Spec {
    /// `shape` is `None` where even the rank is open.
    Tensor {
        dtype: DType,
        shape: Option<Vec<Dim>>,
    },
    Sequence(Box<Spec>),
    Optional(Box<Spec>),
    Map {
        key: DType,
        value: Box<Spec>,
    },
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Dim {
    Fixed(usize),
    /// The name may be empty.
    Free(String),
}

impl Dim {
    pub fn fixed(&self) -> Option<usize> {
        if let Self::Fixed(size) = self { Some(*size) } else { None }
    }
}

impl Spec {
    pub fn dims(&self) -> Option<&[Dim]> {
        match self {
            Self::Tensor { shape, .. } => shape.as_deref(),
            Self::Optional(inner) => inner.dims(),
            _ => None,
        }
    }

    /// An error, which reads on from the input's name, unless `value` is what this declares.
    pub fn check(&self, value: &Nested) -> Result<()> {
        match (self, value) {
            (Self::Unknown, _) | (Self::Optional(_), Nested::Absent) => Ok(()),
            (Self::Optional(inner), _) => inner.check(value),
            (Self::Sequence(inner), Nested::Sequence(items)) => items.iter().try_for_each(|x| inner.check(x)),
            (Self::Map { key, .. }, Nested::Map { keys, .. }) if keys.dtype() == *key => Ok(()),
            (Self::Tensor { dtype, .. }, Nested::Tensor(tensor)) => {
                let given = tensor.dtype();
                ensure!(given == *dtype, Input, "has type {given}, but the model expects {dtype}");
                self.check_shape(tensor.shape())
            }
            _ => bail!(Input, "is {}, but the model expects {self}", value.kind()),
        }
    }

    pub fn check_shape(&self, shape: &[usize]) -> Result<()> {
        let Some(dims) = self.dims().filter(|dims| !fits(dims, shape)) else { return Ok(()) };
        let error = error!(Input, "has shape {}, but the model expects {}", show(shape), show(dims));
        Err(match *shape {
            [n, h, w, c] if fits(dims, &[n, c, h, w]) => {
                error.hint("The channels seem to come last. Reorder them with `aperm(x, c(1, 4, 2, 3))`.")
            }
            _ if fits(dims, &[&[1], shape].concat()) => {
                error.hint("The batch axis seems to be missing. Add it with `dim(x) <- c(1, dim(x))`.")
            }
            _ => error,
        })
    }

    /// The shape of `len` values that came without one. `preferred` is the caller's shape for them.
    pub fn infer_shape(&self, len: usize, preferred: Option<&[usize]>) -> Result<Vec<usize>> {
        let declared = self.dims().map_or(vec![Dim::Free(String::new())], <[Dim]>::to_vec);
        let free = declared.iter().filter(|dim| dim.fixed().is_none()).count();
        let dims = match preferred {
            Some(shape) if shape.iter().product::<usize>() == len => return Ok(shape.to_vec()),
            // The preferred shape pins nothing, so the first free axis may still change.
            Some(shape) => {
                let first_free = declared.iter().position(|dim| dim.fixed().is_none());
                let dim = |(axis, &size)| {
                    if Some(axis) == first_free { declared[axis].clone() } else { Dim::Fixed(size) }
                };
                shape.iter().enumerate().map(dim).collect()
            }
            None if free > 1 => {
                return Err(error!(
                    Input,
                    "is a plain vector, but its shape {} has {free} free axes",
                    show(&declared)
                )
                .hint("Pass an array, or give the shape in `input_shapes` of `onnx_load()`."));
            }
            None => declared,
        };
        let known = dims.iter().filter_map(Dim::fixed).fold(1, usize::saturating_mul);
        let shape: Vec<usize> = dims.iter().map(|dim| dim.fixed().unwrap_or(len / known.max(1))).collect();
        let needed = if dims.iter().all(|dim| dim.fixed().is_some()) { "" } else { "a multiple of " };
        let whole = shape.iter().copied().fold(1, usize::saturating_mul) == len;
        ensure!(whole, Input, "has {len} values, but shape {} needs {needed}{known}", show(&dims));
        Ok(shape)
    }

    /// Zeros of this type, in `preferred` shape or else with 1 for each free axis.
    pub fn placeholder(&self, preferred: Option<&[usize]>) -> Result<Nested> {
        Ok(match self {
            Self::Tensor { dtype, shape } => {
                let ones = shape.iter().flatten().map(|dim| dim.fixed().unwrap_or(1)).collect::<Vec<_>>();
                Tensor::zeros(*dtype, preferred.unwrap_or(&ones))?.into()
            }
            Self::Sequence(inner) => Nested::Sequence(vec![inner.placeholder(preferred)?]),
            Self::Optional(inner) => inner.placeholder(preferred)?,
            Self::Map { key, value } => {
                let dtype = if let Self::Tensor { dtype, .. } = **value { dtype } else { DType::F32 };
                Nested::Map { keys: Tensor::zeros(*key, &[1])?, values: Tensor::zeros(dtype, &[1])? }
            }
            Self::Unknown => Tensor::zeros(DType::F32, preferred.unwrap_or(&[1]))?.into(),
        })
    }
}

fn fits(dims: &[Dim], shape: &[usize]) -> bool {
    dims.len() == shape.len()
        && dims.iter().zip(shape).all(|(dim, &size)| dim.fixed().is_none_or(|d| d == size))
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Free(name) => f.write_str(if name.is_empty() { "?" } else { name }),
        }
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tensor { dtype, shape: Some(dims) } => write!(f, "{dtype} [{}]", show(dims)),
            Self::Tensor { dtype, shape: None } => write!(f, "{dtype} [any shape]"),
            Self::Sequence(inner) => write!(f, "a sequence of {inner}"),
            Self::Optional(inner) => write!(f, "an optional {inner}"),
            Self::Map { key, value } => write!(f, "a map from {key} to {value}"),
            Self::Unknown => f.write_str("any type"),
        }
    }
}
