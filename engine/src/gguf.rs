//! Reads GGUF files. Every count and offset is checked against the file's size, so damage costs no time or memory.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use crate::device::{Bytes, HostMatrix};
use crate::{Error, Format, Result};

/// Far above any real model's keys or tensors.
const MAX_ENTRIES: usize = 1 << 16;

/// ggml's tensor types that the engine may lack, by id, so that it can name them.
const TYPE_NAMES: [&str; 36] = [
    "F32", "F16", "Q4_0", "Q4_1", "Q4_2", "Q4_3", "Q5_0", "Q5_1", "Q8_0", "Q8_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K",
    "Q6_K", "Q8_K", "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S", "IQ2_S", "IQ4_XS", "I8", "I16", "I32",
    "I64", "F64", "IQ1_M", "BF16", "Q4_0_4_4", "Q4_0_4_8", "Q4_0_8_8", "TQ1_0", "TQ2_0",
];

const STRING: u32 = 8;
const ARRAY: u32 = 9;

#[derive(Clone)]
pub struct Gguf {
    pub path: PathBuf,
    file: Bytes,
    /// Where each key's type and value start. Values are decoded when asked for.
    keys: BTreeMap<String, usize>,
    /// All dimensions but the first count as rows.
    pub tensors: BTreeMap<String, HostMatrix>,
}

/// A metadata value that is not an array.
#[derive(Clone, Copy)]
pub enum Scalar<'a> {
    Integer(i128),
    Float(f64),
    Bool(bool),
    Text(&'a [u8]),
}

/// A type that metadata can be read as.
pub trait FromScalar<'a>: Sized {
    const EXPECTED: &'static str;
    fn from_scalar(scalar: Scalar<'a>) -> Option<Self>;
}

macro_rules! from_scalar {
    ($type:ty, $expected:literal, $pattern:pat => $value:expr) => {
        impl<'a> FromScalar<'a> for $type {
            const EXPECTED: &'static str = $expected;
            fn from_scalar(scalar: Scalar<'a>) -> Option<Self> {
                if let $pattern = scalar { $value } else { None }
            }
        }
    };
}

// Counts stay under 2³¹, so that a product of two cannot overflow.
from_scalar!(usize, "a count", Scalar::Integer(n) => i32::try_from(n).ok()?.try_into().ok());
from_scalar!(f32, "a finite number", Scalar::Float(x) => Some(x as f32).filter(|x| x.is_finite()));
from_scalar!(bool, "true or false", Scalar::Bool(value) => Some(value));
from_scalar!(&'a str, "UTF-8 text", Scalar::Text(bytes) => str::from_utf8(bytes).ok());

impl Gguf {
    pub fn open(path: &Path) -> Result<Self> {
        Self::parse(path, Bytes::map(path)?)
    }

    /// Reads `file`. The `path` is for messages.
    pub fn parse(path: &Path, file: Bytes) -> Result<Self> {
        let mut gguf = Self { path: path.into(), file, keys: BTreeMap::new(), tensors: BTreeMap::new() };
        gguf.read_directory().map_err(|problem| gguf.error(problem))?;
        Ok(gguf)
    }

    /// An error that names this file.
    pub fn error(&self, problem: impl Display) -> Error {
        Error::file(&self.path, problem)
    }

    pub fn get<'a, T: FromScalar<'a>>(&'a self, key: &str) -> Result<Option<T>> {
        self.decode(key, T::EXPECTED, |reader| T::from_scalar(reader.u32().and_then(|kind| reader.scalar(kind)).ok()?))
    }

    pub fn require<'a, T: FromScalar<'a>>(&'a self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| self.error(format_args!("{key} is missing")))
    }

    pub fn list<'a, T: FromScalar<'a>>(&'a self, key: &str) -> Result<Option<Vec<T>>> {
        self.decode(key, &format!("a list with {} in each place", T::EXPECTED), |reader| {
            let (ARRAY, kind, len) = (reader.u32().ok()?, reader.u32().ok()?, reader.size().ok()?) else { return None };
            (0..len).map(|_| T::from_scalar(reader.scalar(kind).ok()?)).collect()
        })
    }

    fn decode<'a, T>(
        &'a self,
        key: &str,
        expected: &str,
        read: impl Fn(&mut Reader<'a>) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(&at) = self.keys.get(key) else { return Ok(None) };
        let value = read(&mut Reader { file: &self.file, at });
        value.map(Some).ok_or_else(|| self.error(format_args!("{key} is not {expected}")))
    }

    fn read_directory(&mut self) -> Parsed<()> {
        let file = self.file.clone();
        let mut reader = Reader { file: &file, at: 0 };
        if reader.take(4) != Ok(b"GGUF") {
            return Err("not a GGUF file".into());
        }
        match reader.u32()? {
            2 | 3 => {}
            version if matches!(version.swap_bytes(), 2 | 3) => return Err("big-endian GGUF is not supported".into()),
            version => return Err(format!("GGUF version {version} is not supported")),
        }
        let (tensors, keys) = (reader.size()?, reader.size()?);
        if tensors.max(keys) > MAX_ENTRIES {
            return Err(format!("it claims {tensors} tensors and {keys} keys, and the limit of each is {MAX_ENTRIES}"));
        }
        for _ in 0..keys {
            let key = reader.name()?;
            if self.keys.insert(key.into(), reader.at).is_some() {
                return Err(format!("the key {key} appears twice"));
            }
            reader.skip_value()?;
        }
        let entries = (0..tensors).map(|_| reader.tensor_entry()).collect::<Parsed<Vec<_>>>()?;
        let alignment = self.get("general.alignment").unwrap_or(Some(0_usize)).unwrap_or(32);
        if !alignment.is_power_of_two() {
            return Err("general.alignment is not a power of two".into());
        }
        self.place_tensors(entries, reader.at.next_multiple_of(alignment), alignment)
    }

    /// Tensors lie one after another, in the order of their entries, so any other offset is damage.
    fn place_tensors(&mut self, entries: Vec<Entry>, data: usize, alignment: usize) -> Parsed<()> {
        let mut start = data;
        for Entry { name, format, rows, columns, offset } in entries {
            if offset != start - data {
                return Err(format!(
                    "tensor {name} is at offset {offset} and not {}: the file is corrupt",
                    start - data
                ));
            }
            let end = start.saturating_add(format.row_bytes(columns).saturating_mul(rows));
            let bytes = self.file.slice(start..end).ok_or_else(|| {
                format!("tensor {name} ends at byte {end} of {}: the file is truncated or corrupt", self.file.len())
            })?;
            if self.tensors.insert(name.into(), HostMatrix { format, rows, columns, bytes }).is_some() {
                return Err(format!("the tensor {name} appears twice"));
            }
            start = end.next_multiple_of(alignment);
        }
        Ok(())
    }
}

type Parsed<T> = Result<T, String>;

struct Entry<'a> {
    name: &'a str,
    format: Format,
    rows: usize,
    columns: usize,
    offset: usize,
}

struct Reader<'a> {
    file: &'a [u8],
    at: usize,
}

impl<'a> Reader<'a> {
    fn take(&mut self, len: usize) -> Parsed<&'a [u8]> {
        let bytes = self.file[self.at..].get(..len).ok_or_else(|| {
            format!(
                "the header needs {len} bytes at byte {} of {}: the file is truncated or corrupt",
                self.at,
                self.file.len()
            )
        })?;
        self.at += len;
        Ok(bytes)
    }

    fn unsigned(&mut self, len: usize) -> Parsed<u64> {
        let mut bytes = [0; 8];
        bytes[..len].copy_from_slice(self.take(len)?);
        Ok(u64::from_le_bytes(bytes))
    }

    fn u32(&mut self) -> Parsed<u32> {
        Ok(self.unsigned(4)? as u32)
    }

    fn size(&mut self) -> Parsed<usize> {
        Ok(self.unsigned(8)?.try_into().unwrap_or(usize::MAX))
    }

    fn text(&mut self) -> Parsed<&'a [u8]> {
        self.size().and_then(|len| self.take(len))
    }

    fn name(&mut self) -> Parsed<&'a str> {
        let at = self.at;
        let name = str::from_utf8(self.text()?).ok().filter(|name| !name.contains(char::is_control));
        name.ok_or_else(|| format!("the name at byte {at} is not text: the file is corrupt"))
    }

    fn scalar(&mut self, kind: u32) -> Parsed<Scalar<'a>> {
        Ok(match kind {
            0 => Scalar::Integer(self.unsigned(1)?.into()),
            1 => Scalar::Integer((self.unsigned(1)? as i8).into()),
            2 => Scalar::Integer(self.unsigned(2)?.into()),
            3 => Scalar::Integer((self.unsigned(2)? as i16).into()),
            4 => Scalar::Integer(self.unsigned(4)?.into()),
            5 => Scalar::Integer((self.unsigned(4)? as i32).into()),
            6 => Scalar::Float(f32::from_bits(self.u32()?).into()),
            7 => Scalar::Bool(self.unsigned(1)? != 0),
            STRING => Scalar::Text(self.text()?),
            ARRAY => return Err("an array of arrays is not supported".into()),
            10 => Scalar::Integer(self.unsigned(8)?.into()),
            11 => Scalar::Integer((self.unsigned(8)? as i64).into()),
            12 => Scalar::Float(f64::from_bits(self.unsigned(8)?)),
            _ => return Err(format!("there is no value type {kind}, near byte {}: the file is corrupt", self.at)),
        })
    }

    fn skip_value(&mut self) -> Parsed<()> {
        let (kind, len) = match self.u32()? {
            ARRAY => (self.u32()?, self.size()?),
            kind => (kind, 1),
        };
        if kind == STRING || len == 0 {
            return (0..len).try_for_each(|_| self.text().map(drop));
        }
        let start = self.at;
        self.scalar(kind)?;
        self.take((self.at - start).saturating_mul(len - 1)).map(drop)
    }

    fn tensor_entry(&mut self) -> Parsed<Entry<'a>> {
        let (name, dimensions) = (self.name()?, self.u32()?);
        if !(1..=4).contains(&dimensions) {
            return Err(format!("tensor {name} has {dimensions} dimensions: the file is corrupt"));
        }
        let columns = self.size()?;
        let rows = (1..dimensions).try_fold(1, |rows, _| self.size().map(|side| side.saturating_mul(rows)))?;
        let id = self.u32()?;
        let format = Format::from_gguf(id).ok_or_else(|| {
            let kind = TYPE_NAMES.get(id as usize).map_or_else(|| id.to_string(), |&name| name.into());
            format!("tensor {name} is of type {kind}, which is not supported")
        })?;
        if columns > u32::MAX as usize || !columns.is_multiple_of(format.block_weights()) {
            return Err(format!("tensor {name} cannot have rows of {columns} weights in {}", format.name()));
        }
        Ok(Entry { name, format, rows, columns, offset: self.size()? })
    }
}
