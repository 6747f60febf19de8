//! The flags of every command that probes.

use std::time::Duration;

use clap::Args;
use nodeproof_plan::Spelled;

#[derive(Args)]
pub struct Probing {
    /// Have pods look up this name outside the cluster too
    #[arg(long, value_name = "NAME", value_parser = dns_name)]
    pub resolve: Vec<String>,
    /// Give the whole run up after so long, as 10m; it then cleans up and exits 3
    #[arg(long, value_name = "TIME", value_parser = Duration::read)]
    pub timeout: Option<Duration>,
}

fn dns_name(text: &str) -> Result<String, &'static str> {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let valid = text.len() <= 253 && text.strip_suffix('.').unwrap_or(text).split('.').all(is_label);
    valid.then(|| text.to_owned()).ok_or("write a host name such as example.com, in ASCII")
}
