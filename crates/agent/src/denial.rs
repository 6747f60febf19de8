//! Shows that something gets no traffic. A dead server or a lossy path looks the same, so a control runs beside it.

use std::{net::SocketAddr, time::Duration};

use futures_util::{TryStreamExt, stream::FuturesUnordered};
use nodeproof_agent::{
    Control, SMALL_PAYLOAD,
    measure::{BRIEF, Tried},
};
use nodeproof_names::{ErrorKind, ProbeError, Protocol};
use tokio::time::{Instant, sleep};

use crate::{echo, net};

/// On a path that loses every other packet, all of so many are lost once in a million.
const TRIES: u32 = 20;
const SPACING: Duration = Duration::from_millis(3);
/// The tries on one flow follow one another, since they share its port.
const ON_A_FLOW: u32 = 5;
const LEAST_PATIENCE: Duration = Duration::from_millis(300);

pub async fn denied(guarded: SocketAddr, least_patience: Duration, control: &Control) -> Tried {
    let forbidden = async |patience: Duration| match net::connect(guarded, patience.max(least_patience)).await {
        Ok(_) => Err(ErrorKind::NotDenied.error("the forbidden connection still works")),
        Err(error) if error.kind == ErrorKind::ConnectTimeout => Ok("dropped"),
        Err(error) if error.kind.is_lost() => Ok("rejected"),
        Err(error) => Err(error),
    };
    let how = beside(control, |patience| spaced(move || forbidden(patience))).await?;
    Ok(format!("{TRIES} connections {how}, while {TRIES} allowed ones lost nothing").into())
}

pub async fn removed(address: SocketAddr, from_port: Option<u16>, control: &Control) -> Tried {
    let judge = |reply: Result<echo::Signed, ProbeError>| match reply {
        Ok(signed) if signed.by == control.expect => {
            Err(ErrorKind::Stale.error(format!("still answered by {}, which is no longer an endpoint", signed.by)))
        }
        Ok(_) => Ok("answered by the new endpoint"),
        Err(error) if error.kind.is_lost() => Ok("not answered"),
        Err(error) => Err(error),
    };
    let fresh = async |patience| judge(echo::anyone(address, Protocol::Tcp, SMALL_PAYLOAD, patience).await);
    let tries = async |patience| {
        let Some(port) = from_port else { return spaced(|| fresh(patience)).await };
        let mut how = "";
        for _ in 0..ON_A_FLOW {
            how = judge(echo::on_flow(address, port, patience).await)?;
        }
        Ok(how)
    };
    Ok(format!("{}, and never by the removed one", beside(control, tries).await?).into())
}

type How = Result<&'static str, ProbeError>;

/// Makes [`TRIES`] tries, and stops at the first that fails.
async fn spaced<F: Future<Output = How>>(one: impl Fn() -> F) -> How {
    let after = async |place| {
        sleep(SPACING * place).await;
        one().await
    };
    (0..TRIES).map(after).collect::<FuturesUnordered<_>>().try_fold("", async |_, how| Ok(how)).await
}

/// `tries` is given its patience, which on a busy node is ten times what the control took.
async fn beside<F: Future<Output = How>>(control: &Control, tries: impl FnOnce(Duration) -> F) -> How {
    let allowed = async || match echo::call(control.address, Protocol::Tcp, SMALL_PAYLOAD, &control.expect, BRIEF).await
    {
        Ok(answer) if answer.resent.is_none() => Ok(""),
        Ok(_) => Err(ErrorKind::PacketLoss.error("the control connection lost a packet, so silence proves nothing")),
        Err(error) => Err(error.kind.error(format!("the control connection failed: {}", error.message))),
    };
    let began = Instant::now();
    allowed().await?;
    let patience = (10 * began.elapsed()).clamp(LEAST_PATIENCE, BRIEF);
    // What the tries find is the better news, so they are not cut short.
    let (mut tries, mut controls) = (std::pin::pin!(tries(patience)), std::pin::pin!(spaced(&allowed)));
    let how = tokio::select! {
        how = &mut tries => (how?, controls.await?).0,
        controlled = &mut controls => (tries.await?, controlled?).0,
    };
    allowed().await.map(|_| how)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use tokio::net::{TcpListener, TcpStream};

    use super::*;
    use crate::server;

    /// Nothing listens on port 1 of the loopback address.
    const CLOSED: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 1);

    fn control(address: SocketAddr) -> Control {
        Control { address, expect: "me".to_owned() }
    }

    #[tokio::test]
    async fn a_denial_needs_a_control_that_loses_nothing() {
        let open = server::listen(0, "me").await.unwrap();
        let end = async |guarded, by| denied(guarded, BRIEF, &control(by)).await.map_err(|error| error.kind);
        assert!(end(CLOSED, open).await.unwrap().text.starts_with("20 connections rejected"));
        assert_eq!(end(open, open).await, Err(ErrorKind::NotDenied));
        assert_eq!(end(CLOSED, CLOSED).await, Err(ErrorKind::Refused));

        static SEEN: AtomicU32 = AtomicU32::new(0);
        let all_but_one = move |mut stream| async move {
            match SEEN.fetch_add(1, Relaxed) {
                7 => Ok(()),
                _ => tokio::io::copy_bidirectional(&mut stream, &mut TcpStream::connect(open).await?).await.map(drop),
            }
        };
        let lossy = server::accept(TcpListener::bind("127.0.0.1:0").await.unwrap(), all_but_one).unwrap();
        assert_eq!(end(CLOSED, lossy).await, Err(ErrorKind::Reset));
    }

    #[tokio::test]
    async fn a_removed_endpoint_must_not_answer() {
        let (old, new) = (server::listen(0, "me").await.unwrap(), server::listen(0, "new").await.unwrap());
        for from_port in [None, Some(0)] {
            assert_eq!(removed(old, from_port, &control(old)).await.unwrap_err().kind, ErrorKind::Stale);
            assert!(removed(new, from_port, &control(old)).await.unwrap().text.contains("the new endpoint"));
        }
    }
}
