//! Assembles a loop-IR function. Each value is computed once, in the outermost loop that allows it.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tensorlift_ir::Value;

use crate::loops::{Expr, Function, Lane, Loop, Reg, Stmt, Trips};

/// What a stream points into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Memory {
    Buffer(Value),
    /// The running thread's own memory.
    Scratch,
    /// Nothing: the stream counts positions.
    Nowhere,
}

#[derive(Clone, Debug)]
pub(crate) struct Stream {
    pub memory: Memory,
    /// Where it starts, in bytes.
    pub offset: isize,
    /// How far each axis's loop moves it, in bytes.
    advances: Advances,
    /// How far a task's start lies on for each tile that comes before it.
    pub task_advances: Advances,
}

pub(crate) type Advances = SmallVec<[isize; 6]>;

/// The function's body, or the body or tail of a loop that is still open.
#[derive(Default)]
struct Scope {
    axis: Option<usize>,
    stmts: Vec<Stmt>,
    defined: Vec<(Expr, Lane)>,
    /// The streams that the loop moves.
    streams: Vec<usize>,
}

pub(super) struct Code {
    scopes: Vec<Scope>,
    /// Each register's type, and the depth of its scope.
    registers: Vec<(Lane, usize)>,
    available: FxHashMap<(Expr, Lane), Reg>,
    streams: Vec<Stream>,
    stream_ids: FxHashMap<(Memory, Advances, isize), usize>,
}

impl Code {
    pub fn new() -> Self {
        let (registers, available, streams, stream_ids) = Default::default();
        Self { scopes: vec![Scope::default()], registers, available, streams, stream_ids }
    }

    /// A stream that reaches `offset`, and the distance from it.
    pub fn stream(&mut self, memory: Memory, offset: isize, advances: Advances) -> (usize, isize) {
        // Accesses that lie close together share a pointer and differ in a 32-bit displacement.
        let id =
            *self.stream_ids.entry((memory, advances, offset >> 30)).or_insert_with_key(|key| {
                self.streams.push(Stream {
                    memory,
                    offset,
                    advances: key.1.clone(),
                    task_advances: key.1.clone(),
                });
                self.streams.len() - 1
            });
        for scope in &mut self.scopes {
            if scope.axis.is_some_and(|axis| self.streams[id].advances[axis] != 0)
                && !scope.streams.contains(&id)
            {
                scope.streams.push(id);
            }
        }
        (id, offset - self.streams[id].offset)
    }

    /// Makes a stream ignore where on these axes a task begins.
    pub fn restart_with_each_task(&mut self, stream: usize, axes: &[usize]) {
        axes.iter().for_each(|&axis| self.streams[stream].task_advances[axis] = 0);
    }

    /// A value that depends on nothing but its operands and its stream's position.
    pub fn value(&mut self, lane: Lane, expr: Expr) -> Reg {
        let key = (expr, lane);
        if let Some(&reg) = self.available.get(&key) {
            return reg;
        }
        let of = |reg: &Reg| self.registers[reg.0 as usize].1;
        let moving = |stream| {
            self.scopes.iter().rposition(|scope| scope.streams.contains(stream)).unwrap_or(0)
        };
        let depth = match &key.0 {
            Expr::Const(_) => 0,
            Expr::Op(_, operands) => operands.iter().map(of).max().unwrap_or(0),
            Expr::Load(access) | Expr::Position(access) => moving(&access.stream),
            Expr::LoadAt { access, index, .. } => moving(&access.stream).max(of(index)),
            Expr::FirstLanes { first, rest, .. } => of(first).max(of(rest)),
            Expr::Accumulator(_) | Expr::SwapLanes { .. } => self.scopes.len() - 1,
        };
        let reg = self.define(depth, lane, key.0.clone());
        self.scopes[depth].defined.push(key.clone());
        self.available.insert(key, reg);
        reg
    }

    /// A value that must be computed here and now, because what it reads is written too.
    pub fn value_here(&mut self, lane: Lane, expr: Expr) -> Reg {
        self.define(self.scopes.len() - 1, lane, expr)
    }

    pub fn push(&mut self, stmt: Stmt) {
        self.scopes.last_mut().expect("the outermost scope stays open").stmts.push(stmt);
    }

    pub fn open(&mut self, axis: usize) {
        self.scopes.push(Scope { axis: Some(axis), ..Scope::default() });
    }

    /// Takes the statements of the innermost scope. After a loop's body, its tail follows.
    pub fn end_block(&mut self) -> Vec<Stmt> {
        let scope = self.scopes.last_mut().expect("the outermost scope stays open");
        for key in scope.defined.drain(..) {
            self.available.remove(&key);
        }
        std::mem::take(&mut scope.stmts)
    }

    pub fn close(&mut self, trips: Trips, body: Vec<Stmt>) {
        let tail = self.end_block();
        let Some(Scope { axis: Some(axis), streams, .. }) = self.scopes.pop() else {
            unreachable!("a loop is open")
        };
        let advances =
            streams.into_iter().map(|id| (id, self.streams[id].advances[axis])).collect();
        self.push(Stmt::Loop(Loop { trips, advances, body, tail }));
    }

    pub fn finish(mut self, lanes: usize) -> (Function, Vec<Stream>) {
        let body = self.end_block();
        let registers = self.registers.into_iter().map(|(lane, _)| lane).collect();
        (Function { lanes, streams: self.streams.len(), registers, body }, self.streams)
    }

    fn define(&mut self, depth: usize, lane: Lane, expr: Expr) -> Reg {
        let reg = Reg(self.registers.len() as u32);
        self.registers.push((lane, depth));
        self.scopes[depth].stmts.push(Stmt::Let(reg, expr));
        reg
    }
}
