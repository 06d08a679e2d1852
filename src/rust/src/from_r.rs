//! R's values as a model's inputs. The R code has already made factors text, and all text UTF-8.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use engine::graph::Spec;
use engine::session::{Session, about_input};
use engine::tensor::{ComputeType, DType, Nested, Scalar, Tensor, checked_len, listed};
use engine::threads::Pool;
use engine::{Result, bail, ensure, error};
use extendr_api::prelude::*;

use crate::handles::tensor_of;
use crate::reorder::{convert, reorder};
use crate::vectors;

pub fn inputs(values: &List, session: &Session, pool: &Pool) -> Result<Vec<(String, Nested)>> {
    let input = |(name, value): (&str, Robj)| {
        let reader = Reader { preferred: session.preferred_shape(name), pool };
        let value =
            reader.value(&value, &session.input(name)?.spec).map_err(|error| about_input(name, error))?;
        Ok((name.into(), value))
    };
    values.iter().map(input).collect()
}

struct Reader<'a> {
    preferred: Option<&'a [usize]>,
    pool: &'a Pool,
}

/// The elements of an atomic vector.
#[derive(Clone, Copy)]
enum Numbers<'a> {
    Doubles(&'a [f64]),
    /// bit64 keeps its integers in the bits of doubles.
    Integer64(&'a [f64]),
    Integers(&'a [i32]),
    Logicals(&'a [Rbool]),
    Raw(&'a [u8]),
}

/// Errors read on from the input's name.
impl Reader<'_> {
    fn value(&self, value: &Robj, spec: &Spec) -> Result<Nested> {
        match spec {
            Spec::Optional(_) | Spec::Unknown if value.is_null() => Ok(Nested::Absent),
            Spec::Optional(inner) => self.value(value, inner),
            _ if value.inherits("vulkonnx_tensor") => tensor_of(value).map(Nested::Tensor),
            Spec::Sequence(_) | Spec::Unknown if value.is_list() => {
                let inner = if let Spec::Sequence(inner) = spec { inner } else { spec };
                let items = value.as_list().into_iter().flat_map(|list| list.values());
                items.map(|item| self.value(&item, inner)).collect::<Result<_>>().map(Nested::Sequence)
            }
            Spec::Sequence(_) => bail!(Input, "is {}, but the model expects a list: {spec}", kind_of(value)),
            Spec::Map { key, value: inner } => self.map(value, *key, inner),
            Spec::Tensor { dtype, .. } => self.tensor(value, *dtype, spec).map(Nested::Tensor),
            Spec::Unknown => self.tensor(value, natural_type(value), spec).map(Nested::Tensor),
        }
    }

    fn map(&self, value: &Robj, key: DType, inner: &Spec) -> Result<Nested> {
        let names: Vec<&str> = value.names().into_iter().flatten().collect();
        ensure!(
            value.is_vector_atomic(),
            Input,
            "is {}, but the model expects a named vector",
            kind_of(value)
        );
        ensure!(names.len() == value.len(), Input, "has no names, but the model expects a map");
        let dtype = if let Spec::Tensor { dtype, .. } = *inner { dtype } else { natural_type(value) };
        let keys = if key == DType::Str {
            Tensor::from_strings(&[names.len()], names.iter().map(|&name| name.into()).collect())
        } else {
            let parse = |name: &&str| {
                name.parse().map_err(|_| error!(Input, "has the name `{name}`, but its keys are {key}"))
            };
            Tensor::from_values(key, &[names.len()], names.iter().map(parse).collect::<Result<Vec<i64>>>()?)?
        };
        Ok(Nested::Map { keys, values: self.elements(value, dtype, &[names.len()], &[])? })
    }

    fn tensor(&self, value: &Robj, dtype: DType, spec: &Spec) -> Result<Tensor> {
        ensure!(value.is_vector_atomic(), Input, "is {}, but the model expects {spec}", kind_of(value));
        let dim: Vec<usize> =
            value.dim().iter().flat_map(|dim| dim.iter()).map(|size| size.0 as usize).collect();
        if dim.len() < 2 {
            return self.elements(value, dtype, &spec.infer_shape(value.len(), self.preferred)?, &[]);
        }
        spec.check_shape(&dim)?;
        self.elements(value, dtype, &dim, &dim)
    }

    /// `dim` is empty where the elements are in row-major order already.
    fn elements(&self, value: &Robj, dtype: DType, shape: &[usize], dim: &[usize]) -> Result<Tensor> {
        let refusal = || error!(Input, "is {}, but the model expects {dtype}", kind_of(value));
        checked_len(shape)?;
        vectors::expand(value)?;
        if dtype == DType::Str {
            let strings = Strings::try_from(value).map_err(|_| refusal())?;
            if let Some(position) = strings.iter().position(|text| text.is_na()) {
                bail!(Input, "has NA at position {}, which a string tensor cannot hold", position + 1);
            }
            let texts: Vec<&str> = listed(strings.len(), strings.iter().map(AsRef::as_ref));
            let mut ordered = listed(texts.len(), texts.iter().copied());
            convert(&texts, &mut ordered, dim, self.pool, |&text| text)?;
            return Tensor::from_texts(shape, || ordered.iter().copied());
        }

        let numbers = Numbers::of(value).filter(|numbers| numbers.suit(dtype)).ok_or_else(refusal)?;
        match (numbers, dtype.compute_type()) {
            (Numbers::Doubles(doubles), _) if dtype == DType::F32 => {
                Tensor::build(dtype, shape, |floats| convert(doubles, floats, dim, self.pool, |&x| x as f32))
            }
            (_, ComputeType::F32) => self.checked(numbers, dtype, shape, dim, |x| x.to_f64() as f32),
            (_, ComputeType::F64) => self.checked(numbers, dtype, shape, dim, Scalar::to_f64),
            (_, ComputeType::I32) => self.checked(numbers, dtype, shape, dim, |x| x.to_i64() as i32),
            (_, ComputeType::I64 | ComputeType::U64) => {
                self.checked(numbers, dtype, shape, dim, Scalar::to_i64)
            }
        }
    }

    /// The error is that of the first element that `dtype` cannot hold.
    fn checked<T: bytemuck::Pod + Send>(
        &self,
        numbers: Numbers,
        dtype: DType,
        shape: &[usize],
        dim: &[usize],
        in_compute_type: impl Fn(Scalar) -> T + Sync,
    ) -> Result<Tensor> {
        let first_misfit = AtomicUsize::new(usize::MAX);
        let get = |index| {
            let cast = exactly(numbers.get(index), dtype);
            if cast.is_none() {
                first_misfit.fetch_min(index, Relaxed);
            }
            cast.map_or(T::zeroed(), &in_compute_type)
        };
        let tensor = Tensor::build(dtype, shape, |elements| reorder(elements, dim, self.pool, get))?;
        let index = first_misfit.into_inner();
        if index < tensor.len() {
            let value = numbers.get(index);
            let (least, greatest) = dtype.extremes();
            let shown = if value.is_nan() { "NA".into() } else { value.to_string() };
            let position = index + 1;
            bail!(
                Input,
                "has {shown} at position {position}, but {dtype} holds whole numbers from {least} to {greatest}"
            );
        }
        Ok(tensor)
    }
}

/// `value` as `dtype`, unless that is not a float and cannot hold it.
#[inline]
fn exactly(value: Scalar, dtype: DType) -> Option<Scalar> {
    let whole = |x: Scalar| match x {
        Scalar::Float(x) if (x as i32 as f64) == x => Some((x as i32).into()),
        Scalar::Float(x) => (x.fract() == 0.0).then_some(x as i128),
        Scalar::Int(x) => Some(x.into()),
        Scalar::Unsigned(x) => Some(x.into()),
    };
    Some(value.cast(dtype)).filter(|&cast| dtype.is_float() || whole(value) == whole(cast))
}

impl<'a> Numbers<'a> {
    fn of(value: &'a Robj) -> Option<Self> {
        match value.rtype() {
            Rtype::Doubles if value.inherits("integer64") => value.as_real_slice().map(Self::Integer64),
            Rtype::Doubles => value.as_real_slice().map(Self::Doubles),
            Rtype::Integers => value.as_integer_slice().map(Self::Integers),
            Rtype::Logicals => value.as_logical_slice().map(Self::Logicals),
            Rtype::Raw => value.as_raw_slice().map(Self::Raw),
            _ => None,
        }
    }

    /// Bools also take the numbers 0 and 1, which is how ggmlR's scripts give them.
    fn suit(self, dtype: DType) -> bool {
        match self {
            Self::Doubles(_) | Self::Integers(_) => true,
            Self::Logicals(_) => !dtype.is_integer(),
            Self::Integer64(_) | Self::Raw(_) => dtype.is_integer(),
        }
    }

    /// `NA` is NaN.
    #[inline]
    fn get(self, index: usize) -> Scalar {
        let known = |x: i64, na: i64| if x == na { Scalar::Float(f64::NAN) } else { Scalar::Int(x) };
        match self {
            Self::Doubles(all) => Scalar::Float(all[index]),
            Self::Integer64(all) => known(all[index].to_bits() as i64, i64::MIN),
            Self::Integers(all) => known(all[index].into(), i32::MIN.into()),
            Self::Logicals(all) => {
                known(if all[index].is_na() { -1 } else { all[index].is_true().into() }, -1)
            }
            Self::Raw(all) => Scalar::Int(all[index].into()),
        }
    }
}

/// For an input whose type the graph does not declare.
fn natural_type(value: &Robj) -> DType {
    match value.rtype() {
        Rtype::Doubles if !value.inherits("integer64") => DType::F32,
        Rtype::Doubles | Rtype::Integers => DType::I64,
        Rtype::Logicals => DType::Bool,
        Rtype::Raw => DType::U8,
        _ => DType::Str,
    }
}

fn kind_of(value: &Robj) -> &'static str {
    match value.rtype() {
        Rtype::Null => "NULL",
        Rtype::Doubles if value.inherits("integer64") => "integer64",
        Rtype::Doubles => "double",
        Rtype::Integers => "integer",
        Rtype::Logicals => "logical",
        Rtype::Raw => "raw",
        Rtype::Complexes => "complex",
        Rtype::Strings => "text or a factor",
        Rtype::List if value.inherits("data.frame") => "a data frame",
        Rtype::List => "a list",
        _ => "not a vector",
    }
}
