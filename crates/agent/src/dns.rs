//! DNS lookups: at one server, or through the search path by glibc's rules.

use std::{
    fs,
    net::{IpAddr, SocketAddr},
};

use hickory_proto::{
    op::{Message, Query, ResponseCode},
    rr::{Name, RecordType},
};
use nodeproof_names::{ErrorKind, ProbeError, Protocol};

use crate::net;

pub struct Resolver {
    pub servers: Vec<SocketAddr>,
    pub search: Vec<String>,
    ndots: usize,
}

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

    /// The first candidate that has addresses, and those addresses.
    fn lookup(&self, name: &str, kind: RecordType, protocol: Protocol) -> Result<(String, Vec<IpAddr>), ProbeError> {
        let mut codes = Vec::new();
        for candidate in self.candidates(name) {
            let reply = self.ask(&candidate, kind, protocol)?;
            let addresses: Vec<IpAddr> = reply.answers.iter().filter_map(|record| record.data.ip_addr()).collect();
            if reply.metadata.response_code == ResponseCode::NoError && !addresses.is_empty() {
                return Ok((candidate, addresses));
            }
            let code = reply.metadata.response_code.to_string();
            if !codes.contains(&code) {
                codes.push(code);
            }
        }
        Err(ErrorKind::Resolve.error(format!("no address for {name} ({})", codes.join(", "))))
    }

    fn ask(&self, name: &str, kind: RecordType, protocol: Protocol) -> Result<Message, ProbeError> {
        let mut query = Message::query();
        query.metadata.recursion_desired = true;
        query.add_query(Query::query(Name::from_ascii(name).map_err(|error| ErrorKind::Resolve.error(error))?, kind));
        let mut outcome = Err(ErrorKind::Resolve.error("resolv.conf names no server"));
        for &server in &self.servers {
            outcome = send(server, protocol, &query);
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// `host` is an address or a name. Any trouble is DNS's, whatever its kind, and is reported as such.
    pub fn address_of(&self, host: &str) -> Result<IpAddr, ProbeError> {
        if let Ok(address) = host.parse() {
            return Ok(address);
        }
        let (_, addresses) = match self.lookup(host, RecordType::A, Protocol::Udp) {
            Err(error) if error.kind == ErrorKind::Resolve => self.lookup(host, RecordType::AAAA, Protocol::Udp),
            outcome => outcome,
        }
        .map_err(|error| ErrorKind::Resolve.error(format!("looking up {host}: {}", error.message)))?;
        addresses.first().copied().ok_or_else(|| ErrorKind::Resolve.error(format!("no address for {host}")))
    }

    pub fn check(&self, name: &str, protocol: Protocol, expect: Option<IpAddr>) -> Result<String, ProbeError> {
        let kind = if expect.is_some_and(|address| address.is_ipv6()) { RecordType::AAAA } else { RecordType::A };
        let (found, addresses) = self.lookup(name, kind, protocol)?;
        let shown = addresses.iter().take(4).map(IpAddr::to_string).collect::<Vec<_>>().join(", ");
        match expect {
            Some(wanted) if addresses != [wanted] => {
                Err(ErrorKind::WrongAnswer.error(format!("{found} is {shown}, not {wanted}")))
            }
            _ => Ok(format!("{found} is {shown}")),
        }
    }
}

fn send(server: SocketAddr, protocol: Protocol, query: &Message) -> Result<Message, ProbeError> {
    let bytes = query.to_vec().map_err(|error| ErrorKind::Resolve.error(error))?;
    let reply = Message::from_vec(&net::exchange(server, protocol, &bytes)?)
        .map_err(|error| ErrorKind::WrongAnswer.error(format!("the reply is not DNS: {error}")))?;
    if reply.metadata.id != query.metadata.id {
        return Err(ErrorKind::WrongAnswer.error("the reply is to another query"));
    }
    if reply.metadata.truncation && protocol == Protocol::Udp {
        return send(server, Protocol::Tcp, query);
    }
    Ok(reply)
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

    #[test]
    fn the_answer_is_checked() {
        let check = |name, expect: &str| resolver().check(name, Protocol::Udp, expect.parse().ok());
        assert_eq!(check("web", "192.0.2.7").unwrap(), "web.svc.corp. is 192.0.2.7");
        assert_eq!(check("web", "192.0.2.8").unwrap_err().kind, ErrorKind::WrongAnswer);
        assert_eq!(check("web.", "").unwrap_err().kind, ErrorKind::Resolve);
    }
}
