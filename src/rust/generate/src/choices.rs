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
        let next = NextToken::new(logits)?;
        let scores_with = |log_probability: &dyn Fn(usize) -> f64| -> Vec<f64> {
            branch.scores.iter().enumerate().map(|(row, score)| score + log_probability(row)).collect()
        };
        if let Some(ended) = groups.remove(&None) {
            let onward: Vec<u32> = groups.keys().flatten().copied().collect();
            improve(best, &scores_with(&|row| self.chance_of_end(&next, row, &onward).ln()), ended[0].choice);
        }
        let mut branches = Vec::new();
        for (token, spellings) in groups {
            let Some(token) = token else { continue };
            let scores = scores_with(&|row| next.log_probability(row, token));
            branches.push(Branch {
                spellings,
                depth: branch.depth + 1,
                scores,
                sequences: branch.sequences.clone(),
            });
        }
        branches.sort_by(|a, b| a.scores.iter().sum::<f64>().total_cmp(&b.scores.iter().sum()));
        Ok(branches)
    }

    /// Without end tokens, an answer ends with any token but those that go `onward` to a longer choice.
    fn chance_of_end(&self, next: &NextToken, row: usize, onward: &[u32]) -> f64 {
        let chance = match self.end_tokens.is_empty() {
            true => 1.0 - next.chance_of_any(row, onward),
            false => next.chance_of_any(row, &self.end_tokens),
        };
        chance.max(0.0)
    }
}

/// The distribution of each row's next token.
struct NextToken<'a> {
    logits: &'a Logits,
    log_sums: Vec<f64>,
}

impl<'a> NextToken<'a> {
    fn new(logits: &'a Logits) -> Result<Self> {
        Ok(Self { logits, log_sums: logits.iter().map(|row| log_sum(row)).collect::<Result<_>>()? })
    }

    fn log_probability(&self, row: usize, token: u32) -> f64 {
        let logit = self.logits[row].get(token as usize);
        logit.map_or(f64::NEG_INFINITY, |&logit| f64::from(logit) - self.log_sums[row])
    }

    fn chance_of_any(&self, row: usize, tokens: &[u32]) -> f64 {
        tokens.iter().map(|&token| self.log_probability(row, token).exp()).sum()
    }
}

fn improve(best: &mut Best, scores: &[f64], choice: usize) {
    for (best, &score) in best.iter_mut().zip(scores) {
        if score > best.0 {
            *best = (score, choice);
        }
    }
}
