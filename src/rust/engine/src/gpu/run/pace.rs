//! How much work a submission takes, in multiply-adds. It follows the times that are measured.
//!
//! A long submission trips a driver's watchdog, which allows about two seconds, and holds up Ctrl-C.

use crate::gpu::device::GpuOptions;

/// What a submission aims at.
const SECONDS: f64 = 0.1;
/// Until it is measured, a core is taken to be as slow as the slowest that there are.
const FIRST_WORK_A_CORE: f64 = 5e8;
/// A submission may be this many times too long or too short before anything changes.
const SLACK: f64 = 2.5;
/// The most that one run changes the work by, since another program may have had the device.
const MOST_AT_ONCE: f64 = 8.0;
/// And the most that all runs do.
const MOST_IN_ALL: f64 = 256.0;

#[derive(Clone, Copy, Debug)]
pub struct Pace {
    first: f64,
    work: f64,
    /// Without it, the work is fixed.
    seconds: Option<f64>,
    is_measured: bool,
}

impl Pace {
    /// Each of the device's `losses` may have been its watchdog. A software driver has none, and compiles shaders
    /// within their first submission, so its times say little.
    pub fn new(cores: usize, is_software: bool, losses: usize, options: &GpuOptions) -> Self {
        let by_device = match is_software {
            true => FIRST_WORK_A_CORE,
            false => FIRST_WORK_A_CORE * cores as f64 / MOST_AT_ONCE.powi(losses.min(2) as i32),
        };
        let first = options.work_a_submission.unwrap_or(by_device);
        let is_fixed = is_software || options.work_a_submission.is_some();
        let seconds = options.seconds_a_submission.or((!is_fixed).then_some(SECONDS));
        Self { first, work: first, seconds, is_measured: seconds.is_none() }
    }

    pub fn work(self) -> f64 {
        self.work
    }

    /// What steps are cut for. It never rises above the first guess, so a fast device has the same plans at every run.
    pub fn work_a_step(self) -> f64 {
        self.work.min(self.first)
    }

    pub fn is_measured(self) -> bool {
        self.is_measured
    }

    /// Takes the work of each submission of a run, and the seconds of those that were waited for.
    pub fn observe(&mut self, works: &[f64], seconds: &[f64]) {
        let Some(aim) = self.seconds.filter(|_| !seconds.is_empty()) else { return };
        self.is_measured = true;
        let longest = seconds.iter().copied().fold(0.0, f64::max);
        let wanted = if longest > SLACK * aim {
            let overlong = works.iter().zip(seconds).filter(|(_, seconds)| **seconds > SLACK * aim);
            overlong.map(|(work, seconds)| work * aim / seconds).fold(self.work, f64::min)
        } else if longest < aim / SLACK && works.len() > 1 {
            self.work * aim / longest
        } else {
            self.work
        };
        let stepped = wanted.clamp(self.work / MOST_AT_ONCE, self.work * MOST_AT_ONCE);
        self.work = stepped.clamp(self.first / MOST_IN_ALL, self.first * MOST_IN_ALL);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds and the count of the submissions that a run settles at, on a device of so many multiply-adds a second.
    fn settled(speed: f64, total: f64) -> (f64, usize) {
        let mut pace = Pace::new(10, false, 0, &GpuOptions::default());
        let mut last = (0.0, 0);
        for _ in 0..5 {
            let count = (total / pace.work()).ceil() as usize;
            let each = total / count as f64;
            pace.observe(&vec![each; count], &vec![each / speed; count]);
            last = (each / speed, count);
        }
        last
    }

    #[test]
    fn submissions_settle_near_a_tenth_of_a_second_on_any_device() {
        for speed in [1e9, 1e10, 3e11, 1e13] {
            let (seconds, _) = settled(speed, 20.0 * speed);
            assert!((0.04..=0.25).contains(&seconds), "{seconds} s at {speed}");
        }
        assert_eq!(settled(1e13, 1e11).1, 1);
    }

    #[test]
    fn a_lost_device_starts_with_less() {
        let first = |losses| Pace::new(10, false, losses, &GpuOptions::default()).work();
        assert_eq!([first(1), first(2), first(9)], [first(0) / 8.0, first(0) / 64.0, first(0) / 64.0]);
    }
}
