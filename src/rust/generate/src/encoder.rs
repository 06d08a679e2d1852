//! The one run of an encoder over a batch of prompts.

use engine::session::Request;
use engine::tensor::{DType, Nested, Tensor};
use engine::{Result, error};

use crate::Runner;
use crate::batches::{mask_grid, token_grid};
use crate::ports::{EncoderPorts, Input, Padding, Role};

#[derive(Clone)]
pub struct Encoded {
    /// They stay where they were computed.
    pub states: Nested,
    lengths: Vec<usize>,
    width: usize,
}

impl Encoded {
    pub fn new(encoder: &mut dyn Runner, ports: &EncoderPorts, prompts: &[&[u32]]) -> Result<Self> {
        let lengths: Vec<usize> = prompts.iter().map(|prompt| prompt.len()).collect();
        let width = lengths.iter().copied().max().unwrap_or(0);
        let feed = |input: &Input| {
            let tensor = match input.role {
                Role::Tokens => token_grid(input.dtype, prompts, width, Padding::Right)?,
                _ => mask_grid(input.dtype, &lengths, width, Padding::Right)?,
            };
            Ok((input.name.clone(), tensor.into()))
        };
        let inputs = ports.inputs.iter().map(feed).collect::<Result<_>>()?;
        Ok(Self { states: run(encoder, ports, inputs)?, lengths, width })
    }

    /// `features` is recordings x bands x frames, and each recording gives `width` states.
    pub fn of_sound(
        encoder: &mut dyn Runner,
        ports: &EncoderPorts,
        features: &Tensor,
        width: usize,
    ) -> Result<Self> {
        let values: &[f32] = features.in_memory()?.as_slice();
        let feed = |input: &Input| {
            Ok((
                input.name.clone(),
                Tensor::from_values(input.dtype, features.shape(), values.iter().copied())?.into(),
            ))
        };
        let inputs = ports.inputs.iter().map(feed).collect::<Result<_>>()?;
        Ok(Self { states: run(encoder, ports, inputs)?, lengths: vec![width; features.shape()[0]], width })
    }

    pub fn mask(&self, dtype: DType) -> Result<Tensor> {
        mask_grid(dtype, &self.lengths, self.width, Padding::Right)
    }
}

fn run(encoder: &mut dyn Runner, ports: &EncoderPorts, inputs: Vec<(String, Nested)>) -> Result<Nested> {
    let names = vec![ports.states.clone()];
    let request = Request { outputs: Some(names.clone()), keep: names, ..Request::default() };
    let states = encoder.run(inputs, &request)?.outputs.pop();
    Ok(states.ok_or_else(|| error!(Model, "the encoder gave nothing"))?.1)
}
