//! Turns a stream of token bytes into whole characters, cut at a stop string and parted into reasoning and content.

use std::mem::take;

pub const THINK_START: &str = "<think>";
pub const THINK_END: &str = "</think>";

/// Text that is ready to show.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Piece {
    pub reasoning: String,
    pub content: String,
}

impl Piece {
    pub fn is_empty(&self) -> bool {
        self.reasoning.is_empty() && self.content.is_empty()
    }

    pub fn append(&mut self, next: &Self) {
        self.reasoning += &next.reasoning;
        self.content += &next.content;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// Nothing so far rules out an opening tag.
    Opening,
    Reasoning,
    Content,
}

pub struct Reply {
    stops: Vec<String>,
    stopped: bool,
    phase: Phase,
    /// Whether blank space is dropped, as it is after a tag.
    trimming: bool,
    /// What each stage holds back: part of a character, the start of a stop string, and the start of a tag.
    bytes: Vec<u8>,
    unchecked: String,
    unparted: String,
}

impl Reply {
    /// A continuation of raw text: all of it is content.
    pub fn raw(mut stops: Vec<String>) -> Self {
        stops.retain(|stop| !stop.is_empty());
        let (bytes, unchecked, unparted) = Default::default();
        Self { stops, stopped: false, phase: Phase::Content, trimming: false, bytes, unchecked, unparted }
    }

    /// The assistant's turn after `prompt`, which may have opened the reasoning itself.
    pub fn chat(prompt: &str, stops: Vec<String>) -> Self {
        let opened = prompt.trim_end().ends_with(THINK_START);
        Self { phase: if opened { Phase::Reasoning } else { Phase::Opening }, trimming: opened, ..Self::raw(stops) }
    }

    /// The rest of a turn that began with `start`, with which `prompt` ends.
    pub fn continuing(prompt: &str, start: &str, stops: Vec<String>) -> Self {
        match start.trim() {
            "" | THINK_START => Self::chat(prompt, stops),
            start if opens_reasoning(start) => Self { phase: Phase::Reasoning, ..Self::raw(stops) },
            start => Self { trimming: start.ends_with(THINK_END), ..Self::raw(stops) },
        }
    }

    /// Whether it has met a stop string.
    pub fn stopped(&self) -> bool {
        self.stopped
    }

    /// Whether its reasoning is open. A tag counts even while it is held back as the start of a stop string.
    pub fn is_reasoning(&self) -> bool {
        let held = [&*self.unparted, &self.unchecked].concat();
        match self.phase {
            Phase::Opening => opens_reasoning(&held),
            Phase::Reasoning => !held.contains(THINK_END),
            Phase::Content => false,
        }
    }

    pub fn push(&mut self, bytes: &[u8]) -> Piece {
        self.bytes.extend_from_slice(bytes);
        let last = self.bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let unfinished = str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
        self.advance(self.bytes.len() - if unfinished { last.len() } else { 0 }, false)
    }

    /// Whatever was held back.
    pub fn finish(&mut self) -> Piece {
        self.advance(self.bytes.len(), true)
    }

    fn advance(&mut self, whole: usize, last: bool) -> Piece {
        if self.stopped {
            return Piece::default();
        }
        self.unchecked += &String::from_utf8_lossy(self.bytes.drain(..whole).as_slice());
        let stop = self.stops.iter().filter_map(|stop| self.unchecked.find(stop)).min();
        self.stopped = stop.is_some();
        let doubt = self.stops.iter().filter(|_| !last).map(|stop| start_of(stop, &self.unchecked)).min();
        self.unparted.extend(self.unchecked.drain(..stop.or(doubt).unwrap_or(self.unchecked.len())));
        self.part(last || self.stopped)
    }

    fn part(&mut self, last: bool) -> Piece {
        let mut piece = Piece::default();
        loop {
            if self.trimming {
                self.unparted = self.unparted.trim_start().into();
                self.trimming = self.unparted.is_empty();
            }
            let text = &self.unparted;
            let (phase, rest) = match self.phase {
                Phase::Opening => match text.trim_start().strip_prefix(THINK_START) {
                    Some(rest) => (Phase::Reasoning, rest),
                    None if !last && THINK_START.starts_with(text.trim_start()) => return piece,
                    None => {
                        self.phase = Phase::Content;
                        continue;
                    }
                },
                Phase::Reasoning => match text.split_once(THINK_END) {
                    Some((reasoning, rest)) => {
                        piece.reasoning += reasoning.trim_end();
                        (Phase::Content, rest)
                    }
                    None => {
                        let sure = if last { text } else { text[..start_of(THINK_END, text)].trim_end() }.len();
                        piece.reasoning.extend(self.unparted.drain(..sure));
                        return piece;
                    }
                },
                Phase::Content => return Piece { content: take(&mut self.unparted), ..piece },
            };
            (self.phase, self.trimming, self.unparted) = (phase, true, rest.into());
        }
    }
}

/// Whether a turn that begins with `text` is then inside its reasoning.
fn opens_reasoning(text: &str) -> bool {
    text.trim_start().starts_with(THINK_START) && !text.contains(THINK_END)
}

/// Where the longest end of `text` begins that `marker` starts with.
fn start_of(marker: &str, text: &str) -> usize {
    let mut starts = text.len().saturating_sub(marker.len())..text.len();
    starts.find(|&at| text.get(at..).is_some_and(|end| marker.starts_with(end))).unwrap_or(text.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks the reply to `text`, however it is cut into tokens.
    fn check(prompt: &str, stops: &[&str], text: &[u8], reasoning: &str, content: &str) {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut reply = Reply::chat(prompt, stops.iter().map(|&stop| stop.into()).collect());
            let (mut all, mut rest) = (Piece::default(), text);
            while let Some(token) = rest.split_off(..random.usize(1..6).min(rest.len()).max(1)) {
                all.append(&reply.push(token));
            }
            all.append(&reply.finish());
            assert_eq!(all, Piece { reasoning: reasoning.into(), content: content.into() });
        }
    }

    #[test]
    fn characters_stay_whole() {
        check("", &[], " 你好 🦀<thin".as_bytes(), "", " 你好 🦀<thin");
        check("", &[], b"a\xffb\xe4\xbd", "", "a\u{fffd}b\u{fffd}");
    }

    #[test]
    fn the_first_stop_string_ends_the_reply() {
        check("", &["", "END", "好!"], "EN 好 aaEND 好!".as_bytes(), "", "EN 好 aa");
        check("", &["END"], b"to the EN", "", "to the EN");
    }

    #[test]
    fn a_tag_counts_while_it_is_held_back() {
        for stop in ["!", ">>>", "k>!", "\n<think>a</think>!"] {
            let mut reply = Reply::chat("", vec![stop.into()]);
            let open = ["\n<thi", "nk>", "a</thi", "nk>"].map(|token| {
                reply.push(token.as_bytes());
                reply.is_reasoning()
            });
            assert_eq!(open, [false, true, true, false], "{stop:?}");
        }
    }

    #[test]
    fn a_turn_goes_on_in_the_part_where_it_stands() {
        for (start, reasoning, content) in [
            ("<think>", "a", "b"),
            ("<think>so", " a", "b"),
            ("<think>so</think>", "", "a</think>b"),
            ("So", "", " a</think>b"),
        ] {
            let piece = Reply::continuing(start, start, Vec::new()).push(b" a</think>b");
            assert_eq!(piece, Piece { reasoning: reasoning.into(), content: content.into() }, "{start}");
        }
    }

    #[test]
    fn reasoning_is_parted_from_content() {
        check("", &[], b"\n<think>\na </b\n</think>\n\nc <think>", "a </b", "c <think>");
        check("assistant\n<think>\n", &[], b"a</think>b", "a", "b");
        check("<think>\n\n</think>\n\n", &[], b"b", "", "b");
        check("", &[], b"<think>cut </thi", "cut </thi", "");
        check("", &[], b"<thi", "", "<thi");
    }
}
