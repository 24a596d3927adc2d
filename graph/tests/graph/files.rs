//! GraphDefs, TensorProtos and SavedModels, sound and damaged.

use std::fs;
use std::path::Path;

use prost::Message;
use tensorlift_graph::proto::{GraphDef, TensorProto};
use tensorlift_graph::{DataType, Graph, Literal, Loader, Node, PartialShape, Result, StoredModel};
use tensorlift_ir::{DType, Error, Tensor, Threads};

use crate::sketch::{floats, in_repository, run};

pub const DOUBLING: &str = r#"
# y = x * 2, and a brace in a comment: {
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "two" op: "Const" attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "value" value { tensor { dtype: DT_FLOAT float_val: 2 } } } }
node { name: "y" op: "Mul" input: ["x", "two:0"] attr { key: "T" value { type: DT_FLOAT } } }
node { name: "unused {\"" op: "NoSuchOp" input: "y" }
"#;

fn load(name: &str, contents: impl AsRef<[u8]>) -> Result<StoredModel> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(name), contents).unwrap();
    StoredModel::load(&folder.path().join(name), None)
}

#[track_caller]
fn assert_says(error: impl ToString, parts: &[&str]) {
    let message = error.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

#[test]
fn text_is_read_however_it_was_saved() {
    let windows = format!("\u{feff}{}", DOUBLING.replace('\n', "\r\n"));
    for (name, text) in [("a.pbtxt", DOUBLING), ("a.pb", DOUBLING), ("a.txt", &windows)] {
        let graph = load(name, text).unwrap().graph;
        let [x, y] = ["x", "y:0"].map(|name| graph.find_output(name).unwrap());
        let function = graph.prune(&[x], &[y], &[]).unwrap();
        assert_eq!(run(&function, &[floats(&[1.0, 3.0])]), [floats(&[2.0, 6.0])]);
    }
}

#[test]
fn weights_of_any_size_are_read_whole_and_in_order_on_threads() {
    let weights = [3, 2_200_001, 70_000, 0, 2_100_000]
        .map(|length| floats(&Vec::from_iter((0..length).map(|at| (at + length) as f32))));
    let constant = |(at, value): (usize, &Tensor)| {
        let node = Node::new(format!("w{at}"), "Const", &[]).with("value", value.clone());
        node.with("dtype", DType::F32).to_proto(&Graph::default())
    };
    let node = weights.iter().enumerate().map(constant).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, GraphDef { node, ..GraphDef::default() }.encode_to_vec()).unwrap();
    let for_each = |tasks, work: &(dyn Fn(usize) + Sync)| {
        std::thread::scope(|scope| (0..tasks).for_each(|task| _ = scope.spawn(move || work(task))));
    };
    let read = || {
        let threads = Threads { count: 3, for_each: &for_each };
        StoredModel::load_on(file.path(), None, Loader { threads, ..Loader::PLAIN })
    };
    let graph = read().unwrap().graph;
    assert!(graph.nodes().map(|node| node.literal().unwrap().to_tensor().unwrap()).eq(weights));

    file.as_file().set_len(9 << 20).unwrap();
    assert_says(read().unwrap_err(), &["ends in the middle of a field"]);
}

#[test]
fn a_damaged_weight_is_read_from_a_file_as_from_a_stream() {
    let weight = floats(&Vec::from_iter((0..9000).map(|at| at as f32)));
    let node = Node::new("w", "Const", &[]).with("value", weight).with("dtype", DType::F32);
    let node = vec![node.with("zeal", "more").to_proto(&Graph::default())];
    let sound = GraphDef { node, ..GraphDef::default() }.encode_to_vec();
    let value = |graph: Graph| graph.nodes().next().map(|node| node.literal().cloned());
    // All of the file that is not the weight's numbers, but for what tells its format.
    for at in (1..60).chain(sound.len() - 40..sound.len()) {
        for flipped in [0, 1, 2, 8, 0x10, 0x80] {
            let mut bytes = sound.clone();
            bytes[at] ^= flipped;
            let from_file = load("a.pb", &bytes).ok().and_then(|model| value(model.graph));
            assert_eq!(from_file, Graph::decode(&bytes[..]).ok().and_then(value), "{at} {flipped}");
        }
    }
}

#[test]
fn a_bad_file_is_named_with_its_cause() {
    let deep = "node { attr { value { func ".to_owned() + &"{ attr { value { func ".repeat(50_000);
    let cases: [(&str, &[u8], &str); 14] = [
        ("a.pbtxt", b"node {}\n\n\0", "line 3"),
        ("a.pbtxt", b"node { name: \"x\" }\nnode { nam: 1 }", "line 2"),
        ("a.pbtxt", deep.as_bytes(), "nest over"),
        ("a.pbtxt", b"\xff\xfen\0", "UTF-16"),
        ("a.pbtxt", b"node { name: 'x' } node { name: 'x' }", "two nodes are named 'x'"),
        ("a.pbtxt", b"node { name: 'x' input: '^y' }", "'^y', which does not exist"),
        ("a.pbtxt", b"node { name: 'x' } versions { min_consumer: 99999 }", "version 99999"),
        ("a.pb", b"", "no nodes"),
        ("a.pb", b"\x0a\xff\xff\xff\xff\x07\x0a\x01", "ends in the middle"),
        ("a.pb", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.keras", b"PK\x03\x04", "export("),
        ("a", b"\x89HDF\r\n", "Keras"),
        ("a.bin", b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        ("a.onnx", b"\x08\x07", "ONNX"),
    ];
    for (name, contents, cause) in cases {
        assert_says(load(name, contents).unwrap_err(), &[&format!("{name}: "), cause]);
    }
}

#[test]
fn an_old_placeholder_without_sizes_has_any_shape() {
    let shape = |producer: i32| {
        let node = "node { name: 'x' op: 'Placeholder' attr { key: 'shape' value { shape {} } } }";
        let model = load("a.pbtxt", format!("{node} versions {{ producer: {producer} }}")).unwrap();
        model.graph.nodes().next().unwrap().attr::<&PartialShape>("shape").unwrap().clone()
    };
    assert_eq!([shape(21), shape(22)], [PartialShape(None), PartialShape(Some(Vec::new()))]);
}

fn proto(dtype: DType, sizes: &[usize]) -> TensorProto {
    let tensor_shape = Some((&PartialShape::from(sizes)).into());
    TensorProto { dtype: DataType::from(dtype).code(), tensor_shape, ..TensorProto::default() }
}

#[test]
fn the_last_listed_value_of_a_tensor_repeats() {
    let cases = [
        (TensorProto { float_val: vec![1.0, 2.0], ..proto(DType::F32, &[4]) }, [1., 2., 2., 2.]),
        (TensorProto { int_val: vec![-3], ..proto(DType::I8, &[2, 2]) }, [-3.0; 4]),
        (TensorProto { half_val: vec![0, 0x3c00], ..proto(DType::F16, &[4]) }, [0., 1., 1., 1.]),
        (TensorProto { half_val: vec![0x4000], ..proto(DType::BF16, &[4]) }, [2.0; 4]),
        (TensorProto { bool_val: vec![true; 9], ..proto(DType::Bool, &[4]) }, [1.0; 4]),
        (proto(DType::U64, &[4]), [0.0; 4]),
    ];
    for (proto, expected) in cases {
        let literal = Literal::from_proto(&proto).unwrap();
        assert_eq!(literal.to_tensor().unwrap().to_f64s().unwrap(), expected);
        assert_eq!(Literal::from_proto(&literal.to_proto()).unwrap(), literal);
    }
}

#[test]
fn a_terabyte_constant_fails_only_when_it_is_needed() {
    let literal = Literal::from_proto(&proto(DType::F32, &[1 << 19, 1 << 19])).unwrap();
    assert!(matches!(literal.to_tensor(), Err(Error::TooLarge(_))));
}

pub const CHECKPOINT_FILES: [&str; 2] =
    ["variables/variables.index", "variables/variables.data-00000-of-00001"];

pub fn copy_saved_model(to: &Path) {
    fs::create_dir_all(to.join("variables")).unwrap();
    for file in CHECKPOINT_FILES.iter().chain(&["saved_model.pb"]) {
        fs::copy(in_repository("configs/models/regression").join(file), to.join(file)).unwrap();
    }
}

pub fn all_variables(folder: &Path) -> Result<Vec<Option<Tensor>>> {
    let variables = StoredModel::load(folder, None)?.variables;
    variables.keys().map(|key| variables.read(key)).collect()
}

#[test]
fn a_model_lists_only_the_files_that_it_reads() {
    let folder = tempfile::tempdir().unwrap();
    copy_saved_model(folder.path());
    for stray in ["saved_model.pbtxt", "variables/notes"] {
        fs::write(folder.path().join(stray), "").unwrap();
    }
    let read = ["saved_model.pb", CHECKPOINT_FILES[1], CHECKPOINT_FILES[0]];
    let files = StoredModel::load(folder.path(), None).unwrap().files;
    assert_eq!(files, read.map(|name| folder.path().join(name)));
}

#[test]
fn a_damaged_or_missing_checkpoint_file_is_named() {
    let folder = tempfile::tempdir().unwrap();
    for name in CHECKPOINT_FILES {
        copy_saved_model(folder.path());
        assert!(!all_variables(folder.path()).unwrap().is_empty());
        let path = folder.path().join(name);
        let mut bytes = fs::read(&path).unwrap();
        bytes[1] ^= 1;
        fs::write(&path, bytes).unwrap();
        assert_says(all_variables(folder.path()).unwrap_err(), &[name, "checksum"]);
        fs::remove_file(&path).unwrap();
        assert_says(all_variables(folder.path()).unwrap_err(), &[name, "No such file"]);
    }
}

#[test]
fn a_saved_model_is_found_by_folder_or_file() {
    let top = tempfile::tempdir().unwrap();
    copy_saved_model(&top.path().join("123"));
    let model = StoredModel::load(&top.path().join("123/saved_model.pb"), None).unwrap();
    assert_eq!(model.signatures.keys().collect::<Vec<_>>(), ["serving_default", "train"]);
    assert_says(StoredModel::load(top.path(), None).unwrap_err(), &["there is one in", "123"]);
    let error = StoredModel::load(&top.path().join("123"), Some(&["gpu".into()])).unwrap_err();
    assert_says(error, &["gpu", "serve"]);
}
