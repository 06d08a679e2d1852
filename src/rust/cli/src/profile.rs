//! `vulkonnx profile`: where the time of a run goes, and what to try.

use std::path::PathBuf;

use clap::Args;
use engine::Result;
use engine::plan::Stopwatch;
use engine::session::Request;
use profiler::record::{Call, Recorder, Sampling};
use profiler::{Trace, analysis, formats};

use crate::inputs::Inputs;
use crate::load::Load;

#[derive(Args)]
pub struct Profile {
    #[command(flatten)]
    inputs: Inputs,
    /// Take a saved trace in place of MODEL: ours, StarPU's, an onnxruntime profile or a perf log
    #[arg(long, conflicts_with_all = ["data", "shape", "runs", "warmup", "device"])]
    read: bool,
    /// Runs to time
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Runs before those, which are left out
    #[arg(long, default_value_t = 2)]
    warmup: u32,
    /// Write the trace as JSON for Perfetto
    #[arg(long, value_name = "FILE")]
    chrome: Option<PathBuf>,
    /// Write the trace as StarPU's records
    #[arg(long, value_name = "DIR")]
    starpu: Option<PathBuf>,
    #[command(flatten)]
    load: Load,
}

impl Profile {
    pub fn run(&self) -> Result<()> {
        let (trace, outcome) =
            if self.read { (formats::read(&self.inputs.model)?, Ok(())) } else { self.record()? };
        analysis::report(&trace).iter().for_each(|line| println!("{line}"));
        self.chrome.iter().try_for_each(|file| formats::write_chrome(&trace, file))?;
        self.starpu.iter().try_for_each(|folder| formats::write_starpu(&trace, folder))?;
        outcome
    }

    /// A run that fails is the last, and is in the trace too.
    fn record(&self) -> Result<(Trace, Result<()>)> {
        let mut session = self.inputs.session(&self.load)?;
        let values = self.inputs.values(&session)?;
        let mut recorder =
            Recorder::new(Sampling::Repeat { warm_up: self.warmup as usize, runs: self.runs as usize });
        let mut outcome = Ok(());
        while outcome.is_ok() && !recorder.is_done() {
            let call = Call::new(&session, &values);
            let mut watch = Stopwatch::start(recorder.timing());
            outcome = session.run_timed(values.clone(), &Request::default(), &mut watch).map(drop);
            watch.stop();
            recorder.add(&watch, &session, &call, outcome.as_ref().err());
        }
        Ok((recorder.trace(), outcome))
    }
}
