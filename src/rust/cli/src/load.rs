//! The options of every command that loads a model.

use std::path::Path;

use clap::Args;
use engine::Result;
use engine::session::{Device, Options, Session};

#[derive(Args)]
pub struct Load {
    /// cpu, vulkan, vulkan:N or reference [default: a GPU that is faster than the CPU, else the CPU]
    #[arg(long)]
    device: Option<Device>,
    /// CPU threads [default: one for each fast core]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// f16 lets a GPU hold its numbers, and multiply, in half precision. bf16 lets a CPU multiply in bfloat16
    #[arg(long, value_parser = ["f32", "f16", "bf16"], default_value = "f32")]
    dtype: String,
    /// Run each node as its own steps, with no fusion and no copy removed
    #[arg(long)]
    no_optimize: bool,
}

impl Load {
    pub fn options(&self) -> Options {
        let defaults = Options::default();
        Options {
            device: self.device.unwrap_or(defaults.device),
            threads: self.threads.map_or(defaults.threads, usize::from),
            optimize: !self.no_optimize,
            allows_f16: self.dtype == "f16",
            allows_bf16: self.dtype == "bf16",
            ..defaults
        }
    }

    pub fn session(&self, model: &Path, input_shapes: &[(String, Vec<usize>)]) -> Result<Session> {
        let options = Options { input_shapes: input_shapes.to_vec(), ..self.options() };
        let session = Session::new(engine::onnx::load_file(model)?, options)?;
        if let Some(failure) = session.gpu_failure() {
            eprintln!("Using the CPU, since {failure}");
        }
        Ok(session)
    }
}
