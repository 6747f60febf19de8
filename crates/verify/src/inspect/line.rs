//! Questions to the agent in a node, one at a time.

use std::{pin::Pin, time::Duration};

use anyhow::{Context, Result, bail};
use nodeproof_agent::{Answer, Question, Request, TaskResult};
use nodeproof_host::within;
use nodeproof_node::{State, Trace, Watch};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

const PATIENCE: Duration = Duration::from_secs(20);
const LONGEST_LINE: u64 = 32 << 20;

/// The standard streams of `nodeproof-agent node`. It ends when they are dropped.
pub struct Pipes {
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
    /// With its errors.
    pub output: Pin<Box<dyn AsyncRead + Send>>,
}

pub(crate) struct Line {
    input: Pin<Box<dyn AsyncWrite + Send>>,
    output: BufReader<Pin<Box<dyn AsyncRead + Send>>>,
    /// After a question that got no answer, the next answer would be to that.
    is_broken: bool,
}

impl Line {
    pub fn new(Pipes { input, output }: Pipes) -> Line {
        Line { input, output: BufReader::new(output), is_broken: false }
    }

    async fn ask(&mut self, question: Question) -> Result<Answer> {
        anyhow::ensure!(!std::mem::replace(&mut self.is_broken, true), "the agent did not answer an earlier question");
        let (question, mut line) = (format!("{}\n", serde_json::json!(question)), Vec::new());
        let exchange = async {
            // If the agent has ended, its last words say more than the broken pipe.
            let _ = async { self.input.write_all(question.as_bytes()).await.and(self.input.flush().await) }.await;
            Ok((&mut self.output).take(LONGEST_LINE).read_until(b'\n', &mut line).await?)
        };
        within(PATIENCE, "waiting for the agent", exchange).await?;
        let answer = serde_json::from_slice(&line).ok();
        self.is_broken = answer.is_none();
        answer.with_context(|| format!("the agent gave no answer: {:.300}", String::from_utf8_lossy(&line).trim()))
    }

    pub async fn state(&mut self) -> Result<State> {
        let Answer::State(state) = self.ask(Question::State).await? else { bail!("the agent gave no state") };
        Ok(*state)
    }

    pub async fn watch(&mut self, watch: Watch) -> Result<()> {
        self.ask(Question::Watch(watch)).await.map(drop)
    }

    pub async fn trace(&mut self) -> Result<Trace> {
        let Answer::Trace(trace) = self.ask(Question::Trace).await? else { bail!("the agent gave no trace") };
        Ok(trace)
    }

    pub async fn run(&mut self, request: Request) -> Result<Vec<TaskResult>> {
        let Answer::Results(all) = self.ask(Question::Run(request)).await? else { bail!("the agent gave no results") };
        Ok(all)
    }
}
