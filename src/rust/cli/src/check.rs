//! `vulkonnx check`: runs test folders and compares the answers.

use std::path::{Path, PathBuf};

use clap::Args;
use engine::session::Request;
use engine::tensor::{DType, Nested, Tensor, show};
use engine::{Result, ensure};

use crate::inputs::read_all;
use crate::load::Load;

#[derive(Args)]
pub struct Check {
    /// A case, or a folder with cases at any depth. A case has model.onnx and test_data_set_N/{input,output}_N.pb
    folder: PathBuf,
    /// Judge floats by their relative L2 error [default: each element, within 1e-3 relative and 1e-5 absolute]
    #[arg(long, value_name = "TOLERANCE", value_parser = parse_tolerance)]
    rel: Option<f64>,
    /// Only the cases with these names. A name that ends in * matches the start
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    only: Vec<String>,
    /// Leave out the cases with these names
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    except: Vec<String>,
    /// Succeed if this many cases are right and the others are refused, none being answered wrongly
    #[arg(long, value_name = "COUNT")]
    min: Option<usize>,
    /// List the relative error of the right cases too
    #[arg(long, requires = "rel")]
    errors: bool,
    #[command(flatten)]
    load: Load,
}

/// No error is greater than NaN, so that would pass every case.
fn parse_tolerance(text: &str) -> std::result::Result<f64, &'static str> {
    text.parse().ok().filter(|tolerance| *tolerance >= 0.0).ok_or("write a number from 0 up, such as 1e-4")
}

enum Verdict {
    /// With the number of nodes that ran on the CPU, and the greatest relative error if that is listed.
    Right(usize, f64),
    Wrong(String),
}

impl Check {
    /// Returns whether the cases pass.
    pub fn run(&self) -> Result<bool> {
        let is_chosen = |case: &PathBuf| {
            let name = name_of(case);
            let matches =
                |only: &String| only.strip_suffix('*').map_or(name == *only, |start| name.starts_with(start));
            (self.only.is_empty() || self.only.iter().any(matches)) && !self.except.iter().any(matches)
        };
        let cases: Vec<PathBuf> = find_cases(&self.folder).into_iter().filter(is_chosen).collect();
        ensure!(!cases.is_empty(), File, "there is no such case under `{}`", self.folder.display());

        let mut right = 0;
        let mut placed = 0;
        let mut wrong = 0;
        for case in &cases {
            match self.judge(case) {
                Ok(Verdict::Right(cpu_nodes, error)) => {
                    if self.errors {
                        println!("{}\tright: a relative error of {error:.1e}", name_of(case));
                    }
                    right += 1;
                    placed += usize::from(cpu_nodes == 0);
                }
                Ok(Verdict::Wrong(why)) => {
                    wrong += 1;
                    println!("{}\twrong: {why}", name_of(case));
                }
                Err(error) => println!("{}\trefused: {}", name_of(case), error.message),
            }
        }
        let refused = cases.len() - right - wrong;
        println!(
            "{right}/{} right ({placed} with no node on the CPU), {refused} refused, {wrong} wrong",
            cases.len()
        );
        Ok(wrong == 0 && right >= self.min.unwrap_or(cases.len()))
    }

    fn judge(&self, case: &Path) -> Result<Verdict> {
        let mut session = self.load.session(&case.join("model.onnx"), &[])?;
        let is_data = |folder: &PathBuf| name_of(folder).starts_with("test_data_set_");
        let data_sets: Vec<PathBuf> = subfolders(case).into_iter().filter(is_data).collect();
        ensure!(!data_sets.is_empty(), File, "it has no test_data_set_N folder");
        let mut greatest_error = 0.0;
        for data in data_sets {
            let graph = &session.model().graph;
            let inputs = read_all(&data, "input", &graph.inputs)?;
            let expected = read_all(&data, "output", &graph.outputs)?;
            for ((name, got), (_, expected)) in
                session.run(inputs, &Request::default())?.outputs.iter().zip(&expected)
            {
                if let Some(why) = self.difference(got, expected) {
                    return Ok(Verdict::Wrong(format!("`{name}` {why}")));
                }
                if self.errors {
                    let errors = got.leaves().into_iter().zip(expected.leaves()).map(|(a, b)| error_of(a, b));
                    greatest_error = errors.fold(greatest_error, f64::max);
                }
            }
        }
        Ok(Verdict::Right(session.placement()?.cpu_nodes.values().sum(), greatest_error))
    }

    fn difference(&self, got: &Nested, expected: &Nested) -> Option<String> {
        let ours = got.leaves();
        let theirs = expected.leaves();
        if got.kind() != expected.kind() || ours.len() != theirs.len() {
            let describe = |value: &Nested| format!("{} of {} tensor(s)", value.kind(), value.leaves().len());
            return Some(format!("is {}, not {}", describe(got), describe(expected)));
        }
        ours.into_iter().zip(theirs).find_map(|(got, expected)| self.tensor_difference(got, expected))
    }

    fn tensor_difference(&self, got: &Tensor, expected: &Tensor) -> Option<String> {
        let dtype = expected.dtype();
        if (got.dtype(), got.shape()) != (dtype, expected.shape()) {
            return Some(format!(
                "is {} [{}], not {dtype} [{}]",
                got.dtype(),
                show(got.shape()),
                show(expected.shape())
            ));
        }
        if let Some((ours, theirs)) = got.strings().iter().zip(expected.strings()).find(|(a, b)| a != b) {
            return Some(format!("has {ours:?} for {theirs:?}"));
        }
        let pairs = || got.values().zip(expected.values());
        if let Some(tolerance) = self.rel.filter(|_| dtype.is_float()) {
            let error = error_of(got, expected);
            return (error.is_nan() || error > tolerance)
                .then(|| format!("has a relative error of {error:.1e}"));
        }
        // The half types get two units in the last place, which is more than 1e-3.
        let relative = match dtype {
            DType::F16 => 2e-3,
            DType::BF16 => 1.0 / 64.0,
            _ => 1e-3,
        };
        let is_close = |a: f64, b: f64| {
            a == b
                || (a.is_nan() && b.is_nan())
                || (b.is_finite() && (a - b).abs() <= 1e-5 + relative * b.abs())
        };
        let position = pairs()
            .position(|(a, b)| if dtype.is_float() { !is_close(a.to_f64(), b.to_f64()) } else { a != b })?;
        Some(format!("has {} for {} at position {position}", got.get(position), expected.get(position)))
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn subfolders(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut folders: Vec<PathBuf> = entries.map(|entry| entry.path()).filter(|path| path.is_dir()).collect();
    folders.sort();
    folders
}

fn find_cases(folder: &Path) -> Vec<PathBuf> {
    if folder.join("model.onnx").exists() {
        return vec![folder.into()];
    }
    subfolders(folder).iter().flat_map(|folder| find_cases(folder)).collect()
}

fn error_of(got: &Tensor, expected: &Tensor) -> f64 {
    relative_error(got.values().zip(expected.values()).map(|(a, b)| (a.to_f64(), b.to_f64())))
}

/// In the L2 norm, over pairs of a result and what was expected. A NaN or an infinity counts only if it is not matched.
fn relative_error(pairs: impl Iterator<Item = (f64, f64)>) -> f64 {
    let counted = pairs.filter(|&(a, b)| b.is_finite() || !(a == b || (a.is_nan() && b.is_nan())));
    let (difference, norm) =
        counted.fold((0.0, 0.0), |sums, (a, b)| (sums.0 + (a - b).powi(2), sums.1 + b * b));
    (difference / f64::max(norm, f64::MIN_POSITIVE)).sqrt()
}

#[cfg(test)]
mod tests {
    use super::relative_error;

    #[test]
    fn only_a_matched_nan_or_infinity_is_left_out() {
        let nan = f64::NAN;
        let infinity = f64::INFINITY;
        assert_eq!(relative_error([(5.0, 4.0), (nan, nan), (infinity, infinity)].into_iter()), 0.25);
        for pair in [(nan, 1.0), (1.0, nan), (infinity, 1.0), (-infinity, infinity)] {
            assert!(!relative_error([(1.0, 1.0), pair].into_iter()).is_finite(), "{pair:?}");
        }
    }
}
