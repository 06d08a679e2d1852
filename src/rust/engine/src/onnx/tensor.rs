//! `TensorProto` to [`Tensor`] and back.

use super::external::{self, Folder};
use super::proto::tensor_proto::DataLocation;
use super::proto::{SparseTensorProto, TensorProto};
use crate::tensor::{DType, Layout, Scalar, Stored, Tensor, check_rank, checked_len, show};
use crate::{Result, ensure, error, interrupt};

/// Bytes or elements that are decoded between two chances to interrupt.
const STRETCH: usize = 4 << 20;

pub fn decode_tensor(proto: &TensorProto, folder: Option<&dyn Folder>) -> Result<Tensor> {
    let dtype = DType::from_code(proto.data_type().into())?;
    let shape = decode_shape(&proto.dims)?;
    let len = checked_len(&shape)?;
    let expect = |found: usize, needed: usize, unit: &str| {
        ensure!(
            found == needed,
            Model,
            "it has {found} {unit}, but {dtype} [{}] needs {needed}",
            show(&shape)
        );
        Ok(())
    };
    if dtype == DType::Str {
        expect(proto.string_data.len(), len, "strings")?;
        return Ok(Tensor::from_strings(&shape, proto.string_data.iter().map(|s| decode_text(s)).collect()));
    }

    let size = (len * dtype.bits()).div_ceil(8);
    let (owned, outside);
    let bytes: &[u8] = match &proto.raw_data {
        _ if proto.data_location() == DataLocation::External => {
            outside = external::read(proto, size, folder)?;
            &outside
        }
        Some(raw) if !raw.is_empty() => raw,
        _ => {
            owned = typed_fields_as_bytes(proto, dtype);
            &owned
        }
    };
    expect(bytes.len(), size, "bytes of data")?;
    match Stored::find(bytes, dtype, len) {
        Some(stored) => Ok(Tensor::from_stored(dtype, &shape, stored)),
        None => from_file_bytes(dtype, &shape, bytes),
    }
}

pub fn decode_sparse(proto: &SparseTensorProto, folder: Option<&dyn Folder>) -> Result<Tensor> {
    let part = |part: &Option<TensorProto>| {
        decode_tensor(part.as_ref().ok_or_else(|| error!(Model, "a sparse tensor is incomplete"))?, folder)
    };
    let values = part(&proto.values)?;
    let indices = part(&proto.indices)?;
    ensure!(values.dtype() != DType::Str, Unsupported, "sparse tensors of strings are not supported");
    let shape = decode_shape(&proto.dims)?;
    // An index is either one position in the flattened tensor, or a row of coordinates.
    let space = if indices.shape().len() == 1 {
        Layout::dense(&[checked_len(&shape)?])
    } else {
        Layout::dense(&shape)
    };
    let indices = indices.to_i64s();
    let matches = space.rank() > 0 && indices.len() == values.len() * space.rank();
    ensure!(matches, Model, "a sparse tensor's indices do not match its values");
    Tensor::build(values.dtype(), &shape, |bytes: &mut [u8]| {
        for (index, value) in indices.chunks(space.rank()).zip(values.values()) {
            let is_inside = index.iter().zip(&space.shape).all(|(&i, &size)| (0..size as i64).contains(&i));
            ensure!(is_inside, Model, "sparse index {index:?} is outside shape {}", show(&shape));
            let at = index.iter().zip(&space.strides).map(|(&i, &stride)| i as usize * stride as usize).sum();
            values.dtype().compute_type().write(bytes, at, value);
        }
        Ok(())
    })
}

pub fn encode_tensor(name: &str, tensor: &Tensor) -> TensorProto {
    let dtype = tensor.dtype();
    TensorProto {
        name: Some(name.into()),
        dims: tensor.shape().iter().map(|&size| size as i64).collect(),
        data_type: Some(dtype as i32),
        string_data: tensor.strings().iter().map(|text| text.clone().into_bytes()).collect(),
        raw_data: (dtype != DType::Str).then(|| to_file_bytes(tensor).into()),
        ..Default::default()
    }
}

pub fn decode_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn decode_shape(dims: &[i64]) -> Result<Vec<usize>> {
    check_rank(dims.len())?;
    let size =
        |&dim: &i64| usize::try_from(dim).map_err(|_| error!(Model, "shape {} is negative", show(dims)));
    dims.iter().map(size).collect()
}

/// The typed fields hold the same bits as `raw_data` would, an element or a packed byte an entry.
fn typed_fields_as_bytes(proto: &TensorProto, dtype: DType) -> Vec<u8> {
    let width = dtype.bits().div_ceil(8);
    match dtype {
        DType::F32 => proto.float_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::F64 => proto.double_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::I64 => proto.int64_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::U32 | DType::U64 => {
            proto.uint64_data.iter().flat_map(|x| x.to_le_bytes().into_iter().take(width)).collect()
        }
        // These alone have an entry for each element, though they are under a byte.
        DType::F6E2M3 | DType::F6E3M2 => packed(proto.int32_data.iter().map(|&x| x as u64), dtype.bits()),
        _ => proto.int32_data.iter().flat_map(|x| x.to_le_bytes().into_iter().take(width)).collect(),
    }
}

/// The low `bits` of each code, one after another from the lowest bit of the first byte.
fn packed(codes: impl ExactSizeIterator<Item = u64>, bits: usize) -> Vec<u8> {
    let mut bytes = vec![0; (codes.len() * bits).div_ceil(8)];
    for (index, code) in codes.enumerate() {
        let code = (code & ((1 << bits) - 1)) << (index * bits % 8);
        for (byte, part) in bytes[index * bits / 8..].iter_mut().zip(code.to_le_bytes()) {
            *byte |= part;
        }
    }
    bytes
}

/// Widens little-endian elements, packed low bits first where they are under a byte, to their compute type.
pub fn from_file_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Tensor> {
    const { assert!(cfg!(target_endian = "little")) };
    let bits = dtype.bits();
    let compute_type = dtype.compute_type();
    Tensor::build(dtype, shape, |out: &mut [u8]| {
        let len = out.len() / compute_type.size();
        if dtype == compute_type.dtype() {
            for (out, bytes) in out.chunks_mut(STRETCH).zip(bytes.chunks(STRETCH)) {
                interrupt::check()?;
                out.copy_from_slice(bytes);
            }
        } else if bits <= 16 && len > 1 << bits {
            decode_by_table(dtype, bytes, bytemuck::cast_slice_mut(out))?;
        } else {
            for index in interrupt::heeding(0..len) {
                compute_type.write(out, index, decode(dtype, code_at(bytes, bits, index)));
            }
        }
        Ok(())
    })
}

/// For more elements than the type has codes.
fn decode_by_table(dtype: DType, bytes: &[u8], out: &mut [u32]) -> Result<()> {
    let bits = dtype.bits();
    let mut table = vec![0u32; 1 << bits];
    for code in 0..1 << bits {
        dtype.compute_type().write(bytemuck::cast_slice_mut(&mut table), code, decode(dtype, code as u64));
    }
    for (index, word) in out.iter_mut().enumerate() {
        if index % STRETCH == 0 {
            interrupt::check()?;
        }
        *word = table[code_at(bytes, bits, index) as usize];
    }
    Ok(())
}

fn decode(dtype: DType, code: u64) -> Scalar {
    match dtype.minifloat() {
        Some(format) => Scalar::Float(format.decode(code)),
        None => Scalar::Int(code as i64).cast(dtype),
    }
}

/// The bits of one element.
#[inline(always)]
fn code_at(bytes: &[u8], bits: usize, index: usize) -> u64 {
    let first = index * bits / 8;
    let shift = index * bits % 8;
    match bits {
        6 => {
            let pair = [bytes[first], bytes.get(first + 1).copied().unwrap_or(0)];
            u64::from(u16::from_le_bytes(pair) >> shift) & 63
        }
        ..=8 => u64::from(bytes[first] >> shift) & ((1 << bits) - 1),
        _ => bytes[first..][..bits / 8].iter().rev().fold(0, |code, &byte| code << 8 | u64::from(byte)),
    }
}

pub fn to_file_bytes(tensor: &Tensor) -> Vec<u8> {
    let dtype = tensor.dtype();
    let bits = tensor.dtype().bits();
    if dtype == dtype.compute_type().dtype() {
        return tensor.bytes().to_vec();
    }
    let code = |value: Scalar| {
        dtype.minifloat().map_or(value.to_i64() as u64, |format| format.encode(value.to_f64()))
    };
    packed(tensor.values().map(code), bits)
}
