//! `completions` and `man`: what the flags themselves can tell a shell and a reader.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use crate::flags::Cli;

pub fn completions(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "nodeproof", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

/// One page, with a section for each command.
pub fn page() -> Result<String> {
    let (mut program, mut page) = (Cli::command().disable_help_subcommand(true), Vec::new());
    program.build();
    let whole = Man::new(program.clone());
    whole.render_title(&mut page)?;
    whole.render_name_section(&mut page)?;
    whole.render_synopsis_section(&mut page)?;
    whole.render_options_section(&mut page)?;
    whole.render_extra_section(&mut page)?;
    let mut page = String::from_utf8(page)?.replace(".SH EXTRA", ".SH \"EXIT STATUS\"");
    for command in program.get_subcommands().filter(|command| !command.is_hide_set()) {
        let own = command.clone().mut_args(|flag| if flag.is_global_set() { flag.hide(true) } else { flag });
        let (part, mut text) = (Man::new(own), Vec::new());
        part.render_description_section(&mut text)?;
        part.render_synopsis_section(&mut text)?;
        part.render_options_section(&mut text)?;
        page += &format!(".SH \"{}\"\n", command.get_name().to_uppercase());
        page += &String::from_utf8(text)?.replace(".SH DESCRIPTION\n", "").replace(".SH ", ".SS ");
    }
    Ok(page)
}
