//! Between a patch's header and a commit's message.

use jiff::fmt::rfc2822;
use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, Zoned};

use crate::git::{Author, Commit};
use crate::patch::header::Header;

/// Trailers that tie a commit to its patch through amends and rebases.
pub const ID: &str = "Lfpatch-Id: ";
pub const NAME: &str = "Lfpatch-Name: ";

pub fn trailer<'a>(message: &'a str, key: &str) -> Option<&'a str> {
    message
        .lines()
        .find_map(|line| line.strip_prefix(key))
        .map(str::trim)
}

/// The end of a new patch's message.
pub fn new_trailers(id: &str, name: &str) -> String {
    format!("\n{ID}{id}\n{NAME}{name}\n")
}

fn own_lines(message: &str) -> impl Iterator<Item = &str> {
    message
        .lines()
        .filter(|line| !line.starts_with(ID) && !line.starts_with(NAME))
}

/// A message without what git's editor may strip from it, to tell whether it was reworded.
pub fn essence(message: &str) -> String {
    own_lines(message)
        .map(str::trim_end)
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .collect::<Vec<_>>()
        .join("\n")
}

pub fn from_header(header: &Header, fallback_subject: &str, id: &str) -> String {
    let subject = header.subject.as_deref().unwrap_or(fallback_subject);
    let body = own_lines(&header.body).collect::<Vec<_>>().join("\n");
    let paragraphs = [subject, body.trim_end(), &format!("{ID}{id}\n")];
    paragraphs
        .into_iter()
        .filter(|paragraph| !paragraph.is_empty())
        .collect::<Vec<_>>()
        .join("\n\n")
}

pub fn author(header: &Header) -> Author {
    const YEAR_2000: i64 = 946_684_800;
    let person = header
        .author
        .as_deref()
        .unwrap_or("lfpatch <lfpatch@localhost>");
    let (name, email) = person.split_once('<').map_or((person, ""), |(name, rest)| {
        (name, rest.split('>').next().unwrap_or(rest))
    });
    let name = name.trim().trim_matches('"');
    let date = header
        .date
        .as_deref()
        .and_then(|date| rfc2822::parse(date).ok());
    Author {
        name: if name.is_empty() { email } else { name }.into(),
        email: email.into(),
        seconds: date
            .as_ref()
            .map_or(YEAR_2000, |date| date.timestamp().as_second().max(0)),
        offset_minutes: date.map_or(0, |date| date.offset().seconds() / 60),
    }
}

pub fn to_header(
    Commit {
        author, message, ..
    }: &Commit,
) -> Header {
    let text = own_lines(message).collect::<Vec<_>>().join("\n");
    let (subject, body) = text.trim().split_once("\n\n").unwrap_or((text.trim(), ""));
    let zone = Offset::from_seconds(author.offset_minutes * 60).map(TimeZone::fixed);
    let date = zone.and_then(|zone| {
        rfc2822::to_string(&Zoned::new(Timestamp::from_second(author.seconds)?, zone))
    });
    Header {
        subject: Some(subject.replace('\n', " ")),
        author: Some(format!("{} <{}>", author.name, author.email)),
        date: date.ok(),
        body: body.trim_matches('\n').into(),
    }
}

/// Whether `git rebase --autosquash` folds the commit into another.
pub fn is_fixup(message: &str) -> bool {
    fixup_target(message).is_some()
}

/// The subject of the commit that a fixup is for.
pub fn fixup_target(message: &str) -> Option<&str> {
    let subject = message.lines().next()?;
    let mut rests = ["fixup! ", "squash! ", "amend! "].into_iter();
    let rest = rests.find_map(|start| subject.strip_prefix(start))?;
    Some(rest.trim_start_matches("fixup! "))
}
