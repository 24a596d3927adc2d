//! Kernels that share a step: tile by tile in a chain, or side by side.

use rand::prelude::*;
use tensorlift_ir::{
    Alias, BinaryOp, Builder, DType, Op, Param, Program, ReduceOp, Result, Type, UnaryOp, Value,
};

use super::properties::{self, run};
use super::tiling::{axis, conv};
use super::{checked_with, compiled, config, program, random};
use crate::passes::Config;
use crate::plan::Step;
use crate::{Isa, Module, Pass, pipeline};

/// For each step that calls kernels: how many, and its tiles if it is a chain.
fn steps(program: &Program, config: &Config) -> Vec<(usize, Option<usize>)> {
    let (template, ..) = pipeline::plan(program, config, 1, &mut |_, _| {}).unwrap();
    let describe = |step: &Step| match step {
        Step::Kernels(step) => Some((step.calls.len(), None)),
        Step::Chain(chain) => Some((chain.calls.len(), Some(chain.tiles()))),
        _ => None,
    };
    template.instantiate(&[]).unwrap().main.steps.iter().filter_map(describe).collect()
}

fn without(pass: Pass, config: &Config) -> Config {
    Config { disabled: vec![pass], ..config.clone() }
}

fn chains(program: &Program, config: &Config) -> Vec<(usize, usize)> {
    steps(program, config).into_iter().filter_map(|(calls, tiles)| Some((calls, tiles?))).collect()
}

/// On `[batch, tokens, heads, width]`, as Keras lays them out.
fn attention(shape: [usize; 4]) -> Program {
    program(&[&shape, &shape, &shape], &[], |b, p| {
        let operands = [b.transpose(p[0], &[0, 2, 1, 3])?, b.transpose(p[1], &[0, 2, 3, 1])?];
        let scores = b.push(Op::Dot, &operands)?;
        let weights = b.unary(UnaryOp::Sigmoid, scores)?;
        let total = b.reduce(ReduceOp::Sum, weights, &[3])?;
        let total = b.reshape(total, &[shape[0], shape[2], shape[1], 1])?;
        let operands =
            [b.binary(BinaryOp::Div, weights, total)?, b.transpose(p[2], &[0, 2, 1, 3])?];
        let mixed = b.push(Op::Dot, &operands)?;
        Ok(vec![b.transpose(mixed, &[0, 2, 1, 3])?])
    })
}

#[test]
fn attention_keeps_a_tile_of_its_scores_for_each_core_and_its_bits() {
    let (program, scores) = (attention([2, 384, 3, 8]), 2 * 3 * 384 * 384 * 4);
    assert_eq!(chains(&program, &config()), [(3, 18)]);
    let args = random::arguments(&program, 1);
    let want = run(&*compiled(&program, &without(Pass::Contract, &config())), &args, 1).unwrap();
    let module = Module::compile_for(&program, &config(), 1, None).unwrap();
    assert!(module.instantiate_for(&[], 2).unwrap().summary().arena_bytes < scores / 2);
    for (cores, threads) in [(1, 1), (2, 2), (4, 4), (2, 4), (64, 3)] {
        assert!(
            run(&*module.instantiate_for(&[], cores).unwrap(), &args, threads).unwrap() == want
        );
    }
}

#[test]
fn a_depthwise_convolution_passes_its_rows_to_the_pointwise_one() {
    let shapes: [&[usize]; 3] = [&[1, 14, 6, 8], &[3, 3, 1, 8], &[1, 1, 8, 5]];
    let program = program(&shapes, &[1, 2], |b, p| {
        let middle = conv(b, axis(1, 1, 1, 1), p[0], p[1])?;
        Ok(vec![conv(b, axis(1, 1, 0, 0), middle, p[2])?])
    });
    let config = without(Pass::Tile, &properties::config(1, Isa::best(), None));
    assert_eq!(chains(&program, &config)[0].0, 2);
    checked_with(&program, &config);
}

#[test]
fn a_large_matrix_that_few_rows_read_is_packed_in_tiles_and_keeps_its_bits() {
    for (columns, transposed) in [(2048, false), (2101, false), (2048, true)] {
        let right = if transposed { [columns, 1100] } else { [1100, columns] };
        let program = program(&[&[5, 1100], &right], &[], |b, p| {
            let right = b.transpose(p[1], if transposed { &[1, 0] } else { &[0, 1] })?;
            let product = b.push(Op::Dot, &[p[0], right])?;
            Ok(vec![b.unary(UnaryOp::Tanh, product)?])
        });
        let module = Module::compile_for(&program, &config(), 1, None).unwrap();
        let tiled = module.instantiate_for(&[], 2).unwrap();
        assert!(tiled.summary().arena_bytes < 1100 * columns, "{columns} {transposed}");
        let (mut whole, args) = (config(), random::arguments(&program, 1));
        whole.target.stream_from_bytes = usize::MAX;
        assert!(
            run(&*tiled, &args, 2).unwrap() == run(&*compiled(&program, &whole), &args, 1).unwrap()
        );
    }
}

#[test]
fn panels_in_tiles_serve_any_batch_and_any_number_of_rows() {
    let (isas, mut found) = (Vec::from_iter(super::tested_isas()), 0);
    for seed in 0..40 {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let [batch, m, k, n] = [1..4, 2..6, 2..40, 30..300].map(|range| rng.random_range(range));
        let program = program(&[&[batch, m, k], &[batch, k, n], &[batch, n, 3]], &[], |b, p| {
            let first = b.push(Op::Dot, &p[..2])?;
            Ok(vec![b.push(Op::Dot, &[first, p[2]])?])
        });
        let config = properties::config(1, isas[seed as usize % isas.len()], None);
        found += usize::from(!chains(&program, &config).is_empty());
        checked_with(&program, &config);
    }
    assert!(found > 20, "{found}");

    let modules = super::symbolic::modules_for([3, 7], |b, rows| {
        let shapes = [[rows, 1100.into()], [1100.into(), 2101.into()]];
        let [x, y] = shapes
            .map(|shape| b.param(Param::new(Type { dtype: DType::F32, shape: shape[..].into() })));
        Ok(vec![b.push(Op::Dot, &[x?, y?])?])
    });
    assert_eq!(modules, 1);
}

/// A product, and then another that reads its result through a random view.
fn two_products(rng: &mut SmallRng) -> Program {
    let [batch, rows, columns] = [0; 3].map(|_| *[2, 3, 4, 6, 8].choose(rng).unwrap());
    program(&[&[batch, rows, 3], &[batch, 3, columns]], &[], |b, p| {
        let first = b.push(Op::Dot, p)?;
        let mut view = first;
        for _ in 0..rng.random_range(0..3) {
            let (shape, axis) = (b.exact_shape(view), rng.random_range(0..3));
            view = match rng.random_range(0..3) {
                0 => b.transpose(view, &[axis, (axis + 2) % 3, (axis + 1) % 3])?,
                1 => b.reshape(view, &[shape[1], shape[0], shape[2]])?,
                _ => b.slice_axis(
                    view,
                    axis,
                    rng.random_range(0..=shape[axis] / 2),
                    shape[axis].div_ceil(2),
                )?,
            };
        }
        let ones = b.float(DType::F32, 1.0)?;
        let ones = b.broadcast(ones, &[b.shape(view)[0], b.shape(view)[2], 5.into()])?;
        let second = b.push(Op::Dot, &[view, ones])?;
        Ok(if rng.random_bool(0.2) { vec![second, first] } else { vec![second] })
    })
}

#[test]
fn a_tile_reads_only_what_the_same_tile_wrote() {
    let (mut config, mut found) = (properties::config(1, Isa::best(), None), 0);
    (config.target.contract_from_bytes, config.target.contracted_bytes) = (0, 32);
    for seed in 0..200 {
        let program = two_products(&mut SmallRng::seed_from_u64(seed));
        found += chains(&program, &config).len();
        checked_with(&program, &config);
    }
    assert!((40..180).contains(&found), "{found}");
}

/// Updates each of eight vectors from the mean of the next.
fn updates(b: &mut Builder) -> Result<Vec<Value>> {
    let params = (0..8).map(|at| b.param(Param::new(Type::new(DType::F32, &[100 + at]))));
    let params = params.collect::<Result<Vec<_>>>()?;
    let update = |at: usize| {
        let total = b.reduce(ReduceOp::Sum, params[(at + 1).min(7)], &[0])?;
        b.binary(BinaryOp::Sub, params[at], total)
    };
    (0..8).map(update).collect()
}

#[test]
fn small_independent_kernels_share_a_step_and_still_update_in_place() {
    let mut b = Builder::new();
    let results = updates(&mut b).unwrap();
    let aliases = Vec::from_iter((0..8).map(|at| Alias { param: at, result: at }));
    let program = b.finish_with_aliases(&results, &aliases);
    let in_place = |config: &Config| {
        pipeline::plan(&program, config, 1, &mut |_, _| {}).unwrap().0.main.in_place
    };
    assert!(steps(&program, &config()).len() <= 3);
    let kept = in_place(&config());
    assert!(kept.len() >= 7 && kept == in_place(&without(Pass::Overlap, &config())));
    checked_with(&program, &properties::config(1, Isa::best(), None));
}
