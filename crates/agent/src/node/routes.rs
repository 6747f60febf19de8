//! Routes, policy rules and IPsec policies, and the route that the kernel gives a packet.

use std::{io, net::IpAddr};

use ipnet::IpNet;
use netlink_packet_core::Parseable;
use netlink_packet_route::{
    AddressFamily,
    route::{RouteAddress, RouteAttribute, RouteFlags, RouteMessage, RouteMetric, RouteType},
    rule::{RuleAction, RuleAttribute, RuleFlags, RuleMessage},
};
use nodeproof_node::{IpsecPolicy, Lookup, Packet, PolicyAction, PolicyRule, Refusal, Route};

use super::{
    links::{Names, dump},
    listing::Listing,
    netlink::{self, DUMP, Netlink, REQUEST, field},
};

const XFRM_MSG_GETPOLICY: u16 = 0x15;

pub fn routes(names: &Names) -> Listing<Route> {
    Listing::of(|listing| {
        dump(libc::RTM_GETROUTE, &[0; 12], |bytes| listing.add(RouteMessage::parse(bytes).map(|it| route(it, names))))
    })
}

fn ip(address: &RouteAddress) -> Option<IpAddr> {
    match address {
        RouteAddress::Inet(address) => Some((*address).into()),
        RouteAddress::Inet6(address) => Some((*address).into()),
        _ => None,
    }
}

fn route(RouteMessage { header, attributes, .. }: RouteMessage, names: &Names) -> Option<Route> {
    let mut to: IpAddr = match header.address_family {
        AddressFamily::Inet => [0_u8; 4].into(),
        AddressFamily::Inet6 => [0_u8; 16].into(),
        _ => return None,
    };
    let kind = match header.kind {
        RouteType::Unicast => None,
        RouteType::Broadcast | RouteType::Multicast | RouteType::Anycast => return None,
        kind => Some(format!("{kind:?}").to_lowercase()),
    };
    let mut route = Route { kind, table: header.table.into(), protocol: header.protocol.into(), ..Route::default() };
    let first_hop = attributes.iter().find_map(|attribute| match attribute {
        RouteAttribute::MultiPath(hops) => hops.first().cloned(),
        _ => None,
    });
    route.device = first_hop.as_ref().and_then(|hop| names.get(&hop.interface_index).cloned());
    for attribute in attributes.iter().chain(first_hop.iter().flat_map(|hop| &hop.attributes)) {
        match attribute {
            RouteAttribute::Destination(address) => to = ip(address)?,
            RouteAttribute::Gateway(address) => route.via = ip(address),
            RouteAttribute::PrefSource(address) => route.source = ip(address),
            RouteAttribute::Oif(index) => route.device = names.get(index).cloned(),
            RouteAttribute::Priority(metric) => route.metric = Some(*metric),
            RouteAttribute::Table(table) => route.table = *table,
            RouteAttribute::Metrics(all) => {
                route.mtu = all.iter().find_map(|it| if let RouteMetric::Mtu(mtu) = it { Some(*mtu) } else { None })
            }
            _ => {}
        }
    }
    Some(Route { to: IpNet::new(to, header.destination_prefix_length).ok()?, ..route })
}

/// Nothing if the kernel's error is not about routing.
pub fn look_up(packet: Packet, names: &Names) -> Option<Lookup> {
    let (mut message, from, to) = (RouteMessage::default(), packet.from.ip(), packet.to.ip());
    let (family, bits) = if to.is_ipv4() { (AddressFamily::Inet, 32) } else { (AddressFamily::Inet6, 128) };
    (message.header.address_family, message.header.destination_prefix_length) = (family, bits);
    message.header.flags = RouteFlags::FibMatch | RouteFlags::LookupTable;
    message.attributes = vec![RouteAttribute::Destination(to.into()), RouteAttribute::Mark(packet.mark)];
    if let Some(input) = &packet.input {
        let (index, _) = names.iter().find(|(_, name)| *name == input)?;
        message.header.source_prefix_length = bits;
        message.attributes.extend([RouteAttribute::Source(from.into()), RouteAttribute::Iif(*index)]);
    }
    let mut request = netlink::encode(&message);
    if [Packet::TCP, Packet::UDP].contains(&packet.protocol) {
        // RTA_IP_PROTO, RTA_SPORT and RTA_DPORT.
        request.extend(netlink::attribute(27, [packet.protocol]));
        request.extend(netlink::attribute(28, packet.from.port().to_be_bytes()));
        request.extend(netlink::attribute(29, packet.to.port().to_be_bytes()));
    }
    let mut found = None;
    let asked = Netlink::open(libc::NETLINK_ROUTE).ok()?.ask(libc::RTM_GETROUTE, REQUEST, &request, |bytes| {
        found = RouteMessage::parse(bytes).ok().and_then(|message| route(message, names));
    });
    let route = match asked.map_err(|error| error.raw_os_error()) {
        Ok(()) => Ok(found?),
        Err(Some(libc::EINVAL)) => Err(Refusal::Invalid),
        Err(Some(libc::EHOSTUNREACH)) => Err(Refusal::HostUnreachable),
        Err(Some(libc::ENETUNREACH)) => Err(Refusal::NoRoute),
        Err(Some(libc::EACCES)) => Err(Refusal::Prohibited),
        Err(Some(libc::EXDEV)) => Err(Refusal::ReversePath),
        Err(_) => return None,
    };
    Some(Lookup { packet, route })
}

pub fn policy_rules() -> Listing<PolicyRule> {
    Listing::of(|all| dump(libc::RTM_GETRULE, &[0; 12], |bytes| all.add(RuleMessage::parse(bytes).map(policy_rule))))
}

fn policy_rule(RuleMessage { header, attributes, .. }: RuleMessage) -> Option<PolicyRule> {
    let is_ipv6 = [AddressFamily::Inet, AddressFamily::Inet6].iter().position(|it| *it == header.family)? == 1;
    let (is_inverted, has_more) = (header.flags.contains(RuleFlags::Invert), header.tos != 0);
    let (mut rule, mut target) = (PolicyRule { is_ipv6, is_inverted, has_more, ..PolicyRule::default() }, 0);
    for attribute in attributes {
        let (mark, mask) = rule.mark.unwrap_or((0, u32::MAX));
        match attribute {
            RuleAttribute::Priority(priority) => rule.priority = priority,
            RuleAttribute::Source(address) => rule.from = IpNet::new(address, header.src_len).ok(),
            RuleAttribute::Destination(address) => rule.to = IpNet::new(address, header.dst_len).ok(),
            RuleAttribute::Iifname(name) => rule.input = Some(name),
            RuleAttribute::Oifname(name) => rule.output = Some(name),
            RuleAttribute::FwMark(mark) => rule.mark = Some((mark, mask)),
            RuleAttribute::FwMask(mask) => rule.mark = Some((mark, mask)),
            RuleAttribute::IpProtocol(protocol) => rule.protocol = Some(protocol.into()),
            RuleAttribute::SourcePortRange(range) => rule.source_ports = Some((range.start, range.end)),
            RuleAttribute::DestinationPortRange(range) => rule.ports = Some((range.start, range.end)),
            RuleAttribute::SuppressPrefixLen(length) if length != u32::MAX => rule.suppressed_length = Some(length),
            RuleAttribute::Table(number) | RuleAttribute::Goto(number) => target = target.max(number),
            RuleAttribute::UidRange(_) | RuleAttribute::TunId(_) | RuleAttribute::L3MDev(true) => rule.has_more = true,
            _ => {}
        }
    }
    rule.action = match header.action {
        RuleAction::ToTable => PolicyAction::Lookup(target),
        RuleAction::Goto => PolicyAction::Goto(target),
        action @ (RuleAction::Blackhole | RuleAction::Unreachable | RuleAction::Prohibit) => {
            PolicyAction::Refuse(format!("{action:?}").to_lowercase())
        }
        _ => PolicyAction::Nothing,
    };
    Some(rule)
}

pub fn ipsec_policies() -> Listing<IpsecPolicy> {
    Listing::of(|listing| match Netlink::open(libc::NETLINK_XFRM) {
        Err(error) if error.raw_os_error() == Some(libc::EPROTONOSUPPORT) => io::Result::Ok(()),
        socket => socket?.ask(XFRM_MSG_GETPOLICY, DUMP, &[], |it| listing.add(ipsec_policy(it).map(Some).ok_or(()))),
    })
}

/// Of a `struct xfrm_userpolicy_info`.
pub fn ipsec_policy(bytes: &[u8]) -> Option<IpsecPolicy> {
    let length = if i32::from(u16::from_ne_bytes(field(bytes, 40)?)) == libc::AF_INET6 { 16 } else { 4 };
    let ([to_bits, from_bits, protocol], [direction, action]) = (field(bytes, 42)?, field(bytes, 160)?);
    let range = |offset: usize, bits| IpNet::new(netlink::address(bytes.get(offset..offset + length)?)?, bits).ok();
    let port = |offset| field(bytes, offset).map(u16::from_be_bytes).filter(|port| *port != 0);
    Some(IpsecPolicy {
        from: range(16, from_bits)?,
        to: range(0, to_bits)?,
        protocol: Some(protocol).filter(|protocol| *protocol != 0),
        source_port: port(36),
        port: port(32),
        direction: ["in", "out", "fwd"].get(usize::from(direction)).unwrap_or(&"socket").to_string(),
        blocks: action == 1,
    })
}
