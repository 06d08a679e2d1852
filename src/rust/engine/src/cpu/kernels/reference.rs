//! The plain reference, for the element types and primitives that are too rare to have a kernel.

use crate::Result;
use crate::cpu::kernel::{Context, Kernel, source_len};
use crate::program::{Step, View, reference};

pub struct Reference(pub Step);

impl Kernel for Reference {
    fn run(&self, context: &Context) -> Result<()> {
        let whole = |(index, view): (usize, &View)| {
            context.source(index, source_len(view) * view.compute_type().size())
        };
        let sources: Vec<&[u8]> = self.0.reads().enumerate().map(whole).collect();
        // SAFETY: the last pointer is to the step's target, which it alone uses.
        let output = unsafe {
            std::slice::from_raw_parts_mut(context.pointer(sources.len()), self.0.target().bytes())
        };
        reference::run_step(&self.0, &sources, output)
    }
}
