//! The `tojson` of chat templates. In `transformers` it is Python's `json.dumps`, and so that is what models have seen.

use std::fmt::Write;

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, ErrorKind, Value};

/// A template can make a value that holds itself, or one part very many times.
const MAX_DEPTH: usize = 256;
const MAX_BYTES: usize = 1 << 26;

pub fn tojson(value: &Value, options: Kwargs) -> Result<String, Error> {
    let flag = |name| options.get::<Option<Value>>(name).map(|flag| flag.is_some_and(|flag| flag.is_true()));
    let indent = options.get::<Option<u8>>("indent")?.map(usize::from);
    let [comma, colon] = match options.get::<Option<Value>>("separators")? {
        Some(pair) => [pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string()],
        None => [if indent.is_some() { "," } else { ", " }, ": "].map(String::from),
    };
    let (ascii, sorted) = (flag("ensure_ascii")?, flag("sort_keys")?);
    options.assert_all_used()?;
    let mut writer = Writer { text: String::new(), indent, comma, colon, ascii, sorted };
    writer.value(value, 0)?;
    Ok(writer.text)
}

struct Writer {
    text: String,
    indent: Option<usize>,
    comma: String,
    colon: String,
    ascii: bool,
    sorted: bool,
}

impl Writer {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        if depth > MAX_DEPTH || self.text.len() > MAX_BYTES {
            return Err(Error::new(ErrorKind::InvalidOperation, "the value is too deep or too large for tojson"));
        }
        match value.kind() {
            ValueKind::Map | ValueKind::Seq | ValueKind::Iterable => self.collection(value, depth),
            ValueKind::Number if !value.is_integer() => self.float(value.clone().try_into()?),
            _ => self.scalar(value),
        }
    }

    fn collection(&mut self, collection: &Value, depth: usize) -> Result<(), Error> {
        let is_map = collection.kind() == ValueKind::Map;
        let mut items: Vec<_> = collection.try_iter()?.collect();
        if is_map && self.sorted {
            items.sort();
        }
        self.text.push(if is_map { '{' } else { '[' });
        for (index, item) in items.iter().enumerate() {
            self.text += if index > 0 { &self.comma } else { "" };
            self.break_line(depth + 1);
            if is_map {
                self.scalar(&item.to_string().into())?;
                self.text += &self.colon;
                self.value(&collection.get_item(item)?, depth + 1)?;
            } else {
                self.value(item, depth + 1)?;
            }
        }
        if !items.is_empty() {
            self.break_line(depth);
        }
        self.text.push(if is_map { '}' } else { ']' });
        Ok(())
    }

    fn break_line(&mut self, depth: usize) {
        self.text.extend(self.indent.map(|indent| format!("\n{}", " ".repeat(indent * depth))));
    }

    /// Python turns to an exponent where Rust does, but gives it a sign and two digits.
    fn float(&mut self, number: f64) -> Result<(), Error> {
        let text = format!("{number:?}");
        match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
            Some((digits, exponent)) => write!(self.text, "{digits}e{exponent:+03}")?,
            None => self.text += &text,
        }
        Ok(())
    }

    fn scalar(&mut self, value: &Value) -> Result<(), Error> {
        let text = serde_json::to_string(value);
        for character in text.map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))?.chars() {
            if self.ascii && character > '~' {
                character.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| write!(self.text, "\\u{unit:04x}"))?;
            } else {
                self.text.push(character);
            }
        }
        Ok(())
    }
}
