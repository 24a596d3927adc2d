//! Winograd's convolution: its results, its error, and numbers that are not finite.

use rand::prelude::*;
use tensorlift_ir::{BinaryOp, Builder, DType, Op, Program, Size, Tensor, sizes};

use super::fusion::kernels;
use super::properties::{self, run};
use super::symbolic::{input, modules_for};
use super::tiling::axis;
use super::{checked_with, compiled, config, program, run_pass, tested_isas};
use crate::passes::Config;
use crate::{Pass, RunContext};

fn convolution(image: [usize; 4], filters: usize, padding: [usize; 2], dtype: DType) -> Program {
    program(&[&image, &[3, 3, image[3], filters]], &[1], |b, p| {
        let operands = [b.cast(p[0], dtype)?, b.cast(p[1], dtype)?];
        Ok(vec![b.push(Op::Conv(vec![axis(1, 1, padding[0], padding[1]); 2]), &operands)?])
    })
}

fn drawn(program: &Program, mut draw: impl FnMut(usize) -> f32) -> Vec<Tensor> {
    let tensor = |at: usize| {
        let ty = program.params()[at].ty.exact();
        Tensor::from_slice(&ty.shape, &Vec::from_iter((0..ty.elements()).map(|_| draw(at))))
            .unwrap()
    };
    (0..2).map(tensor).collect()
}

/// With the pass, and without.
fn both(program: &Program, args: &[Tensor]) -> [Vec<f64>; 2] {
    [Vec::new(), vec![Pass::Winograd]].map(|disabled| {
        let executable = compiled(program, &Config { disabled, ..config() });
        run(&*executable, args, 2).unwrap()[0].to_f64s().unwrap()
    })
}

#[test]
fn it_is_right_for_any_size_and_padding() {
    let isas = Vec::from_iter(tested_isas());
    for seed in 0..30 {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let image = [1..3, 4..11, 4..11, 1..20].map(|range| rng.random_range(range));
        let padding = [0; 2].map(|_| rng.random_range(0..3));
        let program = convolution(image, rng.random_range(2..20), padding, DType::F32);
        let config = properties::config(1, isas[seed as usize % isas.len()], None);
        assert!(run_pass("winograd", &program, &config).instrs().iter().any(|it| it.op == Op::Dot));
        checked_with(&program, &config);
    }
}

#[test]
fn the_output_transform_takes_an_epilogue() {
    let program = program(&[&[1, 12, 12, 32], &[3, 3, 32, 32], &[32]], &[1], |b, p| {
        let y = b.push(Op::Conv(vec![axis(1, 1, 1, 1); 2]), &p[..2])?;
        Ok(vec![b.binary(BinaryOp::Max, y, p[2])?])
    });
    let kernels = kernels(&*checked_with(&program, &config()));
    assert_eq!(kernels[kernels.len() - 2..], ["matmul 576x32 over 32", "map 4608"]);
}

#[test]
fn its_error_is_within_twice_that_of_the_direct_form() {
    type Draw = fn(f32, f32, usize) -> f32;
    let kinds: [(&str, Draw); 5] = [
        ("centred", |x, y, _| x + y),
        ("rectified inputs", |x, y, at| if at == 0 { (x + y).max(0.0) } else { x + y }),
        ("offset inputs", |x, _, at| if at == 0 { 100.0 + x } else { x }),
        ("all positive", |x, _, _| x.abs()),
        ("six decades", |x, y, _| x * 10f32.powf(3.0 * y)),
    ];
    for (channels, (kind, draw)) in
        [32, 128].into_iter().flat_map(|it| kinds.map(|kind| (it, kind)))
    {
        let [narrow, wide] =
            [DType::F32, DType::F64].map(|it| convolution([1, 12, 12, channels], 32, [1, 1], it));
        let rng = &mut SmallRng::seed_from_u64(1);
        let args =
            drawn(&narrow, |at| draw(rng.random_range(-1.0..1.0), rng.random_range(-1.0..1.0), at));
        let exact = run(&*compiled(&wide, &config()), &args, 1).unwrap()[0].to_f64s().unwrap();
        let [winograd, direct] = both(&narrow, &args).map(|got| {
            let errors = got.iter().zip(&exact).map(|(got, exact)| (got - exact).abs());
            [errors.clone().map(|it| it * it).sum::<f64>().sqrt(), errors.fold(0.0, f64::max)]
        });
        let ratios = [0, 1].map(|at| winograd[at] / direct[at]);
        println!(
            "{channels} channels, {kind}: {ratios:.2?} of the root mean square and the maximum"
        );
        assert!(ratios.iter().all(|&ratio| ratio <= 2.0 && ratio != 1.0), "{kind}: {ratios:?}");
    }
}

#[test]
fn only_tiles_with_numbers_that_are_or_become_infinite_take_the_direct_result() {
    const SIDE: usize = 12;
    let program = convolution([2, SIDE, SIDE, 32], 32, [1, 1], DType::F32);
    let rng = &mut SmallRng::seed_from_u64(1);
    let clean = drawn(&program, |_| rng.random());
    let [undisturbed, _] = both(&program, &clean);
    for (operand, odd) in
        [0, 1].into_iter().flat_map(|at| [f32::INFINITY, f32::NAN, -3e38].map(|it| (at, it)))
    {
        let (mut args, mut values) = (clean.clone(), clean[operand].as_slice().unwrap().to_vec());
        values[(4 * SIDE + 7) * 32] = odd;
        args[operand] = Tensor::from_slice(clean[operand].shape(), &values).unwrap();
        let [got, direct] = both(&program, &args);
        for (at, got) in got.iter().enumerate() {
            let (row, column) = (at / 32 / SIDE, at / 32 % SIDE);
            let is_redone = operand == 1 || (2..6).contains(&row) && (6..10).contains(&column);
            let want = if is_redone { direct[at] } else { undisturbed[at] };
            assert_eq!(got.to_bits(), want.to_bits(), "{odd} in {operand}: {row}, {column}");
        }
    }
}

#[test]
fn the_direct_form_runs_once_for_each_block_of_unsafe_tiles() {
    let program = convolution([1, 24, 24, 32], 32, [1, 1], DType::F32);
    let (executable, mut args) = (compiled(&program, &config()), drawn(&program, |_| 1.0));
    let direct = executable
        .summary()
        .kernels
        .iter()
        .position(|it| it.description == "matmul 64x32 over 288")
        .unwrap();
    // Two tiles read the first pixel of a row, and 24 the whole row.
    for (pixels, blocks) in [(0, 0), (1, 1), (24, 2)] {
        let mut image = vec![1.0; 24 * 24 * 32];
        image[8 * 24 * 32..][..pixels * 32].fill(f32::NAN);
        args[0] = Tensor::from_slice(args[0].shape(), &image).unwrap();
        let mut times = Vec::new();
        let context = RunContext { profile: Some(&mut times), ..Default::default() };
        executable.run(&mut args, context).unwrap();
        assert_eq!(times.iter().filter(|time| time.kernel == direct).count(), blocks);
    }
}

#[test]
fn symbolic_sizes_take_one_module_on_each_side_of_the_threshold() {
    let convolve = |b: &mut Builder, n: Size| {
        let operands = [input(b, &sizes![1, n, 9, 32])?, input(b, &sizes![3, 3, 32, 32])?];
        Ok(vec![b.push(Op::Conv(vec![axis(1, 1, 1, 1); 2]), &operands)?])
    };
    assert_eq!(modules_for([3, 5, 6, 7, 16], convolve), 2);
}
