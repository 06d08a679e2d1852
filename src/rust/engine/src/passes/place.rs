//! Cuts a program into stretches that the device can run, and stretches for the CPU.

use rustc_hash::FxHashSet;

use crate::program::{Buffer, Program, Step};

/// Each stretch in order, and whether it is for the device. Nothing is narrowed to make it fit there.
pub fn place(program: Program, device_can_run: impl Fn(&Step) -> bool) -> Vec<(bool, Program)> {
    // The steps that write one buffer follow one another, and stay together.
    let on_cpu: FxHashSet<Buffer> =
        program.steps.iter().filter(|step| !device_can_run(step)).map(Step::target).collect();
    let mut stretches: Vec<(bool, Program)> = Vec::new();
    for step in program.steps {
        let on_device = !on_cpu.contains(&step.target());
        match stretches.last_mut() {
            Some((side, stretch)) if *side == on_device => stretch.steps.push(step),
            _ => stretches.push((
                on_device,
                Program { steps: vec![step], exports: Vec::new(), kept: program.kept.clone() },
            )),
        }
    }

    let mut needed: FxHashSet<Buffer> = program.exports.into_iter().collect();
    for (_, stretch) in stretches.iter_mut().rev() {
        stretch.exports =
            stretch.steps.iter().map(Step::target).filter(|buffer| needed.remove(buffer)).collect();
        needed.extend(stretch.imports());
    }
    stretches
}
