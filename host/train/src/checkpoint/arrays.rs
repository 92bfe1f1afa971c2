//! Named arrays, as safetensors files hold them.

use std::collections::BTreeMap;
use std::ops::Range;

use bytemuck::Pod;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensorError, SafeTensors};
use sandlot_tensor::Table;

/// A type that an array can hold.
pub(crate) trait Element: Pod {
    const DTYPE: Dtype;
}

macro_rules! elements {
    ($($type:ty = $dtype:ident),*) => {$(
        impl Element for $type {
            const DTYPE: Dtype = Dtype::$dtype;
        }
    )*};
}

elements!(u8 = U8, i32 = I32, u32 = U32, u64 = U64, f32 = F32, f64 = F64);

#[derive(Debug, Clone)]
struct Array {
    dtype: Dtype,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

/// Arrays by name: the content of one safetensors file.
#[derive(Debug, Clone, Default)]
pub(crate) struct Arrays(BTreeMap<String, Array>);

/// Orders a file's metadata by its keys. The `safetensors` crate writes it in the random order of a hash map.
fn sort_metadata(file: &mut [u8]) {
    let (length, rest) = file.split_first_chunk_mut().expect("a file starts with its header's length");
    let text = &mut rest[..u64::from_le_bytes(*length) as usize];
    let mut header: serde_json::Value = serde_json::from_slice(text).expect("the header is JSON");
    header["__metadata__"].sort_all_objects();
    serde_json::to_writer(text, &header).expect("the same entries take the same room");
}

impl Arrays {
    pub fn decode(file: &[u8]) -> Result<Self, SafeTensorError> {
        let own =
            |view: TensorView| Array { dtype: view.dtype(), shape: view.shape().to_vec(), bytes: view.data().to_vec() };
        Ok(Self(SafeTensors::deserialize(file)?.tensors().into_iter().map(|(name, view)| (name, own(view))).collect()))
    }

    /// The arrays as a safetensors file. The same arrays always give the same bytes.
    pub fn encode(&self) -> Vec<u8> {
        self.encode_with(None)
    }

    /// Like [`Arrays::encode`], with metadata.
    pub fn encode_with(&self, metadata: Option<std::collections::HashMap<String, String>>) -> Vec<u8> {
        let views = self
            .0
            .iter()
            .map(|(name, array)| Ok((name, TensorView::new(array.dtype, array.shape.clone(), &array.bytes)?)));
        let has_metadata = metadata.is_some();
        let file = views
            .collect::<Result<Vec<_>, SafeTensorError>>()
            .and_then(|views| safetensors::serialize(views, metadata));
        let mut file = file.expect("each array's shape fits its bytes");
        if has_metadata {
            sort_metadata(&mut file);
        }
        file
    }

    /// Every column of a table, as `[time, environment, ...]`.
    pub fn of_table(table: &Table) -> Self {
        let mut arrays = Self::default();
        for (column, spec) in table.columns() {
            let shape = [&[table.time(), table.batch()], &spec.dims[..]].concat();
            match spec.dtype {
                sandlot_tensor::Dtype::F32 => arrays.insert::<f32>(&spec.name, &shape, table.values(column)),
                sandlot_tensor::Dtype::I32 => arrays.insert::<i32>(&spec.name, &shape, table.values(column)),
                sandlot_tensor::Dtype::U8 => arrays.insert::<u8>(&spec.name, &shape, table.values(column)),
            }
        }
        arrays
    }

    pub fn insert<T: Element>(&mut self, name: &str, shape: &[usize], values: &[T]) {
        self.0.insert(
            name.into(),
            Array { dtype: T::DTYPE, shape: shape.to_vec(), bytes: bytemuck::cast_slice(values).to_vec() },
        );
    }

    /// Appends values to the one-dimensional array `name`, which is made if it does not exist.
    pub fn append<T: Element>(&mut self, name: &str, values: &[T]) {
        let array = self.0.entry(name.into()).or_insert(Array { dtype: T::DTYPE, shape: vec![0], bytes: Vec::new() });
        array.shape[0] += values.len();
        array.bytes.extend_from_slice(bytemuck::cast_slice(values));
    }

    /// Appends byte strings of any lengths: their bytes to the vector `name`, and their lengths to `name_length`.
    pub fn append_blobs(&mut self, name: &str, blobs: &[Vec<u8>]) {
        for blob in blobs {
            self.append(&format!("{name}_length"), &[blob.len() as u64]);
            self.append(name, blob);
        }
    }

    /// Some of the byte strings that [`Arrays::append_blobs`] has stored, if there are `count` in all.
    pub fn blobs(&self, name: &str, count: usize, wanted: Range<usize>) -> Option<Vec<Vec<u8>>> {
        let (all, lengths) =
            (self.get::<u8>(name)?, self.rows::<u64>(&format!("{name}_length"), count, 0..wanted.end)?);
        let mut rest = &all[..];
        let blob = |&len: &u64| Some(rest.split_off(..usize::try_from(len).ok()?)?.to_vec());
        lengths.iter().map(blob).collect::<Option<Vec<_>>>().map(|mut blobs| blobs.split_off(wanted.start))
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        Some(&self.0.get(name)?.shape)
    }

    /// An array's values, if it exists with this type.
    pub fn get<T: Element>(&self, name: &str) -> Option<Vec<T>> {
        self.0.get(name).filter(|array| array.dtype == T::DTYPE).map(|array| bytemuck::pod_collect_to_vec(&array.bytes))
    }

    /// Copies an array into `target`, if it exists with that type and length. Returns whether it does.
    pub fn copy_into<T: Element>(&self, name: &str, target: &mut [T]) -> bool {
        let target: &mut [u8] = bytemuck::cast_slice_mut(target);
        let found = self.0.get(name).filter(|array| array.dtype == T::DTYPE && array.bytes.len() == target.len());
        found.map(|array| target.copy_from_slice(&array.bytes)).is_some()
    }

    /// The values in the range `rows` of an array, if it exists with this type and has `len` values in all.
    pub fn rows<T: Element>(&self, name: &str, len: usize, rows: Range<usize>) -> Option<Vec<T>> {
        self.get(name).filter(|all| all.len() == len).map(|all| all[rows].to_vec())
    }
}
