//! Carries out a request: every task at once, each polled to the deadline.

use std::{
    fs::{self, File},
    io::Write,
    net::SocketAddr,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use nodeproof_agent::{Request, SMALL_PAYLOAD, Task, TaskResult};
use nodeproof_names::{ErrorKind, ProbeError, Protocol};

use crate::{api, dns::Resolver, echo, net, proxy};

/// The least time from the start of one attempt to the start of the next.
const PACE: Duration = Duration::from_millis(100);
/// For so long, attempts that are safe to overlap do not wait for one that has been lost. Rules are still being written then.
const EAGERNESS: Duration = Duration::from_secs(3);
/// One SYN is sent in this time, as in a whole second, and a busy node gets ten times what the control took.
const DENIAL: Duration = Duration::from_millis(300);
/// Only a disk can take this long.
const LONGEST_ATTEMPT: Duration = Duration::from_secs(120);

pub fn run_all(request: &Request) -> Vec<TaskResult> {
    let deadline = Duration::from_millis(request.deadline_ms);
    thread::scope(|scope| {
        let threads: Vec<_> = request.tasks.iter().map(|task| scope.spawn(move || poll(task, deadline))).collect();
        // A missing result makes the caller reject the whole reply.
        threads.into_iter().filter_map(|thread| thread.join().ok()).collect()
    })
}

fn poll(task: &Task, deadline: Duration) -> TaskResult {
    let (start, (sender, ended)) = (Instant::now(), mpsc::channel());
    let may_overlap = matches!(task, Task::Echo { .. } | Task::Dns { .. });
    let (mut attempts, mut open) = (0, 0);
    loop {
        (attempts, open) = (attempts + 1, open + 1);
        let (task, sender, began) = (task.clone(), sender.clone(), Instant::now());
        thread::spawn(move || {
            let end = attempt(&task);
            sender.send((attempts, began.elapsed(), end))
        });
        while open > 0 {
            let is_eager = may_overlap && start.elapsed() < EAGERNESS.min(deadline);
            let patience = if is_eager { (2 * PACE).saturating_sub(began.elapsed()) } else { LONGEST_ATTEMPT };
            let (attempts, latency, end) = match ended.recv_timeout(patience) {
                Ok(outcome) => outcome,
                Err(_) if is_eager => break,
                Err(_) => (attempts, began.elapsed(), Err(ErrorKind::Io.error("the attempt never ended"))),
            };
            open -= 1;
            if end.is_ok() || open == 0 && start.elapsed() >= deadline {
                let (latency_us, elapsed_ms) = (latency.as_micros() as u64, start.elapsed().as_millis() as u64);
                return TaskResult { attempts, latency_us, elapsed_ms, end };
            }
        }
        thread::sleep(PACE.saturating_sub(began.elapsed()));
    }
}

fn attempt(task: &Task) -> Result<String, ProbeError> {
    let disk = |error| ErrorKind::Io.error(error);
    match task {
        Task::Echo { address, protocol, size, expect } => echo::call(*address, *protocol, *size, expect),
        Task::Connect { address } => net::connect(*address, net::ATTEMPT).map(|_| "connected".to_owned()),
        Task::Proxy { host, port } => proxy::tunnel(host, *port),
        Task::Api { host, port, user } => api::who_am_i(host, *port, user),
        Task::Dns { server, protocol, name, expect } => {
            server.map_or_else(Resolver::of_pod, Resolver::at).check(name, *protocol, *expect)
        }
        Task::Denied { guarded, control, expect } => denied(*guarded, *control, expect),
        Task::Write { path, content } => {
            let mut file = File::create(path).map_err(disk)?;
            file.write_all(content.as_bytes()).and_then(|()| file.sync_all()).map_err(disk)?;
            Ok(format!("wrote and synced {} bytes", content.len()))
        }
        Task::Read { path, content } => match fs::read(path).map_err(disk)? {
            found if found == content.as_bytes() => Ok(format!("read the same {} bytes", found.len())),
            found => Err(ErrorKind::WrongAnswer.error(format!("read {} bytes that were not written", found.len()))),
        },
    }
}

/// A dead server or a broken path looks denied too, so the control brackets the attempt.
fn denied(guarded: SocketAddr, control: SocketAddr, expect: &str) -> Result<String, ProbeError> {
    let control = || {
        echo::call(control, Protocol::Tcp, SMALL_PAYLOAD, expect)
            .map_err(|error| error.kind.error(format!("the control connection failed: {}", error.message)))
    };
    let began = Instant::now();
    control()?;
    let patience = (10 * began.elapsed()).clamp(DENIAL, net::ATTEMPT);
    let try_after = |pause| {
        thread::sleep(pause);
        match net::open(guarded, patience) {
            Ok(_) => Err(ErrorKind::NotDenied.error("the forbidden connection still works")),
            Err(error) if error.kind == ErrorKind::ConnectTimeout => Ok("dropped"),
            Err(error) if matches!(error.kind, ErrorKind::Refused | ErrorKind::Unreachable) => Ok("rejected"),
            Err(error) => Err(error),
        }
    };
    // One packet may be lost by chance, so a second connection follows hard on the first.
    let how = thread::scope(|scope| {
        let second = scope.spawn(|| try_after(PACE / 2));
        try_after(Duration::ZERO)
            .and(second.join().unwrap_or_else(|_| Err(ErrorKind::Io.error("the attempt broke off"))))
    })?;
    control()?;
    Ok(format!("{how} while the control connection passed"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nothing listens on port 1 of the loopback address.
    const CLOSED: &str = "127.0.0.1:1";

    fn end(task: Task) -> Result<String, ErrorKind> {
        poll(&task, Duration::ZERO).end.map_err(|error| error.kind)
    }

    #[test]
    fn a_denial_needs_a_working_control() {
        let (open, closed) = (echo::listen(0, "me").unwrap().address, CLOSED.parse().unwrap());
        let denied = |guarded, control| end(Task::Denied { guarded, control, expect: "me".into() });
        assert_eq!(denied(closed, open).unwrap(), "rejected while the control connection passed");
        assert_eq!(denied(open, open), Err(ErrorKind::NotDenied));
        assert_eq!(denied(closed, closed), Err(ErrorKind::Refused));
    }

    #[test]
    fn a_lost_attempt_does_not_hold_up_the_next_and_a_late_answer_still_counts() {
        let socket = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        let task =
            Task::Echo { address: socket.local_addr().unwrap(), protocol: Protocol::Udp, size: 0, expect: "".into() };
        thread::spawn(move || {
            // The first request is answered only once the second has come.
            let (mut first, mut second) = ([0; SMALL_PAYLOAD as usize], [0; SMALL_PAYLOAD as usize]);
            let ((_, peer), _) = (socket.recv_from(&mut first).unwrap(), socket.recv_from(&mut second).unwrap());
            first[..SMALL_PAYLOAD as usize / 2].fill(0);
            socket.send_to(&first, peer).unwrap();
        });
        let result = poll(&task, Duration::from_secs(2));
        assert_eq!((result.end.is_ok(), result.attempts), (true, 1));
    }

    #[test]
    fn a_read_compares_the_content() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("proof").display().to_string();
        let read = |content: &str| end(Task::Read { path: path.clone(), content: content.into() });
        assert_eq!(read("a"), Err(ErrorKind::Io));
        end(Task::Write { path: path.clone(), content: "a".into() }).unwrap();
        assert!(read("a").is_ok());
        assert_eq!(read("b"), Err(ErrorKind::WrongAnswer));
    }

    #[test]
    fn a_failure_is_retried_until_the_deadline_and_results_keep_their_order() {
        let addresses = [CLOSED.parse().unwrap(), echo::listen(0, "me").unwrap().address];
        let results =
            run_all(&Request { deadline_ms: 500, tasks: addresses.map(|address| Task::Connect { address }).into() });
        assert!(results[0].end.is_err() && results[0].elapsed_ms >= 500 && results[0].attempts > 1);
        assert!(results[1].end.is_ok() && results[1].attempts == 1);
    }
}
