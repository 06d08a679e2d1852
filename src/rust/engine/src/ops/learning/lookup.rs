//! The operators of `ai.onnx.ml` that look keys up: encoders of categories, and maps.

use rustc_hash::FxHashMap;

use super::scores::{ML, attribute_list, class_labels};
use crate::error;
use crate::ops::arrays::padding::zero;
use crate::ops::prelude::*;
use crate::tensor::{Nested, Scalar, Tensor};

/// Where each key lies in a list. The last of equal keys counts.
pub struct Positions {
    texts: FxHashMap<String, usize>,
    numbers: FxHashMap<Scalar, usize>,
    dtype: DType,
    pub len: usize,
}

/// All NaNs are one key, and so are both zeros.
fn canonical(key: Scalar) -> Scalar {
    match key {
        Scalar::Float(x) => Scalar::Float(if x.is_nan() { f64::NAN } else { x + 0.0 }),
        other => Scalar::Int(other.to_i64()),
    }
}

impl Positions {
    pub fn of(keys: &Tensor) -> Self {
        let texts = keys.strings().iter().cloned().zip(0..).collect();
        let numbers = keys.values().map(canonical).zip(0..).collect();
        Self { texts, numbers, dtype: keys.dtype(), len: keys.len() }
    }

    pub fn require_fit(&self, given: DType) -> Result<()> {
        let kind = |dtype: DType| (dtype == DType::Str, dtype.is_float());
        ensure!(kind(given) == kind(self.dtype), Model, "it looks for {given} among keys of {}", self.dtype);
        Ok(())
    }

    /// The position of each element, or `len` for one that is not in the list.
    pub fn find<'a>(&'a self, x: &'a Tensor) -> impl Iterator<Item = usize> + 'a {
        let texts = x.strings().iter().map(|text| self.texts.get(text));
        let numbers = x.values().map(|number| self.numbers.get(&canonical(number)));
        texts.chain(numbers).map(|found| found.map_or(self.len, |&position| position))
    }
}

/// The position of each element of `x` in the first of the attributes `names`, and that list's length. An element
/// that is not there has the length as its position, unless that is an error.
fn positions(
    node: &Node,
    b: &mut Builder,
    x: &Value,
    names: &[&str],
    must_find: bool,
) -> Result<(Value, usize)> {
    let table = node.prepared(|| Ok(Positions::of(&attribute_list(node, names)?)))?;
    table.require_fit(x.dtype())?;
    let len = table.len;
    let found = b.host(&[x], move |inputs| {
        let x = &inputs[0];
        if must_find && let Some(at) = table.find(x).position(|position| position == len) {
            let key = x.strings().get(at).cloned().unwrap_or_else(|| x.get(at).to_string());
            return Err(error!(Input, "`{key}` is not one of its categories"));
        }
        Ok(vec![Tensor::from_values(DType::I32, x.shape(), table.find(x))?])
    });
    Ok((found?.remove(0), len))
}

/// The values, then the one for a key that is not known.
fn with_default(node: &Node, b: &mut Builder, values: Value) -> Result<Value> {
    let dtype = values.dtype();
    let default = match node.attr_opt::<&Tensor>("default_tensor")? {
        Some(tensor) => b.reshape(&tensor.clone().into(), &[1])?,
        None if dtype == DType::Str => {
            Tensor::from_strings(&[1], vec![node.attr_or("default_string", "_Unused")?.into()]).into()
        }
        None if dtype.is_float() => Value::filled(dtype, &[1], node.attr_or("default_float", -0.0)?)?,
        None => Value::filled(dtype, &[1], node.attr_or("default_int64", -1i64)?)?,
    };
    b.concat(&[values, default], 0)
}

fn translate(node: &Node, b: &mut Builder, keys: &[&str], values: &[&str]) -> Result<Value> {
    let (found, len) = positions(node, b, node.input(0)?, keys, false)?;
    let values = node.derived(b, 0, &[], |b| with_default(node, b, attribute_list(node, values)?.into()))?;
    ensure!(values.len() == len + 1, Model, "it has {len} keys and {} values", values.len() - 1);
    b.gather(&values, &[found])
}

fn label_encoder(node: &Node, b: &mut Builder) -> Result<Value> {
    if node.attr_opt::<&[String]>("classes_strings")?.is_none() {
        let keys = ["keys_tensor", "keys_strings", "keys_int64s", "keys_floats"];
        return translate(
            node,
            b,
            &keys,
            &["values_tensor", "values_strings", "values_int64s", "values_floats"],
        );
    }
    // Opset 1 has only the strings, and their positions are the integers.
    let x = node.input(0)?;
    if x.dtype() == DType::Str {
        let (found, len) = positions(node, b, x, &["classes_strings"], false)?;
        let default = node.attr_or("default_int64", -1i64)?;
        return b.map([&found], |[found]| found.lt(len).select(found.cast(DType::I64), default));
    }
    let classes = with_default(node, b, attribute_list(node, &["classes_strings"])?.into())?;
    let len = classes.len() - 1;
    let found = b.map([x], |[x]| (x.ge(0) & x.lt(len)).select(x, len))?;
    b.gather(&classes, &[found])
}

fn category_mapper(node: &Node, b: &mut Builder) -> Result<Value> {
    let texts = &["cats_strings"];
    let numbers = &["cats_int64s"];
    let (keys, values) =
        if node.input(0)?.dtype() == DType::Str { (texts, numbers) } else { (numbers, texts) };
    translate(node, b, keys, values)
}

fn one_hot_encoder(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let x = if x.dtype().is_float() { b.cast(x, DType::I64)? } else { x.clone() };
    let (found, len) =
        positions(node, b, &x, &["cats_strings", "cats_int64s"], !node.attr_or("zeros", true)?)?;
    let inputs = [&found.unsqueeze(x.rank()), &Value::iota(DType::I32, len)?];
    b.map(inputs, |[found, category]| found.equals(category).cast(DType::F32))
}

fn zip_map(node: &Node, _: &mut Builder) -> Result<Vec<Item>> {
    let x = node.input(0)?;
    let keys = class_labels(node)?;
    let values = if x.rank() == 1 { x.unsqueeze(0) } else { x.clone() };
    let fits = values.rank() == 2 && values.shape()[1] == keys.len();
    ensure!(fits, Model, "its input of shape {} does not fit {} label(s)", show(x.shape()), keys.len());
    Ok(vec![Nested::Map { keys, values }])
}

/// The keys of input 0, and its values as `[maps, keys]`.
fn entries<'a>(node: &Node<'a>) -> Result<(&'a Value, Value)> {
    let item = node.required_item(0)?;
    let Nested::Map { keys, values } = item else { bail!(Model, "its input is {}, not a map", item.kind()) };
    let values = if values.rank() == 1 { values.unsqueeze(0) } else { values.clone() };
    let fits = keys.rank() == 1 && values.rank() == 2 && values.shape()[1] == keys.len();
    ensure!(fits, Input, "its map does not have one value for each key");
    Ok((keys, values))
}

/// The value of each of the `wanted` keys, or else `blank`.
fn values_of(b: &mut Builder, keys: &Value, values: Value, wanted: &Value, blank: Value) -> Result<Value> {
    let found = b.host(&[keys, wanted], |inputs| {
        Ok(vec![Tensor::from_values(
            DType::I32,
            inputs[1].shape(),
            Positions::of(&inputs[0]).find(&inputs[1]),
        )?])
    })?;
    let blank = blank.broadcast_to(&[values.shape()[0], 1])?;
    let padded = b.concat(&[values, blank], 1)?;
    b.gather(&padded.unsqueeze(1), &found)
}

fn dict_vectorizer(node: &Node, b: &mut Builder) -> Result<Value> {
    let (keys, values) = entries(node)?;
    let name = if keys.dtype() == DType::Str { "string_vocabulary" } else { "int64_vocabulary" };
    let vocabulary = node.derived(b, 0, &[], |_| attribute_list(node, &[name]).map(Value::from))?;
    let blank = zero(values.dtype())?;
    values_of(b, keys, values, &vocabulary, blank)
}

/// Dense, the values come in the order of their keys. Sparse, each key is its value's position.
fn cast_map(node: &Node, b: &mut Builder) -> Result<Value> {
    let (keys, values) = entries(node)?;
    ensure!(keys.dtype().is_integer(), Model, "its keys are {}, not integers", keys.dtype());
    let (dtype, blank) = match node.attr_or("cast_to", "TO_FLOAT")? {
        "TO_FLOAT" => (DType::F32, Value::filled(DType::F32, &[], 0)?),
        "TO_INT64" => (DType::I64, Value::filled(DType::I64, &[], 0)?),
        "TO_STRING" => (DType::Str, Tensor::from_strings(&[], vec!["0.f".into()]).into()),
        other => bail!(Model, "`{other}` is not a type that it casts to"),
    };
    let wanted = match node.attr_or("map_form", "DENSE")? {
        "SPARSE" => Value::iota(DType::I64, node.attr_or("max_map", 1)?)?,
        "DENSE" => {
            let sorted = |inputs: &[Tensor]| {
                let mut keys = inputs[0].to_i64s();
                keys.sort_unstable();
                Ok(vec![Tensor::from_values(DType::I64, &[keys.len()], keys)?])
            };
            b.host(&[keys], sorted)?.remove(0)
        }
        other => bail!(Model, "`{other}` is not a form of map"),
    };
    let values = crate::ops::elementwise::cast::convert(node, b, &values, dtype)?;
    values_of(b, keys, values, &wanted, blank)
}

pub const OPERATORS: &[Operator] = &[
    one("CastMap", 1, cast_map).domain(ML).host(),
    one("CategoryMapper", 1, category_mapper).domain(ML).host(),
    one("DictVectorizer", 1, dict_vectorizer).domain(ML).host(),
    one("LabelEncoder", 1, label_encoder).domain(ML).host(),
    one("OneHotEncoder", 1, one_hot_encoder).domain(ML).host(),
    many("ZipMap", 1, zip_map).domain(ML),
];
