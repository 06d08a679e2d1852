//! Reading by index.

use std::sync::OnceLock;

use crate::cpu::epilogue::{BLOCK, Epilogue};
use crate::cpu::kernel::{Context, Kernel, source_len};
use crate::cpu::simd::Simd;
use crate::program::{Step, reference};
use crate::tensor::{ComputeType, Elements, Tensor};
use crate::{Error, Result};

pub struct Gather {
    epilogue: Epilogue,
    /// The compute type and the source's length of the data, and then of each index.
    sources: Vec<(ComputeType, usize)>,
    /// The size and the stride of each indexed axis.
    axes: Vec<(usize, isize)>,
    /// A table of embeddings stays in its file, where only the rows that are asked for are touched.
    table: Option<Tensor>,
}

impl Gather {
    pub fn new(step: &Step, simd: Simd) -> Self {
        let data = &step.inputs[0].layout;
        Self {
            table: step.inputs[0]
                .constant()
                .filter(|table| table.stored().is_some() || table.quantized().is_some())
                .cloned(),
            epilogue: Epilogue::new(step, simd),
            sources: step.inputs.iter().map(|view| (view.compute_type(), source_len(view))).collect(),
            axes: (step.output.layout.rank()..data.rank())
                .map(|axis| (data.shape[axis], data.strides[axis]))
                .collect(),
        }
    }

    fn gather<S: Copy + Sync, T: bytemuck::Pod>(
        &self,
        context: &Context,
        data: &[S],
        convert: impl Fn(S) -> T + Sync,
    ) -> Result<()> {
        self.gather_runs(context, |at, run: &mut [T]| {
            run.iter_mut().zip(&data[at..]).for_each(|(to, &from)| *to = convert(from))
        })
    }

    /// `read` fills a run with the data from an offset on.
    fn gather_runs<T: bytemuck::Pod>(
        &self,
        context: &Context,
        read: impl Fn(usize, &mut [T]) + Sync,
    ) -> Result<()> {
        let grid = &self.epilogue.grid;
        let failure = OnceLock::<Error>::new();

        // Where no index moves along a row and the data does, as in an embedding, a row is one copy.
        let strides = &grid.column_strides[..self.sources.len()];
        let takes_rows = strides[0] == 1 && strides[1..].iter().all(|&stride| stride == 0);
        self.epilogue.for_rects(context, BLOCK, BLOCK, 2, |rect, results: &mut [T]| {
            let mut starts = vec![0; strides.len()];
            for (row, results) in (rect.row..).zip(results[..rect.len()].chunks_mut(rect.columns)) {
                starts
                    .iter_mut()
                    .enumerate()
                    .for_each(|(view, start)| *start = grid.offset(view, row, rect.column));
                for (column, run) in (0..).zip(results.chunks_mut(if takes_rows { rect.columns } else { 1 }))
                {
                    match self.locate(context, |view| starts[view] + column * strides[view]) {
                        Ok(at) => read(at, run),
                        Err(error) => return drop(failure.set(error)),
                    }
                }
            }
            self.epilogue.finish(context, rect, results);
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// The offset in the data that the indices choose. `offset` gives the place in each view.
    #[inline]
    fn locate(&self, context: &Context, offset: impl Fn(usize) -> isize) -> Result<usize> {
        let mut at = offset(0);
        for (view, &(size, stride)) in (1..).zip(&self.axes) {
            let (compute_type, len) = self.sources[view];
            let index = compute_type
                .read(context.source(view, len * compute_type.size()), offset(view) as usize)
                .to_i64();
            let wrapped = if index < 0 { index + size as i64 } else { index };
            if wrapped as u64 >= size as u64 {
                return Err(reference::index_error(index, size));
            }
            at += wrapped as isize * stride;
        }
        Ok(at as usize)
    }
}

impl Kernel for Gather {
    fn held_view(&self) -> Option<usize> {
        self.table.as_ref().map(|_| 0)
    }

    fn run(&self, context: &Context) -> Result<()> {
        let (compute_type, len) = self.sources[0];
        if let Some(matrix) = self.table.as_ref().and_then(Tensor::quantized) {
            let codes = matrix.open()?;
            return self.gather_runs(context, |at, run| codes.dequantize(at, run));
        }
        let data = match &self.table {
            Some(table) => table.elements()?,
            None if compute_type.size() == 4 => Elements::Words(context.source(0, len)),
            None => Elements::Wide(context.source(0, len)),
        };
        match data {
            Elements::Unsigned(data) => self.gather(context, data, i32::from),
            Elements::Signed(data) => self.gather(context, data, i32::from),
            Elements::Words(data) => self.gather(context, data, i32::from_le_bytes),
            Elements::F16(data) => self.gather(context, data, Elements::widen_f16),
            Elements::BF16(data) => self.gather(context, data, Elements::widen_bf16),
            Elements::Wide(data) => self.gather(context, data, i64::from_le_bytes),
        }
    }
}
