//! The calling side of the exchanges between two agents.

use std::{
    cell::Cell,
    net::{IpAddr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use nodeproof_agent::{
    SMALL_PAYLOAD, TaskResult,
    measure::{Answer, BRIEF, PATIENCE, Resent, Tried, converge},
};
use nodeproof_names::{ErrorKind, ProbeError, Protocol, rate};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{Instant, sleep_until, timeout},
};

use crate::{
    net,
    server::{IDENTITY, SIGNATURE},
};

const FIRST_DOWNLOAD: u32 = 1 << 20;
/// A connection that is kept has TCP's own retries to wait for.
const WHEN_HELD: Duration = Duration::from_secs(10);

/// A reply that has brought the payload back whole.
pub struct Signed {
    pub by: String,
    /// The address from which the server saw the request come.
    to: IpAddr,
    resent: Option<Resent>,
}

impl Signed {
    fn read(payload: &[u8], (reply, resent): (Vec<u8>, Option<Resent>)) -> Result<Signed, ProbeError> {
        let parts = reply.split_first_chunk::<IDENTITY>().and_then(|(by, rest)| Some((by, rest.split_first_chunk()?)));
        let Some((by, (to, _))) = parts.filter(|(_, (_, body))| *body == &payload[SIGNATURE..]) else {
            let message = format!("sent {} bytes, and {} other bytes came back", payload.len(), reply.len());
            return Err(ErrorKind::WrongAnswer.error(message));
        };
        let by = String::from_utf8_lossy(by).trim_end_matches('\0').to_owned();
        Ok(Signed { by, to: Ipv6Addr::from_octets(*to).to_canonical(), resent })
    }

    pub fn from(self, expect: &str) -> Tried {
        match self.by {
            by if by == expect => Ok(Answer { text: format!("answered by {by}"), resent: self.resent }),
            by => Err(ErrorKind::WrongAnswer.error(format!("answered by {by:?}, not by {expect}"))),
        }
    }
}

fn payload(size: u32) -> Vec<u8> {
    let mut payload = vec![0; size.clamp(SMALL_PAYLOAD, u16::MAX.into()) as usize];
    fastrand::fill(&mut payload);
    payload
}

pub async fn anyone(address: SocketAddr, protocol: Protocol, size: u32, limit: Duration) -> Result<Signed, ProbeError> {
    let payload = payload(size);
    Signed::read(&payload, net::exchange(address, protocol, &payload, limit).await?)
}

pub async fn call(address: SocketAddr, protocol: Protocol, size: u32, expect: &str, patience: Duration) -> Tried {
    anyone(address, protocol, size, patience).await?.from(expect)
}

pub async fn on_flow(address: SocketAddr, from_port: u16, patience: Duration) -> Result<Signed, ProbeError> {
    let payload = payload(SMALL_PAYLOAD);
    Signed::read(&payload, (net::within(patience, net::datagram(address, from_port, &payload)).await?, None))
}

pub async fn seen_as(address: SocketAddr, expect: &str, source: IpAddr) -> Tried {
    let signed = anyone(address, Protocol::Tcp, SMALL_PAYLOAD, BRIEF).await?;
    match (signed.to, signed.from(expect)?) {
        (seen, _) if seen == source => Ok(format!("seen to come from {source}").into()),
        (seen, _) => Err(ErrorKind::WrongAnswer.error(format!("seen to come from {seen}, not from {source}"))),
    }
}

async fn ask_on(stream: &mut TcpStream, expect: &str, patience: Duration) -> Tried {
    let payload = payload(SMALL_PAYLOAD);
    Signed::read(&payload, (net::within(patience, net::ask(stream, &payload)).await?, None))?.from(expect)
}

/// A connection on which the right pod has answered.
async fn open(deadline: Duration, address: SocketAddr, expect: &str) -> (TaskResult, Option<TcpStream>) {
    let opened = Cell::new(None);
    let attempt = || async {
        let (mut stream, _) = net::connect(address, BRIEF).await?;
        ask_on(&mut stream, expect, BRIEF).await.inspect(|_| opened.set(Some(stream)))
    };
    (converge(deadline, true, attempt).await, opened.take())
}

pub async fn hold(deadline: Duration, address: SocketAddr, expect: &str, [time, every]: [Duration; 2]) -> TaskResult {
    let (result, stream) = open(deadline, address, expect).await;
    let Some(mut stream) = stream else { return result };
    let (start, mut age) = (Instant::now(), Duration::ZERO);
    let how = if every < time { "in use" } else { "idle" };
    while age < time {
        age = (age + every.max(BRIEF / 10)).min(time);
        sleep_until(start + age).await;
        if let Err(error) = ask_on(&mut stream, expect, WHEN_HELD).await {
            let message = format!("the connection worked, and was cut after {age:?} {how}: {}", error.message);
            return TaskResult { end: Err(error.kind.error(message)), ..result };
        }
    }
    TaskResult { end: Ok(format!("still open after {time:?} {how}")), ..result }
}

/// A slow first transfer is confirmed by a second, which is long enough for TCP to get up to the limit.
pub async fn download(deadline: Duration, address: SocketAddr, expect: &str, least: u64) -> TaskResult {
    let longer = u32::try_from(least / 4).unwrap_or(u32::MAX).max(FIRST_DOWNLOAD);
    let first = transfer(deadline, address, expect, (FIRST_DOWNLOAD, BRIEF)).await;
    let mut result = match first.bits_per_second {
        Some(measured) if measured < least => transfer(deadline, address, expect, (longer, PATIENCE)).await,
        _ => first,
    };
    if let Some(measured) = result.bits_per_second.filter(|measured| *measured < least && result.end.is_ok()) {
        result.end = Err(ErrorKind::Slow.error(format!("moved {}; the limit is {}", rate(measured), rate(least))));
    }
    result
}

async fn transfer(deadline: Duration, address: SocketAddr, expect: &str, (size, time): (u32, Duration)) -> TaskResult {
    let (result, stream) = open(deadline, address, expect).await;
    let Some(mut stream) = stream else { return result };
    let (start, mut received, mut block) = (Instant::now(), 0, vec![0; 64 << 10]);
    let receive = async {
        stream.write_all(&[&[0; 2], size.to_be_bytes().as_slice()].concat()).await?;
        while received < size as usize {
            match stream.read(&mut block).await? {
                0 => return Err(std::io::ErrorKind::UnexpectedEof.into()),
                length => received += length,
            }
        }
        Ok(())
    };
    let end = timeout(time, receive).await.unwrap_or(Ok(())).map_err(net::typed);
    let measured = (8.0 * received as f64 / start.elapsed().as_secs_f64()) as u64;
    let end = end.map(|()| format!("received {received} bytes from {expect}"));
    TaskResult { end, bits_per_second: Some(measured), ..result }
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, UdpSocket};

    use super::*;
    use crate::server;

    const AMPLE: Duration = Duration::from_secs(30);

    #[tokio::test]
    async fn the_caller_checks_who_answered_and_whom() {
        let server = server::listen(0, "ns/server-0").await.unwrap();
        for protocol in Protocol::BOTH {
            for size in [SMALL_PAYLOAD, 9_000] {
                let answer = call(server, protocol, size, "ns/server-0", AMPLE).await.unwrap();
                assert_eq!(answer.text, "answered by ns/server-0");
            }
            assert_eq!(call(server, protocol, 0, "ns/server-1", AMPLE).await.unwrap_err().kind, ErrorKind::WrongAnswer);
        }
        assert!(seen_as(server, "ns/server-0", server.ip()).await.is_ok());
        let rewritten = seen_as(server, "ns/server-0", [192, 0, 2, 1].into()).await.unwrap_err();
        assert_eq!(rewritten.message, "seen to come from 127.0.0.1, not from 192.0.2.1");
    }

    #[tokio::test]
    async fn a_stranger_and_silence_are_told_apart() {
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let address = socket.local_addr().unwrap();
        let stranger = async {
            let (_, peer) = socket.recv_from(&mut [0; 256]).await.unwrap();
            socket.send_to(b"hello", peer).await.unwrap();
        };
        let (answer, ()) = tokio::join!(call(address, Protocol::Udp, 0, "a", AMPLE), stranger);
        assert_eq!(answer.unwrap_err().kind, ErrorKind::WrongAnswer);
        assert_eq!(call(address, Protocol::Udp, 0, "a", BRIEF / 10).await.unwrap_err().kind, ErrorKind::ReplyTimeout);
    }

    #[tokio::test]
    async fn a_download_is_held_to_its_limit() {
        let server = server::listen(0, "me").await.unwrap();
        assert_eq!(download(AMPLE, server, "me", 1).await.end.unwrap(), "received 1048576 bytes from me");
        assert_eq!(download(AMPLE, server, "me", u64::MAX).await.end.unwrap_err().kind, ErrorKind::Slow);
    }

    #[tokio::test]
    async fn a_connection_that_is_cut_is_not_opened_again() {
        let times = [Duration::from_millis(200); 2];
        let server = server::listen(0, "me").await.unwrap();
        assert_eq!(hold(AMPLE, server, "me", times).await.end.unwrap(), "still open after 200ms idle");

        let answer_once = move |mut stream| async move {
            let payload = net::read_frame(&mut stream).await?;
            let reply = net::ask(&mut TcpStream::connect(server).await?, &payload).await?;
            net::write_frame(&mut stream, &reply).await
        };
        let cutter = server::accept(TcpListener::bind("127.0.0.1:0").await.unwrap(), answer_once).unwrap();
        assert_eq!(hold(AMPLE, cutter, "me", times).await.end.unwrap_err().kind, ErrorKind::Reset);
    }
}
