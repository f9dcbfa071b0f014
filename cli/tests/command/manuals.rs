//! Help, completions and the manual cover every option.

use anyhow::Result;

use crate::harness::{SQLITE, Scene};

cases! {
    SQLITE => every_option_is_in_every_manual, bash_accepts_its_completions;
}

fn every_option_is_in_every_manual(scene: &Scene) -> Result<()> {
    let mut manuals = vec![options(concat!(
        include_str!("../../../docs/command.md"),
        include_str!("../../../docs/journal.md")
    ))];
    for words in ["man", "completions bash", "completions zsh"] {
        let text = scene.bare(words).exits(0)?.output;
        manuals.push(options(&text.replace("\\-", "-").replace("\\fB", " ")));
    }
    for subcommand in ["run", "status", "history", "clear", "doctor"] {
        let help = scene.bare(subcommand).args(["--help"]).exits(0)?.prints("--url")?.output;
        for option in options(&help) {
            assert!(manuals.iter().all(|manual| manual.contains(&option)), "{option} is missing");
        }
    }
    Ok(())
}

fn options(text: &str) -> Vec<String> {
    let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '-');
    words.filter(|word| word.starts_with("--") && word.len() > 2).map(str::to_owned).collect()
}

fn bash_accepts_its_completions(scene: &Scene) -> Result<()> {
    let script =
        "source <(dblock completions bash); COMP_WORDS=(dblock run --heartbeat-t); COMP_CWORD=2
        _dblock dblock --heartbeat-t run; echo \"${COMPREPLY[@]}\"";
    assert_eq!(scene.call("bash").args(["-c", script]).exits(0)?.output, "--heartbeat-timeout\n");
    Ok(())
}
