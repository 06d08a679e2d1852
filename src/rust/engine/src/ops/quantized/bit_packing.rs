//! Pack and Unpack: small codes as a stream of bits, lowest first, in which each row starts a new word.

use crate::interrupt::heeding;
use crate::ops::prelude::*;
use crate::ops::scalars::read_size;
use crate::tensor::Tensor;

/// A group of codes is stored as one number, whose digits they are.
#[derive(Clone, Copy)]
struct Format {
    radix: u64,
    group: usize,
    /// The bits of that number.
    width: usize,
    word: DType,
}

impl Format {
    fn of(node: &Node, word: DType) -> Result<Self> {
        ensure!(matches!(word, DType::U8 | DType::U32), Model, "it cannot hold codes in {word}");
        let stated: [Option<usize>; 3] =
            [node.attr_opt("bits")?, node.attr_opt("radix")?, node.attr_opt("group_size")?];
        let (radix, group) = match stated {
            [Some(bits @ 1..=8), None, None] => (1 << bits, 1),
            [None, Some(radix @ 2..=256), Some(group @ 1..)] => (radix as u64, group),
            _ => bail!(Model, "it needs `bits` from 1 to 8, or else `radix` from 2 to 256 and `group_size`"),
        };
        let Some(numbers) = (radix as i64).checked_pow(group as u32) else {
            bail!(Model, "{group} digits of radix {radix} do not fit int64")
        };
        Ok(Self { radix, group, width: (numbers - 1).ilog2() as usize + 1, word })
    }

    fn words(self, codes: usize) -> usize {
        (codes.div_ceil(self.group) * self.width).div_ceil(self.word.bits())
    }

    fn pack(self, codes: &[i32]) -> impl Iterator<Item = u64> {
        let number =
            move |digits: &[i32]| digits.iter().rev().fold(0, |sum, &digit| sum * self.radix + digit as u64);
        regroup(codes.chunks(self.group).map(number), self.width, self.word.bits())
            .take(self.words(codes.len()))
    }

    fn unpack(self, words: impl Iterator<Item = u64>) -> impl Iterator<Item = u64> {
        let digits = move |number: u64| {
            (0..self.group as u32).map(move |place| number / self.radix.pow(place) % self.radix)
        };
        regroup(words, self.word.bits(), self.width).flat_map(digits)
    }
}

/// A stream of fields of `from` bits as one of `to` bits, which goes on with zeros.
fn regroup(mut fields: impl Iterator<Item = u64>, from: usize, to: usize) -> impl Iterator<Item = u64> {
    let mut waiting = 0u128;
    let mut bits = 0;
    std::iter::repeat_with(move || {
        while bits < to {
            waiting |= u128::from(fields.next().unwrap_or(0)) << bits;
            bits += from;
        }
        let field = waiting as u64 & ((1 << to) - 1);
        waiting >>= to;
        bits -= to;
        field
    })
}

/// Input 0 with its rows, which lie along the node's axis, changed by `convert` to rows of `len`.
fn convert_rows(
    node: &Node,
    b: &mut Builder,
    (dtype, len): (DType, usize),
    convert: impl Fn(&Tensor, &[usize]) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Value> {
    let x = node.input(0)?;
    let axis = x.axis(node.attr_or("axis", -1)?)?;
    let last = x.rank() - 1;
    let rows = x.move_axis(axis, last);
    let shape = [&rows.shape()[..last], &[len]].concat();
    let converted = if x.is_empty() {
        Tensor::zeros(dtype, &shape)?.into()
    } else {
        b.host(&[&rows], move |inputs| Ok(vec![convert(&inputs[0], &shape)?]))?.remove(0)
    };
    Ok(converted.move_axis(last, axis))
}

fn row_len(node: &Node) -> Result<usize> {
    let x = node.input(0)?;
    Ok(x.shape()[x.axis(node.attr_or("axis", -1)?)?])
}

fn pack(node: &Node, b: &mut Builder) -> Result<Value> {
    let dtype = node.input(0)?.dtype();
    ensure!(dtype == DType::U8, Model, "it cannot take {dtype}");
    let format = Format::of(node, DType::from_code(node.attr_or("output_type", DType::U8 as i64)?)?)?;
    let len = row_len(node)?;
    convert_rows(node, b, (format.word, format.words(len)), move |x, shape| {
        let codes = x.as_slice::<i32>();
        if let Some(code) = heeding(codes.iter()).find(|&&code| code as u64 >= format.radix) {
            bail!(Input, "the code {code} is not below {}", format.radix);
        }
        Tensor::from_values(format.word, shape, codes.chunks(len).flat_map(|row| format.pack(row)))
    })
}

fn unpack(node: &Node, b: &mut Builder) -> Result<Value> {
    let format = Format::of(node, node.input(0)?.dtype())?;
    let count = read_size(b, node.input(1)?, "count")?;
    let len = row_len(node)?;
    let needed = format.words(count);
    ensure!(len == needed, Model, "{count} codes take {needed} words, but a row has {len}");
    convert_rows(node, b, (DType::U8, count), move |x, shape| {
        let row = |start: usize| {
            format.unpack((start..start + len).map(|at| x.get(at).to_i64() as u64)).take(count)
        };
        Tensor::from_values(DType::U8, shape, (0..x.len()).step_by(len).flat_map(row))
    })
}

pub const OPERATORS: &[Operator] = &[one("Pack", 29, pack).host(), one("Unpack", 29, unpack).host()];
