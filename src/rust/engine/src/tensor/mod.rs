//! Tensors in host memory, their element types, and strided layouts.

mod block;
pub mod cache;
mod dtype;
mod float_format;
mod layout;
mod minifloat;
mod nested;
mod quantized;
mod remap;
mod scalar;
mod stored;

use std::any::Any;
use std::sync::{Arc, OnceLock};

pub use block::{Block, HUGE_PAGE, filled, limit_blocks, listed, reserved};
pub use dtype::{ComputeType, DType};
pub use float_format::FloatFormat;
pub use layout::{Axes, Layout, coalesce};
pub use minifloat::Minifloat;
pub use nested::Nested;
pub use quantized::{Codes, Quantized};
pub use remap::Remap;
pub use scalar::Scalar;
pub use stored::{Elements, Stored, lasting_bytes};

use crate::{Result, ensure, error, interrupt};

/// Kernels address elements with signed 32-bit offsets.
pub const MAX_ELEMENTS: usize = i32::MAX as usize;

/// As in NumPy. Some work grows with the square of the rank.
const MAX_RANK: usize = 64;

pub fn check_rank(rank: usize) -> Result<()> {
    ensure!(rank <= MAX_RANK, Limit, "a tensor has {rank} axes, and the limit is {MAX_RANK}");
    Ok(())
}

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

/// Dense row-major data that clones share. Numbers are held in their type's [`ComputeType`].
#[derive(Clone, Debug)]
pub struct Tensor {
    dtype: DType,
    shape: Axes,
    data: Arc<Data>,
}

#[derive(Debug, Default)]
struct Data {
    /// Unset while they are only on a device, in a file or in codes.
    numbers: OnceLock<Block>,
    strings: Vec<String>,
    remote: Option<Arc<dyn Remote>>,
    stored: Option<Box<Stored>>,
    quantized: Option<Box<Quantized>>,
    float_format: OnceLock<FloatFormat>,
}

/// Numbers that lie on a device, or in a cache.
pub trait Remote: Any + Send + Sync + std::fmt::Debug {
    fn download(&self) -> Result<Block>;
    fn is_on_device(&self) -> bool;
}

impl Tensor {
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        let len = checked_len(shape)?;
        if dtype == DType::Str {
            return Self::from_texts(shape, || std::iter::repeat_n("", len));
        }
        Ok(Self::from_block(dtype, shape, Block::zeroed(len * dtype.compute_type().size())?))
    }

    /// A numeric tensor whose elements `fill` writes, as values of the compute type's Rust type.
    pub fn build<T: bytemuck::Pod>(
        dtype: DType,
        shape: &[usize],
        fill: impl FnOnce(&mut [T]) -> Result<()>,
    ) -> Result<Self> {
        let mut numbers = Block::zeroed(checked_len(shape)? * dtype.compute_type().size())?;
        fill(bytemuck::cast_slice_mut(&mut numbers))?;
        Ok(Self::from_block(dtype, shape, numbers))
    }

    pub fn from_block(dtype: DType, shape: &[usize], numbers: Block) -> Self {
        assert_eq!(numbers.len(), shape.iter().product::<usize>() * dtype.compute_type().size());
        Self {
            dtype,
            shape: Axes::from_slice(shape),
            data: Arc::new(Data { numbers: numbers.into(), ..Data::default() }),
        }
    }

    /// Its elements can be read only after `on_host`.
    pub fn from_remote(dtype: DType, shape: &[usize], remote: Arc<dyn Remote>) -> Self {
        let data = Data { remote: Some(remote), ..Data::default() };
        Self { dtype, shape: Axes::from_slice(shape), data: Arc::new(data) }
    }

    pub fn remote(&self) -> Option<&dyn Remote> {
        self.data.remote.as_deref()
    }

    pub fn is_on_device(&self) -> bool {
        self.remote().is_some_and(Remote::is_on_device)
    }

    /// Downloads its elements, the first time, if they are on a device.
    pub fn on_host(&self) -> Result<&Self> {
        if let (None, Some(remote)) = (self.data.numbers.get(), self.remote()) {
            let numbers = remote.download()?;
            self.data.numbers.get_or_init(|| numbers);
        }
        Ok(self)
    }

    pub fn from_stored(dtype: DType, shape: &[usize], stored: Stored) -> Self {
        let data = Data { stored: Some(Box::new(stored)), ..Data::default() };
        Self { dtype, shape: Axes::from_slice(shape), data: Arc::new(data) }
    }

    pub fn from_quantized(matrix: Quantized) -> Self {
        let shape = Axes::from_slice(&[matrix.columns, matrix.depth]);
        let data = Data { quantized: Some(Box::new(matrix)), ..Data::default() };
        Self { dtype: DType::F32, shape, data: Arc::new(data) }
    }

    /// From now on its elements are in memory, in their compute type. Reading does this too, and raises a failure.
    pub fn in_memory(&self) -> Result<&Self> {
        if let Some(numbers) = self.on_host()?.unfolded() {
            let numbers = numbers?;
            self.data.numbers.get_or_init(|| numbers);
        }
        Ok(self)
    }

    /// The elements in their compute type, unless they are in memory already.
    fn unfolded(&self) -> Option<Result<Block>> {
        let data = Some(&self.data).filter(|data| data.numbers.get().is_none())?;
        data.stored.as_ref().map(|stored| stored.load()).or_else(|| Some(data.quantized.as_ref()?.unpack()))
    }

    /// Its bytes in its model's file, if that is the only place where they are.
    fn file_bytes(&self) -> Option<&[u8]> {
        self.data.stored.as_deref().filter(|_| self.data.numbers.get().is_none()).map(Stored::bytes)
    }

    /// Its elements in its model's file, if that is the only place where they are and kernels can read them there.
    pub fn stored(&self) -> Option<Elements<'_>> {
        self.file_bytes().and(self.data.stored.as_ref()?.elements())
    }

    /// Its elements in its model's file, or else in memory.
    pub fn elements(&self) -> Result<Elements<'_>> {
        match self.stored() {
            Some(elements) => Ok(elements),
            None => Ok(Elements::in_compute_type(self.in_memory()?.bytes(), self.dtype.compute_type())),
        }
    }

    /// Gives back the pages of its model's file that reading brought in.
    fn release(&self) {
        self.data.stored.iter().for_each(|stored| stored.release());
    }

    /// The narrowest format that holds its floats exactly. They are read once to find it.
    pub fn float_format(&self) -> Result<FloatFormat> {
        if let Some(&known) = self.data.float_format.get() {
            return Ok(known);
        }
        let found = self.with_elements(FloatFormat::of)?;
        Ok(*self.data.float_format.get_or_init(|| found))
    }

    /// What `float_format` has found, if a back end has asked.
    pub fn known_float_format(&self) -> Option<FloatFormat> {
        self.data.float_format.get().copied()
    }

    /// Lets `read` see the elements in their compute type, and keeps no copy of them.
    pub fn with_bytes<R>(&self, read: impl FnOnce(&[u8]) -> R) -> Result<R> {
        Ok(match self.on_host()?.unfolded() {
            Some(numbers) => read(&numbers?),
            None => read(self.bytes()),
        })
    }

    /// Lets `read` see the elements where they lie, and keeps no copy of them.
    pub fn with_elements<R>(&self, read: impl FnOnce(Elements) -> R) -> Result<R> {
        let Some(elements) = self.stored() else {
            return self
                .with_bytes(|bytes| read(Elements::in_compute_type(bytes, self.dtype.compute_type())));
        };
        let result = read(elements);
        self.release();
        Ok(result)
    }

    pub fn quantized(&self) -> Option<&Quantized> {
        self.data.quantized.as_deref()
    }

    /// Itself, or a copy if a driver has lent it its memory, which a forked process would not have.
    pub fn in_own_memory(self) -> Result<Self> {
        let Some(lent) = self.data.numbers.get().filter(|numbers| numbers.is_lent()) else { return Ok(self) };
        Self::build(self.dtype, &self.shape, |bytes: &mut [u8]| {
            bytes.copy_from_slice(lent);
            Ok(())
        })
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
            for (index, value) in interrupt::heeding(values.into_iter()).enumerate() {
                dtype.compute_type().write(bytes, index, value.into().cast(dtype));
            }
            Ok(())
        })
    }

    pub fn from_strings(shape: &[usize], strings: Vec<String>) -> Self {
        assert_eq!(strings.len(), shape.iter().product::<usize>());
        let data = Data { numbers: Block::default().into(), strings, ..Data::default() };
        Self { dtype: DType::Str, shape: Axes::from_slice(shape), data: Arc::new(data) }
    }

    /// Copies of what `texts` gives. A copy cannot fail, so the memory for all of them is asked for first.
    pub fn from_texts<'a, I: Iterator<Item = &'a str>>(
        shape: &[usize],
        texts: impl Fn() -> I,
    ) -> Result<Self> {
        /// What the allocator adds to each.
        const OVERHEAD: usize = 32;
        let mut strings = reserved(checked_len(shape)?);
        Block::zeroed(
            interrupt::heeding(texts()).fold(0, |bytes: usize, text| bytes + text.len() + OVERHEAD),
        )?;
        strings.extend(interrupt::heeding(texts()).map(String::from));
        Ok(Self::from_strings(shape, strings))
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
        let unfold =
            || self.unfolded().expect("the tensor is on the host").unwrap_or_else(|error| error.raise());
        self.data.numbers.get_or_init(unfold)
    }

    /// The elements as the Rust type of the tensor's compute type.
    pub fn as_slice<T: bytemuck::Pod>(&self) -> &[T] {
        bytemuck::cast_slice(self.bytes())
    }

    /// Empty for a numeric tensor.
    pub fn strings(&self) -> &[String] {
        &self.data.strings
    }

    pub fn get(&self, index: usize) -> Scalar {
        self.dtype.compute_type().read(self.bytes(), index)
    }

    /// Empty for a tensor of strings.
    pub fn values(&self) -> impl ExactSizeIterator<Item = Scalar> + '_ {
        (0..self.bytes().len() / self.dtype.compute_type().size()).map(|index| self.get(index))
    }

    pub fn to_i64s(&self) -> Vec<i64> {
        listed(self.values().len(), self.values().map(Scalar::to_i64))
    }

    pub fn to_f64s(&self) -> Vec<f64> {
        listed(self.values().len(), self.values().map(Scalar::to_f64))
    }

    /// The elements that `layout` picks, as a dense tensor of `dtype`, which has the same compute type.
    pub fn pick(&self, layout: &Layout, dtype: DType) -> Result<Self> {
        if layout.is_dense() && layout.len() == self.len() {
            return Ok(Self { dtype, shape: layout.shape.clone(), data: self.data.clone() });
        }
        if dtype == DType::Str {
            return Self::from_texts(&layout.shape, || layout.offsets().map(|at| &self.strings()[at][..]));
        }
        let size = dtype.compute_type().size();
        let source = self.in_memory()?.bytes();
        Self::build(dtype, &layout.shape, |bytes: &mut [u8]| {
            for (to, at) in bytes.chunks_exact_mut(size).zip(interrupt::heeding(layout.offsets())) {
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
