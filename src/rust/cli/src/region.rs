//! `vulkonnx bench region`: region-restricted convolution beside plain depthwise convolution.

use clap::Args;
use engine::region::{Benchmark, Pass};
use engine::tensor::show;
use engine::{Result, ensure};

use crate::inputs::parse_sizes;
use crate::load::Load;

/// The relative distance from the CPU's answer that float32 sums in another order stay well within.
const TOLERANCE: f64 = 1e-4;

#[derive(Args)]
pub struct RegionBench {
    /// Batch, channels, rows and columns [default: 64x384x32x32, and less on a software driver]
    #[arg(long, value_name = "NxCxHxW", value_parser = parse_shape)]
    shape: Option<[usize; 4]>,
    /// The sides of the filters [default: each odd one from 3 to 31]
    #[arg(long, value_delimiter = ',', value_parser = clap::value_parser!(u8).range(1..))]
    filters: Vec<u8>,
    /// The median of this many runs is shown
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Compare each answer with the CPU's, and fail if one is off
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    load: Load,
}

fn parse_shape(text: &str) -> std::result::Result<[usize; 4], &'static str> {
    parse_sizes(text).and_then(|sizes| sizes.try_into().ok()).ok_or("write it as 64x384x32x32")
}

impl RegionBench {
    pub fn run(&self) -> Result<()> {
        let benchmark = Benchmark::new(self.load.options(), self.shape)?;
        let note = if benchmark.is_reduced { " (smaller than usual, for a software driver)" } else { "" };
        println!("device: {}\nshape: {}{note}", benchmark.device, show(&benchmark.shape));
        let error = if self.check { "    error" } else { "" };
        println!("filter  pass         labels         ms  TFLOP/s     GB/s  ratio{error}  kernel");

        let filters =
            if self.filters.is_empty() { (3..=31).step_by(2).collect() } else { self.filters.clone() };
        let mut wrong = 0;
        for (filter, pass) in filters.into_iter().flat_map(|filter| Pass::ALL.map(|pass| (filter, pass))) {
            for row in benchmark.measure(filter.into(), pass, self.runs.into(), self.check)? {
                wrong += usize::from(row.error.is_some_and(|error| error.is_nan() || error > TOLERANCE));
                let line = format!(
                    "{filter:6}  {:11}  {:6} {:10.3} {:8.4} {:8.2} {:6.2}{}  {}",
                    pass.name(),
                    row.label_type(),
                    row.millis,
                    row.tflops,
                    row.gigabytes_a_second,
                    row.ratio,
                    row.error.map_or(String::new(), |error| format!("{error:9.1e}")),
                    row.variant,
                );
                println!("{}", line.trim_end());
            }
        }
        ensure!(wrong == 0, Device, "{wrong} answer(s) differ from the CPU's");
        Ok(())
    }
}
