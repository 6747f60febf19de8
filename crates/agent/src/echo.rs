//! The exchange between two agents: a payload goes out, and comes back signed with who answered.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket},
    thread::{self, JoinHandle},
};

use nodeproof_agent::SMALL_PAYLOAD;
use nodeproof_names::{ErrorKind, ProbeError, Protocol};

use crate::net;

const SIGNATURE: usize = SMALL_PAYLOAD as usize / 2;

pub struct Server {
    #[cfg(test)]
    pub address: SocketAddr,
    pub thread: JoinHandle<()>,
}

/// Answers on a port over TCP and UDP, in both IP families where the pod has both.
pub fn listen(port: u16, identity: &str) -> io::Result<Server> {
    let anywhere = [SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)), SocketAddr::from((Ipv4Addr::UNSPECIFIED, port))];
    let tcp = TcpListener::bind(anywhere.as_slice())?;
    let udp = UdpSocket::bind(tcp.local_addr()?)?;
    let mut signature = identity.as_bytes().to_vec();
    signature.resize(SIGNATURE, 0);

    let udp_signature = signature.clone();
    thread::spawn(move || {
        let mut buffer = vec![0; usize::from(u16::MAX)];
        loop {
            if let Ok((length, peer)) = udp.recv_from(&mut buffer) {
                // The client is the one to report a reply that does not arrive.
                let _ = udp.send_to(sign(&mut buffer[..length], &udp_signature), peer);
            }
        }
    });
    Ok(Server {
        #[cfg(test)]
        address: (Ipv4Addr::LOCALHOST, tcp.local_addr()?.port()).into(),
        thread: thread::spawn(move || {
            for stream in tcp.incoming().flatten() {
                let signature = signature.clone();
                let _ = thread::Builder::new().spawn(move || answer(stream, &signature));
            }
        }),
    })
}

fn answer(mut stream: TcpStream, signature: &[u8]) -> io::Result<()> {
    net::limit(&stream, 5 * net::ATTEMPT)?;
    let mut payload = net::read_frame(&mut stream)?;
    net::write_frame(&mut stream, sign(&mut payload, signature))
}

fn sign<'a>(payload: &'a mut [u8], signature: &[u8]) -> &'a [u8] {
    payload.iter_mut().zip(signature).for_each(|(byte, signed)| *byte = *signed);
    payload
}

pub fn call(address: SocketAddr, protocol: Protocol, size: u32, expect: &str) -> Result<String, ProbeError> {
    let mut payload = vec![0; size.clamp(SMALL_PAYLOAD, u16::MAX.into()) as usize];
    fastrand::fill(&mut payload);
    let reply = net::exchange(address, protocol, &payload)?;
    let Some((signature, _)) = reply.split_at_checked(SIGNATURE).filter(|(_, body)| *body == &payload[SIGNATURE..])
    else {
        let message = format!("sent {} bytes, and {} other bytes came back", payload.len(), reply.len());
        return Err(ErrorKind::WrongAnswer.error(message));
    };
    match String::from_utf8_lossy(signature).trim_end_matches('\0') {
        who if who == expect => Ok(format!("answered by {who}")),
        who => Err(ErrorKind::WrongAnswer.error(format!("answered by {who:?}, not by {expect}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_caller_checks_who_answered() {
        let server = listen(0, "ns/server-0").unwrap().address;
        for protocol in Protocol::BOTH {
            for size in [SMALL_PAYLOAD, 9_000] {
                assert_eq!(call(server, protocol, size, "ns/server-0").unwrap(), "answered by ns/server-0");
            }
            assert_eq!(call(server, protocol, 0, "ns/server-1").unwrap_err().kind, ErrorKind::WrongAnswer);
        }
    }

    #[test]
    fn a_stranger_and_silence_are_told_apart() {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let address = socket.local_addr().unwrap();
        let stranger = thread::spawn(move || {
            let (_, peer) = socket.recv_from(&mut [0; 256]).unwrap();
            socket.send_to(b"hello", peer).unwrap();
            socket
        });
        assert_eq!(call(address, Protocol::Udp, 0, "a").unwrap_err().kind, ErrorKind::WrongAnswer);
        let _open_but_silent = stranger.join().unwrap();
        assert_eq!(call(address, Protocol::Udp, 0, "a").unwrap_err().kind, ErrorKind::ReplyTimeout);
    }
}
