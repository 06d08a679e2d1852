//! A batch of sequences in a decoder's cache, and the runs that add tokens to them.

use engine::session::Request;
use engine::tensor::{ComputeType, DType, Nested, Tensor, show};
use engine::{Result, bail, ensure, error, interrupt};

use crate::batches::{grid, mask_grid, span, token_grid};
use crate::encoder::Encoded;
use crate::ports::{Cache, Input, Padding, Ports, Role};
use crate::{Generator, Parts, Runner};

/// For each sequence, a score for each token that could come next.
pub type Logits = Vec<Vec<f32>>;

/// A clone shares the cache, and may go on in another way: a kept tensor never changes.
#[derive(Clone)]
pub struct Sequences {
    /// A tensor for each of the ports' caches.
    cache: Vec<Nested>,
    /// The tokens of each sequence in the cache, not counting padding.
    lengths: Vec<usize>,
    /// The tokens in the cache, counting padding.
    width: usize,
    encoded: Option<Encoded>,
}

impl Sequences {
    /// Reads the prompts, which must be one of the generator's batches.
    pub fn start(generator: &Generator, parts: &mut Parts, prompts: &[Vec<u32>]) -> Result<(Self, Logits)> {
        let ports = &generator.ports;
        let mut rows: Vec<&[u32]> = prompts.iter().map(Vec::as_slice).collect();
        let mut encoded = None;
        if let Some((encoder, ports)) = parts.encoder.as_deref_mut().zip(ports.encoder.as_ref()) {
            encoded = Some(Encoded::new(encoder, ports, &rows)?);
            rows.fill(&generator.settings.decoder_prompt);
        }
        Self::after(ports, parts.decoder, encoded, &rows)
    }

    /// Reads the decoder's first tokens, once the encoder has run if there is one.
    pub fn after(
        ports: &Ports,
        decoder: &mut dyn Runner,
        encoded: Option<Encoded>,
        rows: &[&[u32]],
    ) -> Result<(Self, Logits)> {
        let empty = |cache: &Cache| {
            Ok(Tensor::zeros(cache.dtype, &[rows.len(), cache.heads, 0, cache.head_size])?.into())
        };
        let cache = ports.caches.iter().map(empty).collect::<Result<_>>()?;
        let mut sequences = Self { cache, lengths: vec![0; rows.len()], width: 0, encoded };
        let logits = sequences.read(ports, decoder, rows)?;
        Ok((sequences, logits))
    }

    /// Adds a token to each sequence. After an error the sequences are spent.
    pub fn push(&mut self, generator: &Generator, parts: &mut Parts, tokens: &[u32]) -> Result<Logits> {
        self.read(&generator.ports, parts.decoder, &tokens.chunks(1).collect::<Vec<_>>())
    }

    /// Only the first rows that it reads may differ in length.
    fn read(&mut self, ports: &Ports, decoder: &mut dyn Runner, rows: &[&[u32]]) -> Result<Logits> {
        interrupt::check()?;
        let new = rows.iter().map(|row| row.len()).max().unwrap_or(0);
        ensure!(rows.iter().all(|row| !row.is_empty()), Input, "a prompt has no tokens");
        let feed = |input: &Input| Ok((input.name.clone(), self.value_of(input, rows, new, ports.padding)?));
        let mut inputs: Vec<(String, Nested)> = ports.inputs.iter().map(feed).collect::<Result<_>>()?;
        let mut renewed = Vec::new();
        for (index, cache) in ports.caches.iter().enumerate() {
            let past = if cache.is_cross && self.width > 0 {
                self.cache[index].clone()
            } else {
                renewed.push(index);
                // The run then holds the only handle, unless a clone has one.
                std::mem::replace(&mut self.cache[index], Nested::Absent)
            };
            inputs.push((cache.past.clone(), past));
        }

        let keep = renewed.iter().map(|&index| ports.caches[index].present.clone()).collect();
        let last_rows: Vec<usize> =
            rows.iter().map(|row| span(row.len(), new, ports.padding).end - 1).collect();
        let (logits, present) = run_for_rows(decoder, inputs, &ports.logits, keep, &last_rows)?;
        for (index, tensor) in renewed.into_iter().zip(present) {
            self.cache[index] = tensor;
        }
        for (length, row) in self.lengths.iter_mut().zip(rows) {
            *length += row.len();
        }
        self.width += new;
        Ok(logits)
    }

    /// For a run that adds `rows`, padded to `new` tokens.
    fn value_of(&self, input: &Input, rows: &[&[u32]], new: usize, padding: Padding) -> Result<Nested> {
        let dtype = input.dtype;
        let encoded =
            || self.encoded.as_ref().ok_or_else(|| error!(Input, "`{}` needs an encoder", input.name));
        let tensor = match input.role {
            Role::Tokens => token_grid(dtype, rows, new, padding)?,
            Role::Mask => {
                let totals: Vec<usize> =
                    self.lengths.iter().zip(rows).map(|(old, row)| old + row.len()).collect();
                mask_grid(dtype, &totals, self.width + new, padding)?
            }
            Role::Positions => grid(dtype, rows.len(), new, |row, column| {
                self.lengths[row] + column.saturating_sub(span(rows[row].len(), new, padding).start)
            })?,
            Role::CachePositions => {
                Tensor::from_values(dtype, &[new], (0..new).map(|at| (self.width + at) as i64))?
            }
            Role::HasCache => Tensor::from_values(DType::Bool, &[1], [i64::from(self.width > 0)])?,
            Role::EncoderMask => encoded()?.mask(dtype)?,
            Role::Spectrogram => bail!(Input, "`{}` is for an encoder", input.name),
            Role::EncoderStates => return Ok(encoded()?.states.clone()),
        };
        Ok(tensor.into())
    }
}

/// Runs the decoder. It gives the logits at one of the new tokens of each sequence, and the outputs in `keep`.
fn run_for_rows(
    decoder: &mut dyn Runner,
    inputs: Vec<(String, Nested)>,
    logits: &str,
    keep: Vec<String>,
    rows: &[usize],
) -> Result<(Logits, Vec<Nested>)> {
    let outputs = Some([logits.to_string()].into_iter().chain(keep.iter().cloned()).collect());
    let answer = decoder
        .run(inputs, &Request { outputs, keep, rows: Some((logits.into(), rows.to_vec())), seed: 0 })?;
    let mut values = answer.outputs.into_iter().map(|(_, value)| value);
    let Some(Nested::Tensor(all)) = values.next() else { bail!(Model, "`{logits}` is not a tensor") };
    let vocabulary = match *all.shape() {
        [batch, 1, vocabulary] | [batch, vocabulary] if batch == rows.len() && vocabulary > 0 => vocabulary,
        _ => bail!(Model, "`{logits}` has shape {}, for {} sequences", show(all.shape()), rows.len()),
    };
    ensure!(
        all.dtype().compute_type() == ComputeType::F32,
        Unsupported,
        "`{logits}` has the type {}",
        all.dtype()
    );
    let numbers: &[f32] = all.in_memory()?.as_slice();
    Ok((numbers.chunks(vocabulary).map(<[f32]>::to_vec).collect(), values.collect()))
}
