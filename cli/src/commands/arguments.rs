//! The command line's grammar.

use std::ffi::OsString;
use std::io::{self, Write};

use clap::error::{ContextKind, ContextValue};
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use clap_complete::Shell;
use clap_mangen::Man;

use crate::settings::{KEYS, Key, Reach};

const SETTINGS: &str = "An option can also be set as a variable (--heartbeat-timeout is \
DBLOCK_HEARTBEAT_TIMEOUT) or in dblock.toml. But --lock, --force and --json are flags only, --token \
has no variable, and --config has no key. The password comes from the URL, DBLOCK_PASSWORD, \
--password-file or --password-command, or else from ~/.pgpass or ~/.my.cnf.";

const EXIT_CODES: &str = "Exits with COMMAND's status (128+N for a signal; 126 or 127 if it cannot \
start), or with 2 usage, 69 server unreachable or unsafe, 71 system error, 74 lock lost, 75 busy or \
timed out, 77 permission denied, 78 bad settings.";

/// Exits for bad usage, `--help` and `--version`.
pub fn parse() -> ArgMatches {
    command().try_get_matches().unwrap_or_else(|mut error| {
        // A word that is out of place may be a URL with its password.
        for kind in
            [ContextKind::InvalidArg, ContextKind::InvalidSubcommand, ContextKind::InvalidValue]
        {
            if let Some(ContextValue::String(word)) = error.get(kind)
                && let Some(end) = word.find([':', '='])
            {
                error.insert(kind, ContextValue::String(format!("{}...", &word[..=end])));
                error.remove(ContextKind::Suggested);
            }
        }
        error.exit()
    })
}

pub fn command() -> Command {
    let json = switch("json", "Print JSON, for programs");
    let child = Arg::new("command")
        .value_name("COMMAND")
        .help("The program to run, and its arguments")
        .value_parser(value_parser!(OsString))
        .num_args(1..)
        .required(true)
        .last(true);
    let run = with_settings("run", "Run COMMAND while holding the lock")
        .arg(switch("no-wait", "Fail at once if the lock is busy").conflicts_with("wait"))
        .arg(child)
        .after_help(format!("{SETTINGS}\n\n{EXIT_CODES}"));
    Command::new("dblock")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Locks held by a database session, so that a killed process never leaves one stuck")
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommand(run)
        .subcommand(with_settings("status", "Show who holds what").arg(&json))
        .subcommand(
            with_settings("clear", "Remove the rows that dead holders left")
                .arg(switch("force", "Also end a live holder, and remove a foreign row")),
        )
        .subcommand(
            with_settings(
                "doctor",
                "Show the resolved settings, and prove that locking works here",
            )
            .arg(&json),
        )
        .subcommand(Command::new("completions").about("Print a completion script").arg(
            Arg::new("shell").value_name("SHELL").required(true).value_parser(value_parser!(Shell)),
        ))
        .subcommand(Command::new("man").about("Print the man page"))
}

fn with_settings(name: &'static str, about: &'static str) -> Command {
    let lock = Arg::new("lock").long("lock").value_name("NAME").action(ArgAction::Append);
    let lock = lock.help(match name {
        "run" => "The lock; repeat it to take several, all or none [default: changelog]",
        "status" => "Only this lock [default: all]",
        "clear" => "Only this lock [default: all; with --force, changelog]",
        _ => "Show this lock's key [default: changelog]",
    });
    let is_offered = |key: &&Key| match key.reach {
        Reach::Everywhere => true,
        Reach::Run => matches!(name, "run" | "doctor"),
        Reach::NoFlag => false,
    };
    let options = KEYS.iter().filter(is_offered).map(option);
    Command::new(name)
        .about(about)
        .args_override_self(true)
        .arg(lock)
        .args(options)
        .after_help(SETTINGS)
}

fn option(key: &Key) -> Arg {
    let help = match key.default {
        "" => key.help.to_owned(),
        default => format!("{} [default: {default}]", key.help),
    };
    let short = ["quiet", "verbose"].contains(&key.name).then(|| key.name.chars().next()).flatten();
    let option = Arg::new(key.name).long(key.name).short(short).help(help);
    match key.value {
        Some(value) => option.value_name(value).allow_negative_numbers(true),
        None => option.action(ArgAction::SetTrue),
    }
}

fn switch(name: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).help(help).action(ArgAction::SetTrue)
}

/// One page, with a section for each subcommand's options.
pub fn write_manual(page: &mut Vec<u8>) -> io::Result<()> {
    let mut root = command().disable_help_subcommand(true);
    root.build();
    let man = Man::new(root.clone());
    man.render_title(page)?;
    man.render_name_section(page)?;
    man.render_synopsis_section(page)?;
    writeln!(page, ".SH DESCRIPTION\n{SETTINGS}\n.SH \"EXIT STATUS\"\n{EXIT_CODES}")?;
    for subcommand in root.get_subcommands_mut() {
        let (man, mut section) = (Man::new(subcommand.clone()), Vec::new());
        man.render_description_section(&mut section)?;
        man.render_options_section(&mut section)?;
        writeln!(page, ".SH \"DBLOCK {}\"", subcommand.get_name().to_uppercase())?;
        writeln!(page, "{}", subcommand.render_usage())?;
        page.extend(String::from_utf8_lossy(&section).replace(".SH ", ".SS ").bytes());
    }
    Ok(())
}
