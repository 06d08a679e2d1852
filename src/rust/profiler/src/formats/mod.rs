//! Traces as files: Chrome's JSON and StarPU's records both ways, and the profiles of other programs.

mod chrome;
mod draft;
mod events;
mod fields;
mod onnxruntime;
mod perf_log;
mod records;
mod scan;
mod slices;
mod starpu;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use engine::{Error, Result, error};

use crate::Trace;

const TASKS: &str = "tasks.rec";
const COMMS: &str = "comms.rec";
const KNOWN: &str =
    "A trace is Chrome's JSON, an onnxruntime profile, a perf log, or a folder with StarPU's `tasks.rec`.";

pub fn write_chrome(trace: &Trace, path: &Path) -> Result<()> {
    write_file(path, &|out| chrome::write(trace, out))
}

pub fn write_starpu(trace: &Trace, folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder).map_err(|cause| unwritable(folder, cause))?;
    write_file(&folder.join(TASKS), &|out| starpu::write_tasks(trace, out))?;
    write_file(&folder.join(COMMS), &|out| starpu::write_comms(trace, out))
}

/// The format is told by the content. What is wrong but can be passed over is in the trace's `warnings`.
pub fn read(path: &Path) -> Result<Trace> {
    let tasks = match path.file_name() {
        _ if path.is_dir() => path.join(TASKS),
        Some(name) if name == COMMS => path.with_file_name(TASKS),
        _ => path.into(),
    };
    let path = tasks.as_path();
    let mut warnings = Vec::new();
    let text = read_text(path, &mut warnings)?;
    let mut trace = if perf_log::is_one(&text) {
        perf_log::read(&text).map_err(|error| in_file(path, error))?
    } else if events::are_in(&text) {
        read_json(&text).map_err(|error| in_file(path, error))?
    } else if starpu::are_tasks(&text) {
        let mut reader = starpu::Reader::new(&text).map_err(|error| in_file(path, error))?;
        let comms = path.with_file_name(COMMS);
        if comms.exists() {
            reader.add_comms(&read_text(&comms, &mut warnings)?).map_err(|error| in_file(&comms, error))?;
        } else {
            warnings.push(format!("there is no `{COMMS}` beside the tasks, so no transfer is known"));
        }
        reader.finish().map_err(|error| in_file(path, error))?
    } else {
        let what = match text.trim_start() {
            "" => "is empty",
            text if text.starts_with("\u{1f}\u{fffd}") => "is compressed with gzip",
            _ => "is not a trace",
        };
        return Err(error!(File, "`{}` {what}", path.display()).hint(KNOWN));
    };
    trace.about.warnings.extend(warnings);
    Ok(trace)
}

fn read_json(text: &str) -> Result<Trace> {
    let mut own = None;
    let mut foreign = slices::Slices::default();
    let is_cut = events::read(text, &mut |item| match (item, &mut own) {
        (events::Item::OtherData(data), own) => chrome::Reader::new(&data).map(|reader| *own = reader),
        (events::Item::Event(event), Some(own)) => own.add(&event),
        (events::Item::Event(event), None) => foreign.add(event),
    })?;
    // A tool that rewrote our file may have moved the header behind the events.
    if let Some(own) = own.as_mut().filter(|_| !foreign.is_empty()) {
        events::read(text, &mut |item| {
            if let events::Item::Event(event) = item { own.add(&event) } else { Ok(()) }
        })?;
    }
    let unpaired = foreign.unpaired();
    let mut draft = match own {
        Some(own) => own.draft,
        None if foreign.is_empty() => return Err(error!(File, "this JSON has no timed events").hint(KNOWN)),
        None if onnxruntime::wrote(&foreign) => onnxruntime::draft(foreign)?,
        None => foreign.draft(),
    };
    if is_cut {
        draft.warn("the file is cut short, and was read up to its last whole event");
    } else if let Some(event) = unpaired {
        draft.warn(format!("slices that only begin or only end are left out, first event {event}"));
    }
    draft.finish()
}

/// UTF-8, or what a byte-order mark says.
fn read_text(path: &Path, warnings: &mut Vec<String>) -> Result<String> {
    let unreadable = |cause| error!(File, "cannot read `{}`: {cause}", path.display()).hint(KNOWN);
    let bytes = std::fs::read(path).map_err(unreadable)?;
    let (text, encoding, is_lossy) = encoding_rs::UTF_8.decode(&bytes);
    if is_lossy {
        warnings.push(format!("bytes that are not {} were replaced", encoding.name()));
    }
    Ok(text.into_owned())
}

fn write_file(path: &Path, write: &dyn Fn(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let written = File::create(path).map(BufWriter::new).and_then(|mut out| write(&mut out).and(out.flush()));
    written.map_err(|cause| unwritable(path, cause))
}

fn unwritable(path: &Path, cause: io::Error) -> Error {
    error!(File, "cannot write `{}`: {cause}", path.display())
        .hint("Chrome's JSON is a file and StarPU's records are a folder, in a place that can be written.")
}

fn in_file(path: &Path, error: Error) -> Error {
    error.at(format_args!("`{}`", path.display()))
}
