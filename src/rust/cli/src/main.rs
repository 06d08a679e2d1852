//! The `vulkonnx` command: the engine without R, for testing and timing it on any machine.

mod bench;
mod check;
mod generate;
mod inputs;
mod inspect;
mod load;
mod profile;
mod region;
mod report;
mod run;
mod tune;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(name = "vulkonnx", version, about = "Runs ONNX models on Vulkan or the CPU")]
enum Cli {
    /// List the Vulkan devices and the CPU's instruction set
    Devices,
    /// Show a model's inputs, outputs and operators
    Inspect(inspect::Inspect),
    /// Run a model once, and summarise its outputs
    Run(run::Run),
    /// Answer prompts with a language model
    Generate(generate::Generate),
    /// Judge folders in the ONNX test layout
    Check(check::Check),
    /// Say where the time of a run goes, and what to try
    Profile(profile::Profile),
    /// Time a model's first answer and its warm runs, or region-restricted convolution
    #[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
    Bench {
        #[command(subcommand)]
        suite: Option<Suite>,
        #[command(flatten)]
        model: bench::Bench,
    },
    /// Time the variants of each product on a Vulkan device, and remember the fastest
    Tune(tune::Tune),
}

#[derive(Subcommand)]
enum Suite {
    /// Time each pass of region-restricted convolution beside plain depthwise convolution
    Region(region::RegionBench),
}

fn main() -> ExitCode {
    // End quietly, as other commands do, when the reader of a pipe has gone.
    sigpipe::reset();
    let cache = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or(std::env::home_dir().map(|home| home.join(".cache")));
    cache.into_iter().for_each(|cache| engine::gpu::set_cache_folder(cache.join("vulkonnx/kernels")));
    let outcome = match Cli::parse() {
        Cli::Devices => report::devices().map(|()| true),
        Cli::Inspect(inspect) => inspect.run().map(|()| true),
        Cli::Run(run) => run.run().map(|()| true),
        Cli::Generate(generate) => generate.run().map(|()| true),
        Cli::Tune(tune) => tune.run().map(|()| true),
        Cli::Check(check) => check.run(),
        Cli::Profile(profile) => profile.run().map(|()| true),
        Cli::Bench { suite: Some(Suite::Region(bench)), .. } => bench.run().map(|()| true),
        Cli::Bench { model, .. } => model.run().map(|()| true),
    };
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("{} error: {error}", error.kind.name());
            ExitCode::FAILURE
        }
    }
}
