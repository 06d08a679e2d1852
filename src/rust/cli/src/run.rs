//! `vulkonnx run`: one run, and a summary of its outputs.

use std::path::PathBuf;

use clap::Args;
use engine::Result;
use engine::plan::{Stopwatch, Timing};
use engine::profile::PerfLog;
use engine::session::Request;

use crate::inputs::Inputs;
use crate::load::Load;
use crate::report;

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    inputs: Inputs,
    /// Write the outputs to this folder, as output_N.pb
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    #[command(flatten)]
    load: Load,
}

impl Run {
    pub fn run(&self) -> Result<()> {
        let mut session = self.inputs.session(&self.load)?;
        let mut watch = Stopwatch::start(PerfLog::requested().map_or(Timing::Off, |_| Timing::Steps));
        let answer = session.run_timed(self.inputs.values(&session)?, &Request::default(), &mut watch)?;
        if watch.timing() == Timing::Steps {
            print!("{}", PerfLog::default().add(&watch, session.gpu_name().is_some(), 1).unwrap_or_default());
        }
        for (index, (name, value)) in answer.outputs.iter().enumerate() {
            println!("{name}: {}", report::value(value));
            if let Some(folder) = &self.output {
                std::fs::create_dir_all(folder)
                    .map_err(|cause| engine::error!(File, "cannot create `{}`: {cause}", folder.display()))?;
                engine::onnx::write_value(&folder.join(format!("output_{index}.pb")), name, value)?;
            }
        }
        Ok(())
    }
}
