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
    pub fn new(step: &Step) -> Self {
        let mut layouts = walked_layouts(step);
        let columns = layouts[0].shape.last().copied().unwrap_or(1);
        let mut column_strides = Vec::with_capacity(layouts.len());
        for layout in &mut layouts {
            layout.shape.pop();
            let stride = layout.strides.pop().unwrap_or(1);
            column_strides.push(if columns > 1 { stride } else { 1 });
        }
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

/// For each view, how it moves as a kernel goes through the step's results.
fn walked_layouts(step: &Step) -> Vec<Layout> {
    let shape = if let Prim::Scatter(_) = step.prim { step.inputs[0].shape() } else { step.output.shape() };
    let outer = |view: &View| view.layout.axes(0..shape.len().min(view.layout.rank()));
    let mut layouts: Vec<Layout> = step.views().map(outer).collect();
    match step.prim {
        // Their inputs do not move with the output.
        Prim::Conv(_)
        | Prim::RegionConv(_)
        | Prim::Pool(..)
        | Prim::MatMul
        | Prim::NormedMatMul { .. }
        | Prim::Attention { .. } => {
            let still = Layout { shape: shape.into(), strides: smallvec![0; shape.len()], offset: 0 };
            layouts[..step.inputs.len()].fill(still);
        }
        // Nothing ties these to an order, so they follow the memory that they touch most.
        Prim::Reduce(_) => follow(&mut layouts, 0),
        Prim::Map | Prim::Gather => {
            let output = layouts.len() - 1;
            follow(&mut layouts, output);
        }
        _ => {}
    }
    layouts
}

/// Puts the axes of all layouts in the order that they have in the memory of one, and merges those that can be.
fn follow(layouts: &mut [Layout], leader: usize) {
    let order = layouts[leader].order();
    layouts.iter_mut().for_each(|layout| *layout = layout.permute(&order));
    coalesce(layouts);
}

/// The axes of a view after the first `outer`, merged, from offset 0. There is always one at least.
pub fn inner_axes(view: &View, outer: usize) -> Layout {
    let mut inner = [Layout { offset: 0, ..view.layout.axes(outer..view.layout.rank()) }];
    coalesce(&mut inner);
    if inner[0].rank() == 0 { Layout::dense(&[1]) } else { inner[0].clone() }
}
