//! The `vulkonnx` command: the engine without R, for testing and timing it on any machine.

mod bench;
mod check;
mod inputs;
mod profile;
mod region;
mod report;
mod tune;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use engine::Result;
use engine::plan::{Stopwatch, Timing};
use engine::profile::PerfLog;
use engine::session::{Device, Options, Request, Session};
use inputs::Inputs;

#[derive(Parser)]
#[command(name = "vulkonnx", version, about = "Runs ONNX models on Vulkan or the CPU")]
enum Cli {
    /// List the Vulkan devices and the CPU's instruction set
    Devices,
    /// Show a model's inputs, outputs and operators
    Inspect {
        #[command(flatten)]
        inputs: Inputs,
        /// List the steps that would run, too
        #[arg(long)]
        plan: bool,
        /// List what the Vulkan driver says of each shader, such as its registers
        #[arg(long, conflicts_with = "plan")]
        shaders: bool,
        #[command(flatten)]
        load: Load,
    },
    /// Run a model once, and summarise its outputs
    Run {
        #[command(flatten)]
        inputs: Inputs,
        /// Write the outputs to this folder, as output_N.pb
        #[arg(long, value_name = "DIR")]
        output: Option<PathBuf>,
        #[command(flatten)]
        load: Load,
    },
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

#[derive(Args)]
struct Load {
    /// cpu, vulkan, vulkan:N or reference [default: a real GPU if there is one, else the CPU]
    #[arg(long)]
    device: Option<Device>,
    /// CPU threads [default: all]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// f16 lets a GPU hold weights, and multiply, in half precision
    #[arg(long, value_parser = ["f32", "f16"], default_value = "f32")]
    dtype: String,
    /// Run each node as its own steps, with no fusion and no copy removed
    #[arg(long)]
    no_optimize: bool,
}

impl Load {
    fn options(&self) -> Options {
        let defaults = Options::default();
        Options {
            device: self.device.unwrap_or(defaults.device),
            threads: self.threads.map_or(defaults.threads, usize::from),
            optimize: !self.no_optimize,
            allows_halves: self.dtype == "f16",
            ..defaults
        }
    }

    fn session(&self, model: &std::path::Path, input_shapes: &[(String, Vec<usize>)]) -> Result<Session> {
        let options = Options { input_shapes: input_shapes.to_vec(), ..self.options() };
        Session::new(engine::onnx::load_file(model)?, options)
    }
}

fn run(inputs: &Inputs, output: Option<PathBuf>, load: &Load) -> Result<()> {
    let mut session = inputs.session(load)?;
    let mut watch = Stopwatch::start(PerfLog::requested().map_or(Timing::Off, |_| Timing::Steps));
    let answer = session.run_timed(inputs.values(&session)?, &Request::default(), &mut watch)?;
    if watch.timing() == Timing::Steps {
        print!("{}", PerfLog::default().add(&watch, session.gpu_name().is_some(), 1).unwrap_or_default());
    }
    for (index, (name, value)) in answer.outputs.iter().enumerate() {
        println!("{name}: {}", report::value(value));
        if let Some(folder) = &output {
            std::fs::create_dir_all(folder)
                .map_err(|cause| engine::error!(File, "cannot create `{}`: {cause}", folder.display()))?;
            engine::onnx::write_value(&folder.join(format!("output_{index}.pb")), name, value)?;
        }
    }
    Ok(())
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
        Cli::Inspect { inputs, plan, shaders, load } => {
            report::model(&inputs, &load, plan, shaders).map(|()| true)
        }
        Cli::Run { inputs, output, load } => run(&inputs, output, &load).map(|()| true),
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
