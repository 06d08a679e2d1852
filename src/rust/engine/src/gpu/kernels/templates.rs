//! The list of WGSL templates. A launch, and an `#include`, name one by its file alone.

macro_rules! templates {
    ($($path:literal,)*) => {
        &[$(($path, include_str!(concat!("../", $path, ".wgsl")))),*]
    };
}

/// The path from `gpu/`, and the text.
pub const ALL: &[(&str, &str)] = templates![
    "kernels/attention/attended",
    "kernels/attention/attention_direct",
    "kernels/attention/attention_matrices",
    "kernels/attention/attention_merge",
    "kernels/attention/attention_split",
    "kernels/attention/attention_tiled",
    "kernels/attention/scores",
    "kernels/elementwise/map",
    "kernels/elementwise/transpose",
    "kernels/indexing/append",
    "kernels/indexing/gather",
    "kernels/indexing/grouped",
    "kernels/indexing/indexing",
    "kernels/indexing/scatter",
    "kernels/matrices/matrices",
    "kernels/product/gemm_direct",
    "kernels/product/gemm_matrices",
    "kernels/product/gemm_sum",
    "kernels/product/gemm_tiled",
    "kernels/product/gemm_vectors",
    "kernels/product/operands/left",
    "kernels/product/operands/octets",
    "kernels/product/operands/operands",
    "kernels/product/operands/right",
    "kernels/product/operands/staging",
    "kernels/product/operands/sums",
    "kernels/product/operands/tiles",
    "kernels/product/winograd/winograd",
    "kernels/product/winograd/winograd_input",
    "kernels/product/winograd/winograd_output",
    "kernels/recurrent/recurrent",
    "kernels/reduce/reduce",
    "kernels/reduce/rows",
    "kernels/reduce/scan",
    "kernels/reduce/tree",
    "kernels/region/region",
    "kernels/region/region_direct",
    "kernels/region/region_tiled",
    "kernels/sliding/depthwise",
    "kernels/sliding/sliding",
    "kernels/sliding/window",
    "launch/bindings",
    "launch/each",
    "launch/epilogue",
    "launch/math",
    "weights/codes",
    "weights/scales",
];
