//! Sockets with timeouts, and typed errors for what goes wrong with them.

use std::{
    io::{self, Read, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpStream, UdpSocket},
    thread,
    time::Duration,
};

use nodeproof_names::{ErrorKind, ProbeError, Protocol};

/// Short, because a lost attempt is retried: a busy node only needs one of them to get through.
pub const ATTEMPT: Duration = Duration::from_secs(1);

pub fn typed(error: io::Error) -> ProbeError {
    use io::ErrorKind::*;
    match error.kind() {
        TimedOut | WouldBlock => ErrorKind::ReplyTimeout.error("no reply in time"),
        ConnectionRefused => ErrorKind::Refused.error("connection refused"),
        HostUnreachable | NetworkUnreachable => ErrorKind::Unreachable.error(error),
        ConnectionReset | ConnectionAborted | BrokenPipe | UnexpectedEof => ErrorKind::Reset.error(error),
        _ if error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()) => ErrorKind::Tls.error(error),
        _ => ErrorKind::Io.error(error),
    }
}

/// Connects, and gives every later read and write the timeout `patience`.
pub fn connect(address: SocketAddr, patience: Duration) -> Result<TcpStream, ProbeError> {
    let stream = open(address, ATTEMPT)?;
    limit(&stream, patience).map_err(typed)?;
    Ok(stream)
}

pub fn open(address: SocketAddr, limit: Duration) -> Result<TcpStream, ProbeError> {
    TcpStream::connect_timeout(&address, limit).map_err(|error| match error.kind() {
        io::ErrorKind::TimedOut => ErrorKind::ConnectTimeout.error("no answer to the attempt to connect"),
        _ => typed(error),
    })
}

pub fn limit(stream: &TcpStream, patience: Duration) -> io::Result<()> {
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(patience))?;
    stream.set_write_timeout(Some(patience))
}

/// Sends one message and reads one back. Over TCP both carry a two-byte length, as in DNS.
///
/// Every call uses a new socket, so that no connection tracking entry outlives a change of rules.
pub fn exchange(address: SocketAddr, protocol: Protocol, message: &[u8]) -> Result<Vec<u8>, ProbeError> {
    match protocol {
        Protocol::Tcp => {
            let mut stream = connect(address, ATTEMPT)?;
            write_frame(&mut stream, message).and_then(|()| read_frame(&mut stream)).map_err(typed)
        }
        Protocol::Udp => datagram(address, message).map_err(typed),
    }
}

fn datagram(address: SocketAddr, message: &[u8]) -> io::Result<Vec<u8>> {
    let any: IpAddr = if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.set_read_timeout(Some(ATTEMPT))?;
    socket.connect(address)?;
    socket.send(message)?;
    let mut reply = vec![0; usize::from(u16::MAX)];
    let length = socket.recv(&mut reply)?;
    reply.truncate(length);
    Ok(reply)
}

pub fn write_frame(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat())
}

pub fn read_frame(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 2];
    stream.read_exact(&mut length)?;
    let mut message = vec![0; usize::from(u16::from_be_bytes(length))];
    stream.read_exact(&mut message)?;
    Ok(message)
}

/// Joins standard input and output to a TCP connection, until the peer closes it.
pub fn relay(address: SocketAddr) -> io::Result<()> {
    let mut stream = TcpStream::connect_timeout(&address, 5 * ATTEMPT)?;
    stream.set_nodelay(true)?;
    let mut outward = stream.try_clone()?;
    thread::spawn(move || {
        // However the input ends, the peer has to hear of it.
        let _ = io::copy(&mut io::stdin().lock(), &mut outward);
        outward.shutdown(Shutdown::Write)
    });
    let (mut stdout, mut buffer) = (io::stdout().lock(), [0; 16 * 1024]);
    loop {
        match stream.read(&mut buffer)? {
            0 => return Ok(()),
            // Standard output holds bytes back until a line ends, so it is flushed by hand.
            length => stdout.write_all(&buffer[..length]).and_then(|()| stdout.flush())?,
        }
    }
}
