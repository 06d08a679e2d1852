//! `vulkonnx bench`: wall time from inputs in host memory to outputs in host memory.

use std::time::Instant;

use clap::Args;
use engine::Result;
use engine::plan::{StepInfo, Stopwatch, Timing};
use engine::session::Request;
use engine::threads::Rehearsal;

use crate::inputs::Inputs;
use crate::load::Load;

const WARM_UP_RUNS: usize = 2;

#[derive(Args)]
pub struct Bench {
    // Absent only where a suite is named in its place.
    #[command(flatten)]
    inputs: Option<Inputs>,
    /// Keep running for this long, and for three runs at least
    #[arg(long, default_value_t = 1.5)]
    seconds: f64,
    /// Time each step on its own too, and list the medians
    #[arg(long)]
    steps: bool,
    /// Count the CPU's tasks for --threads, and say how evenly they would share out. It takes only one core
    #[arg(long)]
    balance: bool,
    #[command(flatten)]
    load: Load,
}

impl Bench {
    pub fn run(&self) -> Result<()> {
        let (start, inputs) = (Instant::now(), self.inputs.as_ref().expect("the model is required"));
        let mut session = inputs.session(&self.load)?;
        let loading = start.elapsed().as_secs_f64();
        let values = inputs.values(&session)?;
        let mut timed_run = |timing| {
            let (start, mut watch) = (Instant::now(), Stopwatch::start(timing));
            let _answer = session.run_timed(values.clone(), &Request::default(), &mut watch)?;
            Ok((start.elapsed().as_secs_f64(), watch))
        };
        if self.balance {
            let mut runs = self.repeat(|| {
                let (rehearsal, outcome) = Rehearsal::of(|| timed_run(Timing::Off));
                outcome.map(|_| rehearsal)
            })?;
            runs.sort_by(|a, b| a.speedup().total_cmp(&b.speedup()));
            print_balance(&runs[runs.len() / 2]);
            return Ok(());
        }
        let first = loading + timed_run(Timing::Off)?.0;

        let times: Vec<f64> =
            self.repeat(|| timed_run(Timing::Off))?.into_iter().map(|run| run.0 * 1e3).collect();
        if self.steps {
            let runs = self.repeat(|| timed_run(Timing::Steps))?;
            let runs: Vec<Vec<_>> = runs.iter().map(|run| run.1.steps().collect()).collect();
            for (index, (step, _)) in runs[0].iter().enumerate() {
                let times = runs.iter().filter_map(|run| run.get(index)).map(|timed| timed.1);
                print_step(index, step, quantile(times.collect(), 0.5));
            }
        }
        let [low, median, high] = [0.1, 0.5, 0.9].map(|share| quantile(times.clone(), share));
        println!("device: {}", crate::report::device_of(&session));
        crate::report::memory(&session);
        println!("first answer: {first:.3} s");
        println!(
            "warm run: {median:.3} ms (median of {}; 10% to 90%: {low:.3} to {high:.3} ms)",
            times.len()
        );
        Ok(())
    }

    fn repeat<T>(&self, mut run: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
        (0..WARM_UP_RUNS).try_for_each(|_| run().map(drop))?;
        let (start, mut results) = (Instant::now(), Vec::new());
        while results.len() < 3 || start.elapsed().as_secs_f64() < self.seconds {
            results.push(run()?);
        }
        Ok(results)
    }
}

fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}

fn print_balance(run: &Rehearsal) {
    println!(
        "jobs: {}, with {} tasks of {:.1} us in the mean",
        run.jobs,
        run.tasks,
        run.in_tasks * 1e6 / run.tasks.max(1) as f64
    );
    println!(
        "outside the tasks: {:.1}% of {:.3} ms",
        100.0 * (1.0 - run.in_tasks / run.whole),
        run.whole * 1e3
    );
    println!("at best: {:.1} times as fast as these tasks on one thread", run.speedup());
}

fn print_step(index: usize, step: &StepInfo, micros: f64) {
    let (gflops, gigabytes) = (step.flops / micros / 1e3, step.bytes / micros / 1e3);
    println!(
        "{:4} {micros:10.1} us {gflops:8.1} GFLOP/s {gigabytes:7.1} GB/s  {}  {}",
        index + 1,
        step.label,
        step.variant
    );
}
