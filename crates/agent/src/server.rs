//! The serving side: payloads go back signed with who answered, and whom.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use nix::sys::socket::{setsockopt, sockopt::RcvBuf};
use nodeproof_agent::{SMALL_PAYLOAD, greeting};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, UdpSocket},
    time::{sleep, timeout},
};

use crate::{http, net};

/// The identity, and then the 16 bytes of the peer's address.
pub const SIGNATURE: usize = SMALL_PAYLOAD as usize / 2;
pub const IDENTITY: usize = SIGNATURE - 16;
/// For a first request. A connection that has made one may idle for as long as the longest soak.
const PATIENCE: [Duration; 2] = [Duration::from_secs(30), Duration::from_hours(25)];

/// In both IP families where the pod has both.
async fn bind(port: u16) -> io::Result<TcpListener> {
    let anywhere = [SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)), SocketAddr::from((Ipv4Addr::UNSPECIFIED, port))];
    TcpListener::bind(anywhere.as_slice()).await
}

/// Answers each connection in the background, and gives the loopback address. Errors are the client's to report.
pub fn accept<F>(listener: TcpListener, answer: impl Fn(TcpStream) -> F + Send + 'static) -> io::Result<SocketAddr>
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let address = (Ipv4Addr::LOCALHOST, listener.local_addr()?.port()).into();
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(answer(stream))),
                // Out of descriptors, it would fail again at once.
                Err(_) => sleep(Duration::from_millis(10)).await,
            }
        }
    });
    Ok(address)
}

/// Answers on a port over TCP and UDP.
pub async fn listen(port: u16, identity: &str) -> io::Result<SocketAddr> {
    let tcp = bind(port).await?;
    let udp = UdpSocket::bind(tcp.local_addr()?).await?;
    // What overflows here would count as the network's loss. The kernel grants what it allows.
    let _ = setsockopt(&udp, RcvBuf, &(4 << 20));
    let mut name = [0; IDENTITY];
    name.iter_mut().zip(identity.bytes()).for_each(|(byte, own)| *byte = own);
    tokio::spawn(async move {
        let mut buffer = vec![0; usize::from(u16::MAX)];
        loop {
            if let Ok((length, peer)) = udp.recv_from(&mut buffer).await {
                let _ = udp.send_to(sign(&mut buffer[..length], name, peer), peer).await;
            }
        }
    });
    accept(tcp, move |stream| answer(stream, name))
}

/// An empty frame asks for a download, and is followed by its size.
async fn answer(mut stream: TcpStream, name: [u8; IDENTITY]) -> io::Result<()> {
    let (peer, mut patience) = (stream.peer_addr()?, PATIENCE[0]);
    stream.set_nodelay(true)?;
    loop {
        let mut payload = timeout(patience, net::read_frame(&mut stream)).await??;
        let reply = async {
            if payload.is_empty() {
                let (mut left, block) = (stream.read_u32().await? as usize, vec![0; 64 << 10]);
                while left > 0 {
                    left -= stream.write(&block[..left.min(block.len())]).await?;
                }
                return Ok(());
            }
            net::write_frame(&mut stream, sign(&mut payload, name, peer)).await
        };
        timeout(PATIENCE[0], reply).await??;
        patience = PATIENCE[1];
    }
}

fn sign(payload: &mut [u8], name: [u8; IDENTITY], peer: SocketAddr) -> &[u8] {
    let peer = match peer.ip() {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    };
    payload.iter_mut().zip(name.into_iter().chain(peer.octets())).for_each(|(byte, signed)| *byte = signed);
    payload
}

/// Answers any request with the greeting.
pub async fn listen_for_http(port: u16, identity: &str) -> io::Result<SocketAddr> {
    let body = greeting(identity);
    accept(bind(port).await?, move |stream| http::respond(stream, "200 OK", body.clone()))
}
