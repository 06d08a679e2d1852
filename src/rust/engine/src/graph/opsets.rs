//! The domains of operators that are known, and their versions.

/// The newest opset of each domain whose meaning the operators follow.
const NEWEST_OPSETS: &[(&str, i64)] = &[
    ("", 29),
    ("ai.onnx.ml", 5),
    ("ai.onnx.preview", 1),
    ("ai.onnx.preview.training", 1),
    ("com.microsoft", 1),
    ("vulkonnx", 1),
];

/// 0 for a domain that is not known.
pub fn newest_opset(domain: &str) -> i64 {
    NEWEST_OPSETS.iter().find(|row| row.0 == domain).map_or(0, |row| row.1)
}
