//! What each input and output of a language model is for. The names are those that its exporters give.

use engine::graph::{Dim, Graph, Port, Spec};
use engine::tensor::DType;
use engine::{Error, Result, error};

use crate::Settings;

/// An input that a step makes anew.
pub struct Input {
    pub name: String,
    pub dtype: DType,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Tokens,
    Mask,
    Positions,
    /// The new tokens' places in the cache, once for all sequences.
    CachePositions,
    /// A merged decoder has one branch for the first step and one for the others.
    HasCache,
    EncoderStates,
    EncoderMask,
    Spectrogram,
}

/// The keys or the values of one layer: batch x heads x tokens x head size.
pub struct Cache {
    pub past: String,
    pub present: String,
    pub dtype: DType,
    pub heads: usize,
    pub head_size: usize,
    /// It is of the encoder's states, and only the first step computes it.
    pub is_cross: bool,
}

/// Where a batch's shorter prompts are filled up.
#[derive(Clone, Copy, PartialEq)]
pub enum Padding {
    /// All sequences end at one place. The mask hides the filling, and the positions skip it.
    Left,
    /// The mask tells only each sequence's length, and a new token goes straight after its sequence.
    Right,
    /// Filling would change the answer, so only prompts of one length share a batch.
    None,
}

pub struct EncoderPorts {
    pub inputs: Vec<Input>,
    pub states: String,
}

pub struct Ports {
    pub encoder: Option<EncoderPorts>,
    pub inputs: Vec<Input>,
    pub caches: Vec<Cache>,
    pub logits: String,
    /// Of the prompts, which the encoder reads if there is one.
    pub padding: Padding,
    /// Whether each prompt must run alone.
    pub runs_alone: bool,
}

impl Ports {
    pub fn new(encoder: Option<&Graph>, decoder: &Graph, settings: &Settings) -> Result<Self> {
        let (past, others): (Vec<&Port>, Vec<&Port>) =
            decoder.inputs.iter().partition(|port| port.name.starts_with("past"));
        let logits = check_is_decoder(decoder, &past)?;
        let inputs = others.into_iter().map(|port| input(port, "decoder")).collect::<Result<Vec<_>>>()?;
        check_encoder(encoder.is_some(), &inputs, settings)?;
        let encoder_ports = encoder.map(encoder_ports).transpose()?;
        let padding = match &encoder_ports {
            Some(encoder) if has(&encoder.inputs, Role::Mask) && has(&inputs, Role::EncoderMask) => {
                Padding::Right
            }
            Some(_) => Padding::None,
            None => decoder_padding(decoder, &inputs, logits),
        };
        Ok(Self {
            encoder: encoder_ports,
            inputs,
            caches: past.into_iter().map(|port| cache(port, decoder, settings)).collect::<Result<_>>()?,
            logits: logits.name.clone(),
            padding,
            runs_alone: encoder.is_some_and(runs_alone) || runs_alone(decoder),
        })
    }
}

pub fn takes_sound(encoder: &Graph) -> bool {
    encoder.inputs.iter().any(|port| port.name == "input_features")
}

fn has(inputs: &[Input], role: Role) -> bool {
    inputs.iter().any(|input| input.role == role)
}

fn size(port: &Port, axis: usize) -> Option<usize> {
    port.spec.dims()?.get(axis)?.fixed()
}

fn runs_alone(graph: &Graph) -> bool {
    let is_fixed =
        |port: &Port| matches!(port.name.as_str(), "input_ids" | "input_features") && size(port, 0).is_some();
    graph.inputs.iter().any(is_fixed) || graph.quantizes_dynamically()
}

/// It gives the port of the logits.
fn check_is_decoder<'a>(graph: &'a Graph, past: &[&Port]) -> Result<&'a Port> {
    let refuse = |lack: &str| {
        error!(Input, "the model is not a text decoder with a cache: it has no {lack}").hint(
            "Export it with optimum's task `text-generation-with-past` or `text2text-generation-with-past`, or \
             with onnxruntime-genai's builder.",
        )
    };
    if graph.inputs.iter().all(|port| port.name != "input_ids") {
        return Err(refuse("input `input_ids`"));
    }
    let logits =
        graph.outputs.iter().find(|port| port.name == "logits").ok_or_else(|| refuse("output `logits`"))?;
    if past.is_empty() { Err(refuse("inputs `past_key_values`")) } else { Ok(logits) }
}

fn check_encoder(has_encoder: bool, inputs: &[Input], settings: &Settings) -> Result<()> {
    match (has_encoder, has(inputs, Role::EncoderStates)) {
        (false, true) => {
            Err(error!(Input, "the decoder needs its encoder").hint("Load their folder, or both files."))
        }
        (true, false) => {
            Err(error!(Input, "the decoder takes no `encoder_hidden_states`").hint("Load it alone."))
        }
        (true, true) if settings.decoder_prompt.is_empty() => {
            Err(error!(File, "no file beside the model gives its `decoder_start_token_id`")
                .hint("Put its `generation_config.json` there, and load it again."))
        }
        _ => Ok(()),
    }
}

fn unfed(port: &Port, graph: &str) -> Error {
    error!(
        Input,
        "a prompt gives no value for the {graph}'s input `{}`, which takes {}", port.name, port.spec
    )
}

fn input(port: &Port, graph: &str) -> Result<Input> {
    let role = match port.name.as_str() {
        "input_ids" => Role::Tokens,
        "attention_mask" | "decoder_attention_mask" => Role::Mask,
        "input_features" if graph == "encoder" => Role::Spectrogram,
        "position_ids" => Role::Positions,
        "cache_position" => Role::CachePositions,
        "use_cache_branch" => Role::HasCache,
        "encoder_hidden_states" => Role::EncoderStates,
        "encoder_attention_mask" => Role::EncoderMask,
        _ => return Err(unfed(port, graph)),
    };
    let Spec::Tensor { dtype, .. } = port.spec else { return Err(unfed(port, graph)) };
    Ok(Input { name: port.name.clone(), dtype, role })
}

fn encoder_ports(graph: &Graph) -> Result<EncoderPorts> {
    let fed = |port| match input(port, "encoder")? {
        input if matches!(input.role, Role::Tokens | Role::Mask) && !takes_sound(graph) => Ok(input),
        input if input.role == Role::Spectrogram => Ok(input),
        _ => Err(unfed(port, "encoder")),
    };
    let states = graph.outputs.first().ok_or_else(|| error!(Model, "the encoder has no output"))?;
    Ok(EncoderPorts {
        inputs: graph.inputs.iter().map(fed).collect::<Result<_>>()?,
        states: states.name.clone(),
    })
}

fn decoder_padding(graph: &Graph, inputs: &[Input], logits: &Port) -> Padding {
    let counts_lengths = graph.all_nodes().iter().any(|node| node.origin.op == "GroupQueryAttention");
    // Some exports give only the last row of logits, which is a short prompt's filling.
    let gives_all_rows = logits.spec.dims().is_none_or(|dims| matches!(dims, [_, Dim::Free(_), _]));
    match (has(inputs, Role::Mask), counts_lengths) {
        (true, true) if gives_all_rows => Padding::Right,
        (true, false) if has(inputs, Role::Positions) => Padding::Left,
        _ => Padding::None,
    }
}

fn cache(port: &Port, graph: &Graph, settings: &Settings) -> Result<Cache> {
    let name = &port.name;
    let dtype = match &port.spec {
        Spec::Tensor { dtype, shape: Some(dims) } if matches!(dims[..], [_, _, Dim::Free(_), _]) => *dtype,
        spec => {
            return Err(error!(
                Unsupported,
                "the cache `{name}` is {spec}, not batch x heads x any length x size"
            ));
        }
    };
    let spellings = [name.replacen("past_key_values", "present", 1), name.replacen("past", "present", 1)];
    let present = spellings.into_iter().find(|name| graph.outputs.iter().any(|port| port.name == *name));
    let unsized_cache = || {
        error!(File, "neither the graph nor a file beside it gives the heads and head size of `{name}`")
            .hint("Put its `genai_config.json` or `config.json` there, and load it again.")
    };
    Ok(Cache {
        past: name.clone(),
        present: present.ok_or_else(|| {
            error!(Input, "the decoder has no `present` output for `{name}`").hint("Use the merged decoder.")
        })?,
        dtype,
        heads: size(port, 1).or(settings.cache_heads).ok_or_else(unsized_cache)?,
        head_size: size(port, 3).or(settings.head_size).ok_or_else(unsized_cache)?,
        is_cross: name.contains(".encoder."),
    })
}
