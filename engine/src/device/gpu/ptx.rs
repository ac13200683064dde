//! Cuts the PTX that one launch needs out of an image.
//!
//! The driver compiles PTX when it is loaded. The widest matmul takes it ten times as long with every weight format as
//! with one, and a model uses few kernels and few formats.

use std::ffi::CString;

const ENTRY: &str = ".visible .entry ";
/// What `mark_format` writes, before a format's number and a semicolon.
const MARK: &str = "// format ";

/// The preamble of `image` and one of its kernels, which traps at any format whose bit is not in `formats`.
pub fn module(image: &[u8], symbol: &str, formats: u64) -> CString {
    let mut parts = str::from_utf8(image).expect("PTX is ASCII").split(ENTRY);
    let preamble = parts.next().unwrap_or_default();
    let kernel = parts.find(|part| part.strip_prefix(symbol).is_some_and(|rest| rest.starts_with('(')));
    let mut pieces = kernel.expect("the image has every kernel").split(MARK);
    let mut text = [preamble, ENTRY, pieces.next().unwrap_or_default()].concat();
    for piece in pieces {
        let (format, code) = piece.split_once(';').expect("a mark ends");
        if formats >> format.parse::<u32>().expect("a mark has a number") & 1 == 0 {
            // `ptxas` takes only `exit` for the end of a path, and drops what follows it.
            text += "trap; exit;";
        }
        text += code;
    }
    CString::new(text).expect("PTX is text")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_has_one_kernel_and_its_formats() {
        let image = "top\n.visible .entry AB() {x}\n.visible .entry A() {a;\n// format 1;\nb;\n// format 39;\nc;}";
        let cut = |formats| module(image.as_bytes(), "A", formats).into_string().unwrap();
        assert_eq!(cut(1 << 39), "top\n.visible .entry A() {a;\ntrap; exit;\nb;\n\nc;}");
        assert_eq!(cut(u64::MAX), "top\n.visible .entry A() {a;\n\nb;\n\nc;}");
    }
}
