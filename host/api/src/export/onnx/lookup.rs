//! Gathers, scatters and rankings as ONNX operators, which must never be given a bad index or a NaN to order.

use super::builder::Builder;
use super::messages::{Attribute, Element};
use super::steps::{ROWS, Value};

impl Builder {
    /// Returns `[rows, indices, inner]`.
    pub fn gather(&mut self, axis @ [outer, len, inner]: [usize; 3], array: &Value, index: &Value) -> String {
        let (is_good, mut entries) = self.entries(axis, index, 0);
        let found = if array.is_batched {
            if !index.is_batched {
                entries = self.call("Expand", &[&entries, ROWS]);
            }
            let (array, entries) =
                (self.view(&array.name, &[outer * len, inner]), self.view(&entries, &[index.width, 1]));
            self.add("GatherND", &[&array, &entries], vec![Attribute::int("batch_dims", 1)])
        } else {
            let array = self.with("Reshape", &array.name, &[&[outer * len, inner]]);
            self.call("Gather", &[&array, &entries])
        };
        let is_good = self.view(&is_good, &[index.width, 1]);
        self.or_number(&is_good, &found, 0.0)
    }

    /// Returns `[rows, entries, inner]`. Bad indices write to one more entry, which is then cut off.
    pub fn scatter(
        &mut self,
        axis @ [outer, len, inner]: [usize; 3],
        adds: bool,
        [array, index, values]: [&Value; 3],
    ) -> String {
        let array = self.view(&array.name, &[outer * len, inner]);
        let (array, values) =
            (self.with("Pad", &array, &[&[0, 0, 0, 0, 1, 0]]), self.view(&values.name, &[index.width, inner]));
        let entries = self.entries(axis, index, outer * len).1;
        let (entries, shape) = (self.view(&entries, &[index.width, 1]), self.call("Shape", &[&values]));
        let entries = self.call("Expand", &[&entries, &shape]);
        let attributes =
            vec![Attribute::int("axis", 1), Attribute::text("reduction", if adds { "add" } else { "none" })];
        let updated = self.add("ScatterElements", &[&array, &entries, &values], attributes);
        self.with("Slice", &updated, &[&[0], &[outer * len], &[1]])
    }

    /// Returns `[rows, runs, count]`. The values are ranked as doubles, where there is room for NaN above infinity.
    pub fn top_k(&mut self, x: &Value, len: usize, count: usize) -> String {
        let x = self.view(&x.name, &[x.width / len, len]);
        let (is_nan, infinity) = (self.call("IsNaN", &[&x]), self.floats(&[f32::INFINITY]));
        let (numbers, huge) = (
            self.call("Where", &[&is_nan, &infinity, &x]),
            self.constant(Element::Double, vec![1], &1e300f64.to_le_bytes()),
        );
        let [numbers, is_nan] = [numbers, is_nan].map(|x| self.cast(&x, Element::Double));
        let (capped, bonus) = (self.call("Min", &[&numbers, &huge]), self.call("Mul", &[&is_nan, &huge]));
        let (scores, count) = (self.call("Add", &[&capped, &bonus]), self.integers(&[count as i64]));
        let [values, indices] = ["values", "indices"].map(|result| self.next_name(result));
        self.named(&[&values, &indices], "TopK", &[&scores, &count], Vec::new());
        self.cast(&indices, Element::Float)
    }

    /// Whether each index is good, and the entry that it picks among those of all blocks, which is `spare` if it is bad.
    fn entries(&mut self, [outer, len, _]: [usize; 3], index: &Value, spare: usize) -> (String, String) {
        let is_good = self.is_integer_within(&index.name, 0.0, len as f32);
        let places = self.or_number(&is_good, &index.name, 0.0);
        let starts = Vec::from_iter((0..index.width).map(|number| (number / (index.width / outer) * len) as i64));
        let (places, starts) = (self.cast(&places, Element::Int64), self.integers(&starts));
        let (entries, spare) = (self.call("Add", &[&places, &starts]), self.integers(&[spare as i64]));
        let entries = self.call("Where", &[&is_good, &entries, &spare]);
        (is_good, entries)
    }
}
