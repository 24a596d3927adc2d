//! Weights that a load packs as it reads them.

use prost::Message;
use tensorlift_backend::Isa;
use tensorlift_graph::Output;
use tensorlift_ir::Type;
use tensorlift_runtime::{DType, Engine, Model, Tensor};

use crate::sketch::{Sketch, engine, fetch, integers};

/// Numbers that differ from those at any nearby position.
fn varied(dtype: DType, shape: &[usize]) -> Tensor {
    let values =
        (0..shape.iter().product()).map(|at: usize| (at * 7919 % 1009) as f32 / 99.0 - 5.0);
    match dtype {
        DType::F32 => Tensor::from_slice(shape, &Vec::from_iter(values)),
        _ => Tensor::from_slice(shape, &Vec::from_iter(values.map(f64::from))),
    }
    .unwrap()
}

fn loaded(sketch: &Sketch, engine: &std::sync::Arc<Engine>) -> Model {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, sketch.to_proto().encode_to_vec()).unwrap();
    let model = Model::load(engine, file.path()).unwrap();
    // Nothing may depend on the file after the load.
    file.as_file().set_len(0).unwrap();
    model
}

fn prepared_bytes(engine: &Engine) -> u64 {
    engine.statistics().per_cluster.iter().map(|cluster| cluster.weight_bytes).sum()
}

type Reader = fn(&mut Sketch, Output, Output);

const PRODUCT: Reader = |s, x, w| _ = s.op("y", "MatMul", &[x, w]);
const TRANSPOSED: Reader = |s, x, w| {
    let y = s.op("y", "MatMul", &[x, w]);
    *s.node(y) = s.node(y).clone().with("transpose_b", true);
};
const RESHAPED: Reader = |s, x, w| {
    let shape = s.constant(integers(&[1, 96, -1]));
    let w = s.op("matrix", "Reshape", &[w, shape]);
    s.op("y", "BatchMatMulV2", &[x, w]);
};
const EINSUM: Reader = |s, x, w| {
    let y = s.op("y", "Einsum", &[x, w]);
    *s.node(y) = s.node(y).clone().with("N", 2).with("equation", "abcd,cde->abe");
};
const CONVOLUTION: Reader = |s, x, w| {
    let y = s.op("y", "Conv2D", &[x, w]);
    *s.node(y) = s.node(y).clone().with("strides", vec![1i64; 4]).with("padding", "SAME");
};
const SHARED: Reader = |s, x, w| {
    let product = s.op("product", "MatMul", &[x, w]);
    s.op("y", "Add", &[product, w]);
};

fn sketch(reader: Reader, weight: &Tensor) -> Sketch {
    let mut s = Sketch::default();
    let (x, w) = (s.input("x", weight.dtype()), s.constant(weight.clone()));
    let w = s.op("w", "Identity", &[w]);
    reader(&mut s, x, w);
    s
}

#[test]
fn a_weight_that_only_products_read_is_held_once_and_gives_the_same_bits() {
    use DType::{F32, F64};
    let cases: [(_, _, &[usize], &[usize], _); _] = [
        (PRODUCT, F32, &[1, 100], &[100, 128], true),
        (PRODUCT, F32, &[5, 1100], &[1100, 1001], true),
        (PRODUCT, F64, &[7, 130], &[130, 67], true),
        // K is split: evenly, and with a rest.
        (PRODUCT, F32, &[2, 8192], &[8192, 64], true),
        (PRODUCT, F32, &[1, 8300], &[8300, 259], true),
        (RESHAPED, F32, &[2, 3, 96], &[96, 4, 25], true),
        (EINSUM, F32, &[2, 3, 4, 25], &[4, 25, 96], true),
        (CONVOLUTION, F32, &[1, 9, 9, 100], &[1, 1, 100, 90], true),
        (CONVOLUTION, F32, &[1, 9, 9, 8], &[5, 5, 8, 48], true),
        (CONVOLUTION, F32, &[1, 9, 9, 32], &[3, 3, 32, 32], false),
        (PRODUCT, F32, &[3, 9000], &[9000, 1], false),
        (TRANSPOSED, F32, &[3, 128], &[100, 128], false),
        (SHARED, F32, &[100, 100], &[100, 100], false),
    ];
    for isa in Isa::available() {
        for (reader, dtype, x, w, is_packed) in cases {
            let (inputs, weight) = ([("x", varied(dtype, x))], varied(dtype, w));
            let (sketch, case) = (sketch(reader, &weight), (isa, Type::new(dtype, w)));
            let [own, other] = [(); 2].map(|()| engine(&[("compile.isa", &isa.to_string())]));
            let model = loaded(&sketch, &own);
            let wanted = fetch(&sketch.model(&other), &inputs, "y");
            assert_eq!(fetch(&model, &inputs, "y"), wanted, "{case:?}");
            assert!(
                !is_packed || (prepared_bytes(&own) == 0 && prepared_bytes(&other) > 0),
                "{case:?}"
            );

            let held = fetch(&model, &[], "constant1");
            assert_eq!(held.is_only_packed(), is_packed, "{case:?}");
            assert_eq!(held, weight, "{case:?}");
        }
    }
}

#[test]
fn a_weight_in_panels_that_no_product_wants_still_gives_the_same_bits() {
    let (inputs, weight) =
        ([("x", varied(DType::F32, &[4, 100]))], varied(DType::F32, &[100, 131]));
    let sketch = sketch(PRODUCT, &weight);
    let narrow = engine(&[("compile.disabled_passes", "vectorize")]);
    let held = fetch(&loaded(&sketch, &narrow), &[], "constant1");
    assert!(held.is_only_packed());

    let [found, wanted] = [held, weight]
        .map(|weight| fetch(&self::sketch(PRODUCT, &weight).model(&engine(&[])), &inputs, "y"));
    assert_eq!(found, wanted);
}

#[test]
fn a_write_to_a_packed_weight_leaves_no_stale_panels() {
    let mut weight = varied(DType::F32, &[100, 131]);
    let engine = engine(&[]);
    let mut held = fetch(&loaded(&sketch(PRODUCT, &weight), &engine), &[], "constant1");
    assert!(held.is_only_packed());
    for tensor in [&mut held, &mut weight] {
        tensor.bytes_mut().unwrap()[..400].fill(0);
    }
    let inputs = [("x", varied(DType::F32, &[4, 100]))];
    let [found, wanted] =
        [held, weight].map(|weight| fetch(&sketch(PRODUCT, &weight).model(&engine), &inputs, "y"));
    assert_eq!(found, wanted);
}
