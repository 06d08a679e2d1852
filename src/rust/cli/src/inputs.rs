//! A model named on the command line, and the values to feed it.

use std::path::{Path, PathBuf};

use clap::Args;
use engine::Result;
use engine::graph::Port;
use engine::onnx::read_value;
use engine::session::Session;
use engine::tensor::{Nested, Tensor};

use crate::load::Load;

#[derive(Args)]
pub struct Inputs {
    /// An .onnx file
    pub model: PathBuf,
    /// A folder with input_N.pb for each input [default: floats drawn from 0 to 1, and zeros for the rest]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// The shape of a drawn input, as in x=1x3x224x224 [default: 1 for each free axis]
    #[arg(long, value_name = "NAME=SHAPE", value_parser = parse_shape)]
    shape: Vec<(String, Vec<usize>)>,
}

/// As in `1x3x224x224`, or with commas.
pub fn parse_sizes(text: &str) -> Option<Vec<usize>> {
    text.split(['x', ',']).map(|size| size.trim().parse().ok()).collect()
}

fn parse_shape(text: &str) -> std::result::Result<(String, Vec<usize>), &'static str> {
    let parsed = text.rsplit_once('=').and_then(|(name, sizes)| Some((name.into(), parse_sizes(sizes)?)));
    parsed.ok_or("write it as x=1x3x224x224")
}

impl Inputs {
    pub fn session(&self, load: &Load) -> Result<Session> {
        load.session(&self.model, &self.shape)
    }

    pub fn values(&self, session: &Session) -> Result<Vec<(String, Nested)>> {
        let ports = &session.model().graph.inputs;
        if let Some(folder) = &self.data {
            return read_all(folder, "input", ports);
        }
        let mut random = fastrand::Rng::with_seed(0);
        let mut draw = |zeros: &Tensor| match zeros.dtype().is_float() {
            true => Tensor::from_values(zeros.dtype(), zeros.shape(), (0..zeros.len()).map(|_| random.f32())),
            false => Ok(zeros.clone()),
        };
        let value = |port: &Port| {
            Ok((
                port.name.clone(),
                port.spec.placeholder(session.preferred_shape(&port.name))?.try_map(&mut draw)?,
            ))
        };
        ports.iter().map(value).collect()
    }
}

/// Reads `{kind}_N.pb` for each port.
pub fn read_all(folder: &Path, kind: &str, ports: &[Port]) -> Result<Vec<(String, Nested)>> {
    let read = |(index, port): (usize, &Port)| {
        Ok((port.name.clone(), read_value(&folder.join(format!("{kind}_{index}.pb")), &port.spec)?))
    };
    ports.iter().enumerate().map(read).collect()
}
