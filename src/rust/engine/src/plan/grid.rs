//! A step's output as rows and columns, which is how every kernel hands results to its epilogue.

use smallvec::smallvec;

use crate::program::{Prim, Step, View};
use crate::tensor::{Layout, coalesce};

/// Element `(row, column)` of view `v` is at `row_layouts[v].offset_of(row) + column * column_strides[v]`.
/// The views are in the order of [`Step::views`].
#[derive(Clone, Debug)]
pub struct Grid {
    pub rows: usize,
    pub columns: usize,
    /// All have one shape, of one axis or more.
    pub row_layouts: Vec<Layout>,
    pub column_strides: Vec<isize>,
}

impl Grid {
    /// The inputs of products and pools do not move with the output, and get strides of 0 here.
    pub fn new(step: &Step) -> Self {
        let shape =
            if let Prim::Scatter(_) = step.prim { step.inputs[0].shape() } else { step.output.shape() };
        let outer = |view: &View| view.layout.axes(0..shape.len().min(view.layout.rank()));
        let mut layouts: Vec<Layout> = step.views().map(outer).collect();
        let is_free = matches!(step.prim, Prim::Map | Prim::Reduce(_) | Prim::Gather);
        let has_windows = matches!(step.prim, Prim::Conv(_) | Prim::RegionConv(_) | Prim::Pool(..));
        if has_windows
            || matches!(step.prim, Prim::MatMul | Prim::NormedMatMul { .. } | Prim::Attention { .. })
        {
            let still = Layout { shape: shape.into(), strides: smallvec![0; shape.len()], offset: 0 };
            layouts[..step.inputs.len()].fill(still);
        }
        if is_free {
            // Nothing ties these primitives to an order, so they follow the memory that they touch most.
            let order = layouts[if let Prim::Reduce(_) = step.prim { 0 } else { layouts.len() - 1 }].order();
            layouts.iter_mut().for_each(|layout| *layout = layout.permute(&order));
            coalesce(&mut layouts);
        }

        let columns = layouts[0].shape.last().copied().unwrap_or(1);
        let take_column =
            |layout: &mut Layout| layout.shape.pop().and(layout.strides.pop()).filter(|_| columns > 1);
        let column_strides = layouts.iter_mut().map(|layout| take_column(layout).unwrap_or(1)).collect();
        coalesce(&mut layouts);
        if layouts[0].rank() == 0 {
            layouts.iter_mut().for_each(|layout| *layout = layout.insert_axis(0, 1, 0));
        }
        Self { rows: layouts[0].len(), columns, row_layouts: layouts, column_strides }
    }

    #[inline]
    pub fn offset(&self, view: usize, row: usize, column: usize) -> isize {
        self.row_layouts[view].offset_of(row) + column as isize * self.column_strides[view]
    }
}

/// The axes of a view after the first `outer`, merged, from offset 0. There is always one at least.
pub fn inner_axes(view: &View, outer: usize) -> Layout {
    let mut inner = [Layout { offset: 0, ..view.layout.axes(outer..view.layout.rank()) }];
    coalesce(&mut inner);
    if inner[0].rank() == 0 { Layout::dense(&[1]) } else { inner[0].clone() }
}
