//! `tensorlift ops`: the table of TensorFlow ops.

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::{Result, ensure};
use serde::Serialize;
use tensorlift_graph::{DTypes, Entry, Role, is_sorted_segment_reduction};
use tensorlift_runtime::DType;

#[derive(clap::Args)]
pub struct Args {
    /// Show only the ops whose names contain this, in any case
    filter: Option<String>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Markdown,
    Json,
}

/// One op, by the first of its entries.
#[derive(Serialize)]
struct Row {
    op: &'static str,
    runs: &'static str,
    plugin: &'static str,
    dtypes: Vec<&'static str>,
    constant_inputs: Vec<&'static str>,
}

pub fn run(args: Args) -> Result<()> {
    let filter = args.filter.unwrap_or_default();
    let names = Entry::all().flat_map(Entry::names);
    let names = names.filter(|op| op.to_lowercase().contains(&filter.to_lowercase()));
    let rows: Vec<_> =
        names.map(|op| (op, Row::of(op))).collect::<BTreeMap<_, _>>().into_values().collect();
    ensure!(!rows.is_empty(), "no supported op has '{filter}' in its name");

    let mut stdout = io::stdout().lock();
    let header = ["Op", "Runs", "In the plugin", "Dtypes", "Compile-time inputs"].map(String::from);
    let cells = rows.iter().map(Row::cells);
    match args.format {
        Format::Json => writeln!(stdout, "{}", serde_json::to_string_pretty(&rows)?)?,
        Format::Markdown => {
            let rule = std::array::from_fn(|_| "---".to_owned());
            for line in [header, rule].into_iter().chain(cells) {
                writeln!(stdout, "| {} |", line.join(" | "))?;
            }
        }
        Format::Text => {
            let lines: Vec<_> = std::iter::once(header).chain(cells).collect();
            let [a, b, c, d] =
                [0, 1, 2, 3].map(|at| lines.iter().map(|x| x[at].len()).max().unwrap_or(0));
            for [op, runs, plugin, dtypes, constants] in &lines {
                let line = format!("{op:a$}  {runs:b$}  {plugin:c$}  {dtypes:d$}  {constants}");
                writeln!(stdout, "{}", line.trim_end())?;
            }
        }
    }
    Ok(())
}

/// Who runs the op inside TensorFlow, which keeps the variables and inlines calls itself.
fn in_the_plugin(op: &str, entry: &Entry) -> &'static str {
    let (role, effects) = (Role::of(op), entry.effects());
    let stays = matches!(op, "VarIsInitializedOp" | "VariableShape") || role == Role::Variable;
    if matches!(op, "Enter" | "Exit" | "LoopCond" | "Merge" | "NextIteration" | "Switch") {
        "in whole loops"
    } else if matches!(op, "RandomUniform" | "RandomUniformInt" | "RandomStandardNormal")
        || entry.is_compiled() && !stays && (effects.reads || effects.writes)
    {
        "in steps"
    } else if (!entry.is_compiled() || stays) && !is_sorted_segment_reduction(op) {
        "TensorFlow"
    } else {
        "compiled"
    }
}

impl Row {
    fn of(op: &'static str) -> Self {
        let entries = Entry::named(op);
        let runs = match entries[0] {
            entry if entry.is_compiled() => "compiled",
            entry if entry.host_fn().is_some() => "host",
            _ => "executor",
        };
        let accepted = |&dtype: &DType| entries.iter().any(|entry| entry.dtypes().contains(dtype));
        let strings = entries.iter().any(|entry| entry.dtypes().has_strings()).then_some("string");
        let dtypes =
            DType::ALL.into_iter().filter(accepted).map(DType::name).chain(strings).collect();
        Self {
            op,
            runs,
            plugin: in_the_plugin(op, entries[0]),
            dtypes,
            constant_inputs: entries[0].constant_inputs_of(op).collect(),
        }
    }

    fn cells(&self) -> [String; 5] {
        const GROUPS: [(&str, DTypes); 4] = [
            ("floats", DTypes::FLOATS),
            ("integers", DTypes::INTEGERS),
            ("signed integers", DTypes::SIGNED),
            ("complex", DTypes::COMPLEX),
        ];
        let (mut groups, mut rest) = (Vec::new(), self.dtypes.clone());
        for (group, set) in GROUPS {
            let members = DType::ALL.into_iter().filter(|&dtype| set.contains(dtype));
            let members: Vec<_> = members.map(DType::name).collect();
            if members.iter().all(|member| rest.contains(member)) {
                rest.retain(|name| !members.contains(name));
                groups.push(group);
            }
        }
        groups.extend(rest);
        [
            self.op.into(),
            self.runs.into(),
            self.plugin.into(),
            groups.join(", "),
            self.constant_inputs.join(", "),
        ]
    }
}
