//! Tells what kind of model a path holds, and loads it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};

use super::{Assets, Loader, Variables, frozen, saved_model, text};
use crate::limits::{MAX_FILE_BYTES, MAX_TEXT_BYTES};
use crate::{DataType, Error, Function, Graph, Literal, PartialShape, Result};

const SAVED_MODEL_FILES: [&str; 2] = ["saved_model.pb", "saved_model.pbtxt"];

/// The contents of a GraphDef file or a SavedModel folder.
#[derive(Debug, Default)]
pub struct StoredModel {
    /// The files that it is read from: the graph's, the checkpoint's, and then the assets.
    pub files: Vec<PathBuf>,
    /// The files that its ops may read.
    pub assets: Assets,
    /// All nodes.
    pub graph: Graph,
    /// The signatures by name. A GraphDef has none.
    pub signatures: BTreeMap<String, Signature>,
    /// The values that variables start with.
    pub variables: Variables,
    /// What to run once and in order, after variables get their saved values. Parts that cannot run
    /// are left out, and [`Variables::check_available`] refuses what depends on them.
    pub init: Vec<Function>,
}

/// The names under which a SavedModel offers a computation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Signature {
    /// What to feed.
    pub inputs: BTreeMap<String, TensorInfo>,
    /// What to fetch.
    pub outputs: BTreeMap<String, TensorInfo>,
    /// The values of the inputs that may be left out.
    pub defaults: BTreeMap<String, Literal>,
    /// Which of TensorFlow Serving's calls it is meant for, if it says.
    pub method: String,
}

/// One input or output of a signature.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorInfo {
    /// Its name in the graph, as `node:port`. It is empty for a sparse or ragged tensor.
    pub name: String,
    /// Its type.
    pub data_type: DataType,
    /// What is declared of its shape.
    pub shape: PartialShape,
}

impl StoredModel {
    /// Loads a binary or text GraphDef, or a SavedModel by its folder or its main file.
    ///
    /// `tags` choose a graph of a SavedModel. The default is the only one, that for `serve`, or
    /// else the one without tags.
    pub fn load(path: &Path, tags: Option<&[String]>) -> Result<Self> {
        Self::load_on(path, tags, Loader::PLAIN)
    }

    /// As [`load`](Self::load), with a loader for the weights of a frozen graph.
    pub fn load_on(path: &Path, tags: Option<&[String]>, loader: Loader) -> Result<Self> {
        let main_file = match path.file_name().and_then(|name| name.to_str()) {
            _ if path.is_dir() => {
                let found =
                    SAVED_MODEL_FILES.iter().map(|name| path.join(name)).find(|x| x.exists());
                found.ok_or_else(|| Error::file(path, describe_folder(path)))?
            }
            Some(name) if SAVED_MODEL_FILES.contains(&name) => path.into(),
            _ => return Self::load_graph(path, loader).map_err(|error| Error::file(path, error)),
        };
        let blame = |error: &dyn ToString| Error::file(&main_file, error.to_string());
        let mut bytes = Vec::new();
        File::open(&main_file)
            .and_then(|file| {
                open_message(&file, &main_file, "tensorflow.SavedModel")?.0.read_to_end(&mut bytes)
            })
            .map_err(|error| blame(&error))?;
        let mut model =
            saved_model::load(bytes.into(), tags, &main_file).map_err(|error| match error {
                Error::File { .. } => error,
                _ => blame(&error),
            })?;
        model.files.insert(0, main_file);
        Ok(model)
    }

    fn load_graph(path: &Path, loader: Loader) -> io::Result<Self> {
        let file = File::open(path)?;
        let graph = match open_message(&file, path, "tensorflow.GraphDef")? {
            (_, true) => frozen::load(&file, loader),
            (reader, false) => Graph::decode(reader).map_err(io::Error::other),
        };
        match graph? {
            graph if graph.is_empty() => Err(io::Error::other("not a GraphDef: it has no nodes")),
            graph => Ok(Self { files: vec![path.into()], graph, ..Self::default() }),
        }
    }
}

/// The binary form of the message in a binary or text file, and whether it can be read at any offset
/// of that file, unlike one of a pipe.
fn open_message<'a>(
    file: &'a File,
    path: &Path,
    type_name: &str,
) -> io::Result<(Box<dyn BufRead + 'a>, bool)> {
    let mut start = Vec::new();
    file.take(4096).read_to_end(&mut start)?;
    if let Some(advice) = foreign_format(path, &start) {
        return Err(io::Error::other(advice));
    }
    let is_text = text::is_text(&start);
    let limit = if is_text { MAX_TEXT_BYTES } else { MAX_FILE_BYTES };
    if file.metadata()?.len() > limit {
        return Err(io::Error::other(format!("the file is over the limit of {limit} bytes")));
    }
    let whole = Cursor::new(start).chain(file).take(limit);
    if !is_text {
        return Ok((Box::new(BufReader::new(whole)), file.metadata()?.is_file()));
    }
    let binary = text::to_binary(type_name, &io::read_to_string(whole)?);
    Ok((Box::new(Cursor::new(binary.map_err(io::Error::other)?)), false))
}

/// What a file that people mistake for a TensorFlow graph is, and what to do about it.
fn foreign_format(path: &Path, start: &[u8]) -> Option<&'static str> {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    Some(match (extension.to_str().unwrap_or_default(), start) {
        _ if start.starts_with(b"version https://git-lfs") => {
            "this is a Git LFS pointer, not the model; fetch the model with `git lfs pull`"
        }
        ("keras" | "h5" | "hdf5", _) | (_, [0x89, b'H', b'D', b'F', ..]) => {
            "this is a Keras model; make a SavedModel of it with \
             `keras.saving.load_model(FILE).export(FOLDER)`"
        }
        ("tflite", _) | (_, [_, _, _, _, b'T', b'F', b'L', b'3', ..]) => {
            "this is a TensorFlow Lite model; use the SavedModel that it was converted from"
        }
        ("onnx", _) => {
            "this is an ONNX model; use the SavedModel that it was converted from, or make one \
             with a converter such as onnx2tf"
        }
        ("meta" | "index" | "ckpt", _) => {
            "this is part of a checkpoint; restore it in TensorFlow and export a SavedModel"
        }
        (_, [b'P', b'K', 3, 4, ..] | [0x1f, 0x8b, ..]) => "this is an archive; unpack it first",
        (_, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) => "this is UTF-16 text; save it as UTF-8",
        _ => return None,
    })
}

fn describe_folder(folder: &Path) -> String {
    let inner = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let hint = inner.filter(|inner| inner.join(SAVED_MODEL_FILES[0]).exists()).max();
    let hint = hint.map(|inner| format!("; there is one in {}", inner.display()));
    format!("not a SavedModel: the folder has no saved_model.pb{}", hint.unwrap_or_default())
}
