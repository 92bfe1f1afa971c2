//! Programs: what to compute from a table, and where the results go.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{Graph, Init, Role, Shows, Tensor, Variable, check_name};
use crate::error::{Result, invalid, require, within};
use crate::op::Op;
use crate::shape::{Lead, Shape};
use crate::table::{Column, ColumnSpec, Dtype};

const MAX_PROGRAMS: usize = 256;
const MAX_COLUMNS: usize = 1024;
const MAX_METRICS: usize = 1024;

/// A handle to a program.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Program(pub u32);

/// How a program sees a table. The program runs once for each minibatch, and the last minibatch may be smaller.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum View {
    /// The whole table at once, as `[time, batch]`.
    Whole,
    /// Minibatches of this many steps, as `[batch]`.
    Steps(usize),
    /// Minibatches of sequences, as `[time, batch]`.
    Sequences {
        /// The number of steps in a sequence. It must divide the number of steps in the table.
        length: usize,
        /// The number of sequences in a minibatch.
        count: usize,
    },
}

impl View {
    /// The symbolic axes that a column has in this view.
    pub fn lead(self) -> Lead {
        if matches!(self, Self::Steps(_)) { Lead::Batch } else { Lead::Steps }
    }

    /// The length of a sequence, and the most sequences in a minibatch, for a table of this size.
    pub(crate) fn minibatch(self, time: usize, batch: usize) -> (usize, usize) {
        match self {
            Self::Whole => (time, batch),
            Self::Steps(count) => (1, count),
            Self::Sequences { length, count } => (length, count),
        }
    }
}

/// A named mean that programs add to on the device.
#[derive(Debug, Clone)]
pub struct Metric {
    /// The metric's name in logs.
    pub name: String,
    /// The two values of the state that hold the metric's sum and its count.
    pub range: Range<usize>,
    variable: Variable,
}

/// A recorded program: the columns that it writes and the variables that it assigns. It computes whatever those depend
/// on.
#[derive(Debug, Clone)]
pub(crate) struct Effects {
    pub name: String,
    pub view: View,
    pub reads: BTreeSet<Column>,
    pub writes: Vec<(Column, Tensor)>,
    /// New values for ranges of the state. They take effect together, after the program has read everything.
    pub assignments: Vec<(Range<usize>, Tensor)>,
    pub shows: Shows,
}

impl Graph {
    /// Adds an empty program, which [`Graph::write`], [`Graph::assign`] and [`Graph::report`] then give work to.
    pub fn program(&mut self, name: &str, view: View) -> Result<Program> {
        check_name("program", name)?;
        within(self.programs.len() + 1, MAX_PROGRAMS, || "the number of programs".into())?;
        let empty =
            matches!(view, View::Steps(0) | View::Sequences { length: 0, .. } | View::Sequences { count: 0, .. });
        require!(!empty, "program", "`{name}` has empty minibatches");
        let (reads, writes, assignments, shows) = Default::default();
        self.programs.push(Effects { name: name.into(), view, reads, writes, assignments, shows });
        Ok(Program(self.programs.len() as u32 - 1))
    }

    /// Every program.
    pub fn programs(&self) -> impl Iterator<Item = Program> + use<> {
        (0..self.programs.len() as u32).map(Program)
    }

    /// A program's name.
    pub fn program_name(&self, program: Program) -> Result<&str> {
        Ok(&self.effects(program)?.name)
    }

    /// The program whose columns a tensor depends on, if any.
    pub fn owner(&self, x: Tensor) -> Result<Option<Program>> {
        self.shape(x).map(|_| self.nodes[x.0 as usize].program)
    }

    /// Declares a column that tables of this graph can have.
    pub fn declare(&mut self, name: &str, dtype: Dtype, dims: &[usize]) -> Result<Column> {
        check_name("column", name)?;
        within(self.columns.len() + 1, MAX_COLUMNS, || "the number of columns".into())?;
        require!(self.find_column(name).is_none(), "column", "`{name}` already exists");
        self.check_shape(&Shape::new(Lead::Batch, dims))?;
        self.columns.push(ColumnSpec { name: name.into(), dtype, dims: dims.to_vec() });
        Ok(Column(self.columns.len() - 1))
    }

    /// Every column.
    pub fn columns(&self) -> impl Iterator<Item = Column> + use<> {
        (0..self.columns.len()).map(Column)
    }

    /// Looks a column up by its name.
    pub fn find_column(&self, name: &str) -> Option<Column> {
        self.columns.iter().position(|spec| spec.name == name).map(Column)
    }

    /// What a column of this graph holds.
    pub fn column_spec(&self, column: Column) -> &ColumnSpec {
        &self.columns[column.0]
    }

    /// The columns that a program reads.
    pub fn reads(&self, program: Program) -> Result<impl Iterator<Item = Column>> {
        Ok(self.effects(program)?.reads.iter().copied())
    }

    /// The columns that a program writes.
    pub fn writes(&self, program: Program) -> Result<impl Iterator<Item = Column>> {
        Ok(self.effects(program)?.writes.iter().map(|&(column, _)| column))
    }

    /// The tensor that a program writes to a column.
    pub fn written(&self, program: Program, column: Column) -> Result<Tensor> {
        let found = self.effects(program)?.writes.iter().find(|(own, _)| *own == column).map(|&(_, x)| x);
        found.ok_or_else(|| invalid("column", format!("the program does not write `{}`", self.columns[column.0].name)))
    }

    /// The ranges of the state that the programs change, in no order.
    pub fn assigned(&self) -> impl Iterator<Item = Range<usize>> {
        self.programs.iter().flat_map(|effects| &effects.assignments).map(|(range, _)| range.clone())
    }

    /// Whether a program changes any variable.
    pub fn assigns(&self, program: Program) -> Result<bool> {
        Ok(!self.effects(program)?.assignments.is_empty())
    }

    /// Makes a program read the named column, and returns it with the symbolic axes of the program's view.
    pub fn read(&mut self, program: Program, name: &str) -> Result<Tensor> {
        let column = self.find_column(name).ok_or_else(|| {
            let names: Vec<_> = self.columns.iter().map(|spec| spec.name.as_str()).collect();
            invalid("column", format!("there is no column `{name}`, only {}", names.join(", ")))
        })?;
        require!(
            self.writes(program)?.all(|other| other != column),
            "column",
            "a program cannot read `{name}`, which it writes"
        );
        let shape = Shape::new(self.effects(program)?.view.lead(), &*self.columns[column.0].dims);
        let x = self.op(Op::Read(column), &[], shape)?;
        self.nodes[x.0 as usize].program = Some(program);
        self.labels.insert(x, name.into());
        self.programs[program.0 as usize].reads.insert(column);
        Ok(x)
    }

    /// Stores a value for each row in a column, which is declared as `f32` if it is new.
    pub fn write(&mut self, program: Program, name: &str, x: Tensor) -> Result<Column> {
        self.check_result("write", program, x)?;
        let (shape, lead) = (self.shape(x)?, self.effects(program)?.view.lead());
        let column = self.find_column(name).map_or_else(|| self.declare(name, Dtype::F32, &shape.dims), Ok)?;
        let spec = &self.columns[column.0];
        require!(spec.dtype != Dtype::U8, "write", "`{name}` holds bytes, which programs cannot write");
        let wanted = Shape::new(lead, &*spec.dims);
        require!(shape.dims == wanted.dims && shape.lead <= lead, "write", "`{name}` takes {wanted}, not {shape}");
        let used = self.reads(program)?.chain(self.writes(program)?).any(|other| other == column);
        require!(!used, "write", "the program already reads or writes `{name}`");
        let x = self.spread(x, lead)?;
        self.programs[program.0 as usize].writes.push((column, x));
        Ok(column)
    }

    /// Gives a variable a new value when the program ends.
    pub fn assign(&mut self, program: Program, variable: Variable, x: Tensor) -> Result<()> {
        let info = self.info(variable)?;
        let (range, wanted) = (info.range.clone(), Shape::new(Lead::None, &*info.dims));
        let fits = self.shape(x)?.broadcast(&wanted).as_ref() == Some(&wanted);
        require!(fits, "assign", "`{}` takes {wanted}, not {}", info.name, self.describe(x));
        let x = self.broadcast(x, &wanted)?;
        self.assign_range(program, range, x)
    }

    /// Adds a number to a metric each time that the program runs, or only while `when` is not zero.
    pub fn report(&mut self, program: Program, name: &str, x: Tensor, when: Option<Tensor>) -> Result<()> {
        self.require_scalar("report", x)?;
        let variable = self.metric(name)?;
        let (x, one) = (self.reshape(x, &[1])?, self.full(1.0, &Shape::new(Lead::None, [1]))?);
        let (before, sample) = (self.info(variable)?.value, self.concat(&[x, one], 0)?);
        let mut after = self.add(before, sample)?;
        if let Some(when) = when {
            self.require_scalar("report", when)?;
            let when = self.reshape(when, &[])?;
            after = self.select(when, after, before)?;
        }
        self.assign(program, variable, after)
    }

    /// Every metric that a program reports.
    pub fn metrics(&self) -> &[Metric] {
        &self.metrics
    }

    pub(crate) fn effects(&self, program: Program) -> Result<&Effects> {
        let effects = self.programs.get(program.0 as usize);
        effects.ok_or_else(|| invalid("program", format!("{} is no program's handle", program.0)))
    }

    /// Assigns `x` to a range of the state, which may span variables. A program may assign each value only once.
    pub(super) fn assign_range(&mut self, program: Program, range: Range<usize>, x: Tensor) -> Result<()> {
        self.check_result("assign", program, x)?;
        for (other, _) in &self.effects(program)?.assignments {
            let first = other.start.max(range.start);
            if first < other.end.min(range.end) {
                let name = &self.variables[self.variables.partition_point(|info| info.range.end <= first)].name;
                return Err(invalid("assign", format!("the program already changes `{name}`")));
            }
        }
        self.programs[program.0 as usize].assignments.push((range, x));
        Ok(())
    }

    pub(super) fn require_same_program(&self, operation: &'static str, one: Program, other: Program) -> Result<()> {
        let (a, b) = (self.program_name(one)?, self.program_name(other)?);
        require!(
            one == other,
            operation,
            "mixes the programs `{a}` and `{b}`; pass values through a column or a variable"
        );
        Ok(())
    }

    /// Checks that a program may store `x`: it must not come from the body of a scan or a loop, or from another program.
    pub(super) fn check_result(&self, operation: &'static str, program: Program, x: Tensor) -> Result<()> {
        self.shape(x)?;
        let node = &self.nodes[x.0 as usize];
        require!(node.body.is_none(), operation, "takes no tensor from the body of a scan or a loop");
        self.require_same_program(operation, program, node.program.unwrap_or(program))
    }

    /// The variable that holds a metric's sum and count. It is made on first use.
    fn metric(&mut self, name: &str) -> Result<Variable> {
        if let Some(metric) = self.metrics.iter().find(|metric| metric.name == name) {
            return Ok(metric.variable);
        }
        check_name("report", name)?;
        within(self.metrics.len() + 1, MAX_METRICS, || "the number of metrics".into())?;
        let variable = self.variable(&format!("metric#{name}"), Role::Transient, &[2], Init::Fill(0.0))?;
        self.metrics.push(Metric { name: name.into(), range: self.info(variable)?.range.clone(), variable });
        Ok(variable)
    }
}
