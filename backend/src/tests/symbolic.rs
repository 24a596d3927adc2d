//! One module runs many sizes, with the interpreter's results and the bits of exact code.

use std::sync::Arc;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tensorlift_ir::{
    BinaryOp, Builder, DType, Op, Padding, Param, Program, ReduceOp, Result, RunError, ScalarOp,
    Size, SizeTable, Symbols, Tensor, Type, UnaryOp, Value, evaluate_op, sizes,
};

use super::properties::{config, reloaded, run, seeds};
use super::{assert_close, guarded, random, replay, tested_isas};
use crate::passes::Config;
use crate::{Interpreter, Module};

/// Primes, and both sides of the edges of vectors and tiles.
const VALUES: [usize; 22] =
    [2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 15, 16, 17, 23, 24, 31, 32, 33, 47, 64, 65, 131];

/// `program` as it would have been built for these values of its symbols.
fn specialised(program: &Program, values: &[usize]) -> Program {
    let fix = |size: Size| {
        let mut table = SizeTable::default();
        let size = table.add(size);
        Size::from(table.evaluate(values).unwrap().get(size))
    };
    let fix_all = |sizes: &mut [Size]| sizes.iter_mut().for_each(|size| *size = fix(*size));
    let fix_padding = |it: &mut Padding| (it.low, it.high) = (fix(it.low), fix(it.high));
    let (mut b, mut new) = (Builder::new(), Vec::<Value>::new());
    let param = |param: &Param| b.param(Param { ty: param.ty.map(fix), ..*param }).unwrap();
    let params: Vec<_> = program.params().iter().map(param).collect();
    for instr in program.instrs() {
        let mut op = instr.op.clone();
        match &mut op {
            &mut Op::Param(index) => {
                new.push(params[index]);
                continue;
            }
            Op::Sizes(ty, sizes) => {
                op = Op::integers(ty.clone(), sizes.iter().map(|&x| fix(x)).collect()).unwrap()
            }
            Op::Iota(size) | Op::TopKIndices(size) => *size = fix(*size),
            Op::Reshape(sizes)
            | Op::Broadcast(sizes)
            | Op::DynamicSlice(sizes)
            | Op::Library(_, sizes) => fix_all(sizes),
            Op::Slice { starts, sizes, .. } => {
                [starts, sizes].into_iter().for_each(|it| fix_all(it))
            }
            Op::Pad(paddings) => paddings.iter_mut().for_each(fix_padding),
            Op::Conv(axes) => axes.iter_mut().for_each(|axis| fix_padding(&mut axis.padding)),
            Op::If { then: a, otherwise: b } | Op::While { condition: a, body: b } => {
                [a, b].into_iter().for_each(|it| *it = Arc::new(specialised(it, values)));
            }
            _ => {}
        }
        let operands: Vec<_> = instr.operands.iter().map(|x| new[x.index()]).collect();
        new.push(b.push(op, &operands).unwrap());
    }
    let results: Vec<_> = program.results().iter().map(|x| new[x.index()]).collect();
    b.finish_with_aliases(&results, program.aliases())
}

/// Floats whose sums depend on their order.
fn fractions(whole: &Tensor, rng: &mut SmallRng) -> Tensor {
    if !whole.dtype().is_float() {
        return whole.clone();
    }
    let values: Vec<f64> = (0..whole.elements()).map(|_| rng.random_range(-2.0..2.0)).collect();
    let values = Tensor::from_slice(whole.shape(), &values).unwrap();
    evaluate_op(&Op::Map(ScalarOp::Cast(whole.dtype())), &[&values], whole.ty()).unwrap()
}

/// Compares a module with exact code, and with the interpreter if sums of whole numbers are exact.
fn check(module: &Module, exact: &Program, values: &[usize], config: &Config, context: &str) {
    // Exact code is compiled without symbols.
    let _none = Symbols::new(&[]);
    let context = format!("of {context} at {values:?} on {}\n{exact}", config.target.isa);
    let (symbolic, args) =
        (module.instantiate(values).unwrap().into_owned(), random::arguments(exact, 1));
    match (run(&*symbolic, &args, 3), run(&Interpreter::new(exact.clone()), &args, 1)) {
        (Ok(got), Ok(want)) => assert_close(&got, &want, &context),
        (Err(RunError::Check { .. }), Err(RunError::Check { .. })) => return,
        (got, want) => panic!("got {got:?}, want {want:?} {context}"),
    }
    let rng = &mut SmallRng::seed_from_u64(1);
    let args: Vec<_> = args.iter().map(|arg| fractions(arg, rng)).collect();
    let exact =
        Module::compile_for(exact, config, 1, None).unwrap().instantiate(&[]).unwrap().into_owned();
    let [got, want] = [&*symbolic, &*exact].map(|it| run(it, &args, 2).unwrap());
    for (result, (got, want)) in got.iter().zip(&want).enumerate() {
        // Which of two zeros is their maximum is left open.
        let [got, want] = [got, want].map(|it| it.to_f64s().unwrap());
        let differs = |&at: &usize| got[at] != want[at] && !(got[at].is_nan() && want[at].is_nan());
        assert_eq!((0..want.len()).find(differs), None, "the bits of result {result} {context}");
    }
}

#[test]
fn random_programs_run_at_any_size() {
    let (mut tried, mut admitted) = (0, 0);
    let isas: Vec<_> = tested_isas().collect();
    for seed in seeds(0..240) {
        println!("seed {seed}");
        let config = config(seed, isas[seed as usize / 2 % isas.len()], None);
        let symbols = Symbols::new(&[[19, 10], [37, 41], [2, 29]][seed as usize % 3]);
        let program = random::symbolic_program(seed, &symbols.sizes());
        let module = Module::compile_for(&program, &config, 1, None);
        if Symbols::need_refining() {
            continue;
        }
        let (guards, rng) = (module.unwrap().guards().clone(), &mut SmallRng::seed_from_u64(seed));
        let drawn = (0..4).map(|_| Vec::from_iter(VALUES.choose_multiple(rng, 2).copied()));
        let mut cases: Vec<_> = drawn.filter(|values| guards.check(values).is_ok()).collect();
        (tried, admitted) = (tried + 4, admitted + cases.len());
        cases.retain(|values| {
            let exact = specialised(&program, values);
            exact.instrs().iter().all(|instr| instr.ty.elements().at_most(60_000))
        });
        if cases.is_empty() {
            continue;
        }
        replay::check_plans(&program, &config, &cases[..1]);
        guarded::run_kernels_at(&program, &config, seed, &cases);
        let module = reloaded(&program, &config);
        for values in &cases {
            check(
                &module,
                &specialised(&program, values),
                values,
                &config,
                &format!("seed {seed}"),
            );
        }
    }
    assert!(2 * admitted > tried, "the guards admit only {admitted} of {tried} sizes");
}

/// Runs a program of one symbol at all of `values`, and gives the number of modules that this takes.
pub(super) fn modules_for(
    values: impl IntoIterator<Item = usize> + Clone,
    build: impl Fn(&mut Builder, Size) -> Result<Vec<Value>>,
) -> usize {
    let count = |isa| {
        let (config, mut modules) = (config(0, isa, None), Vec::<Module>::new());
        let program = |size| {
            let mut b = Builder::new();
            let results = build(&mut b, size).unwrap();
            b.finish(&results)
        };
        for value in values.clone() {
            if modules.last().is_none_or(|module| module.guards().check(&[value]).is_err()) {
                let symbols = Symbols::new(&[value]);
                modules.push(reloaded(&program(symbols.sizes()[0]), &config));
                assert!(!Symbols::need_refining());
            }
            check(&modules[modules.len() - 1], &program(value.into()), &[value], &config, "a test");
        }
        modules.len()
    };
    tested_isas().map(count).max().unwrap()
}

pub(super) fn input(b: &mut Builder, shape: &[Size]) -> Result<Value> {
    b.param(Param::new(Type::of(DType::F32, shape)))
}

#[test]
fn attention_takes_one_module_for_all_lengths() {
    let attention = |b: &mut Builder, n: Size| {
        let [q, k, v] = [(); 3].map(|()| input(b, &sizes![2, n, 24]).unwrap());
        let k = b.transpose(k, &[0, 2, 1])?;
        let scores = b.push(Op::Dot, &[q, k])?;
        let weights = b.unary(UnaryOp::Sigmoid, scores)?;
        let total = b.reduce(ReduceOp::Sum, weights, &[2])?;
        let total = b.reshape(total, &sizes![2, n, 1])?;
        let weights = b.binary(BinaryOp::Div, weights, total)?;
        Ok(vec![b.push(Op::Dot, &[weights, v])?])
    };
    assert_eq!(modules_for(VALUES, attention), 1);
}

#[test]
fn sums_in_parts_take_one_module_for_short_and_long_axes() {
    let lengths = [2, 3, 255, 256, 257, 512, 513, 2047, 2048, 2049, 4096, 6151];
    let sums = |b: &mut Builder, n: Size| {
        let (row, columns) = (input(b, &[n])?, input(b, &sizes![n, 5])?);
        Ok(vec![b.reduce(ReduceOp::Sum, row, &[0])?, b.reduce(ReduceOp::Sum, columns, &[0])?])
    };
    assert_eq!(modules_for(lengths, sums), 1);
}

#[test]
fn an_empty_remainder_changes_no_extreme() {
    use DType::*;
    let extremes = |b: &mut Builder, n: Size| {
        let mut results = Vec::new();
        for dtype in [I8, I16, I32, I64, U8, U16, U32, U64, F16] {
            let x = b.param(Param::new(Type::of(dtype, &[n])))?;
            for (op, bound) in [(ReduceOp::Max, -5), (ReduceOp::Min, 5)] {
                let bound = b.integer(dtype, bound)?;
                let clamp = if op == ReduceOp::Max { BinaryOp::Min } else { BinaryOp::Max };
                let x = b.binary(clamp, x, bound)?;
                results.push(b.reduce(op, x, &[0])?);
            }
        }
        Ok(results)
    };
    assert_eq!(modules_for([131_073, 4096, 7], extremes), 1);
}

#[test]
fn split_k_takes_a_second_module() {
    let gram = |b: &mut Builder, n: Size| {
        let x = input(b, &sizes![n, 3])?;
        let transposed = b.transpose(x, &[1, 0])?;
        Ok(vec![b.push(Op::Dot, &[transposed, x])?])
    };
    assert_eq!(modules_for([2, 77, 8191, 8192, 8193, 9001], gram), 2);
}

#[test]
fn sizes_past_the_limits_are_refused() {
    let symbols = Symbols::new(&[3, 5]);
    let mut b = Builder::new();
    let one = b.float(DType::F32, 1.0).unwrap();
    let ones = b.broadcast(one, &symbols.sizes()).unwrap();
    let module = reloaded(&b.finish(&[ones]), &super::config());
    for values in [[1 << 20, 1 << 20], [1 << 40, 1 << 40], [1, 5]] {
        assert!(module.instantiate(&values).is_err(), "{values:?}");
    }
}
