//! Which files of a folder are the model, as optimum and onnxruntime-genai write them.

use std::path::{Path, PathBuf};

use engine::{Result, error};

/// The file of that name beside a model's file, else the one a folder up.
pub fn nearby(model: &Path, name: &str) -> Option<PathBuf> {
    let folder = model.parent()?;
    [folder.join(name), folder.join("..").join(name)].into_iter().find(|path| path.is_file())
}

/// The folder's one model, or its encoder and then its merged decoder, as paths from the folder. A folder with no
/// model of its own may keep them in `onnx`.
pub fn model_files(folder: &Path) -> Result<Vec<String>> {
    let mut files = onnx_files(folder, "")?;
    if files.is_empty() && folder.join("onnx").is_dir() {
        files = onnx_files(folder, "onnx/")?;
    }
    let pair = |encoder: &String| {
        let decoder = encoder.replacen("encoder_model", "decoder_model_merged", 1);
        (decoder != *encoder && files.contains(&decoder)).then(|| vec![encoder.clone(), decoder])
    };
    let mut pairs: Vec<Vec<String>> = files.iter().filter_map(pair).collect();
    match (files.len(), pairs.len()) {
        (0, _) => Err(error!(File, "the folder `{}` has no `.onnx` file", folder.display())
            .hint("Export the model as ONNX, or name its file inside the folder.")),
        (1, _) => Ok(files),
        (_, 1) => Ok(pairs.remove(0)),
        _ => Err(error!(
            File,
            "the folder `{}` has several models: `{}`",
            folder.display(),
            files.join("`, `")
        )
        .hint("Name one file, or an encoder and its merged decoder.")),
    }
}

/// Hidden files are left out, such as the `._model.onnx` that macOS leaves on other systems' disks.
fn onnx_files(folder: &Path, inside: &str) -> Result<Vec<String>> {
    let entries = std::fs::read_dir(folder.join(inside))
        .map_err(|cause| error!(File, "cannot read the folder `{}`: {cause}", folder.display()))?;
    let mut files: Vec<String> = entries
        .flatten()
        .filter(|entry| !entry.path().is_dir())
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .filter(|name| !name.starts_with('.') && name.to_lowercase().ends_with(".onnx"))
        .map(|name| format!("{inside}{name}"))
        .collect();
    files.sort();
    Ok(files)
}
