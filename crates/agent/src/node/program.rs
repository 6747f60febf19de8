//! Running one of the node's own programs, if it has it.

use std::{
    io::{self, BufRead, BufReader, Read},
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const PATIENCE: Duration = Duration::from_secs(3);
const MOST_BYTES: u64 = 64 << 20;

/// Passes each line that it prints to `each`.
pub fn run(program: &str, arguments: &[&str], mut each: impl FnMut(&str)) -> io::Result<()> {
    let mut command = Command::new(program);
    command.args(arguments).env_clear().env("PATH", PATH).stdin(Stdio::null()).stderr(Stdio::null());
    let named = |error: io::Error| io::Error::new(error.kind(), format!("{program}: {error}"));
    let mut child = command.stdout(Stdio::piped()).spawn().map_err(named)?;
    let (pid, (done, waiting)) = (Pid::from_raw(child.id() as i32), mpsc::channel::<()>());
    thread::scope(|scope| {
        // The child is not waited for until this has ended, so its id cannot be another's.
        let watchdog = move || (waiting.recv_timeout(PATIENCE), kill(pid, Signal::SIGKILL));
        let _ = thread::Builder::new().spawn_scoped(scope, watchdog);
        let lines = child.stdout.take().map(|stdout| BufReader::new(stdout.take(MOST_BYTES)).split(b'\n'));
        lines.into_iter().flatten().map_while(Result::ok).for_each(|line| each(&String::from_utf8_lossy(&line)));
        let _ = nix::sys::wait::waitid(
            nix::sys::wait::Id::Pid(pid),
            nix::sys::wait::WaitPidFlag::WEXITED | nix::sys::wait::WaitPidFlag::WNOWAIT,
        );
        drop(done);
    });
    let status = child.wait()?;
    if status.success() { Ok(()) } else { Err(named(io::Error::other(status.to_string()))) }
}
