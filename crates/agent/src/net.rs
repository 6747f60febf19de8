//! Sockets with timeouts, and typed errors for what goes wrong with them.

use std::{
    io::{self, Read, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr},
    thread,
    time::Duration,
};

use nix::{
    getsockopt_impl, sockopt_impl,
    sys::socket::{getsockopt, sockopt::TcpMaxSeg},
};
use nodeproof_agent::measure::{Answer, BRIEF, Resent, Tried};
use nodeproof_names::{ErrorKind, ProbeError, Protocol};
use rustix::net::sockopt;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UdpSocket},
    time::timeout,
};

sockopt_impl!(
    /// The start of the kernel's `struct tcp_info`, up to `tcpi_total_retrans`.
    TcpInfo,
    GetOnly,
    libc::IPPROTO_TCP,
    libc::TCP_INFO,
    [u32; 26]
);

pub fn typed(error: io::Error) -> ProbeError {
    use io::ErrorKind::*;
    match error.kind() {
        TimedOut | WouldBlock => ErrorKind::ReplyTimeout.error("no reply in time"),
        ConnectionRefused => ErrorKind::Refused.error("connection refused"),
        HostUnreachable | NetworkUnreachable => ErrorKind::Unreachable.error(error),
        // What a sender is told when a rule of its own host drops the packet.
        PermissionDenied => ErrorKind::Unreachable.error(error),
        ConnectionReset | ConnectionAborted | BrokenPipe | UnexpectedEof => ErrorKind::Reset.error(error),
        _ if error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()) => ErrorKind::Tls.error(error),
        _ => ErrorKind::Io.error(error),
    }
}

pub async fn within<T>(patience: Duration, work: impl Future<Output = io::Result<T>>) -> Result<T, ProbeError> {
    timeout(patience, work).await.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(typed)
}

/// Also gives whether the handshake had to be sent again.
pub async fn connect(address: SocketAddr, patience: Duration) -> Result<(TcpStream, Option<Resent>), ProbeError> {
    let stream = within(patience, TcpStream::connect(address)).await.map_err(|error| match error.kind {
        ErrorKind::ReplyTimeout => ErrorKind::ConnectTimeout.error("no answer to the attempt to connect"),
        _ => error,
    })?;
    stream.set_nodelay(true).map_err(typed)?;
    let resent = has_resent(&stream).then_some(Resent::Handshake);
    Ok((stream, resent))
}

pub async fn connected(address: SocketAddr, patience: Duration) -> Tried {
    Ok(Answer { resent: connect(address, patience).await?.1, text: "connected".to_owned() })
}

fn has_resent(stream: &TcpStream) -> bool {
    getsockopt(stream, TcpInfo).is_ok_and(|[.., retransmissions]| retransmissions > 0)
}

/// Sends one message and reads one back. Over TCP both carry a two-byte length, as in DNS.
///
/// Every call uses a new socket, so that no connection tracking entry outlives a change of rules.
pub async fn exchange(
    address: SocketAddr,
    protocol: Protocol,
    message: &[u8],
    patience: Duration,
) -> Result<(Vec<u8>, Option<Resent>), ProbeError> {
    if protocol == Protocol::Udp {
        return Ok((within(patience, datagram(address, 0, message)).await?, None));
    }
    let (mut stream, resent) = connect(address, patience).await?;
    let reply = within(patience, ask(&mut stream, message)).await?;
    // Closed by a reset, it stays in the nodes' conntrack tables for ten seconds and not two minutes. kube-proxy reads them
    // whole at every sync.
    let _ = sockopt::set_socket_linger(&stream, Some(Duration::ZERO));
    // With several segments in flight the kernel repeats the last within milliseconds, lost or not.
    let is_one_segment = getsockopt(&stream, TcpMaxSeg).is_ok_and(|most| message.len() + 2 <= most as usize);
    Ok((reply, resent.or((is_one_segment && has_resent(&stream)).then_some(Resent::Request))))
}

/// From any port if `from_port` is 0.
pub async fn datagram(address: SocketAddr, from_port: u16, message: &[u8]) -> io::Result<Vec<u8>> {
    let any: IpAddr = if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind(SocketAddr::new(any, from_port)).await?;
    socket.connect(address).await?;
    socket.send(message).await?;
    let mut reply = Vec::with_capacity(message.len() + 4096);
    tokio::select! {
        biased;
        received = socket.recv_buf(&mut reply) => received.map(|_| reply),
        _ = socket.ready(tokio::io::Interest::ERROR) => {
            Err(socket.take_error()?.unwrap_or(io::ErrorKind::ConnectionRefused.into()))
        }
    }
}

pub async fn ask(stream: &mut TcpStream, message: &[u8]) -> io::Result<Vec<u8>> {
    write_frame(stream, message).await?;
    read_frame(stream).await
}

pub async fn write_frame(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat()).await
}

pub async fn read_frame(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; usize::from(stream.read_u16().await?)];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

/// Joins standard input and output to a TCP connection, until the peer closes it.
pub fn relay(address: SocketAddr) -> io::Result<()> {
    let mut stream = std::net::TcpStream::connect_timeout(&address, 5 * BRIEF)?;
    stream.set_nodelay(true)?;
    let mut outward = stream.try_clone()?;
    thread::Builder::new().spawn(move || {
        // However the input ends, the peer has to hear of it.
        let _ = io::copy(&mut io::stdin().lock(), &mut outward);
        outward.shutdown(Shutdown::Write)
    })?;
    let (mut stdout, mut buffer) = (io::stdout().lock(), [0; 16 * 1024]);
    loop {
        match stream.read(&mut buffer)? {
            0 => return Ok(()),
            // Standard output holds bytes back until a line ends, so it is flushed by hand.
            length => stdout.write_all(&buffer[..length]).and_then(|()| stdout.flush())?,
        }
    }
}

/// That of the route to an address. Nothing is sent.
pub fn route_mtu(address: std::net::IpAddr) -> Option<u32> {
    let socket = std::net::UdpSocket::bind(if address.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    socket.connect((address, 1)).ok()?;
    if address.is_ipv4() { sockopt::ip_mtu(&socket) } else { sockopt::ipv6_mtu(&socket) }.ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_handshake_that_was_sent_again_is_noticed() {
        // With its queue full, a listener drops the next handshake until it has accepted something.
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let listener = socket.listen(0).unwrap();
        let address = listener.local_addr().unwrap();
        let (_first, resent) = connect(address, 30 * BRIEF).await.unwrap();
        assert_eq!(resent, None);
        let (second, _) = tokio::join!(biased; connect(address, 30 * BRIEF), listener.accept());
        assert_eq!(second.unwrap().1, Some(Resent::Handshake));
    }

    #[tokio::test]
    async fn a_closed_port_is_refused_in_both_protocols() {
        for protocol in Protocol::BOTH {
            let closed = exchange("127.0.0.1:1".parse().unwrap(), protocol, b"?", 30 * BRIEF).await;
            assert_eq!(closed.unwrap_err().kind, ErrorKind::Refused);
        }
    }
}
