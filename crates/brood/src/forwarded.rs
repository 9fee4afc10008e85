//! Options that one command validates and forwards to another.

use std::{marker::PhantomData, path::PathBuf};

use clap::{ArgMatches, Args, Command, Error, FromArgMatches, error::ErrorKind, parser::ValueSource};

/// The options of `T` that were set on the command line, with paths made absolute.
pub struct Forwarded<T> {
    pub args: Vec<String>,
    marker: PhantomData<T>,
}

impl<T: Args> FromArgMatches for Forwarded<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let mut args = Vec::new();
        for option in T::augment_args(Command::new("")).get_arguments() {
            let id = option.get_id().as_str();
            let flag = option.get_long().unwrap_or_default();
            if matches.value_source(id) != Some(ValueSource::CommandLine) {
                continue;
            }
            if !option.get_action().takes_values() {
                args.push(format!("--{flag}"));
                continue;
            }
            let is_path = matches.try_get_many::<PathBuf>(id).is_ok();
            for value in matches.get_raw(id).into_iter().flatten() {
                let value = if is_path {
                    std::path::absolute(value)?
                } else {
                    value.into()
                };
                args.push(format!(
                    "--{flag}={}",
                    value.to_str().ok_or(Error::new(ErrorKind::InvalidUtf8))?
                ));
            }
        }
        Ok(Self {
            args,
            marker: PhantomData,
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

impl<T: Args> Args for Forwarded<T> {
    fn augment_args(command: Command) -> Command {
        T::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        T::augment_args_for_update(command)
    }
}
