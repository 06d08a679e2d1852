//! The dispatch of fused attention.

use minijinja::context;

use super::matrices::{FRAGMENT, Subgroups, WORD};
use super::templates::{Template, templates};
use crate::gpu::device::Target;
use crate::gpu::launch::each;
use crate::gpu::launch::{Binding, Launch, is_narrow};
use crate::plan::Grid;
use crate::program::{Blind, Expr, Step};
use crate::tensor::{ComputeType, Layout, coalesce};

pub const TEMPLATES: &[Template] = templates! {
    "kernels/attention": [
        attended attention_direct attention_matrices attention_merge attention_split attention_tiled
        attention_token scores
    ]
};

const LARGEST_HEAD: usize = 256;
/// The queries and the keys that `attention_split` takes at a time.
const SPLIT_QUERIES: usize = 4;
const SPLIT_KEYS: usize = 128;
/// The queries that `attention_matrices` takes.
const MATRIX_QUERIES: usize = 64;
const LARGEST_MATRIX_HEAD: usize = 128;
/// The fragments of larger queries are loaded again each round.
const DEEPEST_IN_REGISTERS: usize = 64;
/// With more queries than this, it is better that they share their loads of the keys.
const MOST_TOKEN_QUERIES: usize = 8;

pub fn supports(step: &Step) -> bool {
    let fits = |input: usize| {
        let size = step.inputs[input].shape()[step.output.layout.rank() - 1];
        size.is_multiple_of(4)
            && size <= LARGEST_HEAD
            && step.inputs[input].compute_type() == ComputeType::F32
    };
    fits(0) && fits(2)
}

/// The sizes that choose a kernel.
#[derive(Clone, Copy)]
struct Sizes {
    batches: usize,
    queries: usize,
    keys: usize,
    /// Vectors of four in a query, and in a value.
    deep: usize,
    quads: usize,
}

pub fn launches(step: &Step, grid: &Grid, score: &Expr, blind: Blind, target: &Target) -> Vec<Launch> {
    let last = step.output.layout.rank() - 1;
    let queries = step.output.shape()[last - 1];
    let sizes = Sizes {
        batches: grid.rows / queries,
        queries,
        keys: step.inputs[1].shape()[last],
        deep: step.inputs[0].shape()[last] / 4,
        quads: grid.columns / 4,
    };
    let may_round = step.inputs[..3].iter().all(|view| target.may_round(view.dtype));
    let (mut launch, splits) = match on_matrices(sizes, target).filter(|_| may_round) {
        Some(launch) => (launch, 1),
        None => variant(sizes, target),
    };
    launch.parameter("m", queries);
    launch.parameter("keys", sizes.keys);
    launch.parameter("batches", sizes.batches);
    launch.define("deep", sizes.deep);
    launch.define("quads", sizes.quads);
    launch.define("is_split", splits > 1);
    bind_inputs(&mut launch, step);
    launch.formula("score", score, 3);
    if splits == 1 {
        launch.epilogue(step, grid, step.inputs.len(), 4);
        set_blind(&mut launch, blind);
        return vec![launch];
    }

    // Each part of the keys leaves its sums in the scratch space, and a second dispatch merges them.
    let mut merge = each("attention_merge", step, grid, step.inputs.len(), 4);
    merge.define("quads", sizes.quads);
    set_blind(&mut merge, blind);
    for (own, is_written) in [(&mut launch, true), (&mut merge, false)] {
        let partial = Binding::Scratch(0..16 * grid.rows * splits * (sizes.quads + 1));
        own.bind("partial", partial, ComputeType::F32, true, is_written);
        own.parameter("splits", splits);
    }
    vec![launch, merge]
}

fn set_blind(launch: &mut Launch, blind: Blind) {
    launch.define("zeroes_blind", blind != Blind::Nan);
    launch.define("zeroes_nan", blind == Blind::ZeroLikeNan);
}

fn bind_inputs(launch: &mut Launch, step: &Step) {
    let last = step.output.layout.rank() - 1;
    let outer = |layout: &Layout, end: usize| {
        let mut outer = [layout.axes(0..end)];
        coalesce(&mut outer);
        outer[0].clone()
    };
    let mut sides = Vec::new();
    for (view, name) in step.inputs.iter().zip(["query", "key", "value"]) {
        // The keys come transposed.
        let (token, feature) = if name == "key" { (last, last - 1) } else { (last - 1, last) };
        let layout = &view.layout;
        let batch = outer(&view.layout, last - 1);
        let token_stride = if layout.shape[token] > 1 { layout.strides[token] } else { 0 };
        let as_vectors = layout.strides[feature] == 1 && token_stride % 4 == 0 && batch.is_aligned_to(4);
        let start = launch.bind_view(name, view, as_vectors, false);
        launch.layout(&format!("{name}_batches"), &batch, start);
        launch.parameter(format!("{name}_token"), token_stride);
        if !as_vectors {
            launch.parameter(format!("{name}_step"), layout.strides[feature]);
        }
        sides.push(context! { name, as_vectors, is_narrow => is_narrow(view) });
    }
    launch.define("sides", sides);

    let (masks, spans) = step.masks_and_spans();
    let mut names = Vec::new();
    for (index, view) in (3..).zip(masks) {
        let name = format!("v{index}");
        let start = launch.bind_view(&format!("{name}_data"), view, false, false);
        launch.layout(&format!("{name}_rows"), &outer(&view.layout, last), start);
        launch.parameter(format!("{name}_step"), view.layout.strides[last]);
        names.push(context! { name });
    }
    launch.define("masks", names);
    for (view, name) in spans.iter().zip(["starts", "ends"]) {
        let start = launch.bind_view(name, view, false, false);
        launch.layout(&format!("{name}_rows"), &outer(&view.layout, last), start);
    }
    launch.define("has_spans", !spans.is_empty());
}

/// With fewer queries than a fragment has rows, the time goes in reading the keys, which other kernels share out.
fn on_matrices(sizes: Sizes, target: &Target) -> Option<Launch> {
    let subgroups = Subgroups::new(MATRIX_QUERIES / FRAGMENT, target)?;
    let [depth, width] = [sizes.deep, sizes.quads].map(|quads| (4 * quads).next_multiple_of(FRAGMENT));
    let suits = !target.info.is_software()
        && sizes.queries >= FRAGMENT
        && depth.max(width) <= LARGEST_MATRIX_HEAD
        && FRAGMENT * width <= subgroups.most_sums();
    if !suits {
        return None;
    }
    // In words, for a round of so many keys. Each row has its padding.
    let score_words = |round: usize| FRAGMENT * (round / 4 + 2);
    let queries_start = |round: usize| if depth > DEEPEST_IN_REGISTERS { score_words(round) } else { 0 };
    let own_words = |round: usize| score_words(round).max(queries_start(round) + FRAGMENT * (depth / 8 + 1));
    let shared_words = |round: usize| round * ((depth + width) / 8 + 2) + subgroups.count * own_words(round);
    let room = target.info.max_shared_bytes.min(48 << 10) / WORD;
    let round = [64, 32].into_iter().find(|&round| shared_words(round) <= room)?;
    let mut launch =
        Launch::new("attention_matrices", sizes.batches * sizes.queries.div_ceil(MATRIX_QUERIES));
    subgroups.declare(&mut launch, shared_words(round), false);
    launch.define("round", round);
    launch.define("queries_start", queries_start(round));
    launch.define("own_len", own_words(round));
    Some(launch)
}

/// `attention_token`, and the parts that it cuts the keys into.
fn for_a_token(sizes: Sizes, target: &Target) -> Option<(Launch, usize)> {
    if sizes.queries > MOST_TOKEN_QUERIES || target.info.has.subgroup? < 8 {
        return None;
    }
    let queries = sizes.batches * sizes.queries;
    let most_threads = if queries <= target.cores { 512 } else { 128 };
    let fits = |&threads: &usize| {
        threads <= most_threads.min(target.info.max_threads)
            && threads / 8 * (16 * sizes.quads + 20) <= target.info.max_shared_bytes
    };
    let threads = [512, 256, 128].into_iter().find(fits)?;
    // Their features take up to 64 registers.
    let together = (16 / (sizes.deep.div_ceil(8) + sizes.quads.div_ceil(8))).clamp(1, 4);
    let splits = splits(sizes.keys.div_ceil(threads / 8 * together), queries, target);
    let mut launch = Launch::new("attention_token", queries * splits);
    launch.variant = format!("attention_token:{splits}");
    launch.define("threads", threads);
    launch.define("together", together);
    launch.define("has_subgroups", true);
    Some((launch, splits))
}

/// The workgroups that share the `rounds` of each of so many `jobs`.
fn splits(rounds: usize, jobs: usize, target: &Target) -> usize {
    // With four rounds or fewer to share out, a second dispatch costs more than it saves.
    if rounds > 4 { (2 * target.cores).div_ceil(jobs).min(rounds) } else { 1 }
}

/// The kernel, and the parts that it cuts the keys into.
fn variant(sizes: Sizes, target: &Target) -> (Launch, usize) {
    let Sizes { batches, queries, keys, deep, quads } = sizes;
    if target.info.is_software() {
        return (Launch::new("attention_direct", batches * queries.div_ceil(8)), 1);
    }
    if let Some(found) = for_a_token(sizes, target) {
        return found;
    }
    let room = target.info.max_shared_bytes / 16;
    let groups = |rows: usize| batches * queries.div_ceil(16 * rows);
    let suits = |&rows: &usize| {
        let vectors = (16 * rows + 32) * (deep + 1) + 32 * quads + 16 * rows * 11;
        vectors <= room && queries > 8 * rows && (rows == 1 || groups(rows) >= target.cores)
    };
    if let Some(rows) = [4, 2, 1].into_iter().find(suits) {
        let mut launch = Launch::new("attention_tiled", groups(rows));
        launch.define("rows", rows);
        launch.variant = format!("attention_tiled:{rows}");
        return (launch, 1);
    }
    let groups = batches * queries.div_ceil(SPLIT_QUERIES);
    let splits = splits(keys.div_ceil(SPLIT_KEYS), groups, target);
    let mut launch = Launch::new("attention_split", groups * splits);
    launch.variant = format!("attention_split:{splits}");
    (launch, splits)
}
