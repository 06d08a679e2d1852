//! A run in two halves, so that the caller can prepare the next batch while a GPU computes this one.

use super::{Answer, Request, Session};
use crate::error::catching;
use crate::gpu::Gpu;
use crate::tensor::Nested;
use crate::{ErrorKind, Result};

/// A run whose outputs may not be there yet. Several may be under way, and they end in the order that they began.
pub struct Started {
    inputs: Vec<(String, Nested)>,
    request: Request,
    answer: Answer,
}

impl Session {
    /// On the CPU this is the whole run.
    pub fn start(&mut self, inputs: Vec<(String, Nested)>, request: Request) -> Result<Started> {
        self.backends.gpu.iter().for_each(|gpu| gpu.set_deferring(request.keep.is_empty()));
        let answer = catching(|| self.run(inputs.clone(), &request));
        self.backends.gpu.iter().for_each(|gpu| gpu.set_deferring(false));
        Ok(Started { inputs, request, answer: answer? })
    }

    pub fn finish(&mut self, started: Started) -> Result<Answer> {
        let Started { inputs, request, answer } = started;
        let unkept = answer.outputs.iter().filter(|(name, _)| !request.keep.contains(name));
        let outcome = unkept.flat_map(|(_, value)| value.leaves()).try_for_each(|x| x.on_host().map(drop));
        let has_overflowed = self.backends.gpu.as_ref().is_some_and(Gpu::has_overflowed);
        match outcome {
            Err(error) if error.kind == ErrorKind::Limit && has_overflowed => self.run(inputs, &request),
            _ => outcome.map(|()| answer),
        }
    }
}
