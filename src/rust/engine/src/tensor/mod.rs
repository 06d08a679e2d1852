//! Tensors in host memory, their element types, and strided layouts.

mod block;
mod dtype;
mod layout;
mod minifloat;
mod nested;
mod nibbles;
mod remap;
mod scalar;

use std::any::Any;
use std::sync::{Arc, OnceLock};

pub use block::Block;
pub use dtype::{DType, Lane};
pub use layout::{Layout, coalesce};
pub use minifloat::Minifloat;
pub use nested::Nested;
pub use nibbles::Nibbles;
pub use remap::Remap;
pub use scalar::Scalar;

use crate::{Result, error};

/// Kernels address elements with signed 32-bit offsets.
pub const MAX_ELEMENTS: usize = i32::MAX as usize;

/// The number of elements in a shape, or an error past [`MAX_ELEMENTS`].
pub fn checked_len(shape: &[usize]) -> Result<usize> {
    let span = shape.iter().try_fold(1usize, |len, &size| len.checked_mul(size.max(1)));
    match span {
        Some(_) if shape.contains(&0) => Ok(0),
        Some(len) if len <= MAX_ELEMENTS => Ok(len),
        _ => Err(error!(Limit, "a tensor of shape {} has more than {MAX_ELEMENTS} elements", show(shape))
            .hint("Use a smaller batch.")),
    }
}

/// A shape as messages print it: `1 x 3 x 224 x 224`.
pub fn show<T: ToString>(shape: &[T]) -> String {
    if shape.is_empty() {
        return "scalar".into();
    }
    shape.iter().map(T::to_string).collect::<Vec<_>>().join(" x ")
}

/// Dense row-major data that clones share. Numbers are held in their type's [`Lane`].
#[derive(Clone, Debug)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    data: Arc<Data>,
}

#[derive(Debug, Default)]
struct Data {
    /// Unset while they are on a device only.
    numbers: OnceLock<Block>,
    strings: Vec<String>,
    remote: Option<Box<dyn Remote>>,
    nibbles: Option<Box<Nibbles>>,
}

/// Numbers that lie on a device.
pub trait Remote: Any + Send + Sync + std::fmt::Debug {
    fn download(&self) -> Result<Block>;
}

impl Tensor {
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        let len = checked_len(shape)?;
        if dtype == DType::Str {
            return Ok(Self::from_strings(shape, vec![String::new(); len]));
        }
        Ok(Self::from_block(dtype, shape, Block::zeroed(len * dtype.lane().size())?))
    }

    /// A numeric tensor whose elements `fill` writes, as values of the lane's Rust type.
    pub fn build<T: bytemuck::Pod>(
        dtype: DType,
        shape: &[usize],
        fill: impl FnOnce(&mut [T]) -> Result<()>,
    ) -> Result<Self> {
        let mut numbers = Block::zeroed(checked_len(shape)? * dtype.lane().size())?;
        fill(bytemuck::cast_slice_mut(&mut numbers))?;
        Ok(Self::from_block(dtype, shape, numbers))
    }

    pub fn from_block(dtype: DType, shape: &[usize], numbers: Block) -> Self {
        assert_eq!(numbers.len(), shape.iter().product::<usize>() * dtype.lane().size());
        Self {
            dtype,
            shape: shape.to_vec(),
            data: Arc::new(Data { numbers: numbers.into(), ..Data::default() }),
        }
    }

    /// Its elements can be read only after `on_host`.
    pub fn from_remote(dtype: DType, shape: &[usize], remote: impl Remote) -> Self {
        let data = Data { remote: Some(Box::new(remote)), ..Data::default() };
        Self { dtype, shape: shape.to_vec(), data: Arc::new(data) }
    }

    pub fn remote(&self) -> Option<&dyn Remote> {
        self.data.remote.as_deref()
    }

    /// Downloads its elements, the first time, if they are on a device.
    pub fn on_host(&self) -> Result<&Self> {
        if let (None, Some(remote)) = (self.data.numbers.get(), self.remote()) {
            let numbers = remote.download()?;
            self.data.numbers.get_or_init(|| numbers);
        }
        Ok(self)
    }

    /// Notes the codes that a new tensor was unpacked from.
    pub fn with_nibbles(mut self, nibbles: Nibbles) -> Self {
        Arc::get_mut(&mut self.data).expect("the tensor is new").nibbles = Some(Box::new(nibbles));
        self
    }

    pub fn nibbles(&self) -> Option<&Nibbles> {
        self.data.nibbles.as_deref()
    }

    /// Whether another tensor has the same data.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.data) > 1
    }

    /// Each value is converted to `dtype` as a cast would convert it.
    pub fn from_values<T: Into<Scalar>>(
        dtype: DType,
        shape: &[usize],
        values: impl IntoIterator<Item = T>,
    ) -> Result<Self> {
        Self::build(dtype, shape, |bytes: &mut [u8]| {
            for (index, value) in values.into_iter().enumerate() {
                dtype.lane().write(bytes, index, value.into().cast(dtype));
            }
            Ok(())
        })
    }

    pub fn from_strings(shape: &[usize], strings: Vec<String>) -> Self {
        assert_eq!(strings.len(), shape.iter().product::<usize>());
        let data = Data { numbers: Block::default().into(), strings, ..Data::default() };
        Self { dtype: DType::Str, shape: shape.to_vec(), data: Arc::new(data) }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The same for tensors that share their data, and different for all others that are alive.
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.data) as usize
    }

    pub fn bytes(&self) -> &[u8] {
        self.data.numbers.get().expect("the tensor is on the host")
    }

    /// The elements as the Rust type of the tensor's lane.
    pub fn as_slice<T: bytemuck::Pod>(&self) -> &[T] {
        bytemuck::cast_slice(self.bytes())
    }

    /// Empty for a numeric tensor.
    pub fn strings(&self) -> &[String] {
        &self.data.strings
    }

    pub fn get(&self, index: usize) -> Scalar {
        self.dtype.lane().read(self.bytes(), index)
    }

    /// Empty for a tensor of strings.
    pub fn values(&self) -> impl ExactSizeIterator<Item = Scalar> + '_ {
        (0..self.bytes().len() / self.dtype.lane().size()).map(|index| self.get(index))
    }

    pub fn to_i64s(&self) -> Vec<i64> {
        self.values().map(Scalar::to_i64).collect()
    }

    pub fn to_f64s(&self) -> Vec<f64> {
        self.values().map(Scalar::to_f64).collect()
    }

    /// The elements that `layout` picks, as a dense tensor of `dtype`, which has the same lane.
    pub fn pick(&self, layout: &Layout, dtype: DType) -> Result<Self> {
        if layout.is_dense() && layout.len() == self.len() {
            return Ok(Self { dtype, shape: layout.shape.clone(), data: self.data.clone() });
        }
        if dtype == DType::Str {
            checked_len(&layout.shape)?;
            let strings = layout.offsets().map(|at| self.strings()[at].clone()).collect();
            return Ok(Self::from_strings(&layout.shape, strings));
        }
        let (size, source) = (dtype.lane().size(), self.on_host()?.bytes());
        Self::build(dtype, &layout.shape, |bytes: &mut [u8]| {
            for (to, at) in bytes.chunks_exact_mut(size).zip(layout.offsets()) {
                to.copy_from_slice(&source[at * size..][..size]);
            }
            Ok(())
        })
    }
}

/// Equal bits, so that a NaN equals itself.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        (self.dtype, &self.shape, self.bytes(), self.strings())
            == (other.dtype, &other.shape, other.bytes(), other.strings())
    }
}
