//! Tables, labels and colours for the terminal.

use console::{Alignment, Style, measure_text_width, pad_str, style};
use nodeproof_model::{Status, Verdict, text::printable};

pub fn status(status: Status) -> String {
    match status {
        Status::Pass => word(Verdict::Pass),
        Status::Fail => word(Verdict::Fail),
        Status::Blocked => word(Verdict::Blocked),
        Status::Error => word(Verdict::Error),
        Status::Skipped => style("skipped").dim().to_string(),
    }
}

/// A failure is in capitals, so that it stands out where there is no colour.
pub fn word(verdict: Verdict) -> String {
    let text = verdict.to_string();
    colour(verdict)
        .apply_to(if matches!(verdict, Verdict::Fail | Verdict::Error) { text.to_uppercase() } else { text })
        .to_string()
}

pub fn colour(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Pass => Style::new().green(),
        Verdict::Fail => Style::new().red().bold(),
        Verdict::Blocked | Verdict::Interrupted => Style::new().yellow(),
        Verdict::Error => Style::new().magenta().bold(),
    }
}

/// A label, and text whose further lines keep clear of the labels' column.
pub fn labelled(label: &str, text: &str) -> String {
    const WIDTH: usize = 11;
    let body = printable(text.trim_end()).replace('\n', &format!("\n{:WIDTH$} ", ""));
    format!("{} {body}\n", pad_str(label, WIDTH, Alignment::Left, None))
}

pub fn table(header: impl IntoIterator<Item = impl ToString>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let header = header.into_iter().map(|title| style(title.to_string()).bold().to_string()).collect();
    let rows: Vec<Vec<String>> = [header].into_iter().chain(rows).collect();
    let width =
        |column| rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| measure_text_width(cell)).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| pad_str(cell, *width, Alignment::Left, None));
        format!("{}\n", cells.collect::<Vec<_>>().join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}
