//! The likeliest of some given answers. It searches the tree of their tokens, so what they share is read once.

use std::collections::BTreeMap;

use engine::{Result, ensure, error};
use media::text::Tokenizer;

use crate::decoder::{Logits, Sequences};
use crate::prompt::encode;
use crate::sample::log_sum;
use crate::{Generator, Parts};

/// One way to write a choice.
struct Spelling {
    choice: usize,
    tokens: Vec<u32>,
}

pub struct Choices {
    spellings: Vec<Spelling>,
    /// The tokens that close a whole answer. It is empty where a choice only continues a text, which may go on.
    end_tokens: Vec<u32>,
}

/// The spellings that start with the same `depth` tokens.
struct Branch<'a> {
    spellings: Vec<&'a Spelling>,
    depth: usize,
    /// For each prompt, the log-probability of those tokens.
    scores: Vec<f64>,
    /// They have read all but the last of those tokens.
    sequences: Sequences,
}

/// For each prompt, the log-probability of the likeliest choice so far, and that choice.
type Best = Vec<(f64, usize)>;

impl Choices {
    pub fn new(
        generator: &Generator,
        tokenizer: &mut Tokenizer,
        choices: &[String],
        is_chat: bool,
    ) -> Result<Self> {
        let continues = !is_chat && !generator.has_encoder();
        let mut spellings: Vec<Spelling> = Vec::new();
        for (choice, text) in choices.iter().enumerate() {
            let tokens = encode(tokenizer, text, false, None)?;
            ensure!(!tokens.is_empty(), Input, "choice {} has no tokens", choice + 1);
            if let Some(twin) = spellings.iter().find(|other| other.tokens == tokens) {
                return Err(error!(
                    Input,
                    "the model reads the choices `{}` and `{text}` alike", choices[twin.choice]
                )
                .hint("Word them otherwise."));
            }
            spellings.push(Spelling { choice, tokens });
        }
        if !continues {
            return Ok(Self { spellings, end_tokens: generator.end_tokens(tokenizer) });
        }
        // A word that continues a text comes after a space.
        for (choice, text) in choices.iter().enumerate() {
            let tokens = encode(tokenizer, &format!(" {text}"), false, None)?;
            if !text.starts_with(char::is_whitespace) && spellings.iter().all(|other| other.tokens != tokens)
            {
                spellings.push(Spelling { choice, tokens });
            }
        }
        Ok(Self { spellings, end_tokens: Vec::new() })
    }

    /// The tokens of the longest.
    pub fn max_tokens(&self) -> usize {
        self.spellings.iter().map(|spelling| spelling.tokens.len()).max().unwrap_or(0)
    }

    /// For each prompt of one of the generator's batches, the place of its likeliest choice.
    pub fn choose(
        &self,
        generator: &Generator,
        parts: &mut Parts,
        prompts: &[Vec<u32>],
    ) -> Result<Vec<usize>> {
        let prompt = prompts.iter().map(Vec::len).max().unwrap_or(0);
        let needed = self.max_tokens();
        let context = generator.settings.context.unwrap_or(usize::MAX);
        ensure!(
            needed <= generator.room_after(prompt),
            Input,
            "a prompt of {prompt} tokens leaves no room for a choice of {needed} in the model's context of {context}"
        );
        let mut best = vec![(f64::NEG_INFINITY, 0); prompts.len()];
        let (sequences, logits) = Sequences::start(generator, parts, prompts)?;
        let root = Branch {
            spellings: self.spellings.iter().collect(),
            depth: 0,
            scores: vec![0.0; prompts.len()],
            sequences,
        };
        let mut open = self.split(root, &logits, &mut best)?;
        while let Some(mut branch) = open.pop() {
            // More tokens only make an answer less likely.
            if branch.scores.iter().zip(&best).all(|(score, best)| *score <= best.0) {
                continue;
            }
            if self.end_tokens.is_empty() && branch.spellings.iter().all(|it| it.tokens.len() == branch.depth)
            {
                improve(&mut best, &branch.scores, branch.spellings[0].choice);
                continue;
            }
            let token = branch.spellings[0].tokens[branch.depth - 1];
            let logits = branch.sequences.push(generator, parts, &vec![token; prompts.len()])?;
            open.extend(self.split(branch, &logits, &mut best)?);
        }
        Ok(best.into_iter().map(|(_, choice)| choice).collect())
    }

    /// Scores the spelling that ends at a branch, if any, and gives the branches that go on, the likeliest last.
    fn split<'a>(&self, branch: Branch<'a>, logits: &Logits, best: &mut Best) -> Result<Vec<Branch<'a>>> {
        let mut groups: BTreeMap<Option<u32>, Vec<&Spelling>> = BTreeMap::new();
        for spelling in &branch.spellings {
            groups.entry(spelling.tokens.get(branch.depth).copied()).or_default().push(spelling);
        }
        let sums = logits.iter().map(|row| log_sum(row)).collect::<Result<Vec<_>>>()?;
        let log_probability = |row: usize, token: u32| {
            logits[row].get(token as usize).map_or(f64::NEG_INFINITY, |&logit| f64::from(logit) - sums[row])
        };
        let scores_with = |next: &dyn Fn(usize) -> f64| -> Vec<f64> {
            branch.scores.iter().enumerate().map(|(row, score)| score + next(row)).collect()
        };
        let share = |row: usize, tokens: &[u32]| {
            tokens.iter().map(|&token| log_probability(row, token).exp()).sum::<f64>()
        };

        if let Some(ended) = groups.remove(&None) {
            let onward: Vec<u32> = groups.keys().flatten().copied().collect();
            let ends = |row| {
                if self.end_tokens.is_empty() {
                    1.0 - share(row, &onward)
                } else {
                    share(row, &self.end_tokens)
                }
            };
            improve(best, &scores_with(&|row| ends(row).max(0.0).ln()), ended[0].choice);
        }
        let longer = |(token, spellings): (Option<u32>, Vec<&'a Spelling>)| {
            let token = token?;
            let scores = scores_with(&|row| log_probability(row, token));
            Some(Branch { spellings, depth: branch.depth + 1, scores, sequences: branch.sequences.clone() })
        };
        let mut branches: Vec<Branch> = groups.into_iter().filter_map(longer).collect();
        branches.sort_by(|a, b| a.scores.iter().sum::<f64>().total_cmp(&b.scores.iter().sum()));
        Ok(branches)
    }
}

fn improve(best: &mut Best, scores: &[f64], choice: usize) {
    for (best, &score) in best.iter_mut().zip(scores) {
        if score > best.0 {
            *best = (score, choice);
        }
    }
}
