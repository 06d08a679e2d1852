//! Text generation. The R code has checked the arguments, made the texts UTF-8, and taken out `NA`.
//!
//! `parts` is a list of the handles `encoder` (or `NULL`), `decoder` and `tokenizer`, and the `settings` as JSON.

use engine::graph::Graph;
use engine::session::{Answer, Request};
use engine::tensor::Nested;
use engine::{Result, error};
use extendr_api::prelude::*;
use generate::{
    Choices, Generation, Generator, Message, Options, Parts, Prompt, Runner, Sampling, Settings, Transcriber,
};
use media::text::Tokenizer;
use profiler::record::Call;

use crate::{Model, answer, path_from, recording, to_r};

impl Runner for Model {
    fn run(&mut self, inputs: Vec<(String, Nested)>, request: &Request) -> Result<Answer> {
        let mut watch = recording::start(false);
        let mut call = Call::default();
        let outcome = recording::run(&mut self.session, inputs, request, &mut watch, &mut call);
        recording::stop(&mut watch, &self.session, &call, outcome.as_ref().err());
        outcome
    }
}

pub struct Handles {
    encoder: Option<ExternalPtr<Model>>,
    decoder: ExternalPtr<Model>,
    tokenizer: ExternalPtr<Tokenizer>,
    settings: Robj,
}

impl Handles {
    pub fn new(parts: &List) -> Result<Self> {
        let encoder = entry(parts, "encoder");
        Ok(Self {
            encoder: if encoder.is_null() { None } else { Some(pointer(encoder)?) },
            decoder: pointer(entry(parts, "decoder"))?,
            tokenizer: pointer(entry(parts, "tokenizer"))?,
            settings: entry(parts, "settings"),
        })
    }

    fn settings(&self) -> Result<Settings> {
        Settings::from_json(self.settings.as_str().unwrap_or_default())
    }

    fn encoder_graph(&self) -> Option<&Graph> {
        self.encoder.as_ref().map(|encoder| &encoder.session.model().graph)
    }

    fn generator(&self) -> Result<Generator> {
        Generator::new(self.encoder_graph(), &self.decoder.session.model().graph, self.settings()?)
    }

    pub fn transcriber(&self, language: Option<&str>) -> Result<Transcriber> {
        Transcriber::new(
            self.encoder_graph(),
            &self.decoder.session.model().graph,
            self.settings()?,
            language,
        )
    }

    pub fn parts(&mut self) -> Parts<'_> {
        Parts {
            encoder: self.encoder.as_deref_mut().map(|encoder| encoder as &mut dyn Runner),
            decoder: &mut *self.decoder,
            tokenizer: &mut self.tokenizer,
        }
    }
}

/// `None` once it has been ended.
struct Running(Option<(Generator, Generation)>);

pub fn pointer<T: 'static>(handle: Robj) -> Result<ExternalPtr<T>> {
    let live = ExternalPtr::<T>::try_from(handle).ok().filter(|pointer| pointer.try_addr().is_ok());
    live.ok_or_else(|| error!(Model, "this is not a loaded model").hint("Load it again with `onnx_load()`."))
}

/// `NULL` if there is none.
pub fn entry(list: &List, name: &str) -> Robj {
    list.iter().find(|entry| entry.0 == name).map_or(().into(), |entry| entry.1)
}

fn strings(texts: &Robj) -> Vec<String> {
    texts.as_str_iter().map(|texts| texts.map(String::from).collect()).unwrap_or_default()
}

fn token_lists(ids: &List) -> Vec<Vec<u32>> {
    ids.values()
        .map(|ids| bytemuck::cast_slice(ids.as_integer_slice().unwrap_or_default()).to_vec())
        .collect()
}

fn integers(values: impl IntoIterator<Item = usize>) -> Robj {
    values.into_iter().map(|value| value as i32).collect::<Vec<_>>().into()
}

/// A text, or a list of `role` and `content`.
fn prompt_from(prompt: &Robj) -> Prompt {
    let Some(chat) = prompt.as_list() else {
        return Prompt::Text(prompt.as_str().unwrap_or_default().into());
    };
    let turns = strings(&entry(&chat, "role")).into_iter().zip(strings(&entry(&chat, "content")));
    Prompt::Chat(turns.map(|(role, content)| Message { role, content }).collect())
}

/// The model's files in a folder, as paths from it.
#[extendr]
fn engine_model_files(folder: &[u8]) -> Robj {
    answer(|| {
        let files = generate::folder::model_files(&path_from(folder))?;
        Ok(to_r::texts(files.iter().map(String::as_str)).into())
    })
}

/// It fails for a model that cannot generate.
#[extendr]
fn engine_has_chat_template(parts: List) -> Robj {
    answer(|| Ok(Handles::new(&parts)?.generator()?.has_chat_template().into()))
}

/// `numbers` are the prompts' places among the user's, for errors.
#[extendr]
fn engine_prompt_tokens(parts: List, prompts: List, numbers: &[i32]) -> Robj {
    answer(|| {
        let mut handles = Handles::new(&parts)?;
        let generator = handles.generator()?;
        let mut all = Vec::new();
        for (prompt, number) in prompts.values().zip(numbers) {
            engine::interrupt::check()?;
            let tokens = generator.tokens(&prompt_from(&prompt), &mut handles.tokenizer);
            all.push(tokens.map_err(|error| error.at(format!("prompt {number}")))?);
        }
        Ok(List::from_values(all.iter().map(|tokens| integers(tokens.iter().map(|&id| id as usize)))).into())
    })
}

/// The places of the prompts of each batch, from 1. `how` is as for the functions below, with `batch_size`.
#[extendr]
fn engine_prompt_batches(parts: List, lengths: &[i32], how: List) -> Robj {
    answer(|| {
        let mut handles = Handles::new(&parts)?;
        let generator = handles.generator()?;
        let max_tokens = match entry(&how, "choices").is_null() {
            true => options_from(&how).max_tokens,
            false => choices_from(&how, &generator, &mut handles)?.max_tokens(),
        };
        let lengths: Vec<_> = lengths.iter().map(|&length| length as usize).collect();
        let size = entry(&how, "batch_size").as_integer().map(|size| size as usize);
        let batches = generator.batches(&lengths, max_tokens, size);
        Ok(List::from_values(batches.iter().map(|batch| integers(batch.iter().map(|place| place + 1))))
            .into())
    })
}

fn is_chat(how: &List) -> bool {
    entry(how, "chat").as_bool().unwrap_or(false)
}

fn options_from(how: &List) -> Options {
    let number = |name| entry(how, name).as_real().unwrap_or_default();
    Options {
        max_tokens: number("max_tokens") as usize,
        sampling: Sampling { temperature: number("temperature"), top_p: number("top_p") },
        stop: strings(&entry(how, "stop")),
        is_chat: is_chat(how),
    }
}

fn choices_from(how: &List, generator: &Generator, handles: &mut Handles) -> Result<Choices> {
    Choices::new(generator, &mut handles.tokenizer, &strings(&entry(how, "choices")), is_chat(how))
}

/// For each prompt, the place of its likeliest choice, from 1.
#[extendr]
fn engine_choose(parts: List, ids: List, how: List) -> Robj {
    answer(|| {
        let mut handles = Handles::new(&parts)?;
        let generator = handles.generator()?;
        let choices = choices_from(&how, &generator, &mut handles)?;
        let places = choices.choose(&generator, &mut handles.parts(), &token_lists(&ids))?;
        Ok(integers(places.into_iter().map(|place| place + 1)))
    })
}

#[extendr]
fn engine_begin_generation(parts: List, ids: List, seeds: &[i32], how: List) -> Robj {
    answer(|| {
        let handles = Handles::new(&parts)?;
        let generator = handles.generator()?;
        let seeds: Vec<_> = seeds.iter().map(|&seed| seed as u64).collect();
        let generation =
            Generation::new(&generator, &handles.tokenizer, token_lists(&ids), &seeds, options_from(&how));
        Ok(ExternalPtr::new(Running(Some((generator, generation)))).into())
    })
}

/// The new text of each answer, after one step or after all, or `NULL` if all had ended. A stream is pulled in this
/// way, so that the user's function never runs above Rust's frames.
#[extendr]
fn engine_continue_generation(parts: List, running: Robj, to_the_end: bool) -> Robj {
    answer(|| {
        let mut handles = Handles::new(&parts)?;
        let mut running = pointer::<Running>(running)?;
        let Some((generator, generation)) = running.0.as_mut().filter(|running| !running.1.is_done()) else {
            return Ok(().into());
        };
        generation.step(generator, &mut handles.parts())?;
        while to_the_end && !generation.is_done() {
            generation.step(generator, &mut handles.parts())?;
        }
        Ok(to_r::texts(generation.take_texts().iter().map(String::as_str)).into())
    })
}

/// Frees the cache, which R's collector cannot see.
#[extendr]
fn engine_end_generation(running: Robj) {
    if let Ok(mut running) = pointer::<Running>(running) {
        running.0 = None;
    }
}

extendr_module! {
    mod generation;
    fn engine_model_files;
    fn engine_has_chat_template;
    fn engine_prompt_tokens;
    fn engine_prompt_batches;
    fn engine_choose;
    fn engine_begin_generation;
    fn engine_continue_generation;
    fn engine_end_generation;
}
