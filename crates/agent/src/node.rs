//! The agent in a node's own namespaces, where it reads the node's state and follows packets. It writes nothing but the
//! tables of a trace.

mod cgroups;
mod files;
#[cfg(test)]
mod fuzz;
mod iptables;
mod kernel;
mod links;
mod listing;
mod mounts;
mod netlink;
mod nft;
mod processes;
mod program;
mod redact;
mod routes;
mod rules;
mod state;
mod traffic_control;
mod watch;

use std::{
    fs,
    io::{self, Write},
    thread,
    time::Duration,
};

use nix::sched::{CloneFlags, setns};
use nodeproof_agent::{Answer, Question};
use nodeproof_node::{Trace, Verdict};
use watch::{Rules, Watching};

use crate::tasks;

/// Of a termination message.
const MESSAGE_BYTES: usize = 4000;

/// Takes the files of the node's first process for its own. That works only while this one has a single thread.
fn enter() -> io::Result<()> {
    let entered = fs::File::open("/proc/1/ns/mnt").and_then(|mounts| Ok(setns(mounts, CloneFlags::CLONE_NEWNS)?));
    entered.map_err(|error| io::Error::other(format!("entering the node's mount namespace: {error}")))
}

/// Answers each line of standard input with one on standard output, and ends with the input.
pub async fn answer_all() -> io::Result<()> {
    enter()?;
    let (mut watching, mut rules) = (None::<Watching>, Rules::default());
    for line in io::stdin().lines() {
        let answer = match serde_json::from_str(&line?)? {
            Question::State => Answer::State(Box::new(state::read())),
            Question::Watch(watch) => {
                watching.replace(Watching::begin(watch)).map(|earlier| earlier.end(&mut rules));
                Answer::Watching
            }
            Question::Trace => Answer::Trace(watching.take().map(|it| it.end(&mut rules)).unwrap_or_default()),
            Question::Run(request) => Answer::Results(tasks::run_all(request).await),
        };
        io::stdout().write_all((serde_json::to_string(&answer)? + "\n").as_bytes())?;
    }
    Ok(())
}

/// For a node where exec does not work: leaves a brief answer as the termination message. A watch lasts `for_ms`.
pub fn answer_once(question: &str, for_ms: &str) -> io::Result<()> {
    let mut message = fs::File::create("/dev/termination-log")?;
    enter()?;
    let mut answer = match serde_json::from_str(question)? {
        Question::Watch(watch) => {
            let watching = Watching::begin(watch);
            thread::sleep(Duration::from_millis(for_ms.parse().map_err(io::Error::other)?));
            let Trace { mut hops, mut lookups, counted, unread, .. } = watching.end(&mut Rules::default());
            hops.sort_by_key(|hop| (hop.verdict != Verdict::Drop, hop.chain.manager().is_some()));
            lookups.retain(|lookup| lookup.route.is_err());
            Answer::Trace(Trace { hops, lookups, counted, unread, ..Trace::default() })
        }
        _ => Answer::State(Box::new(state::brief(state::read()))),
    };
    while serde_json::to_vec(&answer)?.len() > MESSAGE_BYTES && shorten(&mut answer) {}
    message.write_all(&serde_json::to_vec(&answer)?)
}

fn shorten(answer: &mut Answer) -> bool {
    match answer {
        Answer::Trace(it) if it.hops.len() > 1 => it.hops.pop().is_some(),
        Answer::Trace(it) => it.lookups.pop().is_some() || it.counted.pop().is_some(),
        Answer::State(it) => it.files.pop().is_some(),
        _ => false,
    }
}
