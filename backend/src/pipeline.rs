//! The order of the compiler's stages.

use rustc_hash::FxHashMap;
use tensorlift_ir::{Error, Program, Result, Symbols};

use crate::emit::{Image, emit};
use crate::loops::Function;
use crate::passes::{Config, Pass, REWRITES, WeightTransform, packed_by, split_off_weights};
use crate::plan::{PlanTemplate, Planner, Preparation, Transform, WeightPlan};
use crate::{CompileError, Dump};

pub(crate) fn compile(
    program: &Program,
    config: &Config,
    threads: usize,
    mut dump: Option<&mut dyn Dump>,
) -> Result<(PlanTemplate, WeightPlan, Image), CompileError> {
    let mut show = |stage: &str, text: &dyn Fn() -> String| {
        if let Some(dump) = &mut dump {
            dump.offer(stage, text);
        }
    };
    let (template, weights, functions) = plan(program, config, threads, &mut show)?;
    show("loops", &|| {
        functions
            .iter()
            .enumerate()
            .map(|(at, function)| format!("; function {at}\n{function}\n"))
            .collect()
    });
    Ok((template, weights, emit(&functions, config.target.isa, threads, dump)?))
}

pub(crate) fn plan(
    input: &Program,
    config: &Config,
    threads: usize,
    show: &mut dyn FnMut(&str, &dyn Fn() -> String),
) -> Result<(PlanTemplate, WeightPlan, Vec<Function>)> {
    let mut program = input.clone();
    show("input", &|| program.to_string());
    for &(name, switch, rewrite) in REWRITES {
        if switch.is_none_or(|pass| config.runs(pass)) {
            program = rewrite(&program, config)?;
            show(name, &|| program.to_string());
        }
    }
    let mut transforms = Vec::new();
    if config.runs(Pass::Prepare) {
        (transforms, program) = split_off_weights(&program)?;
        show("prepare", &|| program.to_string());
    }

    // Fusion takes sizes for equal only if they are one expression.
    if Symbols::need_refining() {
        return Err(Error::Unsupported("symbolic sizes that have been found equal".into()));
    }

    let mut planner = Planner::new(config, threads);
    let (mut weights, mut positions) = (WeightPlan::default(), FxHashMap::default());
    for WeightTransform { program, sources } in transforms {
        let hash = fingerprint(&program, config);
        let transform = *positions.entry(hash).or_insert(weights.transforms.len());
        if transform == weights.transforms.len() {
            let (packs, routine) = (packed_by(&program), planner.transform(&program)?);
            weights.transforms.push(Transform { hash, packs, routine });
        }
        weights.preparations.push(Preparation { transform, sources });
    }
    let (template, functions) = planner.finish(&program, input.params().len())?;
    let kernels = template.kernels.iter();
    show("fuse", &|| {
        kernels.clone().map(|it| format!("{} {:?}\n", it.description, it.origins)).collect()
    });
    show("reuse_buffers", &|| {
        let plan = template.instantiate(&Symbols::hints()).into_iter();
        plan.flat_map(|plan| plan.main.buffers).map(|buffer| format!("{buffer:?}\n")).collect()
    });
    Ok((template, weights, functions))
}

fn fingerprint(program: &Program, config: &Config) -> u128 {
    let hasher =
        postcard::to_io(&(program, config.target.isa, &config.disabled), blake3::Hasher::new())
            .expect("hashing cannot fail");
    let mut bytes = [0; 16];
    hasher.finalize_xof().fill(&mut bytes);
    u128::from_le_bytes(bytes)
}
