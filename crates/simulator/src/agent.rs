//! What a probe pod's agent says.

use axum::extract::ws::{Message, WebSocket};
use nodeproof_agent::{HTTP_PORT, Numbered, PodInfo, Reply, Task, TaskResult, greeting};
use serde_json::{Value, json};

fn fine() -> TaskResult {
    TaskResult::of(Ok("fine".to_owned()))
}

pub fn reply(identity: &str, tasks: usize) -> Reply {
    Reply { pod: PodInfo { identity: identity.to_owned(), ..PodInfo::default() }, results: vec![fine(); tasks] }
}

/// How a session answers a task in place of saying that it has worked.
pub type Mishap = fn(&Task) -> Option<TaskResult>;

pub(crate) enum Session {
    Began,
    /// For so many tasks.
    Asked(usize),
    Ended,
}

/// The first byte of a message names its stream.
pub(crate) async fn session(mut socket: WebSocket, identity: String, mishap: Option<Mishap>, tell: impl Fn(Session)) {
    tell(Session::Began);
    let (printed, mut input) = (|line: Value| Message::binary(format!("\x01{line}\n")), Vec::<u8>::new());
    let _ = socket.send(printed(json!(reply(&identity, 0).pod))).await;
    while let Some(Ok(Message::Binary(bytes))) = socket.recv().await {
        input.extend(&bytes[1..]);
        while let Some(end) = input.iter().position(|byte| *byte == b'\n') {
            let line: Vec<u8> = input.drain(..=end).collect();
            let Numbered::<nodeproof_agent::Request> { id, body } =
                serde_json::from_slice(&line).expect("it is a request");
            tell(Session::Asked(body.tasks.len()));
            let results = body.tasks.iter().map(|task| mishap.and_then(|it| it(task)).unwrap_or_else(fine));
            let _ = socket.send(printed(json!(Numbered { id, body: Vec::from_iter(results) }))).await;
        }
    }
    tell(Session::Ended);
}

/// Each of the two streams begins with the port.
pub(crate) async fn forward(mut socket: WebSocket, identity: String) {
    let [low, high] = HTTP_PORT.to_le_bytes();
    for message in [vec![0, low, high], vec![1, low, high], format!("\0{}", greeting(&identity)).into_bytes()] {
        let _ = socket.send(Message::binary(message)).await;
    }
    while let Some(Ok(_)) = socket.recv().await {}
}
