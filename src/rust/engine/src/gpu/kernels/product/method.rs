//! The ways to compute a product, and the choice of one: by a test's order, by tuning, or else by rule.

use super::cost;
use super::gemm;
use super::winograd;
use crate::gpu::device::Target;
use crate::gpu::device::tiling::{FOR_GPUS, FOR_SOFTWARE, Family, Method, Tiling};
use crate::gpu::launch::Launch;
use crate::gpu::weights::{Form, allows_f16, may_round_operands};
use crate::plan::{Grid, Product};
use crate::program::{Prim, Step};
use crate::tensor::Tensor;

const SPLITS: [usize; 9] = [1, 2, 3, 4, 6, 8, 12, 16, 32];

/// A matrix product or a convolution on one device.
pub struct Problem<'a> {
    step: &'a Step,
    target: &'a Target,
    direct: &'a Product,
    /// Winograd's products, where they apply.
    transformed: Option<Product>,
    form: Form,
}

impl<'a> Problem<'a> {
    pub fn new(step: &'a Step, direct: &'a Product, target: &'a Target) -> Self {
        // Winograd's transforms magnify rounding too much for f16, so they would move four times its bytes.
        let is_f16 = may_round_operands(step, target) && target.info.has.f16_arithmetic;
        let transformed =
            winograd::products(step, direct, target).filter(|_| target.winograd.unwrap_or(!is_f16));
        Self { step, target, direct, transformed, form: Form::of(step, direct, target) }
    }

    /// Only the direct and vector kernels sum the squares of their left rows, and only over their whole depth.
    fn is_normed(&self) -> bool {
        matches!(self.step.prim, Prim::NormedMatMul { .. })
    }

    /// The same for problems that the same method suits.
    fn key(&self) -> String {
        let Product { batches, rows, columns, depth, channels, .. } = self.direct;
        let window = self.direct.window.iter().flatten();
        let taps: String =
            window.map(|axis| format!(" {}/{}/{}", axis.taps, axis.stride, axis.dilation)).collect();
        let right = if self.step.inputs[1].constant().is_some() { self.form.name() } else { "view" };
        let compute_type = if allows_f16(self.step, self.target) {
            "f16"
        } else {
            self.step.inputs[0].compute_type().name()
        };
        let norm = if self.is_normed() { " normed" } else { "" };
        format!("{compute_type} {right} {batches}x{rows}x{columns}x{depth}/{channels}{taps}{norm}")
    }

    pub fn choose(&self) -> Method {
        let by_rule =
            || if self.target.info.is_software() { self.for_software() } else { self.ranked()[0].0 };
        let tuned = || self.target.tuned.get(|| self.key()).filter(|&method| self.allows(method));
        let chosen = match self.target.trial {
            None => tuned().unwrap_or_else(by_rule),
            Some(rank) => {
                let first = by_rule();
                let others = self.ranked().into_iter().map(|entry| entry.0).filter(|&method| method != first);
                others.take(rank).last().unwrap_or(first)
            }
        };
        let forced = self.target.tiling.map(|tiling| Method { tiling, ..chosen });
        self.limited(forced.filter(|&method| self.allows(method)).unwrap_or(chosen))
    }

    /// Every method that the device can run, with its time on a GPU in microseconds as the rule sees it, least first.
    fn ranked(&self) -> Vec<(Method, f64)> {
        let is_software = self.target.info.is_software();
        let mut all = Vec::new();
        for (is_winograd, product) in [(false, Some(self.direct)), (true, self.transformed.as_ref())] {
            let Some(product) = product else { continue };
            let transforms = if is_winograd { cost::transforms(product, self.target) } else { 0.0 };
            for &tiling in if is_software { FOR_SOFTWARE } else { FOR_GPUS } {
                // Further rows would read the weights again.
                let has_few_rows = tiling.family != Family::Vectors || product.rows <= 2 * tiling.rows;
                if has_few_rows && self.allows(Method { is_winograd, tiling }) {
                    let most = if is_software || self.is_normed() {
                        1
                    } else {
                        product.depth.div_ceil(2 * tiling.depth())
                    };
                    let split =
                        SPLITS.iter().filter(|&&splits| splits <= most).map(|&n| tiling.with_splits(n));
                    let time = |tiling| transforms + cost::product(tiling, product, self.target);
                    all.extend(split.map(|tiling| (Method { is_winograd, tiling }, time(tiling))));
                }
            }
        }
        all.sort_by(|a, b| a.1.total_cmp(&b.1));
        all
    }

    fn for_software(&self) -> Method {
        let transformed = self.transformed.as_ref();
        let transformed =
            transformed.filter(|product| product.rows >= 12 || self.target.winograd == Some(true));
        let product = transformed.unwrap_or(self.direct);
        let tiling = match (product.rows, product.columns) {
            // A large tile takes a software driver far longer to compile than a small product takes to run.
            (rows, columns) if product.batches * rows * columns * product.depth < 1 << 20 => FOR_SOFTWARE[4],
            (_, ..=4) => FOR_SOFTWARE[0],
            (..=8, _) => FOR_SOFTWARE[1],
            (_, ..=16) => FOR_SOFTWARE[2],
            _ => FOR_SOFTWARE[3],
        };
        Method { is_winograd: transformed.is_some(), tiling }
    }

    fn allows(&self, Method { is_winograd, tiling }: Method) -> bool {
        let suits = match self.transformed {
            Some(_) => is_winograd || self.target.winograd != Some(true),
            None => !is_winograd,
        };
        let is_able = match tiling.family {
            Family::Matrices => !is_winograd && self.suits_matrices(),
            Family::Vectors => !is_winograd && self.suits_vectors(tiling),
            Family::Tiled | Family::Direct => true,
        };
        let can_norm = matches!(tiling.family, Family::Direct | Family::Vectors) && tiling.splits == 1;
        suits
            && is_able
            && (can_norm || !self.is_normed())
            && tiling.fits(self.step.inputs[0].compute_type(), self.target)
    }

    fn suits_matrices(&self) -> bool {
        let is_packed = self.step.inputs[1].constant().is_some();
        may_round_operands(self.step, self.target)
            && (!is_packed || matches!(self.form, Form::F16 | Form::Codes))
    }

    /// A slice's part of a round has one scale, and is sixteen loads at most.
    fn suits_vectors(&self, tiling: Tiling) -> bool {
        let codes = self.step.inputs[1].constant().and_then(Tensor::quantized);
        let deepest = codes.map_or(16, |matrix| matrix.block.min(128 / matrix.bits));
        self.form.has_octets() && self.direct.window.is_none() && tiling.slice_depth <= deepest
    }

    /// The partial sums must fit one binding, and no loop may run longer than the driver allows.
    fn limited(&self, method: Method) -> Method {
        let product = self.product(method);
        let tiling = method.tiling;
        let sums = product.batches * product.rows * product.columns.next_multiple_of(4);
        let most = self.target.info.max_binding_bytes / (sums * self.step.inputs[0].compute_type().size());
        let least = (product.depth / tiling.depth()).div_ceil(self.target.max_iterations());
        Method { tiling: tiling.with_splits(tiling.splits.min(most).max(least).max(1)), ..method }
    }

    fn product(&self, method: Method) -> &Product {
        self.transformed.as_ref().filter(|_| method.is_winograd).unwrap_or(self.direct)
    }

    pub fn launches(&self, grid: &Grid, method: Method) -> Vec<Launch> {
        let Self { step, direct, target, form, .. } = *self;
        let mut launches = match method.is_winograd {
            true => winograd::launches(step, grid, direct, self.product(method), method.tiling, target),
            false => gemm::launches(step, grid, direct, method.tiling, form, target),
        };
        launches[0].variant = match form {
            _ if method.is_winograd || form == Form::Plain => method.to_string(),
            _ => format!("{method} {}", form.name()),
        };
        launches[0].problem = target.trial.map(|_| self.key());
        launches
    }
}
