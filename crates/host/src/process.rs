//! Child processes that have a deadline and end with the future that runs them.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

/// Signals a child and all that it started, when dropped.
pub struct Group(Option<Pid>);

impl Group {
    /// Says that the child has ended, so that its number may be someone else's by now.
    pub fn ended(mut self) {
        self.0 = None;
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            // Not SIGKILL, so that a tool such as mmdebstrap can undo its mounts.
            let _ = kill_process_group(leader, Signal::TERM);
        }
    }
}

/// Starts a command with its output piped, in a group of its own.
///
/// The terminal's Ctrl-C then reaches nodeproof alone, which decides what ends and in which order.
pub fn spawn(command: &mut Command) -> Result<(Child, Group)> {
    spawn_with(command, Stdio::null())
}

/// Like [`spawn`], with this standard input.
pub fn spawn_with(command: &mut Command, input: Stdio) -> Result<(Child, Group)> {
    command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let child = command.spawn().with_context(|| format!("cannot start {}", name(command)))?;
    // The command would keep our copy of the input open.
    command.stdin(Stdio::null());
    let group = Group(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
    Ok((child, group))
}

/// Runs a command and gives its standard output. A failure carries the end of what it printed.
pub async fn output(command: &mut Command, limit: Duration) -> Result<String> {
    let (child, group) = spawn(command)?;
    let name = name(command);
    finish(&name, child, group, limit).await
}

/// Waits for what [`spawn`] started, as [`output`] does.
pub async fn finish(name: &str, child: Child, group: Group, limit: Duration) -> Result<String> {
    let output = async { Ok(child.wait_with_output().await?) };
    let output = crate::within(limit, &format!("waiting for {name}"), output).await?;
    group.ended();
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    if !output.status.success() {
        let printed = stdout + &String::from_utf8_lossy(&output.stderr);
        bail!("{name} failed ({}): {}", output.status, last_lines(&printed));
    }
    Ok(stdout)
}

/// Enough of a failed command's output to show why it failed.
///
/// kind runs kubeadm verbosely, so Go's informational log lines and stack frames are left out.
pub fn last_lines(printed: &str) -> String {
    let mut lines: Vec<&str> = Vec::new();
    for line in printed.lines().filter(|line| !line.trim().is_empty()) {
        let is_info = line.strip_prefix('I').and_then(|rest| rest.get(..5)?.strip_suffix(' ')?.parse::<u16>().ok());
        if line.starts_with('\t') && (line.contains(".go:") || line.contains(".s:")) {
            // The line before a frame's place is its function.
            lines.pop();
        } else if is_info.is_none() {
            lines.push(line);
        }
    }
    let kept = lines[lines.len().saturating_sub(40)..].iter().map(|line| &line[..line.floor_char_boundary(400)]);
    kept.collect::<Vec<_>>().join("\n")
}

fn name(command: &Command) -> String {
    let program = std::path::Path::new(command.as_std().get_program());
    program.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn shell(script: &str, limit: Duration) -> Result<String> {
        output(Command::new("sh").args(["-c", script]), limit).await
    }

    #[tokio::test]
    async fn a_failure_carries_what_was_printed() {
        let error = shell("echo out; echo why >&2; exit 4", Duration::from_secs(60)).await.unwrap_err();
        assert_eq!(error.to_string(), "sh failed (exit status: 4): out\nwhy");
    }

    #[test]
    fn go_chatter_does_not_crowd_the_reason_out() {
        let printed = "I1225 09:19:59.5 poll\nInit failed\n\t- try this\nmain.main\n\tkubeadm.go:25\n";
        assert_eq!(last_lines(printed), "Init failed\n\t- try this");
    }

    #[tokio::test]
    async fn the_deadline_ends_a_command() {
        let error = shell("sleep 600", Duration::from_millis(50)).await.unwrap_err();
        assert_eq!(error.to_string(), "gave up waiting for sh after 50ms");
    }
}
