//! Matrix products and convolutions: packed weights, and left rows read in place through a table of pointers.

use super::epilogue::{Epilogue, Region, with_results};
use super::kernel::{Context, Kernel, Resources, source_len};
use super::packing::Packed;
use super::tile::{MAX_ROWS, Rows, Shape, Tile};
use super::windows::{Cursor, Window, Windows};
use crate::Result;
use crate::plan::{Grid, Product};
use crate::program::{Binary, Expr, Op, Step};
use crate::tensor::DType;

/// Tiles in a task, one below the other. They share a panel.
const TILES_A_TASK: usize = 8;
/// Multiply-adds below which one thread is done before a second has started.
const PARALLEL_WORK: usize = 1 << 18;

pub struct Gemm {
    product: Product,
    shape: Shape,
    right: Packed,
    /// For int16, whose left source is first narrowed into the scratch space: that source's length.
    narrowed_len: Option<usize>,
    windows: Option<Windows>,
    /// What a tap in the padding points to.
    zeros: Vec<f32>,
    head: Head,
    /// The part of the formula after the head.
    epilogue: Epilogue,
    /// Whether that part is nothing, so that tiles go straight to the output.
    is_direct: bool,
}

/// The start of a formula that a tile does in registers: a bias and a residual, then a clamp.
#[derive(Default)]
struct Head {
    /// Views.
    addends: [Option<usize>; 2],
    bounds: Option<(f32, f32)>,
}

impl Head {
    /// The head of a step's formula, and the rest of it.
    fn split(step: &Step, grid: &Grid) -> (Self, Expr) {
        let (mut head, mut rest) = (Self::default(), step.expr.clone());
        while let Some(result) = rest.code.iter().position(|instr| instr.op == Op::Result) {
            let mut users = Vec::new();
            for (at, instr) in rest.code.iter().enumerate() {
                instr.op.map_args(|arg| {
                    users.extend((arg == result).then_some(at));
                    arg
                });
            }
            let &[user] = &users[..] else { break };
            let Op::Binary(f, a, b) = rest.code[user].op else { break };
            let free_addend = head.addends.iter().position(Option::is_none).filter(|_| head.bounds.is_none());
            match (f, rest.code[a + b - result].op, free_addend, head.bounds) {
                (Binary::Add, Op::Operand(index), Some(free), _)
                    if is_plain(grid, step.inputs.len() + index) =>
                {
                    head.addends[free] = Some(step.inputs.len() + index);
                }
                (Binary::Max, Op::Literal(low), _, None) if !low.is_nan() => {
                    head.bounds = Some((low.to_f64() as f32, f32::INFINITY));
                }
                (Binary::Min, Op::Literal(high), _, Some((low, f32::INFINITY))) if !high.is_nan() => {
                    head.bounds = Some((low, high.to_f64() as f32));
                }
                _ => break,
            }
            rest.code[user].op = Op::Result;
            rest = rest.finish(rest.code.len() - 1);
        }
        (head, rest)
    }
}

/// Whether a view's columns are adjacent and its rows evenly spaced.
fn is_plain(grid: &Grid, view: usize) -> bool {
    let mut rows = [grid.row_layouts[view].clone()];
    crate::tensor::coalesce(&mut rows);
    grid.column_strides[view] == 1 && rows[0].rank() <= 1
}

/// Whether a product is of int16, as those of quantised operators are, with left rows that can be read in pairs.
pub fn takes_pairs(step: &Step) -> bool {
    step.inputs.iter().all(|view| matches!(view.dtype, DType::I8 | DType::I16))
        && Product::new(step).left_step == 1
}

impl Gemm {
    pub fn new(step: &Step, product: Product, resources: &mut Resources) -> Result<Self> {
        let shape = Shape::choose(resources.simd, product.depth, product.columns);
        let grid = Grid::new(step);
        let in_pairs = takes_pairs(step);
        let (head, rest) =
            if in_pairs { (Head::default(), step.expr.clone()) } else { Head::split(step, &grid) };
        let windows = product.window.as_ref().map(|window| Windows::new(step, window));
        Ok(Self {
            shape,
            right: Packed::new(
                step,
                product.right.clone(),
                shape.width(),
                in_pairs.then_some(product.channels),
                resources,
            )?,
            narrowed_len: in_pairs.then(|| source_len(&step.inputs[0])),
            zeros: vec![0.0; windows.as_ref().map_or(0, |windows| windows.taps()[2] * product.channels)],
            windows,
            head,
            is_direct: rest.code.len() == 1 && is_plain(&grid, grid.column_strides.len() - 1),
            epilogue: Epilogue::with_formula(step, rest, resources.simd),
            product,
        })
    }

    /// `elements` further on in the left source.
    fn shifted(&self, left: *const f32, elements: isize) -> *const f32 {
        left.wrapping_byte_offset(elements * if self.narrowed_len.is_some() { 2 } else { 4 })
    }

    /// The start of the left source, in the form that tiles read.
    fn left(&self, context: &Context) -> *mut f32 {
        match self.narrowed_len {
            Some(_) => context.scratch::<f32>().wrapping_byte_add(self.right.scratch_bytes()),
            None => context.pointer(0),
        }
    }

    fn narrow_left(&self, context: &Context, len: usize) {
        let wide = context.source::<i32>(0, len);
        // SAFETY: `scratch_bytes` has this room, after the right matrix's.
        let narrow = unsafe { std::slice::from_raw_parts_mut(self.left(context).cast::<i16>(), len) };
        context.pool.for_chunks(narrow, 1 << 14, |index, chunk| {
            chunk.iter_mut().zip(&wide[index << 14..]).for_each(|(to, &from)| *to = from as i16);
        });
    }

    /// Computes one region, which is within one batch and one panel.
    fn run_region(&self, context: &Context, region: Region, left: *const f32, right: &[f32], ahead: &[f32]) {
        let grid = &self.epilogue.grid;
        let mut cursor = self.windows.as_ref().map(|windows| (windows, windows.cursor(region.row)));
        let mut table = vec![[left; MAX_ROWS]; self.product.depth / self.product.channels];
        let mut ahead = ahead.chunks(self.right.depth() * 16);
        with_results(region.len(), |results: &mut [f32]| {
            for done in (0..region.rows).step_by(self.shape.rows) {
                let (row, rows) = (region.row + done, self.shape.rows.min(region.rows - done));
                let runs = match &mut cursor {
                    Some((windows, cursor)) => self.point_at_windows(windows, cursor, rows, left, &mut table),
                    None => {
                        let start = |i: usize| self.product.left_rows.offset_of(row + i.min(rows - 1));
                        table[0] = std::array::from_fn(|i| self.shifted(left, start(i)));
                        1
                    }
                };
                let rows_of = |view: usize| Rows {
                    start: context.pointer::<f32>(view).wrapping_offset(grid.offset(
                        view,
                        row,
                        region.column,
                    )),
                    stride: grid.row_stride(view),
                };
                // The residual and the output are needed only after the sums, which hide their loads.
                let far = [self.head.addends[0], self.head.addends[1], Some(grid.column_strides.len() - 1)];
                for view in far.into_iter().flatten().filter(|&view| grid.column_strides[view] == 1) {
                    rows_of(view).prefetch(rows, region.columns);
                }
                let output = match self.is_direct {
                    true => rows_of(grid.column_strides.len() - 1),
                    false => Rows {
                        start: results[done * region.columns..].as_mut_ptr(),
                        stride: region.columns as isize,
                    },
                };
                let tile = Tile {
                    in_pairs: self.narrowed_len.is_some(),
                    left: table.as_ptr(),
                    runs,
                    run_len: self.right.depth() / runs,
                    left_step: self.product.left_step,
                    right: right.as_ptr(),
                    ahead: ahead.next().unwrap_or(right).as_ptr(),
                    addends: self.head.addends.map(|view| view.map(rows_of)),
                    bounds: self.head.bounds,
                    output,
                    rows,
                    columns: region.columns,
                };
                // SAFETY: the table points at rows of the left view or at `zeros`, `right` is a whole panel,
                // and the addends and the output are plain views that hold the region.
                unsafe { self.shape.run(&tile) };
            }
            if !self.is_direct {
                self.epilogue.finish(context, region, results);
            }
        });
    }

    /// Fills the table for the next `rows` pixels, and returns the number of runs.
    fn point_at_windows(
        &self,
        windows: &Windows,
        cursor: &mut Cursor,
        rows: usize,
        left: *const f32,
        table: &mut [[*const f32; MAX_ROWS]],
    ) -> usize {
        let (mut taps, strides) = (windows.taps(), windows.tap_strides());
        let padding = || Window { offset: 0, inside: [0..0, 0..0, 0..0] };
        let pixels: [Window; MAX_ROWS] =
            std::array::from_fn(|i| if i < rows { windows.next(cursor) } else { padding() });
        // Where the taps along the last axis are adjacent in memory and none is padding, they make one run.
        let has_gaps = self.narrowed_len.is_some() && self.product.channels % 2 == 1;
        if !has_gaps
            && strides[2] == self.product.channels as isize
            && pixels[..rows].iter().all(|p| p.inside[2].len() == taps[2])
        {
            taps[2] = 1;
        }
        let runs = taps.iter().product();
        table[..runs].fill([self.zeros.as_ptr(); MAX_ROWS]);
        for (row, Window { offset, inside: [planes, lines, points] }) in pixels.into_iter().enumerate() {
            for plane in planes {
                for line in lines.clone() {
                    let start = offset + plane as isize * strides[0] + line as isize * strides[1];
                    for point in points.start..points.end.min(taps[2]) {
                        table[(plane * taps[1] + line) * taps[2] + point][row] =
                            self.shifted(left, start + point as isize * strides[2]);
                    }
                }
            }
        }
        runs
    }
}

impl Kernel for Gemm {
    fn scratch_bytes(&self) -> usize {
        // The last pair of an odd row reaches one element further, where the weights have a 0.
        self.right.scratch_bytes() + self.narrowed_len.map_or(0, |len| 2 * (len + 1))
    }

    fn run(&self, context: &Context) -> Result<()> {
        let Product { batches, rows, columns, is_grouped, channels, .. } = self.product;
        self.narrowed_len.inspect(|&len| self.narrow_left(context, len));
        let depth = self.right.depth();
        let (packed, width) = (self.right.get(context), self.shape.width());
        let panels = columns.div_ceil(width);
        // Bands are as equal as whole tiles allow, and small products are cut finer to feed every thread.
        let tiles = rows.div_ceil(self.shape.rows);
        let bands = tiles
            .div_ceil(TILES_A_TASK)
            .max((4 * context.pool.threads()).div_ceil(batches * panels))
            .min(tiles);
        let band_start = |band: usize| (band * tiles / bands * self.shape.rows).min(rows);
        // Whichever operand is larger is walked once, while the other stays in the cache.
        let by_panel = depth * columns > rows * channels;

        let task = |index: usize| {
            let (batch, within) = (index / (bands * panels), index % (bands * panels));
            let (band, panel) =
                if by_panel { (within % bands, within / bands) } else { (within / panels, within % panels) };
            let (row, column) = (band_start(band), panel * width);
            let region = Region {
                row: row + if is_grouped { 0 } else { batch * rows },
                rows: band_start(band + 1) - row,
                column: column + if is_grouped { batch * columns } else { 0 },
                columns: width.min(columns - column),
            };
            let (right, later) = packed[(batch * panels + panel) * depth * width..].split_at(depth * width);
            let ahead =
                if by_panel && band + 1 == bands { &later[..later.len().min(right.len())] } else { &[] };
            let left =
                self.shifted(self.left(context), if is_grouped { batch * channels } else { 0 } as isize);
            self.run_region(context, region, left, right, ahead);
        };
        let count = batches * bands * panels;
        if batches * rows.max(4) * panels * width * depth < PARALLEL_WORK {
            (0..count).for_each(task);
        } else {
            context.pool.run(count, &task);
        }
        Ok(())
    }
}
