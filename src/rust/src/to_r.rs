//! A model's outputs as R's values.

use engine::interrupt::heeding;
use engine::tensor::{ComputeType, DType, Layout, Nested, Scalar, Tensor, filled, show};
use engine::threads::Pool;
use engine::{Error, Result, bail, ensure, error};
use extendr_api::AsTypedSlice;
use extendr_api::prelude::*;

use crate::handles::Handles;
use crate::reorder::{convert, reorder};
use crate::vectors;

#[derive(Clone, Copy)]
pub struct Style<'a> {
    /// Plain row-major vectors in place of arrays.
    pub flat: bool,
    /// bit64's class for 64-bit integers, in place of doubles.
    pub integer64: bool,
    pub pool: &'a Pool,
}

/// R's strings cannot hold a NUL, and R would raise an error over our frames for one.
pub fn text(text: &str) -> Rstr {
    text.replace('\0', "\u{fffd}").into()
}

pub fn texts<'a>(all: impl Iterator<Item = &'a str>) -> Strings {
    Strings::from_values(all.map(text).collect::<Vec<_>>())
}

pub fn set(object: &mut Robj, attribute: &str, value: impl Into<Robj>) {
    object.set_attrib(Symbol::from_string(attribute), value).expect("the attribute fits the object");
}

pub fn named(values: impl Into<Robj>, names: Strings) -> Robj {
    let mut object = values.into();
    set(&mut object, "names", names);
    object
}

pub fn outputs(outputs: &[(String, Nested)], keep: &[String], style: Style) -> Result<Robj> {
    let mut handles = Handles::default();
    let one = |(name, value): &(String, Nested)| {
        if keep.contains(name) { handles.hold(value, style) } else { style.value(value) }
            .map_err(|error| Error { message: format!("output `{name}` {}", error.message), ..error })
    };
    let values: Vec<Robj> = outputs.iter().map(one).collect::<Result<_>>()?;
    Ok(named(List::from_values(values), texts(outputs.iter().map(|output| output.0.as_str()))))
}

/// Errors read on from the output's name.
impl Style<'_> {
    pub fn value(self, value: &Nested) -> Result<Robj> {
        match value {
            Nested::Tensor(tensor) => self.tensor(tensor),
            Nested::Absent => Ok(().into()),
            Nested::Sequence(items) => match as_table(items) {
                Some(table) => self.value(&table?),
                None => Ok(List::from_values(
                    items.iter().map(|item| self.value(item)).collect::<Result<Vec<_>>>()?,
                )
                .into()),
            },
            Nested::Map { keys, values } => {
                let numbers: Vec<String> = keys.values().map(|key| key.to_string()).collect();
                let names = texts(keys.strings().iter().chain(&numbers).map(String::as_str));
                let &[rows, columns] = values.shape() else { return Ok(named(self.tensor(values)?, names)) };
                let column = |index| {
                    let layout = Layout::dense(values.shape()).slice(1, index, 1, 1).permute(&[0]);
                    self.tensor(&values.pick(&layout, values.dtype())?)
                };
                let mut frame =
                    named(List::from_values((0..columns).map(column).collect::<Result<Vec<_>>>()?), names);
                set(&mut frame, "class", "data.frame");
                // R's compact form of the row names 1 to n.
                set(
                    &mut frame,
                    "row.names",
                    if rows > 0 { vec![i32::MIN, -(rows as i32)] } else { Vec::new() },
                );
                Ok(frame)
            }
        }
    }

    fn tensor(self, tensor: &Tensor) -> Result<Robj> {
        let tensor = tensor.on_host()?;
        let is_too_long = !self.flat && tensor.shape().iter().any(|&size| i32::try_from(size).is_err());
        ensure!(!is_too_long, Limit, "has shape {}, which R's arrays cannot have", show(tensor.shape()));
        let is_array = !self.flat && tensor.shape().len() > 1;
        let reversed: Vec<usize> =
            if is_array { tensor.shape().iter().rev().copied().collect() } else { Vec::new() };
        let mut vector = self.vector(tensor, &reversed)?;
        if is_array {
            set(&mut vector, "dim", tensor.shape().iter().map(|&size| size as i32).collect::<Vec<_>>());
        }
        Ok(vector)
    }

    fn vector(self, tensor: &Tensor, order: &[usize]) -> Result<Robj> {
        let dtype = tensor.dtype();
        if dtype == DType::Str {
            return self.strings(tensor, order);
        }
        match dtype.compute_type() {
            ComputeType::F32 => self.doubles(tensor.as_slice::<f32>(), order, f64::from),
            ComputeType::F64 => self.doubles(tensor.as_slice::<f64>(), order, |x| x),
            ComputeType::I32 if dtype == DType::Bool => self.logicals(tensor.as_slice(), order),
            ComputeType::I32 => self.integers(tensor.as_slice(), order),
            _ if self.integer64 && dtype != DType::U32 => self.integer64s(tensor, order),
            _ => self.whole_doubles(tensor, order),
        }
    }

    fn strings(self, tensor: &Tensor, order: &[usize]) -> Result<Robj> {
        if let Some(position) = tensor.strings().iter().position(|text| text.contains('\0')) {
            bail!(Limit, "has a NUL character in string {}, which R's strings cannot hold", position + 1);
        }
        let mut ordered = filled(tensor.len(), "");
        reorder(&mut ordered, order, self.pool, |index| &tensor.strings()[index][..])?;
        vectors::strings(&ordered)
    }

    fn logicals(self, values: &[i32], order: &[usize]) -> Result<Robj> {
        let mut vector = vectors::allocate(Rtype::Logicals, values.len())?;
        let elements: &mut [Rbool] = vector.as_typed_slice_mut().unwrap_or_default();
        convert(values, elements, order, self.pool, |&x| (x != 0).into())?;
        Ok(vector)
    }

    /// They become doubles if they hold the least int32, which is R's NA.
    fn integers(self, values: &[i32], order: &[usize]) -> Result<Robj> {
        if values.contains(&i32::MIN) {
            return self.doubles(values, order, f64::from);
        }
        let mut vector = vectors::allocate(Rtype::Integers, values.len())?;
        convert(values, vector.as_integer_slice_mut().unwrap_or_default(), order, self.pool, |&x| x)?;
        Ok(vector)
    }

    fn integer64s(self, tensor: &Tensor, order: &[usize]) -> Result<Robj> {
        let is_unsigned = tensor.dtype() == DType::U64;
        let is_lost = |x: &Scalar| x.to_i64() == i64::MIN || (is_unsigned && x.to_i64() < 0);
        if let Some(lost) = heeding(tensor.values()).find(is_lost) {
            bail!(Limit, "holds {lost}, which bit64's integer64 cannot hold");
        }
        let mut vector = self.doubles(tensor.as_slice::<u64>(), order, f64::from_bits)?;
        set(&mut vector, "class", "integer64");
        Ok(vector)
    }

    /// Integers of 64 bits, unless a double would round one.
    fn whole_doubles(self, tensor: &Tensor, order: &[usize]) -> Result<Robj> {
        let is_unsigned = tensor.dtype() == DType::U64;
        let magnitude = |x: i64| if is_unsigned { x as u64 } else { x.unsigned_abs() };
        let rounds = |x: u64| x.leading_zeros() + x.trailing_zeros() < 64 - f64::MANTISSA_DIGITS;
        if let Some(at) = heeding(tensor.as_slice().iter()).position(|&x| rounds(magnitude(x))) {
            return Err(error!(Limit, "holds {}, which a double would round", tensor.get(at))
                .hint("Ask for exact integers with `int64 = \"integer64\"`."));
        }
        self.doubles(tensor.as_slice(), order, |x: i64| if is_unsigned { x as u64 as f64 } else { x as f64 })
    }

    fn doubles<T: Copy + Sync>(
        self,
        values: &[T],
        order: &[usize],
        f: impl Fn(T) -> f64 + Sync,
    ) -> Result<Robj> {
        let mut vector = vectors::allocate(Rtype::Doubles, values.len())?;
        convert(values, vector.as_real_slice_mut().unwrap_or_default(), order, self.pool, |&x| f(x))?;
        Ok(vector)
    }
}

/// A sequence of maps with the same keys, as one map with a row for each.
fn as_table(items: &[Nested]) -> Option<Result<Nested>> {
    let Nested::Map { keys, values: first } = items.first()? else { return None };
    let rows = items.iter().map(|item| match item {
        Nested::Map { keys: own, values } if own == keys && values.shape() == keys.shape() => Some(values),
        _ => None,
    });
    let rows = rows.collect::<Option<Vec<_>>>()?;
    let shape = [items.len(), keys.len()];
    let values = match first.dtype() {
        DType::Str => {
            Tensor::from_texts(&shape, || rows.iter().flat_map(|row| row.strings()).map(String::as_str))
        }
        dtype => Tensor::from_values(dtype, &shape, rows.iter().flat_map(|row| row.values())),
    };
    Some(values.map(|values| Nested::Map { keys: keys.clone(), values }))
}
