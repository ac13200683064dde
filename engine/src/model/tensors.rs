//! A file's tensors, taken by name with the shapes that its metadata calls for.

use std::collections::BTreeMap;

use crate::Result;
use crate::device::{Bytes, HostMatrix, check_matrix, cpu};
use crate::gguf::Gguf;

pub struct Tensors<'a> {
    gguf: &'a Gguf,
    left: BTreeMap<String, HostMatrix>,
}

impl<'a> Tensors<'a> {
    pub fn new(gguf: &'a Gguf) -> Self {
        Self { gguf, left: gguf.tensors.clone() }
    }

    pub fn has(&self, name: &str) -> bool {
        self.left.contains_key(name)
    }

    pub fn take(&mut self, name: &str, rows: usize, columns: usize) -> Result<HostMatrix> {
        match self.left.remove(name) {
            Some(tensor) if (tensor.rows, tensor.columns) == (rows, columns) => Ok(tensor),
            Some(tensor) => Err(self.gguf.error(format_args!(
                "tensor {name} is {}×{}, where the metadata calls for {rows}×{columns}",
                tensor.rows, tensor.columns
            ))),
            None => Err(self.gguf.error(format_args!("tensor {name} is missing"))),
        }
    }

    /// [`Tensors::take`], for a shape that a device can multiply.
    pub fn matrix(&mut self, name: &str, rows: usize, columns: usize) -> Result<HostMatrix> {
        let tensor = self.take(name, rows, columns)?;
        check_matrix(&tensor).map_err(|error| self.gguf.error(format_args!("tensor {name}: {error}")))?;
        Ok(tensor)
    }

    pub fn floats(&mut self, name: &str, rows: usize, columns: usize) -> Result<Vec<f32>> {
        let tensor = self.take(name, rows, columns)?;
        let mut values = vec![0.0; rows * columns];
        cpu::dequantize(tensor.format, &tensor.bytes, &mut values);
        if !values.iter().all(|value| value.is_finite()) {
            return Err(self.gguf.error(format_args!("tensor {name} has values that are not finite")));
        }
        Ok(values)
    }

    /// If the file has the tensor `whole`, cuts it into `parts`, given by name and rows.
    pub fn split(&mut self, whole: &str, parts: &[(String, usize)], columns: usize) -> Result<()> {
        if !self.has(whole) {
            return Ok(());
        }
        let whole = self.take(whole, parts.iter().map(|(_, rows)| rows).sum(), columns)?;
        let mut end = 0;
        for (name, rows) in parts {
            let start = end;
            end += rows * whole.format.row_bytes(columns);
            let bytes = whole.bytes.slice(start..end).expect("the parts add up to the whole");
            self.left.insert(name.clone(), HostMatrix { rows: *rows, bytes, ..whole });
        }
        Ok(())
    }

    /// Refuses a file with tensors that nothing took, since the model would be wrong without them.
    pub fn finish(self, layers: usize) -> Result<()> {
        let layer = |name: &str| name.strip_prefix("blk.")?.split('.').next()?.parse::<usize>().ok();
        let spare = super::config::Keys::of(self.gguf)?.size("block_count")?;
        match self.left.keys().find(|name| !layer(name).is_some_and(|layer| (layers..spare).contains(&layer))) {
            Some(name) => Err(self.gguf.error(format_args!("the tensor {name} is not supported"))),
            None => Ok(()),
        }
    }
}

/// Deals the rows of `matrix` to two matrices, `run` rows at a time.
pub fn deal(matrix: &HostMatrix, run: usize) -> [HostMatrix; 2] {
    let runs = || matrix.bytes.chunks(run * matrix.format.row_bytes(matrix.columns));
    [0, 1].map(|first| HostMatrix {
        rows: matrix.rows / 2,
        bytes: Bytes::new(runs().skip(first).step_by(2).collect::<Vec<_>>().concat()),
        ..*matrix
    })
}
