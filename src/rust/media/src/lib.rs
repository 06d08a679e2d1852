//! What comes before a model: texts to tokens, and images and sound to numbers. It knows neither R nor the engine.
//!
//! Each function takes one text or one file and starts no thread, so the caller shares out the work.

pub mod audio;
pub mod image;
pub mod text;

/// Messages read on from the name of the file or the text, which the caller knows.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
