//! `vulkonnx generate`: a language model's answers to prompts.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use engine::{Result, error};
use generate::{
    Choices, Generation, Generator, Message, Options, Parts, Prompt, Runner, Sampling, Settings, folder,
};
use media::text::Tokenizer;

use crate::load::Load;

#[derive(Args)]
pub struct Generate {
    /// A decoder's file, or a folder as optimum or onnxruntime-genai writes it
    model: PathBuf,
    /// One prompt's answer is printed as it comes, and those of several in their order
    #[arg(required = true)]
    prompts: Vec<String>,
    /// The file of the decoder's encoder
    #[arg(long, value_name = "FILE")]
    encoder: Option<PathBuf>,
    /// The system message of each chat
    #[arg(long, value_name = "TEXT", conflicts_with = "no_chat")]
    system: Option<String>,
    /// Send the prompts as they are, though the model has a chat template
    #[arg(long)]
    no_chat: bool,
    /// The most tokens of an answer
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = clap::value_parser!(u32).range(1..))]
    max_tokens: u32,
    /// 0 takes the likeliest token each time
    #[arg(long, default_value_t = 0.0, value_parser = temperature)]
    temperature: f64,
    /// Draw only from the likeliest tokens whose probabilities reach this
    #[arg(long, default_value_t = 1.0, value_parser = share)]
    top_p: f64,
    /// For sampling [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// End an answer before this text. It may be given several times
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    stop: Vec<String>,
    /// Answer with the likeliest of these. Give it once for each
    #[arg(long = "choice", value_name = "TEXT", conflicts_with_all = ["stop", "temperature", "time"])]
    choices: Vec<String>,
    /// The most prompts in one run [default: 16, and fewer if they are long]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    batch_size: Option<u16>,
    /// Print the time of each batch's prompts and tokens on standard error
    #[arg(long)]
    time: bool,
    #[command(flatten)]
    load: Load,
}

fn temperature(text: &str) -> std::result::Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|number| (0.0..f64::INFINITY).contains(number))
        .ok_or("it must be a number from 0")
}

fn share(text: &str) -> std::result::Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|&number| number > 0.0 && number <= 1.0)
        .ok_or("it must be above 0 and at most 1")
}

impl Generate {
    pub fn run(&self) -> Result<()> {
        let (encoder_file, decoder_file) = self.files()?;
        let mut encoder = encoder_file.map(|file| self.load.session(&file, &[])).transpose()?;
        let mut decoder = self.load.session(&decoder_file, &[])?;
        let encoder_graph = encoder.as_ref().map(|encoder| &encoder.model().graph);
        let generator =
            Generator::new(encoder_graph, &decoder.model().graph, Settings::read(&decoder_file)?)?;
        let mut parts = Parts {
            encoder: encoder.as_mut().map(|encoder| encoder as &mut dyn Runner),
            decoder: &mut decoder,
            tokenizer: &mut read_tokenizer(&decoder_file)?,
        };
        for answer in self.answers(&generator, &mut parts)? {
            println!("{answer}");
        }
        Ok(())
    }

    /// The encoder's, if there is one, and the decoder's.
    fn files(&self) -> Result<(Option<PathBuf>, PathBuf)> {
        let mut files = vec![self.model.clone()];
        if self.model.is_dir() {
            files = folder::model_files(&self.model)?.iter().map(|file| self.model.join(file)).collect();
        }
        let decoder = files.pop().unwrap_or_default();
        Ok((self.encoder.clone().or(files.pop()), decoder))
    }

    fn is_chat(&self, generator: &Generator) -> bool {
        self.system.is_some() || generator.has_chat_template() && !self.no_chat
    }

    fn prompt(&self, text: &str, is_chat: bool) -> Prompt {
        if !is_chat {
            return Prompt::Text(text.into());
        }
        let message = |role: &str, content: &str| Message { role: role.into(), content: content.into() };
        let system = self.system.iter().map(|system| message("system", system));
        Prompt::Chat(system.chain([message("user", text)]).collect())
    }

    /// For each prompt, what has not been printed of its answer.
    fn answers(&self, generator: &Generator, parts: &mut Parts) -> Result<Vec<String>> {
        let is_chat = self.is_chat(generator);
        let mut prompts = Vec::new();
        for (number, text) in (1..).zip(&self.prompts) {
            let tokens = generator.tokens(&self.prompt(text, is_chat), parts.tokenizer);
            prompts.push(tokens.map_err(|error| error.at(format!("prompt {number}")))?);
        }
        let choices = Choices::new(generator, parts.tokenizer, &self.choices, is_chat)?;
        let max_tokens =
            if self.choices.is_empty() { self.max_tokens as usize } else { choices.max_tokens() };
        let lengths: Vec<_> = prompts.iter().map(Vec::len).collect();
        let mut random = self.seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed);
        let seeds: Vec<_> = prompts.iter().map(|_| random.u64(..)).collect();

        let mut answers = vec![String::new(); prompts.len()];
        for batch in generator.batches(&lengths, max_tokens, self.batch_size.map(usize::from)) {
            let prompts: Vec<_> = batch.iter().map(|&place| prompts[place].clone()).collect();
            let texts = if self.choices.is_empty() {
                let seeds: Vec<_> = batch.iter().map(|&place| seeds[place]).collect();
                self.write(generator, parts, prompts, &seeds)?
            } else {
                let places = choices.choose(generator, parts, &prompts)?;
                places.into_iter().map(|place| self.choices[place].clone()).collect()
            };
            batch.into_iter().zip(texts).for_each(|(place, text)| answers[place] = text);
        }
        Ok(answers)
    }

    fn write(
        &self,
        generator: &Generator,
        parts: &mut Parts,
        prompts: Vec<Vec<u32>>,
        seeds: &[u64],
    ) -> Result<Vec<String>> {
        let options = Options {
            max_tokens: self.max_tokens as usize,
            sampling: Sampling { temperature: self.temperature, top_p: self.top_p },
            stop: self.stop.clone(),
            is_chat: self.is_chat(generator),
        };
        let prompt_tokens = prompts.iter().map(Vec::len).sum();
        let mut generation = Generation::new(generator, parts.tokenizer, prompts, seeds, options);
        let mut millis = Vec::new();
        while !generation.is_done() {
            let start = Instant::now();
            generation.step(generator, parts)?;
            millis.push(start.elapsed().as_secs_f64() * 1e3);
            if self.prompts.len() == 1 {
                print!("{}", generation.take_texts().concat());
                std::io::stdout().flush().map_err(|cause| error!(File, "cannot print: {cause}"))?;
            }
        }
        if self.time {
            report_time(prompt_tokens, generation.token_count(), &mut millis);
        }
        Ok(generation.take_texts())
    }
}

/// `millis` has the time of each step. The first reads the prompts.
fn report_time(prompt_tokens: usize, new_tokens: usize, millis: &mut [f64]) {
    let Some((first, later)) = millis.split_first_mut() else { return };
    later.sort_by(f64::total_cmp);
    eprint!("\nread {prompt_tokens} tokens in {first:.2} ms, and wrote {new_tokens}");
    match later.get(later.len() / 2) {
        Some(median) => eprintln!("; the median of {} later steps took {median:.3} ms", later.len()),
        None => eprintln!(),
    }
}

fn read_tokenizer(model: &Path) -> Result<Tokenizer> {
    let path = folder::nearby(model, "tokenizer.json").ok_or_else(|| {
        error!(File, "there is no `tokenizer.json` beside `{}` or one folder up", model.display())
    })?;
    let tokenizer = std::fs::read(&path).map_err(Into::into).and_then(|json| Tokenizer::new(&json));
    tokenizer.map_err(|cause| error!(File, "cannot read the tokenizer `{}`: {cause}", path.display()))
}
