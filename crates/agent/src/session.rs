//! Takes requests as lines of standard input, and answers each on standard output as soon as it is done.

use std::{
    io::{self, Write},
    thread,
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use nodeproof_agent::{Numbered, PodInfo, Request};
use tokio::{sync::mpsc, time::sleep};

use crate::tasks;

const KEEPALIVE: Duration = Duration::from_secs(10);

/// Ends with the input.
pub async fn hold(pod: PodInfo) -> io::Result<()> {
    let (sender, mut lines) = mpsc::unbounded_channel();
    thread::Builder::new()
        .spawn(move || io::stdin().lines().map_while(Result::ok).try_for_each(|it| sender.send(it)))?;
    let (mut said, mut open) = (Some(serde_json::to_string(&pod)?), FuturesUnordered::new());
    loop {
        said.take().into_iter().try_for_each(|line| io::stdout().write_all((line + "\n").as_bytes()))?;
        tokio::select! {
            line = lines.recv() => {
                let Some(line) = line else { return Ok(()) };
                let Numbered::<Request> { id, body } = serde_json::from_str(&line)?;
                open.push(async move { Numbered { id, body: tasks::run_all(body).await } });
            }
            Some(done) = open.next() => said = Some(serde_json::to_string(&done)?),
            () = sleep(KEEPALIVE) => said = Some(String::new()),
        }
    }
}
