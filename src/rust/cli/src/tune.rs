//! `vulkonnx tune`: finds and stores the fastest kernel variants for a model's products.

use clap::Args;
use engine::Result;
use engine::session::USUAL_TRIALS;

use crate::inputs::Inputs;
use crate::load::Load;

#[derive(Args)]
pub struct Tune {
    #[command(flatten)]
    inputs: Inputs,
    /// Variants to try for each product, from the likeliest
    #[arg(long, default_value_t = USUAL_TRIALS)]
    trials: usize,
    /// List every trial, and not only the winners
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    load: Load,
}

impl Tune {
    pub fn run(&self) -> Result<()> {
        let mut session = self.inputs.session(&self.load)?;
        let (found, is_stored) = session.tune(&self.inputs.values(&session)?, self.trials)?;
        let (mut before, mut after) = (0.0, 0.0);
        for tuning in &found {
            for trial in if self.all { &tuning.trials[..] } else { std::slice::from_ref(tuning.winner()) } {
                println!("{}\t{}\t{}\t{:.1} us", tuning.problem, tuning.steps, trial.variant, trial.micros);
            }
            before += tuning.trials[0].micros * tuning.steps as f64 / 1e3;
            after += tuning.winner().micros * tuning.steps as f64 / 1e3;
        }
        println!("{} kinds of product take {before:.3} ms by rule, and {after:.3} ms tuned", found.len());
        if !is_stored {
            eprintln!(
                "The winners could not be stored. Set VULKONNX_CACHE_DIR to a folder that can be written."
            );
        }
        Ok(())
    }
}
