//! Reading and writing by indices that the program computes.
//!
//! A *bad* index is fractional, NaN or out of range. It reads zero and writes nothing. Indices carry no gradient.

use super::{Graph, Tensor};
use crate::error::{Result, require, within};
use crate::op::{Axis, Binary, Fold, Lookup, MAX_EXACT, Op, Unary, Update};
use crate::shape::{Lead, Shape, width};

/// [`Graph::take`] compares its index with every place of an axis up to this long. That is vectorised and fused, and so
/// faster than a gather.
const SHORT_AXIS: usize = 32;

/// A gather or a scatter, with its indices in the form that the primitives take.
struct Access {
    lookup: Lookup,
    index: Tensor,
    /// The fixed axes of the values that are read or written.
    dims: Vec<usize>,
}

impl Graph {
    /// The numbers from 0 to `len − 1`.
    pub fn iota(&mut self, len: usize) -> Result<Tensor> {
        self.op(Op::Iota, &[], Shape::new(Lead::None, [len]))
    }

    /// Adds a last axis that is 1 at each index. A bad index gives zeros.
    pub fn one_hot(&mut self, index: Tensor, classes: usize) -> Result<Tensor> {
        let column = self.insert_axis(index, self.shape(index)?.dims.len())?;
        let indices = self.iota(classes)?;
        let chosen = self.binary(Binary::Equal, column, indices)?;
        self.one_hots.insert(chosen, index);
        Ok(chosen)
    }

    /// Picks one entry of the last axis of `x` for each index.
    pub fn take(&mut self, x: Tensor, index: Tensor) -> Result<Tensor> {
        let shape = self.shape(x)?;
        let last = shape.position("take", -1)?;
        let fits = self.shape(index)?.dims == shape.dims[..last];
        require!(fits, "take", "cannot index the last axis of {} by {}", self.describe(x), self.describe(index));
        if shape.dims[last] > SHORT_AXIS {
            let lookup = lookup("take", Axis::of(&shape.dims, last), 1)?;
            return self.read_entries(x, Access { lookup, index, dims: shape.dims[..last].into() });
        }
        let (chosen, zero) = (self.one_hot(index, shape.dims[last])?, self.scalar(0.0)?);
        let kept = self.select(chosen, x, zero)?;
        self.reduce(Fold::Sum, kept, -1)
    }

    /// The row of a `[classes, features]` table at each index.
    pub fn embedding(&mut self, table: Tensor, index: Tensor) -> Result<Tensor> {
        let dims = self.shape(table)?.dims;
        require!(dims.len() == 2, "embedding", "the table must be [classes, features], not {}", self.describe(table));
        let access = self.whole_entries("embedding", table, 0, index)?;
        self.read_entries(table, access)
    }

    /// Picks entries of an axis, as NumPy's `take` does: the fixed axes of `index` take the place of that axis.
    pub fn index_select(&mut self, x: Tensor, axis: i32, index: Tensor) -> Result<Tensor> {
        let access = self.whole_entries("index-select", x, axis, index)?;
        self.read_entries(x, access)
    }

    /// `x` with the entries that [`Graph::index_select`] would pick updated by `values`, which are broadcast to them.
    pub fn index_put(&mut self, x: Tensor, axis: i32, index: Tensor, values: Tensor, update: Update) -> Result<Tensor> {
        let access = self.whole_entries("index-put", x, axis, index)?;
        self.write_entries("index-put", x, access, values, update)
    }

    /// Picks one value along an axis for each index, as PyTorch's `gather` does. `index` has as many fixed axes as `x`,
    /// and its others are those of `x` or are broadcast to them.
    pub fn gather(&mut self, x: Tensor, axis: i32, index: Tensor) -> Result<Tensor> {
        let access = self.single_values("gather", x, axis, index)?;
        self.read_entries(x, access)
    }

    /// `x` with the values that [`Graph::gather`] would pick updated by `values`, which are broadcast to them.
    pub fn scatter(&mut self, x: Tensor, axis: i32, index: Tensor, values: Tensor, update: Update) -> Result<Tensor> {
        let access = self.single_values("scatter", x, axis, index)?;
        self.write_entries("scatter", x, access, values, update)
    }

    /// For each index up to `len`, the sum of the values that have it, over the whole batch and leaving padding out.
    /// The fixed axes of `values` start with those of `index`, and the result has `len` in their place.
    pub fn sum_by_index(&mut self, values: Tensor, index: Tensor, len: usize) -> Result<Tensor> {
        let (shape, indices) = (self.shape(values)?, self.shape(index)?);
        let operands = format!("{} do not start with those of {}", self.describe(values), self.describe(index));
        require!(shape.dims.starts_with(&indices.dims), "sum-by-index", "the fixed axes of {operands}");
        let result = Shape::new(Lead::None, [&[len], &shape.dims[indices.dims.len()..]].concat());
        let (zeros, lead) = (self.full(0.0, &result)?, shape.lead.max(indices.lead));
        if lead == Lead::None {
            return self.index_put(zeros, 0, index, values, Update::Add);
        }
        let lookup = lookup("sum-by-index", Axis::of(&result.dims, 0), indices.width())?;
        let (index, values) = (self.spread(index, lead)?, self.spread(values, lead)?);
        let index = self.without_padding(index, -1.0)?;
        self.op(Op::ScatterTotal(lookup), &[index, values], result)
    }

    /// The `k` greatest values along the last axis, greatest first, and their indices. NaN is the greatest value, and
    /// in a tie the lower index comes first.
    pub fn top_k(&mut self, x: Tensor, k: usize) -> Result<[Tensor; 2]> {
        let mut shape = self.shape(x)?;
        let last = shape.position("top-k", -1)?;
        require!((1..=shape.dims[last]).contains(&k), "top-k", "cannot keep {k} values of {}", self.describe(x));
        let lookup = lookup("top-k", Axis::of(&shape.dims, last), k)?;
        shape.dims[last] = k;
        let index = self.op(Op::TopK(lookup), &[x], shape.clone())?;
        Ok([self.read_entries(x, Access { lookup, index, dims: shape.dims })?, index])
    }

    /// `index · factor + start` where the index is good for an axis of `len`, and a bad index elsewhere.
    pub(super) fn shifted_index(&mut self, index: Tensor, len: usize, factor: usize, start: usize) -> Result<Tensor> {
        let whole = self.unary(Unary::Floor, index)?;
        let raised = self.with_number(Binary::Max, whole, 0.0)?;
        let nearest = self.with_number(Binary::Min, raised, (len - 1) as f32)?;
        let is_good = self.binary(Binary::Equal, index, nearest)?;
        let scaled = self.scale(index, factor as f32)?;
        let (shifted, bad) = (self.offset(scaled, start as f32)?, self.scalar(-(factor as f32))?);
        self.select(is_good, shifted, bad)
    }

    /// The access in which each index picks a whole entry of the axis.
    fn whole_entries(&mut self, operation: &'static str, x: Tensor, axis: i32, index: Tensor) -> Result<Access> {
        let (shape, indices) = (self.shape(x)?, self.shape(index)?);
        let position = shape.position(operation, axis)?;
        let lookup = lookup(operation, Axis::of(&shape.dims, position), indices.width())?;
        let index = self.flatten(index)?;
        let index = self.broadcast(index, &Shape::new(indices.lead, [lookup.axis.outer, lookup.count]))?;
        Ok(Access {
            lookup,
            index,
            dims: [&shape.dims[..position], &indices.dims, &shape.dims[position + 1..]].concat(),
        })
    }

    /// The access in which each index picks a single value along the axis.
    fn single_values(&mut self, operation: &'static str, x: Tensor, axis: i32, index: Tensor) -> Result<Access> {
        let (shape, indices) = (self.shape(x)?, self.shape(index)?);
        let position = shape.position(operation, axis)?;
        let fits = indices.dims.len() == shape.dims.len()
            && (0..shape.dims.len()).all(|i| i == position || [1, shape.dims[i]].contains(&indices.dims[i]));
        require!(
            fits,
            operation,
            "cannot index axis {axis} of {} by {}; the index needs as many fixed axes, and its others must match or be 1",
            self.describe(x),
            self.describe(index)
        );
        let (along, count, mut dims) = (Axis::of(&shape.dims, position), indices.dims[position], shape.dims.clone());
        dims[position] = count;
        if width(&indices.dims[position + 1..]) == 1 {
            let wanted = Shape::new(indices.lead, [&dims[..=position], &indices.dims[position + 1..]].concat());
            return Ok(Access {
                lookup: lookup(operation, along, count)?,
                index: self.broadcast(index, &wanted)?,
                dims,
            });
        }
        // The indices differ along the later axes, so those are joined to this axis, and each index gets its place in them.
        let joined = Axis { len: along.len * along.inner, inner: 1, ..along };
        let (lookup, places) = (lookup(operation, joined, count * along.inner)?, self.iota(along.inner)?);
        let places = self.reshape(places, &dims[position + 1..])?;
        let starts = self.shifted_index(index, along.len, along.inner, 0)?;
        let index = self.add(starts, places)?;
        Ok(Access { lookup, index: self.broadcast(index, &Shape::new(indices.lead, &*dims))?, dims })
    }

    fn read_entries(&mut self, x: Tensor, Access { lookup, index, dims }: Access) -> Result<Tensor> {
        let lead = self.shape(x)?.lead.max(self.shape(index)?.lead);
        let args = [self.spread_if_batched(x, lead)?, self.spread_if_batched(index, lead)?];
        self.op(Op::Gather(lookup), &args, Shape::new(lead, dims))
    }

    fn write_entries(
        &mut self,
        operation: &'static str,
        x: Tensor,
        Access { lookup, index, dims }: Access,
        values: Tensor,
        update: Update,
    ) -> Result<Tensor> {
        let (shape, given) = (self.shape(x)?, self.shape(values)?);
        let lead = shape.lead.max(self.shape(index)?.lead).max(given.lead);
        let wanted = Shape::new(lead, dims);
        let fits = given.broadcast(&wanted).as_ref() == Some(&wanted);
        require!(fits, operation, "the indices pick {wanted}, which {} does not fill", self.describe(values));
        let args = [self.spread(x, lead)?, self.spread_if_batched(index, lead)?, self.broadcast(values, &wanted)?];
        self.op(Op::Scatter(update, lookup), &args, Shape::new(lead, shape.dims))
    }

    /// Gives `x` the symbolic axes of `lead` unless it has none, in which case all rows can share it as it is.
    fn spread_if_batched(&mut self, x: Tensor, lead: Lead) -> Result<Tensor> {
        if self.shape(x)?.lead == Lead::None { Ok(x) } else { self.spread(x, lead) }
    }
}

fn lookup(operation: &str, axis: Axis, count: usize) -> Result<Lookup> {
    within(axis.len.max(count), MAX_EXACT, || format!("the number of places or indices in one `{operation}`"))?;
    Ok(Lookup { axis, count })
}
