//! llama.cpp's options of several letters after one dash, such as `-ub`. clap would take that for `-u b`.

use std::ffi::OsString;

use clap::error::ErrorKind;
use clap::{Arg, Command};

/// Gives a second dash to each that is an alias in the subcommand, and refuses the others by name.
pub fn double(mut program: Command, mut words: Vec<OsString>) -> Result<Vec<OsString>, clap::Error> {
    program.build();
    let Some(command) = words.get(1).and_then(|name| program.find_subcommand_mut(name)) else { return Ok(words) };
    let mut rest = words[2..].iter_mut();
    while let Some(word) = rest.next() {
        let Some(mut text) = word.to_str().map(String::from) else { continue };
        if let Some(name) = several_letters(&text) {
            if find(command, &format!("--{name}")).is_some_and(|option| has_alias(option, name)) {
                text.insert(0, '-');
                *word = text.clone().into();
            } else if !has_choice_attached(command, name) {
                return Err(command.error(ErrorKind::UnknownArgument, format!("there is no option '-{name}'")));
            }
        }
        if find(command, &text).is_some_and(Arg::is_allow_hyphen_values_set) {
            rest.next();
        }
    }
    Ok(words)
}

fn several_letters(word: &str) -> Option<&str> {
    let name = word.strip_prefix('-')?.split('=').next()?;
    let is_name = name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-');
    (is_name && name.len() > 1 && !name.starts_with('-')).then_some(name)
}

fn has_alias(option: &Arg, name: &str) -> bool {
    option.get_all_aliases().is_some_and(|aliases| aliases.contains(&name))
}

fn find<'a>(command: &'a Command, word: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|option| match word.strip_prefix("--") {
        Some(name) => option.get_long() == Some(name) || has_alias(option, name),
        None => option.get_short().is_some_and(|letter| word == format!("-{letter}")),
    })
}

/// As in `-ojson`.
fn has_choice_attached(command: &Command, name: &str) -> bool {
    let (letter, value) = name.split_at(1);
    let choices = find(command, &format!("-{letter}")).map(Arg::get_possible_values).unwrap_or_default();
    choices.iter().any(|choice| choice.matches(value, false))
}
