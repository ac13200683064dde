//! What the name of a patch file says.

pub fn is_patch_name(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, extension)| {
        ["patch", "diff"]
            .iter()
            .any(|known| extension.eq_ignore_ascii_case(known))
    })
}

/// What a name like `0002-605-f8-v5.patch` says: id, base, name and version.
#[derive(Debug, Default, PartialEq)]
pub struct FileName<'a> {
    pub id: Option<&'a str>,
    /// The first digits of the base's commit, or a release like `r1`.
    pub base: Option<&'a str>,
    pub name: &'a str,
    pub version: Option<&'a str>,
}

impl<'a> FileName<'a> {
    pub fn parse(file: &'a str) -> Self {
        let name = file.rsplit('/').next().unwrap_or(file);
        let stem = name
            .rsplit_once('.')
            .filter(|_| is_patch_name(name))
            .map_or(name, |(stem, _)| stem);
        let is_digit = |character: char| character.is_ascii_digit();
        let numbered = stem
            .split_once(['-', '_'])
            .or(Some((stem, "")))
            .filter(|(id, _)| !id.is_empty() && id.chars().all(is_digit));
        let (id, rest) = numbered.map_or((None, stem), |(id, rest)| (Some(id), rest));
        let versioned = rest
            .rsplit_once("-v")
            .filter(|(_, version)| version.starts_with(is_digit) && !version.contains(['-', '_']));
        let (rest, version) =
            versioned.map_or((rest, None), |(rest, version)| (rest, Some(version)));
        // Only the full convention has a base; elsewhere a word like `802` is a part of the name.
        let is_base = |word: &str| {
            word.contains(is_digit)
                && (word.chars().all(|character| character.is_ascii_hexdigit()) && word.len() >= 3
                    || word
                        .strip_prefix('r')
                        .is_some_and(|number| number.chars().all(is_digit)))
        };
        let based = rest
            .split_once('-')
            .filter(|(word, _)| id.is_some() && version.is_some() && is_base(word));
        let (base, name) = based.map_or((None, rest), |(base, name)| (Some(base), name));
        Self {
            id,
            base,
            name,
            version,
        }
    }
}
