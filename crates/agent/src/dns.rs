//! DNS lookups: at one server, or through the search path by glibc's rules.

use std::{
    fs,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use hickory_proto::{
    op::{Message, Query, ResponseCode},
    rr::{Name, RecordType},
};
use nodeproof_agent::measure::{Answer, BRIEF, Resent, Tried};
use nodeproof_names::{ErrorKind, ProbeError, Protocol};

use crate::net;

pub struct Resolver {
    pub servers: Vec<SocketAddr>,
    pub search: Vec<String>,
    ndots: usize,
}

/// What the servers said of a name.
#[derive(Default)]
struct Found {
    /// The first candidate that has addresses, and those addresses.
    name: String,
    addresses: Vec<IpAddr>,
    /// Of the candidates before it, each once.
    codes: Vec<ResponseCode>,
    resent: Option<Resent>,
}

impl Found {
    fn codes(&self) -> String {
        self.codes.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
    }

    fn shown(&self) -> String {
        let addresses: Vec<String> = self.addresses.iter().take(4).map(IpAddr::to_string).collect();
        format!("{} is {}", self.name, addresses.join(", "))
    }
}

const EITHER: &[RecordType] = &[RecordType::A, RecordType::AAAA];

impl Resolver {
    pub fn of_pod() -> Self {
        Resolver::parse(&fs::read("/etc/resolv.conf").unwrap_or_default())
    }

    pub fn at(server: SocketAddr) -> Self {
        Resolver { servers: vec![server], search: Vec::new(), ndots: 0 }
    }

    fn parse(text: &[u8]) -> Self {
        // glibc passes over the lines that it does not understand, and uses three servers at most.
        let (config, _) = resolv_conf::Config::parse_with_errors(text);
        Resolver {
            servers: config.nameservers.iter().take(3).map(|server| (IpAddr::from(server), 53).into()).collect(),
            search: config.get_last_search_or_domain().cloned().collect(),
            ndots: config.ndots as usize,
        }
    }

    /// The absolute names to try, in order.
    fn candidates(&self, name: &str) -> Vec<String> {
        if name.ends_with('.') {
            return vec![name.to_owned()];
        }
        let mut names: Vec<_> =
            self.search.iter().map(|domain| format!("{name}.{}.", domain.trim_end_matches('.'))).collect();
        let place = if name.matches('.').count() >= self.ndots { 0 } else { names.len() };
        names.insert(place, format!("{name}."));
        names
    }

    /// Asks for each kind of record in turn, until there is an address.
    async fn lookup(&self, name: &str, kinds: &[RecordType], how: How) -> Result<Found, ProbeError> {
        let mut found = Found::default();
        for &kind in kinds {
            for candidate in self.candidates(name) {
                let (reply, resent) = self.ask(&candidate, kind, how).await?;
                let (code, addresses) = (reply.metadata.response_code, reply.answers.iter());
                let addresses: Vec<IpAddr> = addresses.filter_map(|record| record.data.ip_addr()).collect();
                found.resent = found.resent.or(resent);
                if code == ResponseCode::NoError && !addresses.is_empty() {
                    return Ok(Found { name: candidate, addresses, ..found });
                }
                found.codes.extend((!found.codes.contains(&code)).then_some(code));
            }
        }
        Ok(found)
    }

    async fn ask(&self, name: &str, kind: RecordType, how: How) -> Result<(Message, Option<Resent>), ProbeError> {
        let mut query = Message::query();
        query.metadata.recursion_desired = true;
        query.add_query(Query::query(Name::from_ascii(name).map_err(|error| ErrorKind::Resolve.error(error))?, kind));
        let mut outcome = Err(ErrorKind::Resolve.error("resolv.conf names no server"));
        for (place, &server) in self.servers.iter().enumerate() {
            outcome = match send(server, &query, how).await {
                Ok((reply, _)) if reply.metadata.truncation => send(server, &query, (Protocol::Tcp, how.1)).await,
                outcome => outcome,
            };
            if let Ok((_, resent)) = &mut outcome {
                // A pod would have waited for the servers before this one.
                *resent = resent.or((place > 0).then_some(Resent::Request));
                break;
            }
        }
        outcome
    }

    /// `host` is an address or a name. Any trouble is DNS's, whatever its kind, and is reported as such.
    pub async fn address_of(&self, host: &str) -> Result<IpAddr, ProbeError> {
        if let Ok(address) = host.parse() {
            return Ok(address);
        }
        let trouble = |why: &str| ErrorKind::Resolve.error(format!("looking up {host}: {why}"));
        let found = self.lookup(host, EITHER, (Protocol::Udp, BRIEF)).await.map_err(|error| trouble(&error.message))?;
        found.addresses.first().copied().ok_or_else(|| trouble(&format!("no address ({})", found.codes())))
    }

    pub async fn check(&self, name: &str, protocol: Protocol, expect: Option<IpAddr>, patience: Duration) -> Tried {
        let kinds = expect.map_or(EITHER, |address| if address.is_ipv4() { &EITHER[..1] } else { &EITHER[1..] });
        let found = self.lookup(name, kinds, (protocol, patience)).await?;
        match expect {
            _ if found.addresses.is_empty() => {
                Err(ErrorKind::Resolve.error(format!("no address for {name} ({})", found.codes())))
            }
            Some(wanted) if found.addresses != [wanted] => {
                Err(ErrorKind::WrongAnswer.error(format!("{}, not {wanted}", found.shown())))
            }
            _ => Ok(Answer { text: found.shown(), resent: found.resent }),
        }
    }

    /// Silence is no denial, and nor is a server that has failed.
    pub async fn denies(&self, name: &str) -> Tried {
        match self.lookup(name, EITHER, (Protocol::Udp, BRIEF)).await? {
            found if !found.addresses.is_empty() => Err(ErrorKind::NotDenied.error(found.shown())),
            found if found.codes.contains(&ResponseCode::ServFail) => {
                Err(ErrorKind::Resolve.error(format!("the server could not tell ({})", found.codes())))
            }
            found => Ok(format!("no address ({})", found.codes()).into()),
        }
    }
}

/// The protocol, and the time to wait for each server.
type How = (Protocol, Duration);

async fn send(server: SocketAddr, query: &Message, how: How) -> Result<(Message, Option<Resent>), ProbeError> {
    let bytes = query.to_vec().map_err(|error| ErrorKind::Resolve.error(error))?;
    let (reply, resent) = net::exchange(server, how.0, &bytes, how.1).await?;
    let reply = Message::from_vec(&reply)
        .map_err(|error| ErrorKind::WrongAnswer.error(format!("the reply is not DNS: {error}")))?;
    if reply.metadata.id != query.metadata.id {
        return Err(ErrorKind::WrongAnswer.error("the reply is to another query"));
    }
    Ok((reply, resent))
}

#[cfg(test)]
mod tests {
    use std::{net::UdpSocket, thread};

    use hickory_proto::rr::{RData, Record, rdata::A};

    use super::*;

    const POD: &[u8] = b"search ns.svc.corp svc.corp.\nnameserver 127.0.0.1\nnonsense\noptions ndots:2\n";

    /// A pod's resolver whose server knows only `web.svc.corp.`.
    fn resolver() -> Resolver {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let servers = vec![socket.local_addr().unwrap()];
        thread::spawn(move || {
            let mut buffer = [0; 512];
            while let Ok((length, peer)) = socket.recv_from(&mut buffer) {
                let mut reply = Message::from_vec(&buffer[..length]).unwrap().into_response();
                let name = reply.queries[0].name().clone();
                if name.to_string() == "web.svc.corp." {
                    reply.add_answer(Record::from_rdata(name, 5, RData::A(A::new(192, 0, 2, 7))));
                } else {
                    reply.metadata.response_code = ResponseCode::NXDomain;
                }
                socket.send_to(&reply.to_vec().unwrap(), peer).unwrap();
            }
        });
        Resolver { servers, ..Resolver::parse(POD) }
    }

    #[test]
    fn ndots_decides_whether_the_search_path_comes_first() {
        let resolver = Resolver::parse(POD);
        assert_eq!(resolver.candidates("a.b"), ["a.b.ns.svc.corp.", "a.b.svc.corp.", "a.b."]);
        assert_eq!(resolver.candidates("a.b.c"), ["a.b.c.", "a.b.c.ns.svc.corp.", "a.b.c.svc.corp."]);
        assert_eq!(resolver.candidates("a."), ["a."]);
    }

    #[tokio::test]
    async fn the_answer_is_checked() {
        let check =
            async |name, expect: &str| resolver().check(name, Protocol::Udp, expect.parse().ok(), 30 * BRIEF).await;
        assert_eq!(check("web", "192.0.2.7").await.unwrap(), "web.svc.corp. is 192.0.2.7".to_owned().into());
        assert_eq!(check("web", "192.0.2.8").await.unwrap_err().kind, ErrorKind::WrongAnswer);
        assert_eq!(check("web.", "").await.unwrap_err().kind, ErrorKind::Resolve);
    }

    #[tokio::test]
    async fn a_dead_server_is_no_denial_and_a_second_one_does_not_hide_it() {
        assert!(resolver().denies("db").await.is_ok());
        assert_eq!(resolver().denies("web").await.unwrap_err().kind, ErrorKind::NotDenied);
        let dead = "127.0.0.1:1".parse().unwrap();
        assert_eq!(Resolver::at(dead).denies("db").await.unwrap_err().kind, ErrorKind::Refused);
        let mut both = resolver();
        both.servers.insert(0, dead);
        assert_eq!(both.check("web", Protocol::Udp, None, 30 * BRIEF).await.unwrap().resent, Some(Resent::Request));
    }
}
