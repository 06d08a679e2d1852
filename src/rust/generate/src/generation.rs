//! The loop over tokens, for one batch of prompts.

use engine::Result;
use fastrand::Rng;
use media::text::Tokenizer;

use crate::answer::Answer;
use crate::batches::FILLER;
use crate::decoder::{Logits, Sequences};
use crate::sample::forbid;
use crate::{Generator, Parts, Sampling};

pub struct Options {
    pub max_tokens: usize,
    pub sampling: Sampling,
    /// An answer ends before the first of these. None is empty.
    pub stop: Vec<String>,
    /// Whether the prompts are chats, whose answers are texts of their own and do not continue them.
    pub is_chat: bool,
}

struct Row {
    answer: Answer,
    /// Each has its own, so that it draws the same in any batch.
    random: Rng,
    tokens_left: usize,
    last_token: u32,
}

pub struct Generation {
    options: Options,
    end_tokens: Vec<u32>,
    prompts: Vec<Vec<u32>>,
    rows: Vec<Row>,
    /// From the first step to the last.
    sequences: Option<Sequences>,
    token_count: usize,
}

impl Generation {
    /// `prompts` is one of the generator's batches, and `seeds` has a number for each.
    pub fn new(
        generator: &Generator,
        tokenizer: &Tokenizer,
        prompts: Vec<Vec<u32>>,
        seeds: &[u64],
        options: Options,
    ) -> Self {
        let continues = !options.is_chat && !generator.has_encoder();
        let row = |(prompt, &seed): (&Vec<u32>, &u64)| Row {
            answer: Answer::new(if continues { prompt } else { &[] }, generator.settings.cleans_spaces),
            random: Rng::with_seed(seed),
            tokens_left: options.max_tokens.min(generator.room_after(prompt.len())),
            last_token: FILLER,
        };
        let rows = prompts.iter().zip(seeds).map(row).collect();
        Self {
            options,
            end_tokens: generator.end_tokens(tokenizer),
            prompts,
            rows,
            sequences: None,
            token_count: 0,
        }
    }

    pub fn is_done(&self) -> bool {
        self.rows.iter().all(|row| row.answer.is_done())
    }

    /// The tokens that all answers have so far, end tokens included.
    pub fn token_count(&self) -> usize {
        self.token_count
    }

    /// For each prompt, its text since the last call, in whole characters.
    pub fn take_texts(&mut self) -> Vec<String> {
        self.rows.iter_mut().map(|row| row.answer.take().to_string()).collect()
    }

    /// Gives one more token to each answer that has not ended. After an error the generation is spent.
    pub fn step(&mut self, generator: &Generator, parts: &mut Parts) -> Result<()> {
        let (sequences, logits) = self.run(generator, parts)?;
        for (index, mut logits) in logits.into_iter().enumerate() {
            forbid(&mut logits, &generator.settings.suppressed_tokens);
            self.extend(index, &logits, parts.tokenizer)?;
        }
        if !self.is_done() {
            self.sequences = Some(sequences);
        }
        Ok(())
    }

    /// A sequence whose answer has ended keeps its place in the batch, and reads its last token again.
    fn run(&mut self, generator: &Generator, parts: &mut Parts) -> Result<(Sequences, Logits)> {
        let Some(mut sequences) = self.sequences.take() else {
            return Sequences::start(generator, parts, &self.prompts);
        };
        let tokens: Vec<u32> = self.rows.iter().map(|row| row.last_token).collect();
        let logits = sequences.push(generator, parts, &tokens)?;
        Ok((sequences, logits))
    }

    fn extend(&mut self, index: usize, logits: &[f32], tokenizer: &Tokenizer) -> Result<()> {
        let row = &mut self.rows[index];
        if row.answer.is_done() {
            return Ok(());
        }
        row.last_token = self.options.sampling.pick(logits, &mut row.random)?;
        row.tokens_left = row.tokens_left.saturating_sub(1);
        self.token_count += 1;
        let is_end = self.end_tokens.contains(&row.last_token);
        if !is_end {
            row.answer.push(row.last_token, tokenizer, &self.options.stop)?;
        }
        if is_end || row.tokens_left == 0 {
            row.answer.finish(tokenizer, &self.options.stop)?;
        }
        Ok(())
    }
}
